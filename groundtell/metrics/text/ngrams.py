"""BLEU and CIDEr-D on arrays of n-gram counts."""

from array import array
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Ints = NDArray[np.signedinteger[Any]]
Floats = NDArray[np.float64]
ORDERS = 4
CIDER_SIGMA = 6.0


class Counts(NamedTuple):
    """The n-grams of one order in a list of sentences: an entry per sentence and n-gram."""

    sentence: Ints
    gram: Ints
    times: Ints
    # An n-gram's id is its place in this sorted table of (prefix's id) · base + (last word's id).
    table: Ints


def _numbered(lines: Iterable[str], ids: dict[str, int]) -> tuple[Ints, Ints]:
    """The ids of all words, and each line's length. New words are added to `ids`."""
    words, lengths = array("i"), array("q")
    for line in lines:
        tokens = line.split()
        lengths.append(len(tokens))
        try:
            words.extend([ids[word] for word in tokens])
        except KeyError:
            words.extend([ids.setdefault(word, len(ids)) for word in tokens])
    return np.asarray(words), np.asarray(lengths)


def _narrow(values: Ints) -> Ints:
    """References are held for a whole run, and most of their numbers are small."""
    return values.astype(np.min_scalar_type(-1 - int(values.max(initial=0))))


def _distinct(keys: Ints) -> tuple[Ints, Ints]:
    """The sorted table of the keys, and each key's place in it."""
    table, places = np.unique(keys, return_inverse=True)
    return table, _narrow(places)


def _count(words: Ints, lengths: Ints, base: int) -> Iterator[Counts]:
    owner = np.repeat(np.arange(len(lengths), dtype=np.int32), lengths)
    end = _narrow(np.cumsum(lengths))[owner]
    start, grams = np.arange(len(words), dtype=np.int32), np.zeros(len(words), np.int8)
    for last in range(ORDERS):
        fits = start + last < end[start]
        start = start[fits]
        table, grams = _distinct(grams[fits] * np.int64(base) + words[start + last])
        width = np.int64(max(1, len(table)))
        entries, times = np.unique(owner[start] * width + grams, return_counts=True)
        counts = Counts(_narrow(entries // width), _narrow(entries % width), _narrow(times), table)
        del entries, times
        yield counts


def _find(table: Ints, keys: Ints) -> Ints:
    """Where each key stands in a sorted table, or -1."""
    places = np.searchsorted(table, keys)
    return np.where(np.append(table, np.iinfo(np.int64).min)[places] == keys, places, -1)


def _sums(groups: Ints, values: Floats | Ints, size: int) -> Floats:
    return np.bincount(groups, values, minlength=size).astype(np.float64)


class _Order:
    """What the references contribute at one n-gram order. Of their `Counts` it keeps only what
    cannot be derived, since a large split has millions of entries."""

    def __init__(self, counts: Counts, image_of: Ints, images: int) -> None:
        self.table, self.times = counts.table, counts.times
        self.width, self._images = np.int64(max(1, len(counts.table))), float(images)
        self._ends = np.bincount(counts.sentence, minlength=len(image_of)).cumsum()
        # Each distinct (image, n-gram), and which of them an entry is.
        self.pairs, self.pair_of = _distinct(image_of[counts.sentence] * self.width + counts.gram)
        self.most_times = np.zeros(len(self.pairs), counts.times.dtype)
        np.maximum.at(self.most_times, self.pair_of, counts.times)
        frequency = np.bincount(self.pairs % self.width, minlength=len(counts.table))
        # The last one, which index -1 reaches, is for n-grams in no reference.
        self._frequency = _narrow(np.append(frequency, 1))
        weights = counts.times * self.idf(counts.gram)
        self.norms = np.sqrt(_sums(counts.sentence, weights**2, len(image_of)))

    def idf(self, grams: Ints) -> Floats:
        return np.log(self._images) - np.log(self._frequency[grams], dtype=np.float64)

    def sentence(self, entries: Ints) -> Ints:
        return np.searchsorted(self._ends, entries, side="right")


class NgramScores(NamedTuple):
    bleu: Floats  # [4] over the corpus
    image_bleu: Floats  # [N, 4]
    image_cider: Floats  # [N]
    counts: Floats  # [N, 10] what `bleu` reads


class NgramReferences:
    """Counts, document frequencies and norms of a set of references, computed once."""

    _BASE = 2**31  # more than any number of distinct words

    def __init__(self, references: Sequence[Sequence[str]]) -> None:
        """For each image, its tokenised references."""
        self._ids: dict[str, int] = {}
        words, self._lengths = _numbered(chain.from_iterable(references), self._ids)
        self._per_image = np.array([len(lines) for lines in references])
        self._image_of = np.repeat(np.arange(len(references)), self._per_image)
        self._orders = [
            _Order(counts, self._image_of, len(references))
            for counts in _count(words, self._lengths, self._BASE)
        ]

    def score(self, hypotheses: Sequence[str]) -> NgramScores:
        """One tokenised hypothesis per image, in the references' order."""
        images, (words, lengths) = len(hypotheses), _numbered(hypotheses, dict(self._ids))
        matches, similarity = np.zeros((images, ORDERS)), np.zeros(len(self._image_of))

        known = np.zeros(1, np.int64)  # the references' id of each of our n-grams, or -1
        for n, counted in enumerate(_count(words, lengths, self._BASE)):
            order = self._orders[n]
            keys = known[counted.table // self._BASE] * self._BASE + counted.table % self._BASE
            known = _find(order.table, keys)
            gram = known[counted.gram]
            pair = _find(order.pairs, np.where(gram < 0, -1, counted.sentence * order.width + gram))
            times = np.zeros(len(order.pairs), counted.times.dtype)
            times[pair[pair >= 0]] = counted.times[pair >= 0]
            clipped = np.minimum(times, order.most_times)
            matches[:, n] = _sums(order.pairs // order.width, clipped, images)

            norms = np.sqrt(_sums(counted.sentence, (counted.times * order.idf(gram)) ** 2, images))
            shared = np.flatnonzero(times[order.pair_of])  # few of the references' n-grams
            pair, theirs = order.pair_of[shared], order.times[shared]
            idf = order.idf(order.pairs[pair] % order.width)
            overlap = np.minimum(times[pair] * idf, theirs * idf) * (theirs * idf)
            scale = norms[self._image_of] * order.norms
            overlaps = _sums(order.sentence(shared), overlap, len(scale))
            similarity += overlaps / np.where(scale, scale, 1)

        # The official length penalty counts bigrams, not words.
        delta = (lengths[self._image_of] - 1).clip(0) - (self._lengths - 1).clip(0)
        similarity *= np.exp(-(delta**2) / (2 * CIDER_SIGMA**2))
        cider = 10 * _sums(self._image_of, similarity, images) / ORDERS / self._per_image

        totals, closest = (lengths[:, None] - np.arange(ORDERS)).clip(0), self._closest(lengths)
        counts = np.column_stack([matches, totals, lengths, closest])
        return NgramScores(bleu(counts.sum(0, keepdims=True))[0], bleu(counts), cider, counts)

    def _closest(self, lengths: Ints) -> Ints:
        """Each image's reference length nearest to its hypothesis's; the shorter of a tie."""
        span = self._lengths.max() + 1
        ranks = np.abs(self._lengths - lengths[self._image_of]) * span + self._lengths
        first = np.cumsum(self._per_image) - self._per_image
        return np.asarray(np.minimum.reduceat(ranks, first) % span)


def bleu(counts: Floats) -> Floats:
    """BLEU-1 to 4, with the official scorer's smoothing constants. A row of `counts` holds the
    matched and all n-grams of each order, the length, and the closest reference's length."""
    matches, totals = counts[:, :ORDERS], counts[:, ORDERS:-2]
    lengths, reference_lengths = counts[:, -2:].T
    tiny, small = 1e-15, 1e-9
    precision = np.cumprod((matches + tiny) / (totals + small), 1) ** (1 / np.arange(1, ORDERS + 1))
    ratio = (lengths + tiny) / (reference_lengths + small)
    return np.asarray(precision * np.exp(np.minimum(0, 1 - 1 / ratio))[:, None])
