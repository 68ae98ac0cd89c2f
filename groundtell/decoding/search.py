"""Greedy and beam search for any captioner."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from groundtell.acceleration import GpuTuning
from groundtell.acceleration.fixed import derived, weights_are_fixed
from groundtell.acceleration.graphs import RecordedCalls
from groundtell.networks.captioner import Captioner, Encoded, State
from groundtell.settings.training import Search
from groundtell.text.vocabulary import END, UNK

_KEPT_SHARE = 0.75  # dropping finished images copies the others, so it waits until it pays
_BLOCK = 64
_WORDS_BETWEEN_LOOKS = 4


class Hypotheses(NamedTuple):
    words: list[list[int]]  # a caption per image, without END
    log_p: Tensor  # [B]


class Candidate(NamedTuple):
    words: list[int]  # without END
    log_p: float
    score: float  # log_p after the length penalty


def without_end(words: list[int]) -> list[int]:
    return [word for word in words if word != END]


def without_repeats(log_p: Tensor, prefixes: Tensor, size: int) -> Tensor:
    """Bars the words [..., V] that would repeat an n-gram of their prefix [..., t]."""
    if not 0 < size <= prefixes.shape[-1]:
        return log_p
    grams, start = prefixes.unfold(-1, size, 1), prefixes.shape[-1] - size + 1
    repeated = (grams[..., :-1] == prefixes[..., None, start:]).all(-1)
    bars = log_p.new_zeros(repeated.shape).masked_fill(repeated, -torch.inf)
    return log_p.scatter_add(-1, grams[..., -1], bars)


def likeliest(log_p: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """`topk` over the last dimension. A CPU finds maxima with vector instructions but ranks one
    value at a time, so it ranks only the blocks with the highest maxima."""
    size = log_p.shape[-1]
    if log_p.device.type != "cpu" or size < 4 * count * _BLOCK:
        return log_p.topk(min(count, size))
    whole = size // _BLOCK * _BLOCK
    peaks = log_p[..., :whole].unflatten(-1, (-1, _BLOCK)).amax(-1)
    inside = peaks.topk(count).indices[..., None] * _BLOCK + torch.arange(_BLOCK)
    rest = torch.arange(whole, size).expand(*log_p.shape[:-1], -1)
    words = torch.cat([inside.flatten(-2), rest], -1)
    values, places = log_p.gather(-1, words).topk(count)
    return values, words.gather(-1, places)


class _Beams(NamedTuple):
    """Each of an image's G groups has W of them."""

    words: Tensor  # [B, G, W, T]
    log_p: Tensor  # [B, G, W]
    score: Tensor  # [B, G, W] log_p after any penalty; -inf for an empty place

    def at(self, index: Tensor) -> "_Beams":
        words = self.words.gather(2, index[..., None].expand(-1, -1, -1, self.words.shape[3]))
        return _Beams(words, self.log_p.gather(2, index), self.score.gather(2, index))

    def best_with(self, more: "_Beams") -> "_Beams":
        both = _Beams(*(torch.cat(pair, 2) for pair in zip(self, more, strict=True)))
        return both.at(both.score.topk(self.score.shape[2]).indices)


def _extended(
    beams: _Beams, log_p: Tensor, t: int, width: int, diversity: float
) -> tuple[_Beams, Tensor]:
    """The best continuations by the words' log-probabilities [B, G, W, V], and their parents.

    A group's word loses `diversity` for each beam of an earlier group that has just taken it.
    """
    groups = log_p.shape[1]
    log_p, words = likeliest(log_p, groups * width + 2)  # the others may be penalised or barred
    barred = (words == UNK) | (words == END) if t == 0 else words == UNK
    scores = (beams.score[..., None] + log_p).masked_fill(barred, -torch.inf).flatten(2)
    options, words, log_p = words.shape[-1], words.flatten(2), log_p.flatten(2)
    tops, taken = [], list[Tensor]()
    for own, offered in zip(scores.unbind(1), words.unbind(1), strict=True):
        if taken:
            counts = (offered[..., None] == torch.cat(taken, 1)[:, None]).sum(-1)
            own = own - diversity * counts.to(own.dtype)
        tops.append(top := own.topk(min(width, own.shape[1])))
        if groups > 1:
            taken.append(offered.gather(1, top.indices).where(top.values.isfinite(), -1))
    score, chosen = (torch.stack(parts, 1) for parts in zip(*tops, strict=True))
    grown = beams.at(parents := chosen // options)
    grown.words[..., t] = words.gather(2, chosen)
    return _Beams(grown.words, grown.log_p + log_p.gather(2, chosen), score), parents


def _waits_for_launches(images: Encoded) -> bool:
    return images.mask.device.type != "cpu"


def _replayed(
    loop: Callable[..., Any], network: Captioner[Any], images: Encoded, *rest: Any
) -> Any:
    """`loop(network, images, *rest)` from a CUDA graph, or None. An evaluation has one once its
    batches have shown a shape often."""
    if not (GpuTuning.decoding_graphs and network.replayable and weights_are_fixed()):
        return None
    calls = derived(loop, dict[nn.Module, RecordedCalls])
    if network not in calls:
        calls[network] = RecordedCalls(partial(loop, network), images.mask.device)
    return calls[network](images, *rest)


def _greedy_words(
    network: Captioner[Any],
    images: Encoded,
    state: State,
    taken: list[tuple[Tensor, Tensor]],
    bonus: Tensor | None,
    no_repeat_ngram: int,
    until: int,
) -> tuple[list[tuple[Tensor, Tensor]], State]:
    """Extends the log-probabilities and words [B, 1] `taken` so far. It reads nothing back, and so
    goes on after a caption's END."""
    taken, bars = list(taken), None
    shape, device = (len(images.mask), 1), images.mask.device
    previous = taken[-1][1] if taken else torch.full(shape, END, device=device)
    for t in range(len(taken), until):
        log_p, state = network.step(images, state, previous)
        if bonus is not None:
            log_p = (log_p + bonus).log_softmax(-1)
        if no_repeat_ngram and t:
            prefixes = torch.stack([word for _, word in taken], -1)
            log_p = without_repeats(log_p, prefixes, no_repeat_ngram)
        if bars is None or t == 1:
            bars = log_p.new_zeros(log_p.shape[-1])
            for word in (UNK,) if t else (UNK, END):
                bars[word].fill_(-torch.inf)
        best, previous = (log_p + bars).max(-1)
        taken.append((best, previous))
    return taken, state


def _greedy(
    network: Captioner[Any], images: Encoded, max_words: int, bonus: Tensor | None, search: Search
) -> _Beams:
    """A beam of one for a GPU, which waits for launches: it keeps no beams, and seldom asks whether
    all captions have ended."""
    extend, options = partial(_greedy_words, network), (bonus, search.no_repeat_ngram)
    # The first word also fills what an encoding caches, which may take a look at the device.
    taken, state = extend(images, network.initial_state(images, 1), [], *options, 1)
    if replayed := _replayed(_stacked_words, network, images, state, taken, *options, max_words):
        return _ended(replayed[0], replayed[1], search)
    while len(taken) < max_words and not (_stacked(taken)[1] == END).any(-1).all():
        until = min(max_words, len(taken) + _WORDS_BETWEEN_LOOKS)
        taken, state = extend(images, state, taken, *options, until)
    log_p, words = _stacked(taken)
    missing = (0, max_words - len(taken))
    return _ended(F.pad(log_p, missing), F.pad(words, missing, value=END), search)


def _stacked(taken: list[tuple[Tensor, Tensor]]) -> tuple[Tensor, Tensor]:
    log_p, words = (torch.cat(parts, 1) for parts in zip(*taken, strict=True))
    return log_p, words


def _stacked_words(*arguments: Any) -> tuple[Tensor, Tensor]:
    return _stacked(_greedy_words(*arguments)[0])


def _ended(log_p: Tensor, words: Tensor, search: Search) -> _Beams:
    """Cuts words and their log-probabilities [B, T] after the first END."""
    ends = words == END
    real = ends.cumsum(1) <= ends
    total, length = log_p.where(real, 0).sum(1), real.sum(1)
    score = total
    if search.length_penalty:
        divisors = [search.length_divisor(n + 1) for n in range(words.shape[1])]
        score = total / total.new_tensor(divisors)[length - 1]
    return _Beams(*(part[:, None, None] for part in (words.where(real, END), total, score)))


def _beam_step(
    network: Captioner[Any],
    images: Encoded,
    state: State,
    beams: _Beams,
    best: _Beams,
    bonus: Tensor | None,
    search: Search,
    beam_size: int,
    t: int,
) -> tuple[State, _Beams, _Beams]:
    """Gives the open beams their word `t`, and moves those that end among the `best`."""
    (count, groups, _, max_words), device = beams.words.shape, beams.words.device
    previous = beams.words[..., max(t - 1, 0)].flatten(1)  # at first, all words are END
    log_p, state = network.step(images, state, previous)
    if bonus is not None:
        log_p = (log_p + bonus).log_softmax(-1)
    log_p = log_p.unflatten(1, (groups, -1))
    log_p = without_repeats(log_p, beams.words[..., :t], search.no_repeat_ngram)
    beams, parents = _extended(beams, log_p, t, beam_size // groups, search.diversity)
    if beam_size > groups:
        starts = torch.arange(groups, device=device)[:, None] * log_p.shape[2]
        rows = torch.arange(count, device=device)[:, None]
        state = tuple(part[rows, (parents + starts).flatten(1)] for part in state)

    ended = (beams.words[..., t] == END) | (t == max_words - 1)
    final = beams.score.where(ended, -torch.inf) / search.length_divisor(t + 1)
    best = best.best_with(beams._replace(score=final))
    beams = beams._replace(score=beams.score.masked_fill(ended, -torch.inf))
    return state, beams, best


def _last_beams(
    network: Captioner[Any],
    images: Encoded,
    state: State,
    beams: _Beams,
    best: _Beams,
    *options: Any,
) -> _Beams:
    """The best captions after all words but the first, without a look at which have ended."""
    for t in range(1, beams.words.shape[3]):
        state, beams, best = _beam_step(network, images, state, beams, best, *options, t)  # type: ignore[call-arg]
    return best


@torch.no_grad()
def _finished_beams(
    network: Captioner[Any],
    images: Encoded,
    beam_size: int,
    max_words: int,
    bonus: Tensor | None,
    search: Search,
    kept: int,
) -> _Beams:
    """Each group's `kept` best captions, the best first."""
    if beam_size == kept == 1 and _waits_for_launches(images):
        return _greedy(network, images, max_words, bonus, search)
    count, groups, device = len(images.mask), search.groups, images.mask.device
    places = torch.arange(count, device=device)
    state = network.initial_state(images, groups)  # the first word has one prefix
    previous = torch.full((count, groups), END, device=device)
    zeros = torch.zeros(count, groups, 1, device=device)
    beams = _Beams(previous[..., None, None].repeat(1, 1, 1, max_words), zeros, zeros)
    first = beams._replace(score=zeros - torch.inf)
    found = best = first.at(previous.new_zeros(count, groups, kept))

    for t in range(max_words):
        options = bonus, search, beam_size
        state, beams, best = _beam_step(network, images, state, beams, best, *options, t)
        if not t and _waits_for_launches(images):
            replayed: _Beams = _replayed(_last_beams, network, images, state, beams, best, *options)
            if replayed:
                return replayed
        # More words only lose probability. A hopeless group goes on while another has hope, since
        # its words bear on the later groups'.
        hope = beams.score.amax(2) / search.length_divisor(max_words)
        going = (hope > best.score[..., -1]).any(1).nonzero()[:, 0]
        if len(going) > _KEPT_SHARE * len(places):
            continue
        pairs = zip(found, best, strict=True)
        found = _Beams(*(old.to(new).index_copy(0, places, new) for old, new in pairs))
        if not len(going):
            break
        if fewer := network.select(images, going):
            images, state = fewer, tuple(part[going] for part in state)
            places = places[going]
            bonus = bonus[going] if bonus is not None and bonus.dim() > 1 else bonus
            beams, best = (_Beams(*(part[going] for part in own)) for own in (beams, best))
    return found


def beam_search(
    network: Captioner[Any],
    images: Encoded,
    beam_size: int = 1,
    max_words: int = 20,
    bonus: Tensor | None = None,
) -> Hypotheses:
    """The most probable caption found for each image. A beam of one is greedy search.

    Captions are ranked by summed log-probability, are never empty and never hold UNK. A beam
    that ends is recorded and its slot refilled. At `max_words` all beams are recorded as they are.
    An image's beams share its regions, and finished images leave the batch. `bonus`, [V] or
    [B, 1, V], is added to the words' logits.
    """
    found = _finished_beams(network, images, beam_size, max_words, bonus, Search(), 1)
    return Hypotheses(list(map(without_end, found.words[:, 0, 0].tolist())), found.score[:, 0, 0])


def best_captions(
    network: Captioner[Any],
    images: Encoded,
    beam_size: int,
    max_words: int,
    bonus: Tensor | None,
    search: Search,
    count: int,
) -> list[list[Candidate]]:
    """`beam_search` under the options, for up to `count` different captions of each image. With
    several groups, each group's best comes before any second best."""
    found = _finished_beams(network, images, beam_size, max_words, bonus, search, count)
    results = []
    for image in zip(*(part.transpose(1, 2).tolist() for part in found), strict=True):
        distinct: dict[tuple[int, ...], Candidate] = {}
        for rank in zip(*image, strict=True):
            own = [
                scored(words, log_p, max_words, search)
                for words, log_p, score in zip(*rank, strict=True)
                if score > -torch.inf
            ]
            for candidate in sorted(own, key=lambda candidate: -candidate.score):
                distinct.setdefault(tuple(candidate.words), candidate)
        results.append(list(distinct.values())[:count] or [Candidate([], -torch.inf, -torch.inf)])
    return results


def scored(padded: list[int], log_p: float, max_words: int, search: Search) -> Candidate:
    """A caption's length counts its END, which one that reached the limit lacks."""
    words = without_end(padded)
    return Candidate(words, log_p, log_p / search.length_divisor(min(len(words) + 1, max_words)))
