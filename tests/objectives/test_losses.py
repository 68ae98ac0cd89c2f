"""Each loss against enumeration."""

from itertools import combinations, permutations

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st

from groundtell.objectives import mixture
from groundtell.objectives.additive import RegionLogits
from groundtell.objectives.object_terms import LabelEmbeddings, ObjectTerms, perceptual
from groundtell.objectives.objects import cluster_loss, perceptual_loss
from tests.support import INFO, assert_same_with_gradients


def leaf(*shape, scale=1.0, dtype=torch.float64):
    return (scale * torch.randn(*shape, dtype=dtype)).requires_grad_()


@pytest.mark.parametrize("scale", [1, 80])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_sums_over_regions_equal_enumeration(scale, dtype):
    a, b = ((scale * leaf(2, n, 9, dtype=dtype).clamp(-1, 1)) for n in (5, 4))
    words, log_prior = torch.randint(9, (2, 5)), leaf(2, 5, 4, dtype=dtype).log_softmax(-1)
    log_p = (a.double()[:, :, None] + b.double()[:, None]).log_softmax(-1)
    tolerance = {"check_dtype": False, "rtol": 1e-4, "atol": 2e-4} if dtype == torch.float32 else {}
    classifier = RegionLogits(b)
    for ours, expected in (
        (classifier.log_likelihood(a, words), (log_p * F.one_hot(words, 9)[:, :, None]).sum(-1)),
        (classifier.log_marginal(a, log_prior), (log_prior[..., None] + log_p).logsumexp(2)),
    ):
        torch.testing.assert_close(ours, expected, **tolerance)
        probe = torch.rand_like(ours) / ours.numel()
        assert_same_with_gradients(
            (ours * probe).sum(), (expected * probe).sum(), [a, b], **tolerance
        )


@pytest.mark.parametrize("chunk", [1, 60, 300, 10**6])
def test_mixture_cross_entropy_in_chunks_of_any_size(chunk, monkeypatch):
    monkeypatch.setattr(mixture, "_CPU_CHUNK", chunk)
    a, b, z = leaf(3, 5, 9), leaf(3, 4, 9), leaf(3, 5, 3, 4)
    words, mask = torch.randint(9, (3, 5)), torch.rand(3, 5) < 0.7
    log_p = (a[:, :, None] + z @ b[:, None]).log_softmax(-1)
    expected = -((log_p * F.one_hot(words, 9)[:, :, None]).sum(-1).mean(-1) * mask).sum()
    assert_same_with_gradients(
        0.3 * mixture.mixture_nll(a, b, z, words, mask), 0.3 * expected, [a, b, z]
    )


def cos(vectors, i, j):
    return vectors[i] @ vectors[j] / (vectors[i].norm() * vectors[j].norm())


labelled = st.lists(st.tuples(st.integers(0, 3), st.booleans()), min_size=1, max_size=6)


@given(labelled, st.sampled_from([0.0, 0.5, 2.0]))
def test_cluster_loss_equals_a_loop_over_triplets(objects, margin):
    labels, mask = map(torch.tensor, zip(*objects, (0, True), (0, True), (1, True), strict=True))
    z = leaf(len(labels), 3)
    hinges = [
        (margin - cos(z, i, j) + cos(z, i, k)).relu()
        for i, j, k in permutations(mask.nonzero()[:, 0].tolist(), 3)
        if labels[i] == labels[j] != labels[k]
    ]
    assert_same_with_gradients(
        cluster_loss(z, labels, mask, margin), torch.stack(hinges).mean(), [z]
    )


@given(labelled)
def test_perceptual_loss_equals_a_correlation_over_pairs(objects):
    labels, mask = map(torch.tensor, zip(*objects, (0, True), (1, True), (2, True), strict=True))
    z, table = leaf(len(labels), 3), leaf(4, 5)
    pairs = [
        torch.stack([cos(z, i, j), cos(table, labels[i], labels[j])])
        for i, j in combinations(mask.nonzero()[:, 0].tolist(), 2)
        if labels[i] != labels[j]
    ]
    expected = -torch.corrcoef(torch.stack(pairs).T)[0, 1]
    assert_same_with_gradients(
        perceptual_loss(z, labels, table[labels], mask), expected, [z, table]
    )


@pytest.mark.parametrize(
    ("labels", "real", "scale", "expected"),
    [
        pytest.param([1] * 6, True, 1, (0, 0), id="one class"),
        pytest.param([0, 1, 2, 3, 4, 5], True, 1, (0, None), id="all distinct"),
        pytest.param([0, 0, 0, 1, 1, 1], True, 1, (None, 0), id="two classes"),
        pytest.param([0, 0, 1, 1, 2, 2], False, 1, (0, 0), id="no labels"),
        pytest.param([0, 0, 1, 1, 2, 2], True, 0, (0.5, 0), id="zero vectors"),
    ],
)
def test_degenerate_objects_give_finite_losses(labels, real, scale, expected):
    labels, mask = torch.tensor(labels), torch.full((6,), real)
    z, table = leaf(6, 3, scale=scale, dtype=torch.float32), leaf(6, 4, dtype=torch.float32)
    losses = cluster_loss(z, labels, mask), perceptual_loss(z, labels, table[labels], mask)
    for loss, value in zip(losses, expected, strict=True):
        assert loss.isfinite()
        assert value is None or loss == value
    assert all(g.abs().max() < 100 for g in torch.autograd.grad(sum(losses), [z, table]))


def test_a_label_is_the_mean_of_its_known_words():
    embedding = torch.nn.Embedding(len(INFO.words), 3)
    vectors, has_word = LabelEmbeddings(INFO)(torch.tensor([0, 2, 3, -1]), embedding)
    assert has_word.tolist() == [True, True, False, False]
    torch.testing.assert_close(
        vectors[:2], torch.stack([embedding.weight[3], embedding.weight[5:].mean(0)])
    )


@pytest.mark.parametrize(("include_unk", "eligible"), [(False, {0, 2, 3}), (True, {0, 1, 2, 3})])
@pytest.mark.parametrize("count", [2, 500])
def test_sampling_takes_real_objects_once(include_unk, eligible, count):
    vectors, labels = torch.arange(6.0).view(2, 3, 1), torch.tensor([[0, -1, 1], [3, 0, 0]])
    mask = torch.tensor([[True, True, True], [True, False, False]])
    terms, seen = ObjectTerms(INFO, {}, count, include_unk), set()
    for _ in range(30):
        objects = terms.sample(vectors, labels, mask, torch.nn.Embedding(7, 2))
        drawn = objects.vectors[objects.mask, 0].tolist()
        assert len(set(drawn)) == len(drawn) == min(count, len(eligible))
        seen |= set(drawn)
    assert seen == eligible


def test_a_label_without_a_word_stays_out_of_the_perceptual_loss():
    vectors, labels = leaf(1, 5, 3, dtype=torch.float32), torch.tensor([[0, 1, 2, 0, 3]])
    terms = ObjectTerms(INFO, {"perceptual": perceptual})
    terms(vectors, labels, torch.ones(1, 5, dtype=bool), torch.nn.Embedding(7, 4))[
        "perceptual"
    ].backward()
    assert vectors.grad[0].any(1).tolist() == [True, True, True, True, False]


def test_mixtures_of_one_word_after_another_equal_plain_products():
    b, z = (torch.randn(shape).double().requires_grad_() for shape in ((2, 4, 9), (3, 2, 5, 4)))
    regions = RegionLogits(2 * b)
    ours = sum(regions.mixed(own).sin().sum() for own in z)
    assert_same_with_gradients(ours, (z @ (2 * b)).sin().sum(), [b, z])
