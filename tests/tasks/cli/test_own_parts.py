"""A user's captioner, metric, callback and datamodule plug in as groundtell's own do."""

import csv
import sys
from pathlib import Path

import pytest
import torch

import groundtell
from groundtell.lightning_modules.gvd_cvae import GvdCvaeModule
from groundtell.networks.captioner import Captioner
from groundtell.networks.updown import UpDown
from tests.conftest import call_main
from tests.support import SCORED, config_of, on, read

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


def test_a_setting_is_what_its_signature_says(mine, cli):
    assert "a number above 0" in cli.refuses(*mine, "model.outer_lr=0")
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
        ("warm_up: 3", "Nothing reads warm_up"),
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


@pytest.mark.exhaustive
def test_a_sweep_does_not_reuse_results_of_other_code(mine, cli, no_report):
    Path("s.yaml").write_text("rows: {a: model=mine}")
    run = ("-m", "sweep=s.yaml", "seed=1", "evaluate_on=[test]", *mine[:-1])
    cli(*run)
    Path("my_layers.py").write_text('"""A docstring."""\n# and a comment\n' + LAYERS)
    forget_mine()
    assert "Finished already" in cli(*run)
    Path("my_layers.py").write_text("WIDTH = 2 * 4\n")
    forget_mine()
    assert "the code of my_layers changed" in cli.refuses(*run)
    assert "Training into" in cli(*run, "seed=1,2", "same_code=true")
    assert cli(*run, "seed=1,2").count("Finished already") == 2


def test_a_captioner_whose_reading_and_steps_disagree_is_refused(mine, cli):
    assert "sentences.pack" in cli.refuses(*mine, "model._target_=my_parts.Packed")
    assert not Path("runs").exists()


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
