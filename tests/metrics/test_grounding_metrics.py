import numpy as np
import pytest
import torch

from groundtell.data.batch import Regions
from groundtell.data.boxes import hits, labels_by_overlap
from groundtell.data.info import Annotation, Reference
from groundtell.errors import InputError
from groundtell.metrics.boxes.annotated import AnnotatedWords
from groundtell.metrics.boxes.baselines import TrainingFreeBaselines
from groundtell.metrics.grounding import BoxAccuracy, GroundingF1
from groundtell.text.lemmas import ClassMatcher
from tests.support import INFO

LEFT, RIGHT = [0, 0, 9, 9], [20, 0, 29, 9]


def reference(text, *words):
    return Reference(text, [Annotation(at, at, name, tuple(box)) for at, name, box in words])


def entry(*words):
    return {
        key: [word[i] for word in words] for i, key in enumerate(["idx_in_sent", "clss", "bbox"])
    }


def scores(metric, results):
    metric.update(list(results), list(results.values()))
    return {name: float(value) for name, value in metric.compute().items()}


def test_a_hit_is_strictly_above_half_and_counts_both_corners():
    assert hits([[0, 0, 9, 4], [0, 0, 9, 5]], LEFT).tolist() == [False, True]
    assert not hits([3, 3, 3, 3], [3, 3, 3, 3])


def test_box_accuracy_averages_classes_and_counts_what_is_missing():
    references = {
        1: [reference("dog dog dog cat", *((i, "dog", LEFT) for i in range(3)), (3, "cat", RIGHT))],
        2: [reference("cat", (0, "cat", LEFT))],
    }
    results = {"1": [entry((0, "", LEFT), (1, "", RIGHT), (1, "", LEFT), (3, "", RIGHT))]}
    metric = BoxAccuracy(references)
    assert scores(metric, results) == pytest.approx({"box_acc": (1 / 3 + 1 / 2) / 2})
    assert metric.per_class["box_acc"] == pytest.approx({"dog": 1 / 3, "cat": 1 / 2})
    with pytest.raises(InputError, match="2 entries for 1 reference"):
        scores(BoxAccuracy(references), {1: [entry(), entry()]})


def test_f1_excuses_a_word_that_a_reference_says_without_a_box():
    references = {
        1: [
            reference("man dog", (0, "man", LEFT), (1, "dog", RIGHT)),
            reference("two men"),  # excuses "man", by its lemma
            reference("a hat", (1, "hat", LEFT)),  # does not
        ]
    }
    metric = GroundingF1(references)
    found = scores(metric, {1: [entry((0, "man", LEFT), (1, "dog", LEFT))]})
    assert metric.per_class["precision_all"] == {"man": 0.5, "dog": 0}
    expected = {"precision_all": 1 / 6, "recall_all": 1 / 3, "f1_all": 2 / 9}
    assert found == pytest.approx(
        expected | dict.fromkeys(["precision_loc", "recall_loc", "f1_loc"], 1 / 3)
    )
    assert scores(GroundingF1(references), {1: [entry()]})["f1_all"] == 0


def test_words_find_their_classes():
    classes = [
        "man",
        "child",
        "sunglass",
        "graffitus",
        "papers",
        "paper",
        "pole",
        "sofa, couch",
        "shorts",
    ]
    words = [
        "Men",
        "children",
        "sunglasses",
        "graffiti",
        "papers",
        "paper",
        "poles",
        "couches",
        "shorts",
        "short",
    ]
    assert list(map(ClassMatcher(classes), words)) == [0, 1, 2, 3, 4, 5, 6, 7, 8, -1]


def test_training_free_baselines_and_the_oracle():
    boxes = np.array([LEFT, [0, 0, 49, 49], RIGHT, [0, 0, 39, 39], [20, 0, 29, 12]], np.float32)
    parts = boxes, [3, -1, 3, 2, 0], [0.9, 0.1, 0.5, 0.6, 0.2], [True] * 5
    regions = Regions(None, None, *(torch.tensor(part)[None] for part in parts), None, None)
    references = {"1": [reference("dog cat", (0, "dog", RIGHT), (1, "cat", LEFT))]}
    words = AnnotatedWords(references, INFO.classes).of(["1"])
    expected = {"largest": [1, 1], "top_score": [0, 0], "label_match": [4, 3], "ceiling": [2, 0]}
    found = TrainingFreeBaselines(INFO).boxes(regions, words)
    assert {name: own.tolist() for name, own in found.items()} == {
        name: boxes[own].tolist() for name, own in expected.items()
    }


def test_without_annotated_words_there_is_no_score():
    for kind in (BoxAccuracy, GroundingF1):
        assert scores(kind({1: [reference("a dog")]}), {1: [entry((1, "dog", LEFT))]}) == {}
        assert scores(kind({}), {}) == {}


def test_regions_take_the_label_of_the_most_overlapping_box():
    regions = np.array([[0, 0, 22, 9], [8, 0, 29, 9], [50, 50, 60, 60]])
    assert labels_by_overlap(regions, np.array([LEFT, RIGHT]), np.array([7, 4])).tolist() == [
        7,
        4,
        -1,
    ]
    assert labels_by_overlap(regions, np.empty((0, 4)), np.empty(0)).tolist() == [-1] * 3
