"""Why a phrase's first box missed its merged ground-truth box."""

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from groundtell.data.info import Box, Phrase, Reference
from groundtell.metrics.phrases import HIT_IOU, Flags, TruePhrases, overlap, shared_area
from groundtell.text.lemmas import ClassMatcher, lemma
from groundtell.text.matching import letters

Miss = Literal[
    "no_box", "plural", "no_proposal", "other_instance", "part", "too_large", "wrong_object"
]
Outcome = Literal["hit", Miss]
# A miss has the first of these kinds that fits it.
OUTCOMES: dict[Outcome, str] = {
    "hit": "hit",
    "no_box": "no box given",
    "plural": "one of a plural",
    "no_proposal": "no proposal fits",
    "other_instance": "another instance",
    "part": "a part",
    "too_large": "too large",
    "wrong_object": "wrong object",
}


class JudgedPhrase(NamedTuple):
    phrase: Phrase
    name: str  # its class, or the lemma of its last word
    box: Box | None
    outcome: Outcome


class JudgedImage(NamedTuple):
    image: str
    size: tuple[int, int] | None
    captions: list[str]
    phrases: list[JudgedPhrase]

    def in_order(self) -> "JudgedImage":
        """With its phrases in one order, in whichever order its references were listed."""
        texts = [*map(letters, self.captions)]
        phrases = sorted(self.phrases, key=lambda p: (texts[p.phrase.caption], *p.phrase[:3]))
        return self._replace(phrases=phrases)


class Judge:
    def __init__(self, classes: Sequence[str]) -> None:
        self._match, self._names = ClassMatcher(classes), [c.split(",")[0] for c in classes]

    def name(self, phrase: Phrase, caption: Reference) -> str:
        word = caption.tokens[phrase.head(caption.tokens)].strip(".,;:!?\"'()")
        return self._names[kind] if (kind := self._match(word)) >= 0 else lemma(word)

    def __call__(
        self,
        truth: TruePhrases,
        captions: Sequence[Sequence[Reference]],
        boxes: NDArray[Any],
        reachable: Flags | None = None,
    ) -> list[list[JudgedPhrase]]:
        """`boxes` [n, 4] is NaN where there is none. `reachable` says whether any of the image's
        regions would have been a hit, which is unknown for another system."""
        pairs = zip(truth.phrases, truth.image.tolist(), strict=True)
        names = [self.name(phrase, captions[b][phrase.caption]) for phrase, b in pairs]
        boxes, labels = boxes.astype(np.float64), np.array(names, object)
        alike = (truth.image[:, None] == truth.image) & (labels[:, None] == labels)
        one, other = np.nonzero(alike)
        fits = (overlap(boxes[one, None], truth.boxes[other]) >= HIT_IOU).any(1)
        fits |= overlap(boxes[one], truth.merged[other]) >= HIT_IOU
        # A box that is also one of its own marks the same thing under another phrase.
        same = (truth.boxes[one, :, None] == truth.boxes[other, None]).all(-1).any((1, 2))
        shared = shared_area(boxes, truth.merged)
        ours, theirs = shared_area(boxes, boxes), shared_area(truth.merged, truth.merged)
        holds: dict[Outcome, Any] = {
            "hit": overlap(boxes, truth.merged) >= HIT_IOU,
            "no_box": np.isnan(boxes[:, 0]),
            "plural": (overlap(boxes[:, None], truth.boxes) >= HIT_IOU).any(1),
            "no_proposal": np.zeros(len(boxes), bool) if reachable is None else ~reachable,
            "other_instance": np.bincount(one[fits & ~same], minlength=len(boxes)) > 0,
            "part": (2 * shared > ours) & (ours < theirs),
            "too_large": 2 * shared > theirs,
            "wrong_object": np.ones(len(boxes), bool),
        }
        kinds, judged = [*holds], [list[JudgedPhrase]() for _ in truth.images]
        for n, first in enumerate(np.stack([*holds.values()]).argmax(0)):
            box = None if holds["no_box"][n] else tuple(boxes[n].round(2).tolist())
            judged[truth.image[n]].append(
                JudgedPhrase(truth.phrases[n], names[n], box, kinds[first])
            )
        return judged
