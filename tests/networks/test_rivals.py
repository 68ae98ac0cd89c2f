"""The rival systems against their equations."""

from dataclasses import replace

import pytest
import torch

from groundtell.data.batch import Sentences, Targets
from groundtell.networks.dpa import spans
from groundtell.text.word_kinds import word_kinds
from tests import literal_rivals
from tests.support import (
    CAPTIONS,
    INFO,
    RIVALS,
    assert_same_with_gradients,
    means,
    network,
    random_regions,
    sentences,
)

NOUNS = {3, 4, 6}  # dog, cat, light
# "a dog cat traffic", "dog", "light <unk> a", "cat cat" and "a traffic light dog a", with END.
SPANS = {
    (2, 3, 4, 5): [[0, 1, 2]] * 3 + [[3], []],
    (3,): [[0], []],
    (6, 1, 2): [[0], [1], [], []],
    (4, 4): [[0, 1]] * 2 + [[]],
    (2, 5, 6, 3, 2): [[0, 1, 2, 3]] * 4 + [[], []],
}


def targets_on(regions, batch):
    """Some words have a region's own box, and others a box that nothing hits."""
    boxes = regions.boxes[:, :1, None].expand(*batch.words.shape, 4).clone()
    boxes[0, 0, 2], boxes[2, 1, 3] = regions.boxes[0, 3], torch.tensor([90.0, 90, 99, 99])
    return Targets(boxes, torch.tensor(INFO.word_classes)[batch.words])


@pytest.mark.parametrize("name", RIVALS)
def test_each_rivals_loss_equals_its_equations(name):
    model, regions, batch = network(name), random_regions(), sentences()
    regions.boxes[0, 1] = regions.boxes[0, 0] + 0.5  # a second hit
    targets = [targets_on(regions, batch)] if name == "gvd_supervised" else []
    fast = means(model.loss_terms(model.encode(regions), batch, *targets))
    literal = literal_rivals.rival_terms(
        name, model, regions, CAPTIONS, *targets, spans=SPANS, nouns=NOUNS
    )
    assert fast.keys() == literal.keys()
    for term in fast:
        assert_same_with_gradients(fast[term], literal[term], list(model.parameters()))


def test_the_matchers_loss_and_reward_equal_their_equations():
    model, regions = network("pos_scan"), random_regions()
    captions = [*CAPTIONS[:2], [[4, 4], [2, 5]]]  # the last has no noun
    images, batch, model.in_first_stage = model.encode(regions), Sentences.of(captions), True
    expected = literal_rivals.matching_loss(model.matcher, regions, captions, NOUNS)
    ours = model.loss_terms(images, batch)["matching"]
    assert_same_with_gradients(ours, expected, list(model.parameters()))
    alone = literal_rivals.image_alone(regions, 2)
    torch.testing.assert_close(
        model.extra_reward(images, batch.words, batch.mask)[2, 1],
        literal_rivals.matched(model.matcher, alone, [2, 5, 0], NOUNS)[0],
    )


def test_grd_adds_the_words_class_logit_to_the_attention():
    model, regions = network("gvd"), random_regions()
    found = model.read(model.encode(regions), sentences()).alignments
    g = model.encoder.appearance(regions.features[0].double())
    cat = g @ model.encoder.classes.weight[2].relu()
    expected = (found["attention"][0, 0, 2] + cat).log_softmax(0)
    torch.testing.assert_close(found["grd"][0, 0, 2], expected)


def test_a_noun_phrase_reaches_from_its_determiner_to_its_last_noun():
    words = "a young man wearing two red hats is standing near the building quietly".split()  # noqa: SIM905
    info = replace(INFO, words=["", "", *words], classes=["man", "hat", "stand", "building"])
    found = spans(torch.tensor(word_kinds(info)[2:]))
    read = [" ".join(words[j] for j in row.nonzero()[:, 0]) for row in found]
    assert read == [
        *["a young man"] * 3,
        "wearing",
        *["two red hats"] * 3,
        *["", "standing", ""],
        *["the building"] * 2,
        "quietly",
    ]
