"""What a split's predictions are scored against."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Self

from groundtell.data.info import Phrase, Reference
from groundtell.data.phrases import end_of
from groundtell.data.sentence import GroundedPhrase, GroundedSentence, GroundedWord
from groundtell.errors import InputError
from groundtell.metrics.boxes.annotated import AnnotatedWords
from groundtell.metrics.score import Score
from groundtell.metrics.text.references import ReferenceSet


@dataclass
class GroundTruth:
    """The references of the images to score, by id. Their statistics are computed once, so one
    object can serve every validation of a fit."""

    references: Mapping[str, Sequence[Reference]]
    classes: Sequence[str] = ()  # the groundable ones
    # For an image whose caption is scored against other texts than its references.
    texts: Mapping[str, Sequence[str]] = field(default_factory=dict)
    phrases: Mapping[str, Sequence[Phrase]] | None = None  # None where they are not known
    sizes: Mapping[str, tuple[int, int]] = field(default_factory=dict)
    first_pixel: int = 0  # 1 where the phrases' own file counts pixels from 1

    @classmethod
    def of(cls, data: Any, split: str) -> Self:
        """From a datamodule, which may lack `scoring_references`, `phrases` and `scoring_info`."""
        phrases = data.phrases() if hasattr(data, "phrases") else None
        return cls(
            data.references(split),
            getattr(data, "scoring_info", data.info).classes,
            data.scoring_references(split) if hasattr(data, "scoring_references") else {},
            phrases,
            first_pixel=getattr(phrases, "first_pixel", 0),
        )

    @cached_property
    def captions(self) -> ReferenceSet:
        """The texts that generated captions are scored against, of the images that have any."""
        texts = {
            image: self.texts.get(image) or [reference.text for reference in references]
            for image, references in self.references.items()
        }
        return ReferenceSet({image: lines for image, lines in texts.items() if lines})

    @cached_property
    def words(self) -> AnnotatedWords:
        return AnnotatedWords(self.references, self.classes)


def why_absent(
    score: Score, references: Mapping[str, Sequence[Reference]], split: str, has_boxes: bool
) -> str | None:
    """A line that says what the split lacks for this score, or None if it lacks nothing."""
    captions = [caption for image in references.values() for caption in image]
    offered = {
        "reference captions": bool(captions),
        "boxes": has_boxes,
        "annotations": any(caption.annotations for caption in captions),
    }
    lacking = next((n for n in ("reference captions", *score.needs) if not offered[n]), None)
    return lacking and f"No {score.label or score.name}: the {split} split has no {lacking}."


def on_reference(
    sentences: Iterable[GroundedSentence], reference: Reference, phrases: Sequence[Phrase]
) -> GroundedSentence:
    """A system's answers for one reference, in that reference's own tokens and `phrases`.

    The spans of `sentences` count words without punctuation. A phrase or an annotated word is
    answered by the system's phrase that ends at the same word, and of several such by the one that
    also begins with it.
    """
    answers = [phrase for sentence in sentences for phrase in sentence.phrases]

    def answer(start: int, stop: int) -> GroundedPhrase:
        first, end = (end_of(reference.text, at, "ptb") for at in (start, stop))
        fitting = [phrase for phrase in answers if phrase.span[1] == end]
        fitting = [phrase for phrase in fitting if phrase.span[0] == first] or fitting
        if any([*phrase.boxes] != [*fitting[0].boxes] for phrase in fitting[1:]):
            raise InputError(
                f"has a second answer for the phrase that ends at word {end} of its caption, with "
                "other boxes. Keep one, and rank several boxes under `boxes`."
            )
        text = " ".join(tokens[start:stop])
        chosen = fitting[0] if fitting else GroundedPhrase(text, [], [], [], (start, stop))
        return chosen._replace(phrase=text, span=(start, stop))

    tokens = reference.tokens
    by_span = {(phrase.start, phrase.stop): answer(phrase.start, phrase.stop) for phrase in phrases}
    starts, words = {stop: start for start, stop in by_span}, [*map(GroundedWord, tokens)]
    for at, *_ in reference.annotations:
        span = starts.get(at + 1, at), at + 1
        words[at] = GroundedWord(tokens[at], (by_span.get(span) or answer(*span)).box)
    ranked = [by_span[phrase.start, phrase.stop] for phrase in phrases]
    return GroundedSentence(words, phrases=ranked, written=reference.text, given=True)
