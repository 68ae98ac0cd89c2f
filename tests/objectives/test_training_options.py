"""Label smoothing, scheduled sampling and the self-critical loss against their equations."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from groundtell.data.batch import Sentences
from groundtell.metrics.text.cider_reward import CiderReward
from groundtell.metrics.text.ngrams import NgramReferences
from groundtell.networks.literal.recurrent import gvd_cvae_terms
from groundtell.objectives.sampled import roll_out, self_critical_terms, with_sampled_inputs
from groundtell.objectives.schedules import WarmUp
from tests.support import (
    assert_same_with_gradients,
    means,
    network,
    random_regions,
    sentences,
)


def stepwise_log_p(model, images, batch):
    state, steps = model.initial_state(images, batch.words.shape[1]), []
    for previous in batch.previous.unbind(2):
        log_p, state = model.step(images, state, previous)
        steps.append(log_p)
    return torch.stack(steps, 2)


@pytest.mark.parametrize(
    ("name", "term"),
    [("soft", "cross_entropy"), ("marginal", "marginal_nll"), ("gvd", "cross_entropy")],
)
def test_label_smoothing_spreads_the_target_over_the_vocabulary(name, term):
    model, batch = network(name), sentences()
    images, model.label_smoothing = model.encode(random_regions()), 0.2
    target = 0.8 * F.one_hot(batch.words, 7).double() + 0.2 / 7
    losses = -(target * stepwise_log_p(model, images, batch)).sum(-1)[batch.mask]
    expected = losses.mean() if name == "gvd" else losses.sum()
    ours = means(model.loss_terms(images, batch))[term]
    assert_same_with_gradients(ours, expected, list(model.parameters()))


def test_label_smoothing_of_the_reconstruction_is_that_of_each_region():
    model, batch = network("exact"), sentences()
    images, model.label_smoothing = model.encode(random_regions()), 0.2
    a = model.state_classifier(model._states_and_prior(images, batch)[0])
    log_p = (a[:, :, None] + images.classifier.logits[:, None]).log_softmax(-1)
    target = 0.8 * F.one_hot(batch.pack(batch.words), 7).double() + 0.2 / 7
    q = batch.pack(model.read(images, batch).alignments["posterior"]).exp()
    expected = -(q * (target[:, :, None] * log_p).sum(-1)).sum(-1)[batch.slot_mask].sum()
    ours = model.loss_terms(images, batch)["reconstruction"]
    assert_same_with_gradients(ours, expected, list(model.parameters()))


def test_scheduled_sampling_replaces_inputs_by_the_models_own_words():
    model, batch = network("butd"), Sentences.of([[[2, 3]] * 4000])
    images = model.encode(random_regions((3,)))
    mixed = with_sampled_inputs(model, images, batch, 0.25)
    assert torch.equal(mixed.words, batch.words)
    assert not mixed.previous[..., 0].any()
    own = stepwise_log_p(model, images, batch)[0, 0, 0].exp()
    shares = mixed.previous[0, :, 1].bincount(minlength=7) / 4000
    expected = 0.25 * own + 0.75 * F.one_hot(torch.tensor(2), 7)
    torch.testing.assert_close(shares.double(), expected, atol=0.02, rtol=0)
    steps = stepwise_log_p(model, images, mixed).gather(3, batch.words[..., None])
    torch.testing.assert_close(
        means(model.loss_terms(images, mixed))["cross_entropy"], -steps.mean()
    )


def test_sampling_inputs_first_leaves_the_gradient_whole():
    model, regions, batch = network("marginal"), random_regions(), sentences()
    images = model.encode(regions)
    ours = model.loss_terms(images, with_sampled_inputs(model, images, batch, 0))["marginal_nll"]
    expected = gvd_cvae_terms(model, regions, batch)["marginal_nll"]
    assert_same_with_gradients(ours, expected, list(model.parameters()))


def test_the_reward_is_cider_d_with_the_end_as_a_word():
    random = np.random.default_rng(0)

    def drawn(count):
        return [random.integers(1, 6, random.integers(0, 9)).tolist() for _ in range(count)]

    references, samples = [drawn(1 + i % 4) for i in range(30)], [drawn(3) for _ in range(30)]
    known, batch = Sentences.of(references), Sentences.of(samples)
    parts = [Sentences.of(references[:11]), Sentences.of(references[11:])]
    ours = CiderReward(parts)(batch.words, batch.mask, known)

    def text(words):
        return " ".join(map(str, [*words, "end"]))

    scorer = NgramReferences([[text(words) for words in image] for image in references])
    expected = [scorer.score([text(image[s]) for image in samples]).image_cider for s in range(3)]
    np.testing.assert_allclose(ours, np.transpose(expected), atol=1e-5)


@pytest.mark.parametrize("name", ["gumbel", "butd"])
@pytest.mark.parametrize("baseline", [None, torch.tensor([[0.3], [0.9], [0.1]])])
def test_the_self_critical_loss_equals_its_equation(name, baseline):
    model, rewards = network(name), torch.rand(3, 4)
    images = model.encode(random_regions())
    rollout = roll_out(model, images, 4, max_words=3)
    ours = self_critical_terms(rollout, rewards, baseline, torch.tensor([True, False, True]))
    total, tokens = 0, 0
    for b in (0, 2):
        for s, row in enumerate(rollout.words[b].tolist()):
            length = row.index(0) + 1 if 0 in row else 4
            read = model.read(images, Sentences.of([[row]] * 3)).log_likelihood[b, 0, :length]
            others = (rewards[b].sum() - rewards[b, s]) / 3
            total -= (rewards[b, s] - (others if baseline is None else baseline[b, 0])) * read.sum()
            tokens += length
    assert_same_with_gradients(means(ours)["policy"], total / tokens, list(model.parameters()))
    assert means(ours)["reward"] == pytest.approx(rewards[[0, 2]].mean())


def test_a_cooler_rollout_draws_from_and_scores_the_sharpened_policy():
    model = network("butd")
    images = model.encode(random_regions((3,)))
    rollout = roll_out(model, images, 4000, max_words=0, temperature=0.5)
    squared = stepwise_log_p(model, images, Sentences.of([[[]]]))[0, 0, 0].exp() ** 2
    policy, words = squared / squared.sum(), rollout.words.flatten()
    torch.testing.assert_close(rollout.log_p.flatten(), policy[words].log())
    torch.testing.assert_close(
        words.bincount(minlength=7).double() / 4000, policy, atol=0.03, rtol=0
    )


def test_the_warm_up_is_the_published_schedule():
    adam = torch.optim.Adam([torch.zeros(1, requires_grad=True)], lr=(512 * 5) ** -0.5)
    schedule = WarmUp(adam, 5)
    for t in range(1, 12):
        assert adam.param_groups[0]["lr"] == pytest.approx(512**-0.5 * min(t**-0.5, t * 5**-1.5))
        adam.step()
        schedule.step()
