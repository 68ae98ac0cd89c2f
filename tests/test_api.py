"""The Python API has the command line's limits."""

import numpy as np
import pytest
import torch

import groundtell
from groundtell.datamodules.corpus import Corpus
from groundtell.errors import InputError
from tests.support import SCORED, read


@pytest.fixture(scope="module")
def model(quick_run):
    return groundtell.load(quick_run)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda m, image: m.caption(image, beam_size=10**6), "from 1 to 1000"),
        (lambda m, image: m.caption(image, beam_size=2.5), "a whole number"),
        (lambda m, image: m.captions(image, 10**6, sample=True), "n_best=1000000 is out of range"),
        (lambda m, image: m.caption(image, sample=True, temperature=np.nan), "temperature"),
        (lambda m, image: m.ground(image, ["a", "dog"]), "is no sentence"),
        (lambda m, image: m.ground(image, "a dog " * 10**4), "exceeds 256 words"),
        (lambda m, image: m.ground_phrases(image, [None]), "is no sentence"),
        (lambda m, image: groundtell.load(grounder=None).caption(np.ones((9, 9))), "is no picture"),
    ],
)
def test_what_is_out_of_range_is_refused(model, corpus, call, message):
    with pytest.raises(InputError, match=message):
        call(model, Corpus(corpus).regions(0))


def test_only_the_ratios_of_an_ensembles_weights_count(quick_run, model, corpus):
    image = Corpus(corpus).regions(0)
    alone = model.caption(image, beam_size=np.int64(2))
    for weights in ([1e308, 1e308], [1e-300, 1e308]):
        joined = groundtell.load(quick_run, ensemble=quick_run, ensemble_weights=weights)
        assert joined.caption(image, 2).score == pytest.approx(alone.score, abs=1e-4)
    with pytest.raises(InputError, match="does not fit"):
        groundtell.load(quick_run, ensemble=quick_run, ensemble_weights=[10**400, "1"])


def test_many_phrases_get_the_boxes_that_each_gets_alone(model, corpus):
    image, phrases = Corpus(corpus).regions(0), ["a man"] * 64 + ["a red hat"]
    many = model.ground_phrases(image, phrases)
    assert many[-1].boxes == model.ground_phrases(image, phrases[-1])[0].boxes != many[0].boxes


def test_only_nouns_are_drawn(model, corpus):
    sentence = model.ground(Corpus(corpus).regions(0), "A man stands riding a brightly lit okapi")
    assert [word for word, boxes in sentence.shown("nouns") if boxes] == ["man", "okapi"]


def test_a_checkpoints_rule_against_repeats_holds_unless_another_is_given(cli, quick_run):
    stored = torch.load(quick_run / "best.ckpt", weights_only=True)
    stored["groundtell"]["config"]["search"]["no_repeat_ngram"] = 1
    torch.save(stored, "strict.ckpt")

    def repeats(path):
        captions = [entry["caption"].split() for entry in read(path)]
        return any(len(set(words)) < len(words) for words in captions)

    cli("task=evaluate", "checkpoint=strict.ckpt", *SCORED, "out=scored")
    assert not repeats("scored/captions_test.json")
    for given, expected in (((), False), (("search.no_repeat_ngram=0",), True)):
        cli("task=caption", "checkpoint=strict.ckpt", "draw=false", *given)
        assert repeats("runs/caption/captions.json") == expected
