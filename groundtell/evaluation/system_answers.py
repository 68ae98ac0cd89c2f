"""Feeds an evaluator a system's answers for pictures."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from PIL import Image

from groundtell.data.info import Box
from groundtell.data.sentence import GroundedSentence
from groundtell.decoding.asked import annotated_phrases, things_of
from groundtell.evaluation.evaluator import Evaluator, Measure
from groundtell.evaluation.gallery import gallery_entry
from groundtell.evaluation.references import GroundTruth, on_reference
from groundtell.metrics.built_in import UNFOUND
from groundtell.systems.system import ImageInput, System


def measures_of(system: System, truth: GroundTruth, has_captions: bool) -> set[Measure]:
    """What a system can be scored for. `has_captions` says that it is given another's."""
    measures: set[Measure] = {"captions"} if has_captions or system.does("write") else set()
    if system.does("detect"):
        measures |= {"f1"} if measures else set()
        if truth.phrases and any(truth.phrases[image] for image in truth.references):
            measures |= {"box_acc", "phrases"}
    return measures


@dataclass
class SystemAnswers:
    """Asks a system for each picture's caption, and for the boxes of that caption's noun phrases
    and of the references' annotated ones."""

    evaluator: Evaluator
    system: System
    picture: Callable[[str], Image.Image]
    captions: Mapping[str, str] | None  # by image, in the place of the system's own
    gallery_images: int

    def __post_init__(self) -> None:
        self.gallery: list[dict[str, Any]] = []
        self.rows: list[dict[str, Any]] = []  # every answer, in task=score's plain format

    def update(self, images: Sequence[str]) -> None:
        system, truth = self.system, self.evaluator.truth
        pictures, written = [*map(self.picture, images)], [list[str]() for _ in images]
        if self.captions is not None:
            written = [[self.captions[image]] for image in images]
        elif system.does("write"):
            written = [[text] for text in system.write(pictures)]
        texts, asked, detects = [], [], system.does("detect")
        for image, generated in zip(images, written, strict=True):
            references = [reference.text for reference in truth.references[image]]
            boxed = truth.phrases[image] if truth.phrases and detects else []
            texts.append([*generated, *references] if boxed else generated)
            asked.append([things_of(text) if detects else [] for text in generated])
            asked[-1] += annotated_phrases(references, boxed, "ptb") if boxed else []
        grounded = system.ground_images([*map(ImageInput, pictures)], texts, asked)
        for image, generated, sentences in zip(images, written, grounded, strict=True):
            placed = [_at_size(s, image, truth.sizes.get(image)) for s in sentences]
            for sentence in placed[: len(generated)]:
                self._update_generated(sentence, placed[1:2])
            for k, sentence in enumerate(placed[len(generated) :]):
                self._update_given(sentence, k)

    def _update_generated(self, sentence: GroundedSentence, given: list[GroundedSentence]) -> None:
        self.evaluator.update(replace(sentence, picture=None))
        counts = [[sum(not phrase.found for phrase in sentence.phrases)], [len(sentence.phrases)]]
        self.evaluator.update_counts([sentence.image], {UNFOUND.name: np.array(counts)})
        self.rows.append(_row(sentence))
        if len(self.gallery) < self.gallery_images:
            reference = next((r.text for r in self.evaluator.truth.references[sentence.image]), "")
            boxes = [box for phrase in sentence.phrases for box in phrase.instances]
            entry = gallery_entry(sentence, given, reference, boxes, {}, sentence.alignment)
            self.gallery.append(entry)

    def _update_given(self, sentence: GroundedSentence, k: int) -> None:
        truth, image = self.evaluator.truth, sentence.image
        if truth.phrases and sentence.phrases:
            phrases = [phrase for phrase in truth.phrases[image] if phrase.caption == k]
            aligned = on_reference([sentence], truth.references[image][k], phrases)
            self.evaluator.update_given(replace(aligned, image=image), k)
            self.rows.append(_row(sentence) | {"given": True})


def _at_size(
    sentence: GroundedSentence, image: str, size: tuple[int, int] | None
) -> GroundedSentence:
    """Scales its boxes to the original picture, as the system may have seen a resized copy."""
    size = size or sentence.size
    scale = np.tile(np.divide(size or 1, sentence.size or 1), 2)

    def scaled(boxes: Sequence[Box]) -> list[Box]:
        return [(*np.round(box * scale, 2).tolist(),) for box in boxes]

    phrases = (
        phrase._replace(boxes=scaled(phrase.boxes), instances=scaled(phrase.instances))
        for phrase in sentence.phrases
    )
    fields = {name: getattr(sentence, name) for name in ("alignment", "picture", "written")}
    words = (word.word for word in sentence.words)
    return GroundedSentence.of_phrases(words, phrases, image=image, size=size, **fields)


def _row(sentence: GroundedSentence) -> dict[str, Any]:
    text, places = sentence.text, [*_characters(sentence)]
    phrases = [
        {"phrase": text[start:stop], "start": start, "boxes": p.boxes, "instances": p.instances}
        for p in sentence.phrases
        if (start := places[p.span[0]][0]) < (stop := places[p.span[1] - 1][1])
    ]
    return {"image_id": sentence.image, "caption": text, "phrases": phrases}


def _characters(sentence: GroundedSentence) -> Iterator[tuple[int, int]]:
    """Each word's place in the text. The tokeniser respells a few, and these get no width."""
    at = 0
    for word in sentence.words:
        match = re.compile(re.escape(word.word), re.IGNORECASE).search(sentence.text, at)
        yield match.span() if match else (at, at)
        at = match.end() if match else at
