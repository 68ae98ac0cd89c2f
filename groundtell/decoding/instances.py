"""Tells apart the things that one noun names: a plural's several boxes, and the two of "a man and
another man"."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from groundtell.data.info import Box
from groundtell.data.sentence import GroundedPhrase, GroundedSentence
from groundtell.metrics.phrases import overlap, padded_boxes, shared_area
from groundtell.text.lemmas import lemma
from groundtell.text.word_kinds import is_plural

# The five thresholds and costs were chosen on development photographs. For a plural:
LEAST_SHARE = 0.25  # of the likeliest box's probability
MOST_SHARED = 0.7  # of the smaller of two boxes; beyond it they show one thing
_MOST = 10
# For distinct mentions, with costs in nats:
SAME_THING = 0.9  # two boxes that share more show one thing
SHARING_COST = 10.0  # rather than take a less likely box than that, two mentions share one
DETACHED_COST = 2.0  # of a box for "a man" that holds none of his "in a red shirt"
_BEAM = 20  # assignments that the search keeps
_DEFINITE = frozenset(["the", "this", "that", "same"])
_POSSESSIVE = frozenset(["his", "her", "its", "their"])
_RESTRICTING = frozenset(["in", "with", "wearing", "dressed", "who", "on"])
_ATTACHING = (["in"], ["with"], ["wearing"], ["dressed", "in"])


def separate_things(boxes: Tensor, p: Tensor) -> list[int]:
    """A plural's instances: the likely ones of `boxes` [M, 4], the best first, less those that lie
    in a better one or around it."""
    areas = (boxes[:, 2:] - boxes[:, :2] + 1).prod(1)
    left, things = p.argsort(descending=True, stable=True), list[int]()
    left = left[p[left] >= LEAST_SHARE * p.max()]
    while len(left) and len(things) < _MOST:
        best, left = left[0], left[1:]
        things.append(int(best))
        sides = boxes[left, 2:].minimum(boxes[best, 2:]) - boxes[left, :2].maximum(boxes[best, :2])
        shared = (sides + 1).clamp_min(0).prod(1)
        left = left[shared <= MOST_SHARED * areas[left].minimum(areas[best])]
    return things


def with_distinct_mentions(sentence: GroundedSentence) -> GroundedSentence:
    """Gives distinct mentions of one noun distinct boxes, in the likeliest way."""
    words, by_noun = [word.word for word in sentence.words], defaultdict(list)
    for at, phrase in enumerate(sentence.phrases):
        if phrase.probabilities and not is_plural(head := words[phrase.span[1] - 1]):
            by_noun[lemma(head)].append(at)
    phrases, grounded = [*sentence.phrases], [*sentence.words]
    # The last nouns first, so that the shirts are told apart before the men who wear them.
    for places in (places for places in reversed(by_noun.values()) if len(places) > 1):
        mentions = {at: phrases[at].span for at in places}
        antecedents = {at: _antecedent(at, mentions, words) for at in places}
        things = [at for at in places if antecedents[at] == at]
        worn = [_attached(phrases[at], phrases, words) for at in things]
        ranks = dict(zip(things, _separate([phrases[at] for at in things], worn), strict=True))
        for at in (at for at in places if ranks[antecedents[at]]):
            first, rank = sentence.phrases[antecedents[at]], ranks[antecedents[at]]
            box, p, last = first.boxes[rank], first.probabilities[rank], mentions[at][1] - 1
            phrases[at] = _led_by(phrases[at], box, p)
            grounded[last] = grounded[last]._replace(box=box, probability=p)
    return replace(sentence, words=grounded, phrases=phrases)


def _antecedent(at: int, spans: Mapping[int, tuple[int, int]], words: Sequence[str]) -> int:
    """The first mention of the same thing. "The man" repeats "a tall man", and "his hat" repeats
    "his hat" or "a hat". "The other man" and "a man" bring a new one, and so does "the man in
    blue" after "the man in red"."""
    first, *rest = mention = words[slice(*spans[at])]
    for earlier in (earlier for earlier in spans if earlier < at):
        said = words[slice(*spans[earlier])]
        repeats = first in _DEFINITE and {*rest} - _DEFINITE <= {*said}
        after = [words[spans[place][1] :][:3] for place in (earlier, at)]
        if after[0] != after[1] and all(_RESTRICTING.intersection(each[:1]) for each in after):
            repeats = False
        if first in _POSSESSIVE:
            repeats = mention == said or (said[0] not in _POSSESSIVE and {*rest} <= {*said})
        if repeats or spans[earlier][1] == spans[at][1]:
            return _antecedent(earlier, spans, words)
    return at


def _attached(
    phrase: GroundedPhrase, phrases: Sequence[GroundedPhrase], words: Sequence[str]
) -> Box | None:
    """The box of what follows it, as in "a man in a red shirt"."""
    following = (p for p in phrases if words[phrase.span[1] : p.span[0]] in _ATTACHING)
    return next((p.box for p in following), None)


def _separate(phrases: Sequence[GroundedPhrase], worn: Sequence[Box | None]) -> tuple[int, ...]:
    """The rank of the box that each phrase takes. One that shares its first box with no other
    keeps it, as things do stand in front of each other."""
    boxes = padded_boxes([phrase.boxes for phrase in phrases])  # [n, R, 4]
    is_same = overlap(boxes[:, None, 0], boxes[:, 0]) > SAME_THING
    clashes = _shared(boxes[:, :, None, None], boxes) > SAME_THING  # [n, R, n, R]
    clashes[:, 0, :, 0] = is_same
    costs, ranks = np.zeros(1), np.zeros((1, 0), int)  # the beam, in the order of its ranks
    for at, (phrase, part) in enumerate(zip(phrases, worn, strict=True)):
        top, others = max(phrase.probabilities), phrase.probabilities[1:]
        movable = others if is_same[at].sum() > 1 else ()
        moving = np.array([0.0, *(math.log(top / p) if p else math.inf for p in movable)])
        if part:
            moving += DETACHED_COST * (1 - _shared(boxes[at, : len(moving)], np.array(part)))
        sharing = clashes[at, : len(moving)][:, np.arange(at), ranks].sum(2).T  # [beam, R]
        longer = (costs[:, None] + moving + SHARING_COST * sharing).ravel()
        best = np.sort(longer.argsort(kind="stable")[:_BEAM])
        before, rank = np.divmod(best, len(moving))
        costs, ranks = longer[best], np.column_stack([ranks[before], rank])
    return (*ranks[costs.argmin()].tolist(),)


def _shared(first: NDArray[Any], second: NDArray[Any]) -> NDArray[Any]:
    """The share of the smaller box that lies in the other, for [..., 4] boxes."""
    smaller = np.minimum(shared_area(first, first), shared_area(second, second))
    return np.asarray(shared_area(first, second) / np.maximum(smaller, 1))


def _led_by(phrase: GroundedPhrase, box: Box, probability: float) -> GroundedPhrase:
    others = (
        pair for pair in zip(phrase.boxes, phrase.probabilities, strict=True) if pair[0] != box
    )
    boxes, probabilities = zip(*[(box, probability), *others][: len(phrase.boxes)], strict=True)
    return phrase._replace(boxes=[*boxes], probabilities=[*probabilities], instances=[box])
