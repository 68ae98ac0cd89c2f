"""The bonus and the reward for rare classes."""

import numpy as np
import pytest
import torch

from groundtell.data.batch import Sentences
from groundtell.data.info import CorpusInfo
from groundtell.decoding.rarity import rarity
from groundtell.decoding.search import beam_search
from groundtell.objectives.classes import ClassReward
from tests.support import network, random_regions

RANKED = CorpusInfo(
    words=[f"w{i}" for i in range(100)],
    word_classes=[{9: 0, 59: 1, 89: 1, 99: 2}.get(i, -1) for i in range(100)],
    classes=["a", "b", "c"],
    label_names=[],
    feature_size=1,
    overview_size=1,
    word_counts=list(range(100, 0, -1)),
)


def test_only_class_words_past_the_thirtieth_get_a_bonus():
    found = rarity(RANKED)
    assert found.nonzero()[:, 0].tolist() == [59, 89, 99]
    assert found[[59, 89]].tolist() == pytest.approx(np.log([2, 3]))


def test_a_bonus_is_added_to_a_words_logit():
    model, bonus = network("updown"), torch.randn(7).double() * 3
    images = model.encode(random_regions())
    ours = beam_search(model, images, 3, 4, bonus)
    model.classifier.bias.data += bonus
    expected = beam_search(model, images, 3, 4)
    assert ours.words == expected.words
    torch.testing.assert_close(ours.log_p, expected.log_p)


def test_the_class_reward_counts_each_class_of_the_references_once():
    samples = Sentences.of([[[59, 89, 99], [9, 99], [89]], [[59], [99, 99], []]])
    references = Sentences.of([[[9], [89, 5]], [[99]]])
    b, c = np.log([2, 100 / 30])
    found = ClassReward(RANKED)(samples.words, samples.mask, references)
    np.testing.assert_allclose(found, [[b, 0, b], [0, c, 0]], atol=1e-6)
