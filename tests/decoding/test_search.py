"""Beam search, sampling and ensembles against enumeration."""

import copy
from collections import Counter
from functools import partial
from itertools import product

import pytest
import torch
from torch.nn.utils import parametrize

from groundtell.acceleration.fixed import fixed_weights
from groundtell.acceleration.graphs import RecordedCalls
from groundtell.bench import decoding
from groundtell.data.batch import Regions, Sentences
from groundtell.decoding import search
from groundtell.decoding.sampling import draw, sample_captions
from groundtell.decoding.search import beam_search, best_captions
from groundtell.networks.ensemble import Ensemble
from groundtell.settings.training import Search
from groundtell.text.vocabulary import END, UNK
from tests.support import network, random_regions

families = pytest.mark.parametrize("name", ["exact", "soft", "updown", "transformer"])


@families
@pytest.mark.parametrize("seed", range(3))
def test_a_wide_beam_finds_the_best_of_all_captions(name, seed):
    torch.manual_seed(seed)
    model = network(name)
    images = model.encode(random_regions())
    captions = [list(words) for n in (1, 2, 3) for words in product(range(2, 7), repeat=n)]
    batch = Sentences.of([captions] * 3)
    # A caption that reaches the limit is ranked without its END.
    scores = (model.read(images, batch).log_likelihood * batch.mask)[..., :3].sum(-1)
    found = beam_search(model, images, beam_size=150, max_words=3)
    assert found.words == [captions[best] for best in scores.argmax(1)]
    torch.testing.assert_close(found.log_p, scores.amax(1))


@families
def test_a_beam_of_one_is_greedy(name):
    model = network(name)
    images = model.encode(random_regions())
    state, previous, rows = model.initial_state(images, 1), torch.full((3, 1), END), []
    for t in range(6):
        log_p, state = model.step(images, state, previous)
        log_p[..., [UNK] if t else [UNK, END]] = -torch.inf
        rows.append(previous := log_p.argmax(-1))
    expected = [row[: [*row, END].index(END)] for row in torch.cat(rows, 1).tolist()]
    assert beam_search(model, images, 1, 6).words == expected


_CUDA = pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="none"))


@pytest.mark.parametrize("device", ["cpu", _CUDA])
@pytest.mark.parametrize("name", ["exact", "updown", "transformer", "latent_best"])
@pytest.mark.parametrize(
    ("beams", "options"),
    [
        (1, Search()),
        (1, Search(no_repeat_ngram=2, length_penalty=0.7)),
        (4, Search(no_repeat_ngram=2, length_penalty=0.7, groups=2)),
    ],
)
def test_a_gpus_search_finds_what_a_cpus_does(name, beams, options, device, monkeypatch):
    """The last three batches are replays."""
    monkeypatch.setattr(search.GpuTuning, "decoding_graphs", True)
    model, kept = network(name).eval(), {}
    there = copy.deepcopy(model).to(device)
    for _ in range(RecordedCalls.PATIENCE + 3):
        regions, bonus = random_regions(), 3 * torch.randn(3, 1, 7, dtype=torch.float64)
        expected = search._finished_beams(model, model.encode(regions), beams, 7, bonus, options, 1)
        with monkeypatch.context() as patch, torch.inference_mode(), fixed_weights(kept):
            patch.setattr(search, "_waits_for_launches", lambda _: True)
            with parametrize.cached():
                images = there.encode(regions.to(torch.device(device)))
                found = search._finished_beams(
                    there, images, beams, 7, bonus.to(device), options, 1
                )
        torch.testing.assert_close(found, expected, check_device=False, check_dtype=False)
    (calls,) = kept[id(search._stacked_words if beams == 1 else search._last_beams)][1].values()
    assert len(calls.recordings) == 1


@families
def test_batching_does_not_change_a_caption(name):
    model, regions = network(name), random_regions()
    alone = [
        beam_search(model, model.encode(Regions(*(part[b : b + 1] for part in regions))), 3, 6)
        for b in range(3)
    ]
    assert beam_search(model, model.encode(regions), 3, 6).words == [f.words[0] for f in alone]


def captioner(name):
    if name == "ensemble":
        return Ensemble([network("updown"), network("latent_elbo")], [1, 3]).eval()
    return network(name).eval()


def every_caption(model, images, longest):
    """Each image's captions with their log-probabilities. One at the limit lacks its END."""
    captions = [words for n in range(1, longest + 1) for words in product(range(2, 7), repeat=n)]
    batch = Sentences.of([list(map(list, captions))] * len(images.mask))
    log_p = (model.read(images, batch).log_likelihood * batch.mask)[..., :longest].sum(-1)
    return [dict(zip(captions, row, strict=True)) for row in log_p.tolist()]


def repeats(words, size):
    grams = [words[i : i + size] for i in range(len(words) - size + 1)]
    return size > 0 and len(set(grams)) < len(grams)


@pytest.mark.parametrize("name", ["updown", "latent_marginal", "sub_gc", "ensemble"])
@pytest.mark.parametrize(
    ("options", "divisor"),
    [
        ({}, lambda n: 1),
        ({"length_penalty": 1.5}, lambda n: n**1.5),
        ({"length_penalty": 3, "length_form": "wu"}, lambda n: ((5 + n) / 6) ** 3),
        ({"no_repeat_ngram": 1}, lambda n: 1),
        ({"no_repeat_ngram": 2, "length_penalty": 2}, lambda n: n**2),
    ],
)
def test_a_wide_beam_ranks_as_enumeration_does_under_each_option(name, options, divisor):
    model, search = captioner(name), Search(**options)
    images = model.encode(random_regions())
    found = best_captions(model, images, 750, 4, None, search, 12)
    for ours, log_p in zip(found, every_caption(model, images, 4), strict=True):
        allowed = [words for words in log_p if not repeats(words, search.no_repeat_ngram)]
        scores = {words: log_p[words] / divisor(min(len(words) + 1, 4)) for words in allowed}
        best = sorted(scores, key=scores.get, reverse=True)[:12]
        assert [tuple(c.words) for c in ours] == best
        assert [c.score for c in ours] == pytest.approx([scores[words] for words in best])
        assert [c.log_p for c in ours] == pytest.approx([log_p[words] for words in best])


def diverse_beams(next_word, groups, width, diversity, longest):
    """Each group's best caption, by lists of (score, words)."""
    beams, ended = [[(0.0, ())] for _ in range(groups)], [[] for _ in range(groups)]
    for t in range(longest):
        taken = Counter()
        for g in range(groups):
            grown = [
                (score + log_p - diversity * taken[word], (*words, word))
                for score, words in beams[g]
                for word, log_p in enumerate(next_word(words))
                if word != UNK and (t or word != END)
            ]
            kept = sorted(grown, reverse=True)[:width]
            taken.update(words[-1] for _, words in kept)
            ended[g] += [beam for beam in kept if beam[1][-1] == END or t == longest - 1]
            beams[g] = [beam for beam in kept if beam[1][-1] != END]
    return {tuple(word for word in max(own)[1] if word != END) for own in ended}


@pytest.mark.parametrize(("groups", "width", "diversity"), [(3, 1, 2.0), (2, 2, 1.0), (2, 150, 0)])
def test_diverse_beams_equal_their_definition(groups, width, diversity):
    model, regions = captioner("transformer"), random_regions()
    search = Search(groups=groups, diversity=diversity)
    found = best_captions(model, model.encode(regions), groups * width, 3, None, search, groups)
    for b, ours in enumerate(found):
        image = model.encode(Regions(*(part[b : b + 1] for part in regions)))

        def next_word(words, image=image):
            state = model.initial_state(image, 1)
            for word in (END, *words):
                log_p, state = model.step(image, state, torch.tensor([[word]]))
            return log_p[0, 0].tolist()

        expected = diverse_beams(next_word, groups, width, diversity, 3)
        assert {tuple(c.words) for c in ours[: len(expected)]} == expected
        assert len(expected) > 1 or not diversity


@pytest.mark.parametrize(
    ("options", "weights"),
    [
        ({}, [0.2, 0.4, 0.1, 0.3]),
        ({"temperature": 0.5}, [4, 16, 1, 9]),
        ({"top_k": 2}, [0, 4, 0, 3]),
        ({"top_p": 0.75}, [2, 4, 0, 3]),  # the word that crosses it stays
        ({"top_p": 0.75, "temperature": 0.5}, [0, 16, 0, 9]),
    ],
)
def test_a_word_is_drawn_from_the_truncated_distribution(options, weights):
    logits = torch.tensor([0.2, 0.4, 0.1, 0.3]).log().expand(3000, -1)
    drawn = draw(logits, (torch.arange(3000) + 0.5) / 3000, Search(sample=True, **options))
    shares = (drawn.bincount(minlength=4) / 3000).tolist()
    assert shares == pytest.approx([weight / sum(weights) for weight in weights], abs=1e-3)


def test_samples_have_their_own_probability_and_do_not_depend_on_the_batch():
    model, regions = captioner("transformer"), random_regions()

    def sampled(regions, seed=0):
        search = Search(sample=True, temperature=3, no_repeat_ngram=1, seed=seed)
        return sample_captions(model, model.encode(regions), regions, 3, None, search, 20)

    found = sampled(regions)
    for ours, log_p in zip(found, every_caption(model, model.encode(regions), 3), strict=True):
        assert [c.log_p for c in ours] == pytest.approx([log_p[tuple(c.words)] for c in ours])
        assert not any(repeats(tuple(c.words), 1) for c in ours)
    last = Regions(*(part[2:] for part in regions))
    words = [[c.words for c in own] for own in (found[2], *sampled(last), *sampled(last, 1))]
    assert words[0] == words[1] != words[2]


def test_an_ensemble_averages_probabilities_and_alignments():
    model, regions, batch = captioner("ensemble"), random_regions(), Sentences.of([[[2, 3]]] * 3)
    ours = model.read(model.encode(regions), batch)
    first, second = (member.read(member.encode(regions), batch) for member in model.members)
    for found, one, other in (
        (ours.log_likelihood, first.log_likelihood, second.log_likelihood),
        (
            ours.alignments["ensemble"],
            first.alignments["attention"],
            second.alignments["posterior"],
        ),
    ):
        torch.testing.assert_close(found.exp(), 0.25 * one.exp() + 0.75 * other.exp())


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
