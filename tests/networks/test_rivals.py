"""The rival systems, our grounder and the training options against their equations."""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from groundtell.acceleration.buckets import Buckets, Shape, padded
from groundtell.bench import decoding
from groundtell.data.batch import Batch, Sentences, Targets
from groundtell.decoding.search import beam_search
from groundtell.metrics.text.cider_reward import CiderReward
from groundtell.metrics.text.ngrams import NgramReferences
from groundtell.networks import gvd_cvae
from groundtell.networks.dpa import spans
from groundtell.networks.literal.recurrent import gvd_cvae_terms
from groundtell.objectives.sampled import roll_out, self_critical_terms, with_sampled_inputs
from groundtell.text.word_kinds import is_plural, word_kinds
from tests import literal_rivals
from tests.support import (
    CAPTIONS,
    INFO,
    NETWORKS,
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


def test_plurals_are_told_from_words_that_only_end_in_s():
    words = ["dogs", "men", "women", "people", "children", "grass", "bus", "dress", "man"]
    assert [word for word in words if is_plural(word)] == words[:5]


def test_a_prototype_is_the_mean_direction_of_the_regions_that_the_word_labels():
    model, regions = network("plus"), random_regions()
    regions.labels[:] = torch.tensor([[0, 2, 0, -1], [2, 0, 0, 0], [3, 1, 0, 2]])
    model.fit_statistics(lambda: [regions])
    real = regions.features[regions.mask].double()
    unit, labels = F.normalize(real - real.mean(0), dim=1), regions.labels[regions.mask]
    expected = torch.zeros(len(real), len(INFO.words)).double()
    for word, label in ((3, 0), (4, 1), (6, 2)):  # "light" names the label "traffic light"
        expected[:, word] = 10 * unit @ F.normalize(unit[labels == label].sum(0), dim=0)
    images = model.encode(regions)
    added = images.classifier.logits - model.region_classifier(images.regions)
    torch.testing.assert_close(added[regions.mask], expected)
    found = model.read(images, sentences()).alignments["prototype"]
    torch.testing.assert_close(found[0, 0, 1], expected[:4, 3].log_softmax(0))


def test_our_grounders_loss_equals_the_sum_over_regions():
    model, regions, batch = network("plus"), random_regions(), sentences()
    model.fit_statistics(lambda: [regions])
    expected = {"cross_entropy": 0, "marginal_nll": 0}
    for b, captions in enumerate(CAPTIONS):
        image = literal_rivals.image_alone(regions, b)
        v, x = (part[0] for part in model.encoder(image))
        from_regions = model.region_classifier(x) + model.prototypes(image.features)[0]
        for words in ([*caption, 0] for caption in captions):
            embedded = model.embedding.weight[[0, *words[:-1]]].relu()
            states, _ = model.language_lstm(torch.cat([v.expand(len(words), -1), embedded], 1))
            for s, y in zip(states, words, strict=True):
                prior = (
                    torch.tanh(model.prior.query(s) + model.prior.key(x)) @ model.prior.u
                ).softmax(0)
                a = model.state_classifier(s + model.context(prior @ x).tanh())
                expected["cross_entropy"] -= (a + prior @ from_regions).log_softmax(0)[y]
                expected["marginal_nll"] -= (prior @ (a + from_regions).softmax(1)[:, y]).log()
    for term, value in model.loss_terms(model.encode(regions), batch).items():
        assert_same_with_gradients(value, expected[term], list(model.parameters()))


def test_the_wide_networks_own_lstm_loop_equals_literal(monkeypatch):
    monkeypatch.setattr(gvd_cvae, "OWN_LOOP_WIDTH", 1)
    model, regions, batch = network("exact"), random_regions(), sentences()
    literal = gvd_cvae_terms(model, regions, batch)
    for term, value in model.loss_terms(model.encode(regions), batch).items():
        assert_same_with_gradients(value, literal[term], list(model.parameters()))


@pytest.mark.parametrize(
    "name",
    sorted({*NETWORKS, *RIVALS, "plus"} - {"gumbel", "evidence_gumbel", "evidence_all_words"}),
)
def test_a_bucket_changes_no_loss_and_a_step_reads_nothing_back(name):
    model, batch = network(name), Batch(["a", "b", "c"], random_regions((5, 1, 3)), sentences(), 5)
    wider = padded(batch, Buckets(max_words=9).choose(Shape.of(batch)))
    assert Shape.of(wider) == (3, 2, 8, 8, 16, 48)
    plain, bucketed = (
        sum(means(model.loss_terms(model.encode(b.regions), b.sentences)).values())
        for b in (batch, wider)
    )
    assert_same_with_gradients(bucketed, plain, list(model.parameters()))
    meta = torch.device("meta")
    terms = model.to(meta).loss_terms(
        model.encode(wider.regions.to(meta)), wider.sentences.to(meta)
    )
    assert sum(means(terms).values()).is_meta


def test_closed_buckets_add_no_shape():
    buckets, small, large = Buckets(20), Shape(4, 5, 36, 9, 30, 100), Shape(4, 5, 36, 21, 90, 300)
    first, buckets.open = buckets.choose(large), False
    assert buckets.choose(small) == first
    assert buckets.choose(large._replace(slots=100)) is None
    assert buckets.shapes == [first]


def stepwise_log_p(model, images, batch):
    state, steps = model.initial_state(images, batch.words.shape[1]), []
    for previous in batch.previous.unbind(2):
        log_p, state = model.step(images, state, previous)
        steps.append(log_p)
    return torch.stack(steps, 2)


@pytest.mark.parametrize("name", [*RIVALS, "plus"])
def test_steps_give_the_likelihood_of_reading(name):
    model, batch = network(name), sentences()
    images = model.encode(random_regions())
    steps = stepwise_log_p(model, images, batch).gather(3, batch.words[..., None])[..., 0]
    expected = model.read(images, batch).log_likelihood
    torch.testing.assert_close(steps[batch.mask], expected[batch.mask])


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


@pytest.mark.parametrize("name", ["exact", "updown", "gvd", "pos_scan", "plus"])
@pytest.mark.parametrize("beams", [1, 3])
def test_search_that_drops_finished_images_finds_what_the_literal_one_does(
    name, beams, monkeypatch
):
    model, regions, sizes = network(name), random_regions((4, 1, 3, 2) * 6), []
    model.fit_statistics(lambda: [regions])

    def counting(step, *inputs):
        """Images with one or two regions end at once, and those with four never."""
        images, _, previous = inputs[-3:]
        sizes.append(len(previous))
        log_p, state = step(*inputs)
        urge = torch.tensor([0, 50, 50, 0, -50])[images.mask.sum(1)]
        return (log_p + urge[:, None, None] * (torch.arange(7) == 0)).log_softmax(-1), state

    monkeypatch.setattr(decoding, "_usual_step", partial(counting, decoding._usual_step))
    expected = decoding.literal_search(model, regions, beams, 12)
    sizes.clear()
    model.step = partial(counting, model.step)
    found = beam_search(model, model.encode(regions), beams, 12)
    assert found.words == expected.words
    torch.testing.assert_close(found.log_p, expected.log_p)
    assert sizes[0] == 24
    assert sizes[-1] <= 12


def test_sampling_inputs_first_leaves_the_gradient_whole():
    model, regions, batch = network("marginal"), random_regions(), sentences()
    images = model.encode(regions)
    ours = model.loss_terms(images, with_sampled_inputs(model, images, batch, 0))["marginal_nll"]
    expected = gvd_cvae_terms(model, regions, batch)["marginal_nll"]
    assert_same_with_gradients(ours, expected, list(model.parameters()))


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
