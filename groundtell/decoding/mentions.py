"""Gives distinct mentions of one noun distinct things: "a man and another man" are two boxes."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import product

import numpy as np

from groundtell.data.info import Box
from groundtell.data.sentence import GroundedPhrase, GroundedSentence
from groundtell.metrics.phrases import overlap, shared_area
from groundtell.text.lemmas import lemma
from groundtell.text.word_kinds import is_plural

# These were chosen on development photographs. Costs are in nats.
MOST_SHARED = 0.9  # two boxes that share more show one thing
SHARING_COST = 10.0  # rather than take a less likely box than that, two mentions share one
DETACHED_COST = 2.0  # of a box for "a man" that holds none of his "in a red shirt"
_KEPT = 20  # assignments, as in a beam
_DEFINITE = frozenset(["the", "this", "that", "same"])
_POSSESSIVE = frozenset(["his", "her", "its", "their"])
_ATTACHING = (["in"], ["with"], ["wearing"], ["dressed", "in"])


def with_distinct_mentions(sentence: GroundedSentence) -> GroundedSentence:
    """Of the ways to give each mention a thing of its own, it takes the likeliest."""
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
    "his hat" or "a hat", while "the other man" and "a man" bring a new one."""
    first, *rest = mention = words[slice(*spans[at])]
    for earlier in (earlier for earlier in spans if earlier < at):
        said = words[slice(*spans[earlier])]
        repeats = first in _DEFINITE and {*rest} - _DEFINITE <= {*said}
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
    firsts = np.array([phrase.boxes[0] for phrase in phrases])
    is_same = overlap(firsts[:, None], firsts) > MOST_SHARED
    best: list[tuple[float, tuple[int, ...]]] = [(0.0, ())]
    for at, (phrase, part) in enumerate(zip(phrases, worn, strict=True)):
        top, movable = max(phrase.probabilities), is_same[at].sum() > 1
        costs = [0.0, *(math.log(top / p) if p else math.inf for p in phrase.probabilities[1:])]
        longer = []
        for (cost, ranks), rank in product(best, range(len(costs) if movable else 1)):
            box = phrase.boxes[rank]
            cost += costs[rank] + (DETACHED_COST * (1 - _shared(box, part)) if part else 0)
            for other, taken in enumerate(ranks):
                is_inside = _shared(box, phrases[other].boxes[taken]) > MOST_SHARED
                cost += SHARING_COST * (is_inside if rank or taken else is_same[at, other])
            longer.append((cost, (*ranks, rank)))
        best = sorted(longer)[:_KEPT]
    return best[0][1]


def _shared(first: Box, second: Box) -> float:
    """The share of the smaller box that lies in the other."""
    a, b = np.array([first, second])
    return float(shared_area(a, b) / max(min(shared_area(a, a), shared_area(b, b)), 1))


def _led_by(phrase: GroundedPhrase, box: Box, probability: float) -> GroundedPhrase:
    others = (
        pair for pair in zip(phrase.boxes, phrase.probabilities, strict=True) if pair[0] != box
    )
    boxes, probabilities = zip(*[(box, probability), *others][: len(phrase.boxes)], strict=True)
    return phrase._replace(boxes=[*boxes], probabilities=[*probabilities], instances=[box])
