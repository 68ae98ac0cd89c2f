"""The ground-truth boxes that belong beside a generated caption: those of the classes it names."""

from collections.abc import Collection, Iterable
from functools import cache

from groundtell.data.info import Box, Reference
from groundtell.data.phrases import union
from groundtell.evaluation.details import Details
from groundtell.metrics.boxes.misses import JudgedImage
from groundtell.text.lemmas import ClassMatcher, lemma

Truth = list[tuple[str, Box]]  # an image's boxes, each once, with their classes


class Classes:
    """Calls a word by its class, or else by its lemma, as scored phrases are called."""

    def __init__(self, rows: Iterable[Details]) -> None:
        listed = (details.trials.classes for details in rows if details.trials)
        self._classes = max(listed, key=len, default=[])  # task=score lists only those that occur
        self._match = ClassMatcher(self._classes)
        self.of = cache(self._of)

    def _of(self, word: str) -> str:
        return (
            self._classes[kind].split(",")[0] if (kind := self._match(word)) >= 0 else lemma(word)
        )

    def of_phrases(self, image: JudgedImage) -> Truth:
        return [
            *dict.fromkeys((judged.name, union(judged.phrase.boxes)) for judged in image.phrases)
        ]

    def of_words(self, references: Iterable[Reference]) -> Truth:
        words = (word for reference in references for word in reference.annotations)
        return [*dict.fromkeys((self.of(word.name), union([word.box])) for word in words)]


def truth_of(rows: Collection[Details], images: Collection[str]) -> dict[str, Truth]:
    """The ground truth of a few images, from the first row that has any."""
    classes = Classes(rows)
    for details in (details for details in rows if details.judged):
        chosen = (judged for judged in details.judged if judged.image in images)
        return {judged.image: classes.of_phrases(judged) for judged in chosen}
    references = next((details.references for details in rows if details.references), {})
    return {image: classes.of_words(references.get(image, ())) for image in images}
