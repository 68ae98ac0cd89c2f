"""What the command line takes, and what it refuses before any work."""

import re
from pathlib import Path

import pytest
import yaml

from groundtell.tasks.cli.composing import Composer


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("+beta_clp=0.2", "nearest valid key is beta_clip"),
        ("beta_clp=0.2", "nearest valid key is beta_clip"),
        ("model.beta_clip=0.2", "nearest valid key is beta_clip"),
        ("model=soft_attention +beta_clip=0.2", "this model has no β"),
        ("model=gvd_cvae_marginal +beta_clip=0.2", "this model has no β"),
        ("model=updown beta_clip=0.2", "this model has no β"),
        ("model.elbo_weight=0 +beta_clip=0.2", "there is no ELBO"),
        ("model.estimator=exact model.samples=3", "draws no samples"),
        ("model=soft_attention model.elbo_weight=0.5", "Start from model=gvd_cvae"),
        ("+optim={rl:0.1}", "Nothing reads optim.rl"),
        ("trainer.max_epoch=2", "nearest valid key is trainer.max_epochs"),
        ("trainer.limit_train_batch=2", "nearest valid key is trainer.limit_train_batches"),
        ("lr=0.1", "nearest valid key is optim.lr"),
        ("size.cvae.dropout=0.1", "nearest valid key is model.dropout"),
        ("losses.objects=9", "Nothing reads losses.objects"),
        ("model=gvd_cave", "Did you mean model=gvd_cvae"),
        ("+beta_clip=-0.1", "from 0 to 1"),
        ("+beta_clip=0,2", "beta_clip=0,2"),
        ("beta_clip=high", "from 0 to 1"),
        ("model.temperature=0", "above 0"),
        ("model.samples=1.5", "whole number"),
        ("model.estimator=exakt", "one of gumbel, exact"),
        ("optim.lr=nan", "above 0"),
        ("monitor=test/cider", "validation or training metric"),
        ("monitor=val/cidr", "val/cider"),
        (
            "trainer.accelerator=abacus data.train_images=2 data.val_images=2 data.test_images=1",
            "abacus",
        ),
        ("data=corpus", "data.path is required"),
        ("data.path=x.h5", "Add data=corpus"),
        ("data=coco data.path=x.h5", "x.h5: no such file"),
        ("task=prepare", "captions is required"),
        ("task=prepare model=updown", "Nothing reads model="),
        ("task=score beam_size=3", "Nothing reads beam_size"),
        ("gvd_cvae", "Write key=value"),
        ("seed=[1", "seed=[1"),
        ("beta_clip=0.3 callbacks.beta.clip=0.1", "has a value of its own"),
        ("-m seed=1,2 model=butd,gvd_cave", "Did you mean model=gvd_cvae"),
        ("-m task=score", "-m is for training"),
        ("logger=null", "logger=null does not exist"),
        ("data=corpus data.path=null", "data.path is required"),
        ("model._target_=os.path", "no class or function"),
        ("scoring.java=null", "scoring.java cannot be null"),
        ("~seed", "cannot be removed"),
    ],
)
def test_refused_before_any_work(arguments, message, cli):
    assert message in cli.refuses(*arguments.split())
    assert list(Path().iterdir()) == []


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (
            "model=gvd_cvae data=flickr30k",
            {
                "model": {
                    "hidden_size": 1024,
                    "elbo_weight": 0.5,
                    "samples": 10,
                    "temperature": 0.8,
                },
                "optim": {"lr": 5e-4, "decay": 0.8, "decay_every": 3, "decay_unit": "epoch"},
                "data": {"batch_images": 16, "captions_per_image": 5, "max_words": 20},
                "trainer": {"max_epochs": 40},
            },
        ),
        (
            "model=updown_cluster_perceptual data=coco",
            {
                "model": {"hidden_size": 512, "dropout": 0.2, "projection": "linear"},
                "optim": {"lr": 2e-3, "decay": 0.8, "decay_every": 6000, "decay_unit": "step"},
                "data": {"batch_images": 20, "max_words": 16},
                "trainer": {"gradient_clip_val": 1.0},
                "losses": {"objects": 500},
            },
        ),
        ("data=coco size=small", {"model": {"hidden_size": 128}}),
    ],
)
def test_presets_hold_the_published_settings(arguments, expected, cli):
    config = yaml.safe_load(cli(*arguments.split(), "data.path=x.h5", "--cfg", "job", "--resolve"))
    assert {
        group: {key: config[group][key] for key in keys} for group, keys in expected.items()
    } == expected


@pytest.mark.parametrize("name", ["my runs, (é) [1]=x", "1e3", "it's ${x}", 'a"b\\'])
def test_a_path_needs_only_the_shells_quoting(name, cli, quick_run):
    cli("task=export", f"checkpoint={quick_run}", f"out={name}")
    assert [path.name for path in Path().iterdir()] == [name]


def test_a_text_in_an_empty_node_may_hold_a_comma():
    composed = Composer().compose("task=caption", "system.prompt=Say what you see, briefly")
    assert composed.config.system.prompt == "Say what you see, briefly"


@pytest.mark.parametrize("place", ["typed", "experiment", "from_config", "sweep"])
def test_a_value_that_is_nested_too_deeply_is_refused(place, cli):
    deep = "[" * 600 + "]" * 600
    Path("conf/experiment").mkdir(parents=True)
    (file := Path("conf/experiment/deep.yaml")).write_text(f"rows: {deep}")
    arguments = {
        "typed": [f"evaluate_on={deep}"],
        "experiment": ["--config-dir", "conf", "+experiment=deep"],
        "from_config": [f"from_config={file}"],
        "sweep": ["-m", f"sweep={file}"],
    }
    # Once torch.compile has raised the recursion limit, YAML reads it, and a sweep finds no rows.
    causes = "nested too deeply|not written by|Cannot read|at rows"
    assert re.search(causes, cli.refuses(*arguments[place]))
