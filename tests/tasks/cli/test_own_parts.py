"""A user's parts, and Hydra's and Lightning's conventions."""

import csv
import re
import sys
from pathlib import Path

import pytest
import torch
import yaml
from pytorch_lightning import Trainer

import groundtell
from groundtell.callbacks.captions import CaptionEvaluation
from groundtell.datamodules.corpus_module import CorpusModule
from groundtell.datamodules.demo.module import write_demo_corpus
from groundtell.lightning_modules.captioner import CaptionerModule
from groundtell.lightning_modules.gvd_cvae import GvdCvaeModule
from groundtell.lightning_modules.rivals import GvdSupervisedModule
from groundtell.networks.captioner import Captioner
from groundtell.networks.updown import UpDown
from groundtell.tasks import train
from tests.conftest import call_main
from tests.support import NO_JAVA, ROOT, assert_same_weights, logged, on, read

SCORED = (*NO_JAVA, "callbacks.structure.maps=false", "callbacks.gallery.images=0")
LAYERS = "WIDTH = 8\n"
MINE = """
from pydantic import PositiveFloat
from torch import nn

from groundtell.callbacks.evaluation import Evaluation
from groundtell.datamodules.corpus_module import CorpusModule
from groundtell.metrics.per_image import ImageMetric
from groundtell.metrics.score import Score
from groundtell.networks.captioner import Encoded, Reading
from groundtell.networks.stepwise import StepwiseCaptioner
from groundtell.settings import Incidental, PathText
from my_layers import WIDTH


class UpDown(StepwiseCaptioner):
    def __init__(self, info, outer_lr: PositiveFloat = 1.0, notes: Incidental[PathText] = ""):
        super().__init__()
        self.embedding = nn.Embedding(len(info.words), WIDTH)
        self.projection = nn.Linear(info.feature_size, WIDTH)
        self.classifier = nn.Linear(WIDTH, len(info.words))

    def encode(self, regions):
        return Encoded(self.projection(self.region_inputs(regions)), regions.mask)

    def initial_state(self, images, per_image):
        return (images.objects[:, :1].expand(-1, per_image, -1),)

    def advance(self, images, state, previous):
        hidden = (self.embedding(previous) + state[0]).tanh()
        return self.classifier(hidden), hidden @ images.objects.mT, (hidden,)


class Packed(UpDown):
    def read(self, images, sentences):
        running = self.embedding(sentences.pack(sentences.previous)).cumsum(1)
        log_p = self.classifier(running).log_softmax(-1)
        log_p = log_p.gather(2, sentences.pack(sentences.words)[..., None])[..., 0]
        return Reading(sentences.unpack(log_p), super().read(images, sentences).alignments)


class Length(ImageMetric):
    def __init__(self, name, direction):
        self.score = Score(name, direction=direction)

    def __call__(self, image):
        return len(image.words)


class Falling(Evaluation):
    describes = [Score("loss", direction="max")]

    def finish(self):
        return {"loss": -self.trainer.global_step}


class Faulty(Evaluation):
    def __init__(self, path):
        open(path) if path else int("x")


class TwoImages(CorpusModule):
    def __init__(self, path, **loading):
        super().__init__(path, **loading)
        self.corpus.splits[self.corpus.images("test")[2:]] = -1
"""


def forget_mine():
    for name in ("my_parts", "my_layers"):
        sys.modules.pop(name, None)
    for name in [name for name, kind in Captioner.kinds.items() if kind.__module__ == "my_parts"]:
        del Captioner.kinds[name]


@pytest.fixture
def mine(cli, corpus, monkeypatch):
    """The arguments that train the user's captioner."""
    monkeypatch.setattr(sys, "path", [*sys.path])
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    Path("my_parts.py").write_text(MINE)
    Path("my_layers.py").write_text(LAYERS)
    Path("conf/model").mkdir(parents=True)
    text = "# @package _global_\ndefaults: [parts/optimisation@_global_, _self_]\n"
    Path("conf/model/mine.yaml").write_text(text + "model: {_target_: my_parts.UpDown}")
    yield ("--config-dir", "conf", *on(corpus), "model=mine")
    forget_mine()


def config_of(folder):
    return yaml.safe_load(Path(folder, "config.yaml").read_text())


def test_a_setting_is_what_its_signature_says(mine, cli):
    assert "exclusiveMinimum 0" in cli.refuses(*mine, "model.outer_lr=0")
    assert "nearest valid key is model.outer_lr" in cli.refuses(*mine, "model.outer_rl=1")
    cli(*mine, "out=run")
    assert "Resuming" in cli(*mine, "model.outer_lr=1", "model.notes=a, (b).txt", "out=run")
    assert config_of("run")["model"]["notes"] == "a, (b).txt"
    assert "outer_lr was 1, is 2" in cli.refuses(
        *mine, "+outer_lr=2", "model.outer_lr=${outer_lr}", "out=run"
    )
    assert "Nothing reads outer_lr" in cli.refuses(*mine, "+outer_lr=2")


def test_a_typo_in_an_experiment_or_a_stage_is_refused(mine, cli):
    Path("conf/experiment").mkdir()
    for text, message in (
        ("label_smothing: 0.1", "nearest valid key is label_smoothing"),
        ("stages: [{name: a, epoch: 1}]", "nearest valid key is stages.0.epochs"),
        ("stages: [{name: a, changes: {optim: {rl: 1}}}]", "Stage a: optim.rl is read by nothing"),
        ("stages: [{name: a}, {name: a}]", "another name"),
    ):
        Path("conf/experiment/x.yaml").write_text(f"# @package _global_\n{text}")
        assert message in cli.refuses(*mine, "+experiment=x")


def test_a_checkpoint_opens_a_users_class_only_when_told_and_never_as_ours(mine, cli):
    cli(*mine, "data._target_=my_parts.TwoImages", "out=run")
    forget_mine()
    assert "imports=[my_parts]" in cli.refuses("task=evaluate", "checkpoint=run")
    assert "my_parts" not in sys.modules
    cli("task=evaluate", "checkpoint=run", "imports=[my_parts]", *SCORED, "out=scored")
    assert len(read("scored/captions_test.json")) == 2
    assert (
        read("scored/metrics.json")["test/perplexity"]
        == read("run/metrics.json")["test/perplexity"]
    )
    assert type(groundtell.load("run", imports=["my_parts"]).network).__module__ == "my_parts"
    cli(*mine, "model=updown", "out=ours")
    assert type(groundtell.load("ours").network) is UpDown


def test_a_checkpoint_cannot_name_a_function_to_call(cli, quick_run):
    stored = torch.load(quick_run / "best.ckpt", weights_only=True)
    config = stored["groundtell"]["config"]
    config["data"] = {"_target_": "os.mkdir", "path": "made", "max_words": 9}
    config["losses"] = {"terms": {"a": {"_target_": "os.mkdir", "path": "made"}}}
    torch.save(stored, "odd.ckpt")
    assert "never imports" in cli.refuses("task=evaluate", "checkpoint=odd.ckpt")
    assert not GvdCvaeModule.load_from_checkpoint("odd.ckpt").batch_terms
    assert not Path("made").exists()


def test_a_sweep_does_not_reuse_results_of_other_code(mine, cli):
    Path("s.yaml").write_text("rows: {a: model=mine}")
    run = ("-m", "sweep=s.yaml", "seed=1", *mine[:-1])
    cli(*run)
    Path("my_layers.py").write_text('"""A docstring."""\n# and a comment\n' + LAYERS)
    forget_mine()
    assert "Finished already" in cli(*run)
    Path("my_layers.py").write_text(LAYERS + "DEPTH = 2\n")
    forget_mine()
    assert "my_layers changed" in cli.refuses(*run)
    assert "Finished already" in cli(*run, "same_code=true")


def test_a_captioner_whose_reading_and_steps_disagree_is_told(mine, cli):
    assert "sentences.pack" in cli(*mine, "model._target_=my_parts.Packed")
    assert "sentences.pack" not in cli(*mine)


def test_a_score_is_what_it_says_whatever_its_name(mine, cli):
    metrics = [
        f"metrics.{name}={{_target_:my_parts.Length,name:{name},direction:min}}"
        for name in ("cider_d", "bleurt")
    ]
    falling = "callbacks.falling._target_=my_parts.Falling"
    cli(*mine, *metrics, falling, "monitor=val/loss", "trainer.max_epochs=2", "out=runs/a")
    assert read("runs/a/metrics.json")["train/updates_at_best"] == 3
    forget_mine()
    cli("task=report", "runs=runs", "logger=csv")
    with open("runs/report.csv", newline="", encoding="utf-8") as file:
        cells = {row["metric"]: row for row in csv.DictReader(file) if row["mean"]}
    assert cells["bleurt"]["mean"] == cells["cider_d"]["mean"] != cells["cider"]["mean"]
    assert "my_parts" not in sys.modules
    assert "monitor_mode=max" in cli.refuses(*mine, "monitor=val/my_loss")
    assert "named cider" in cli.refuses(*mine, metrics[0].replace("name:cider_d", "name:cider"))


@pytest.mark.parametrize(
    ("path", "raised"), [("null", "ValueError"), ("absent", "FileNotFoundError")]
)
def test_an_error_in_a_users_code_shows_its_traceback(path, raised, mine, capsys):
    assert call_main(*mine, "callbacks.x._target_=my_parts.Faulty", f"callbacks.x.path={path}") == 1
    printed = capsys.readouterr().err
    assert 'my_parts.py", line' in printed
    assert raised in printed


@pytest.mark.parametrize(
    "swept",
    [
        "pointing.box_prior=false,true",
        "gpu_tuning=choice(false,true)",
        "trainer.limit_train_batches=1,1.0",
    ],
)
def test_jobs_that_differ_in_anything_have_folders_of_their_own(swept, cli, corpus):
    cli("-m", *on(corpus), "model=butd", swept)
    assert len(list(Path("runs").glob("*/metrics.json"))) == 2
    assert cli("-m", *on(corpus), "model=butd", swept).count("Finished already") == 2


def test_an_evaluation_never_takes_anothers_place(cli, corpus):
    cli(*on(corpus), "out=run")
    first = read("run/metrics.json")
    cli(*on(corpus), "pointing.box_prior=true", "out=run")
    assert [read(path) for path in Path("run").glob("evaluations/*/metrics.json")] == [first]
    write_demo_corpus(Path("other.h5"), {"train": 3, "test": 2}, seed=5)
    run = ("task=evaluate", "checkpoint=run", *SCORED)
    for data in ((), ("data.path=other.h5",), ()):
        cli(*run, *data)
    assert sorted(len(read(p)) for p in Path("run").glob("evaluate-*/captions_test.json")) == [2, 7]
    assert "the corpus was" in cli.refuses(
        *run, "data.path=other.h5", "out=run/evaluate-test-beam1"
    )


def test_a_stored_config_repeats_its_run_and_takes_overrides(cli, corpus):
    run = (
        *on(corpus),
        "model=gvd_cvae_literal",
        "model.samples=2",
        "optimizer=adamw",
        "beta_rise_steps=0",
    )
    cli(*run, "out=run")
    cli("from_config=run/config.yaml", "out=again")
    assert_same_weights("run", "again")
    cli("from_config=run/config.yaml", "seed=2", "beta_clip=0.5", "optimizer=sgd", "out=changed")
    cli(*run, "seed=2", "beta_clip=0.5", "optimizer=sgd", "out=direct")
    assert_same_weights("changed", "direct")
    assert "has its own model" in cli.refuses("from_config=run", "model=butd")
    for flags in ("--config-dir run", "-cp run -cn config", "--config-name=run/config.yaml"):
        assert "from_config=run/config.yaml" in cli.refuses(*flags.split())


def test_the_optimiser_the_schedule_and_the_logger_are_groups(cli, corpus):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    groups = (
        "optimizer=adamw",
        "optimizer.betas=[0.8,0.9]",
        "scheduler=cosine",
        "logger=tensorboard",
    )
    cli(*on(corpus), *groups, "trainer.max_epochs=2", "out=run")
    (group,) = torch.load("run/last.ckpt", weights_only=True)["optimizer_states"][0]["param_groups"]
    assert (group["weight_decay"], list(group["betas"])) == (0.01, [0.8, 0.9])
    assert sorted(set(logged("run", "train/lr"))) == pytest.approx([1.5e-3, 3e-3])
    assert EventAccumulator("run/tensorboard/version_0").Reload().Scalars("val/cider")
    assert "takes the step decay's place" in cli.refuses("scheduler=cosine", "optim.decay=0.5")


def test_a_stage_changes_nothing_that_another_holds(cli, corpus):
    stages = "[{name:a,epochs:1,changes:{optim:{lr:0.1},data:{batch_images:33}}},{name:b}]"
    cli(*on(corpus), f"stages={stages}", "out=run")
    assert logged("run/stages/a", "train/lr") == [pytest.approx(0.1)]
    assert logged("run", "train/lr") == [pytest.approx(3e-3)]
    assert (len(logged("run/stages/a", "train/loss")), len(logged("run", "train/loss"))) == (1, 3)


def test_glob_and_info_work_as_in_hydra(cli, monkeypatch):
    reached = []
    monkeypatch.setattr(train, "run", lambda config: reached.append(Path(config["out"]).name))
    cli("-m", "model=glob(updown_*)", "+experiment=smoke")
    assert len(set(reached)) == 3
    assert "model/butd" in cli("--info", "defaults", "model=butd")
    assert "ButdModule" in cli("--info", "model=butd")


def test_optuna_follows_the_monitored_score_and_never_sees_the_test_split(cli, corpus):
    search = ("hydra/sweeper=optuna", "hydra.sweeper.n_trials=3", "hydra.sweeper.sampler.seed=1")
    space = ("optim.lr=tag(log,interval(1e-4,1e-1))", "model=butd", "monitor=val/perplexity")
    cli("-m", *search, *on(corpus), *space, "out=search")
    trials = [read(path) for path in Path("search").glob("*/metrics.json")]
    best = yaml.safe_load(Path("search/optimization_results.yaml").read_text())["best_value"]
    assert (len(trials), best) == (3, min(scores["val/perplexity"] for scores in trials))
    assert not [key for scores in trials for key in scores if key.startswith("test/")]
    assert "Validation split" in Path("search/report.md").read_text("utf-8")


@pytest.mark.parametrize(
    ("kind", "settings", "as_loaders"),
    [
        (GvdCvaeModule, {"appearance_size": 8, "decoder_evidence": 1.5}, False),
        (GvdCvaeModule, {"appearance_size": 8, "decoder_evidence": 1.5}, True),
        (GvdSupervisedModule, {"appearance_size": 8}, False),
        (CaptionerModule, {"network_class": UpDown, "object_size": 8}, False),
    ],
)
def test_modules_work_in_a_users_own_trainer(kind, settings, as_loaders, corpus, tmp_path):
    data = CorpusModule(str(corpus), batch_images=11)
    assert [len(batch.ids) for batch in data.train_dataloader()] == [11] * 3
    module = kind(data.info, hidden_size=8, embedding_size=8, attention_size=8, **settings)
    callbacks = [] if as_loaders else [CaptionEvaluation()]
    options = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
    trainer = Trainer(
        max_epochs=1, accelerator="cpu", default_root_dir=tmp_path, callbacks=callbacks, **options
    )
    trainer.fit(module, *[data.train_dataloader(), data.val_dataloader()] if as_loaders else [data])
    assert ("val/cider" in trainer.callback_metrics) != as_loaders
    assert all(part.known.any() for part in module.network.evidence_parts())
    restored = kind.load_from_checkpoint(trainer.checkpoint_callback.best_model_path)
    first, again = (
        [
            (image.words, image.nll)
            for batch in trainer.predict(own, datamodule=data)
            for image in batch
        ]
        for own in (module, restored)
    )
    assert (len(first), first) == (7, again)


def test_the_own_trainer_of_the_docs_runs(cli, corpus, capsys):
    _, section = (ROOT / "docs/extending.md").read_text("utf-8").split("## Your own Trainer")
    code, *_ = re.findall(r"```python\n(.*?)```", section, re.S)
    Path("corpus.h5").symlink_to(corpus)
    exec(code, {})
    assert len(re.findall(r"test\d \w", capsys.readouterr().out)) == 7
