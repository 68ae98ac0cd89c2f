"""Reference captions, and the scores against them that need no Java."""

from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from itertools import chain, islice
from typing import Any, NamedTuple

import numpy as np

from groundtell.errors import InputError, examples
from groundtell.metrics.text.ngrams import NgramReferences
from groundtell.metrics.text.rouge import RougeReferences
from groundtell.text.ptb import tokenize_all

BLEU_NAMES = ("bleu1", "bleu2", "bleu3", "bleu4")


class Scored(NamedTuple):
    """Scores on the official scale: 0 to 1, and 0 to 10 for CIDEr."""

    overall: dict[str, float]
    per_image: dict[str, list[float]]  # in the references' order


def regroup(lines: Iterable[str], like: Iterable[Sequence[str]]) -> list[list[str]]:
    """Cuts a flat list of lines into groups of the same sizes as `like`."""
    remaining = iter(lines)
    return [list(islice(remaining, len(group))) for group in like]


class ReferenceSet:
    """Reference captions by image id. Their tokens and statistics are computed once."""

    def __init__(self, captions: Mapping[Any, Sequence[str]]) -> None:
        self.captions = {str(image): list(lines) for image, lines in captions.items()}
        if len(self.captions) != len(captions):
            raise InputError("An image id stands twice, as a number and as a string. Keep one.")
        if bad := [i for i, lines in captions.items() if not lines or isinstance(lines, str)]:
            raise InputError(f"Images {examples(bad)} need a list of one or more references.")
        self._last_subset: ReferenceSet | None = None

    def subset(self, ids: Iterable[str]) -> "ReferenceSet":
        """Document frequencies cover the evaluated images alone, as in the official scorer."""
        wanted = set(ids)
        if unknown := sorted(wanted - self.captions.keys()):
            raise InputError(f"{len(unknown)} images have no references: {examples(unknown)}.")
        if len(wanted) == len(self.captions):
            return self
        if self._last_subset is None or self._last_subset.captions.keys() != wanted:
            self._last_subset = ReferenceSet(
                {i: c for i, c in self.captions.items() if i in wanted}
            )
        return self._last_subset

    @cached_property
    def tokenized(self) -> list[list[str]]:
        groups = self.captions.values()
        return regroup(tokenize_all(list(chain.from_iterable(groups))), groups)

    @cached_property
    def _statistics(self) -> tuple[NgramReferences, list[RougeReferences]]:
        return NgramReferences(self.tokenized), [RougeReferences(r) for r in self.tokenized]

    def score(self, captions: Sequence[str]) -> Scored:
        """Scores one raw caption per image, in this set's order."""
        return self.score_and_count(captions)[0]

    def score_and_count(self, captions: Sequence[str]) -> tuple[Scored, list[list[int]]]:
        """Also gives each image's counts, whose sums over any set of images give its BLEU."""
        ngrams, rouge = self._statistics
        hypotheses = tokenize_all(captions)
        scores = ngrams.score(hypotheses)
        per_image = dict(zip(BLEU_NAMES, scores.image_bleu.T.tolist(), strict=True))
        per_image["rouge_l"] = [r.score(line) for r, line in zip(rouge, hypotheses, strict=True)]
        per_image["cider"] = scores.image_cider.tolist()
        overall = dict(zip(BLEU_NAMES, scores.bleu.tolist(), strict=True))
        overall |= {name: float(np.mean(per_image[name])) for name in ("rouge_l", "cider")}
        return Scored(overall, per_image), scores.counts.astype(int).tolist()
