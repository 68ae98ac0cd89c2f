"""What the first release stored.

`release_1.tar.xz` has runs that it left finished or half-way, and the scores of each one unbroken.
"""

import json
import tarfile
from pathlib import Path

import pytest

import groundtell
from groundtell.datamodules.corpus import Corpus
from groundtell.metrics.captions import CaptionScores
from tests.support import RELEASE_1, read, released

UNBROKEN = json.loads(released("unbroken.json"))


def test_its_metric_example_gives_its_value():
    metric = CaptionScores({1: ["a man rides a horse"], 2: ["two dogs play in the snow"]})
    metric.update([1, 2], ["a man on a horse", "two dogs in snow"])
    assert float(metric.compute()["cider"]) == pytest.approx(
        sum(metric.per_image["cider"].values()) / 2
    )
    assert metric.per_image["cider"]["1"] > 2


@pytest.fixture
def stored(cli):
    with tarfile.open(RELEASE_1) as archive:
        archive.extractall(filter="data")


@pytest.mark.parametrize("name", UNBROKEN)
def test_its_runs_go_on_by_the_same_command_to_the_scores_that_it_gave(name, stored, cli):
    output = cli(*UNBROKEN[name]["arguments"])
    assert "Resuming" in output
    assert "defaults" in output
    assert ("Finished already" in output) == (name == "sweep")
    for _ in range(2):  # the second time the folder is of today's format
        for folder, scores in UNBROKEN[name]["scores"].items():
            again = read(Path(folder, "metrics.json"))
            assert {key: again[key] for key in scores} == pytest.approx(scores, rel=1e-3, abs=1e-2)
        assert "Training into" not in cli(*UNBROKEN[name]["arguments"])


def test_its_gvd_cvae_is_todays_literal_one(stored, cli):
    ((folder, scores),) = UNBROKEN["gvd_cvae"]["scores"].items()
    assert groundtell.load(folder, device="cpu").network.evidence is None
    literal = ("model=gvd_cvae_literal", "beta_clip=0.7", "beta_rise_epochs=0")
    output = cli(*UNBROKEN["gvd_cvae"]["arguments"][:-1], *literal)
    assert ("Resuming" in output, "defaults" in output) == (True, False)
    assert read(Path(folder, "metrics.json"))["val/kl"] == pytest.approx(scores["val/kl"], abs=1e-4)


def test_its_checkpoint_is_scored_exported_and_repeated(stored, cli):
    scores, corpus = UNBROKEN["plus"]["scores"]["plus"], Corpus("corpus.h5")
    cli("task=export", "checkpoint=plus", "out=shared")
    caption = groundtell.load("shared", device="cpu").caption(
        corpus.regions(corpus.images("val")[0])
    )
    assert caption.text == read("plus/captions_val.json")[0]["caption"]
    cli("from_config=plus/config.yaml", "data.path=corpus.h5", "out=again")
    again = read("again/metrics.json")
    assert {key: again[key] for key in scores} == pytest.approx(scores, rel=1e-3, abs=1e-2)
