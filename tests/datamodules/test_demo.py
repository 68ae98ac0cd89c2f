"""The synthetic demo set shows what the model is for."""

from random import Random

import pytest

import groundtell
from groundtell.data.boxes import hits
from groundtell.datamodules.corpus import Corpus
from groundtell.datamodules.demo import scenes
from groundtell.datamodules.demo.module import write_demo_corpus
from tests.conftest import call_main
from tests.support import BRIEF, read


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("demo")
    for model, epochs in (("gvd_cvae", 3), ("soft_attention", 1)):
        run = (
            f"model={model}",
            f"trainer.max_epochs={epochs}",
            "data.test_images=1",
            "trainer.log_every_n_steps=50",
        )
        assert call_main(*BRIEF, *run, f"out={folder / model}") == 0
    return folder


def dressed_people():
    """The regions of new scenes in which someone wears both a hat and a jacket."""
    random = Random("new")
    for _ in range(100):
        if len((scene := scenes.random_scene(random)).worn) == 2:
            yield scene, scenes.proposals(scene, scenes.picture(scene), random)


def last_box(model, scene, regions, worn):
    return model.ground(regions, f"a {scene.person.name} is wearing a {worn.name}").words[-1].box


@pytest.mark.exhaustive
def test_the_posterior_tells_hat_from_jacket(runs):
    model = groundtell.load(runs / "gvd_cvae")
    right = [
        all(hits(last_box(model, s, r, worn), worn.box) for worn in s.worn)
        for s, r in dressed_people()
    ]
    assert sum(right) > 0.9 * len(right) > 20


@pytest.mark.exhaustive
def test_soft_attention_cannot(runs):
    model = groundtell.load(runs / "soft_attention")
    assert {len({last_box(model, s, r, worn) for worn in s.worn}) for s, r in dressed_people()} == {
        1
    }


@pytest.mark.exhaustive
def test_the_posterior_grounds_better_than_the_prior_and_is_no_code(runs):
    scores = read(runs / "gvd_cvae/metrics.json")
    assert scores["val/box_acc/posterior"] > scores["val/box_acc/prior"] + 10
    assert scores["val/code_share"] < 0


def test_the_seed_decides_the_set(tmp_path):
    for name, seed in (("a", 0), ("b", 0), ("c", 1)):
        write_demo_corpus(tmp_path / name, {"train": 4, "val": 2}, seed)
    a, b, c = (Corpus(tmp_path / name).fingerprint for name in "abc")
    assert a == b == "e9d049f0e28a9136" != c  # stored runs go on by it
