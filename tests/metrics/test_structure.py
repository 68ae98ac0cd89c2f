from itertools import combinations

import numpy as np
import pytest
import torch

from groundtell.metrics import structure
from groundtell.metrics.structure import Structure, class_sums, structure_scores
from groundtell.reports import tsne


def cos(a, b):
    return float(torch.cosine_similarity(a.double(), b.double(), dim=0))


def brute_force(vectors, labels, words, k):
    pairs = [(i, j, cos(vectors[i], vectors[j])) for i, j in combinations(range(len(labels)), 2)]
    across = [
        (c, cos(words[labels[i]], words[labels[j]])) for i, j, c in pairs if labels[i] != labels[j]
    ]
    classes = sorted(set(labels.tolist()))
    centroids = {c: vectors[labels == c].mean(0) for c in classes}

    def nearest(c, space):
        return set(sorted(set(classes) - {c}, key=lambda other: -cos(space[c], space[other]))[:k])

    return {
        "c_intra": np.mean([c for i, j, c in pairs if labels[i] == labels[j]]),
        "c_inter": np.mean([c for c, _ in across]),
        "rho_vis": np.corrcoef(np.array(across).T)[0, 1],
        "mnno": sum(len(nearest(c, words) & nearest(c, centroids)) for c in classes)
        / (k * len(classes)),
    }


@pytest.mark.parametrize(("width", "piece", "k"), [(3, 7, 3), (12, 7, 3), (80, 4096, 2)])
def test_measures_equal_brute_force(width, piece, k, monkeypatch):
    monkeypatch.setattr(structure, "_PIECE", piece)
    vectors, labels, words = (
        torch.randn(50, width) + 0.5,
        torch.randint(1, 9, (50,)),
        torch.randn(12, 4),
    )
    vectors[7] = 0
    assert structure_scores(vectors, labels, words, k) == pytest.approx(
        brute_force(vectors, labels, words, k)
    )


@pytest.mark.parametrize(
    ("labels", "defined"),
    [
        ([0] * 5, {"c_intra"}),
        ([0, 0, 1, 1, 1], {"c_intra", "c_inter"}),
        ([0, 1, 2, 3, 4], {"c_inter", "rho_vis", "mnno"}),
    ],
)
def test_an_undefined_measure_is_absent(labels, defined):
    assert (
        structure_scores(torch.randn(5, 3), torch.tensor(labels), torch.randn(5, 3)).keys()
        == defined
    )


def test_a_repeated_image_counts_once():
    vectors, labels, words = torch.randn(4, 5, 3), torch.randint(6, (4, 5)), torch.randn(6, 3)
    mask, metric = torch.rand(4, 5) < 0.8, Structure(words)
    metric.update("abcd", vectors, labels, mask)
    metric.update("ab", vectors[:2], labels[:2], mask[:2])
    scores = {name: float(value) for name, value in metric.compute().items()}
    assert scores == pytest.approx(brute_force(vectors[mask], labels[mask], words, 3))


def test_many_objects_need_no_table_of_pairs():
    """Their pairs alone would take 720 GB."""
    labels = torch.arange(300_000) % 5
    scores = structure_scores(torch.eye(5)[labels], labels, torch.randn(5, 3))
    assert (scores["c_intra"], scores["c_inter"]) == pytest.approx((1, 0))


@pytest.mark.parametrize("chosen", [(), (5, 0, 2)])
def test_class_sums_and_a_few_objects_map_what_all_objects_do(chosen, monkeypatch):
    mapped = []
    monkeypatch.setattr(tsne, "_tsne", lambda rows: mapped.append(rows) or rows[:, :2].numpy())
    vectors, labels = torch.randn(900, 5), torch.randint(1, 11, (900,))
    rest = labels, torch.randn(12, 3), list("abcdefghijkl"), chosen
    tsne.space_figure({"space": vectors}, *rest)
    few, sums = vectors[tsne.shown_objects(labels, chosen)], class_sums(vectors, labels).raw
    tsne.space_figure({"space": few}, *rest, class_sums={"space": sums})
    assert len(few) == 60 * (2 if chosen else 8)
    torch.testing.assert_close(mapped[2:], mapped[:2])
