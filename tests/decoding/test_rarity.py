"""The bonus and the reward for rare classes."""

import numpy as np
import pytest
import torch

from groundtell.data.batch import Sentences
from groundtell.data.info import CorpusInfo
from groundtell.decoding.rarity import RareClasses, rarity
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


def test_with_logits_the_bonus_is_for_the_images_in_which_a_class_is_seen(monkeypatch):
    model, regions = network("evidence_logits"), random_regions()
    monkeypatch.setattr(model.evidence, "presence", lambda _: torch.tensor([[1.0], [2.0], [9.0]]))
    found = RareClasses(RANKED).bonus(2, model, regions)
    torch.testing.assert_close(found[:, 0], torch.tensor([[0], [1], [3]]) * rarity(RANKED))
    everywhere = RareClasses(RANKED).bonus(2, network("evidence"), regions)
    torch.testing.assert_close(everywhere, 2 * rarity(RANKED))


def test_each_image_keeps_its_own_bonus_when_others_finish():
    model, bonus = network("updown"), torch.randn(3, 1, 7).double() * 3
    bonus[:, 0, 0] = torch.tensor([50, -50, -50])  # the first ends at once
    images = model.encode(random_regions())
    alone = [beam_search(model, images, 2, 6, own[0]).words[b] for b, own in enumerate(bonus)]
    assert beam_search(model, images, 2, 6, bonus).words == alone
