"""What every system offers: a checkpoint, pretrained models, or a user's own."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any, Literal, NamedTuple

import numpy as np
from PIL import Image

from groundtell.data.info import Box
from groundtell.data.pictures import PictureSource
from groundtell.data.regions import ImageRegions
from groundtell.data.sentence import GroundedPhrase, GroundedSentence
from groundtell.decoding.asked import Asked, asked_of, require_text, things_of
from groundtell.decoding.instances import with_distinct_mentions
from groundtell.errors import InputError
from groundtell.extraction.extractor import LazyModels
from groundtell.systems.pictures import picture_of, several
from groundtell.text.words import checked_words, composed, require_spaced, split_words

Role = Literal["write", "detect"]  # that of a captioner, and that of a detector


class Detection(NamedTuple):
    """A system's answer for one phrase, in pixels of the picture."""

    boxes: Sequence[Box]  # the best first; a plural's first is around all of its instances
    scores: Sequence[float]  # one for each, from 0 to 1
    instances: Sequence[Box] = ()  # a plural's several boxes
    found: bool = True  # False if even the best box is unlikely to show the phrase


class ImageInput(NamedTuple):
    """An image as systems read it."""

    picture: Image.Image | None
    regions: ImageRegions | None = None  # for a checkpoint


AnyImage = PictureSource | ImageRegions | ImageInput


class System(LazyModels):
    """Writes captions, finds boxes for phrases, or does both.

    A subclass has `write`, `detect` or both, and loads its models on first use, on `self.device`.
    A picture is a path, a PIL image, an array, a tensor or a picture file's bytes.
    """

    tokenizer = "ptb"  # which splits a sentence into the words that get boxes

    def write(self, pictures: Sequence[Image.Image]) -> list[str]:
        """A caption for each RGB picture."""
        raise lacks("write")

    def detect(
        self, pictures: Sequence[Image.Image], phrases: Sequence[Sequence[str]]
    ) -> list[list[Detection]]:
        """An answer for each phrase of each picture."""
        raise lacks("detect")

    def does(self, role: Role) -> bool:
        return getattr(type(self), role) is not getattr(System, role)

    def model(self, role: Role) -> str | None:
        """The Hub name or the folder of the pretrained model in that role, if there is one.
        A result records its content, and a report marks the row as pretrained."""
        return None

    def recipe(self, role: Role) -> Any:
        """All that decides the answers in that role, so that they outlast a change to the other.
        None stands for all of the system's settings and code."""
        return None

    def caption(self, picture: AnyImage) -> GroundedSentence:
        return self.caption_images([self.open(picture)])[0][0]

    def caption_all(self, pictures: Iterable[AnyImage] | PictureSource) -> list[GroundedSentence]:
        """A caption for each picture, or for each one of a folder in the order of their names.
        It works in batches, which is faster than one by one."""
        batches = ([*map(self.open, batch)] for batch in several(pictures))
        return [best for batch in batches for best, *_ in self.caption_images(batch)]

    def ground(self, picture: AnyImage, sentence: str) -> GroundedSentence:
        require_spaced([require_text(sentence)], "sentence")
        checked_words(sentence, self.tokenizer)
        if not self.does("detect"):
            raise lacks("detect")
        return self.ground_images([self.open(picture)], [[sentence]])[0][0]

    def ground_phrases(
        self, picture: AnyImage, phrases: Sequence[str] | str, sentence: str | None = None
    ) -> list[GroundedPhrase]:
        """Each phrase's ranked boxes. It is read within `sentence`, or else alone."""
        sentences, asked = asked_of(phrases, sentence, self.tokenizer)
        (grounded,) = self.ground_images([self.open(picture)], [sentences], [asked])
        return [phrase for each in grounded for phrase in each.phrases]

    def open(self, image: AnyImage) -> ImageInput:
        return image if isinstance(image, ImageInput) else ImageInput(picture_of(image))

    def caption_images(self, images: Sequence[ImageInput]) -> list[list[GroundedSentence]]:
        """Each image's captions, the best first."""
        return self.ground_images(images, [[text] for text in self.write(_pictures(images))])

    def ground_images(
        self,
        images: Sequence[ImageInput],
        sentences: Sequence[Sequence[str]],
        asked: Sequence[Sequence[Sequence[Asked]]] | None = None,
    ) -> list[list[GroundedSentence]]:
        """Each image's sentences. `asked` has their phrases, by default the noun phrases."""
        pictures, detects = _pictures(images), self.does("detect")
        due = asked or [
            [things_of(text) if detects else [] for text in image] for image in sentences
        ]
        wanted = [[*dict.fromkeys(p.text for one in image for p in one)] for image in due]
        places = [b for b, phrases in enumerate(wanted) if phrases]
        queries = [pictures[b] for b in places], [wanted[b] for b in places]
        answers = {
            (b, phrase): answer
            for b, detections in zip(places, self.detect(*queries) if places else [], strict=True)
            for phrase, answer in zip(wanted[b], detections, strict=True)
        }
        return [
            [
                _sentence(text, picture, [_phrase(p, answers[b, p.text]) for p in phrases])
                for text, phrases in zip(sentences[b], due[b], strict=True)
            ]
            for b, picture in enumerate(pictures)
        ]


class Joined(System):
    """One system's captions, with another's boxes."""

    def __init__(self, captioner: System, detector: System) -> None:
        self.captioner, self.detector = captioner, detector

    def write(self, pictures: Sequence[Image.Image]) -> list[str]:
        return self.captioner.write(pictures)

    def detect(
        self, pictures: Sequence[Image.Image], phrases: Sequence[Sequence[str]]
    ) -> list[list[Detection]]:
        return self.detector.detect(pictures, phrases)

    def does(self, role: Role) -> bool:
        return (self.captioner if role == "write" else self.detector).does(role)

    def caption_images(self, images: Sequence[ImageInput]) -> list[list[GroundedSentence]]:
        written = self.captioner.caption_images(images)
        boxed = self.ground_images(images, [[c.text for c in captions] for captions in written])
        return [
            [
                replace(new, log_probability=caption.log_probability, score=caption.score)
                for caption, new in zip(*pair, strict=True)
            ]
            for pair in zip(written, boxed, strict=True)
        ]


def lacks(role: Role) -> InputError:
    work = "writes no captions" if role == "write" else "finds no boxes"
    return InputError(f"This system {work}. Choose one that does.")


def _pictures(images: Sequence[ImageInput]) -> list[Image.Image]:
    return [picture_of(image.picture or image.regions) for image in images]


def _phrase(asked: Asked, answer: Detection) -> GroundedPhrase:
    shown = answer if answer.found or asked.is_annotated else Detection([], [])
    boxes, instances = map(_rounded, (shown.boxes, shown.instances or shown.boxes[:1]))
    scores = [float(score) for score in shown.scores]
    return GroundedPhrase(asked.text, boxes, scores, instances, (asked.start, asked.stop))


def _sentence(text: str, picture: Image.Image, phrases: list[GroundedPhrase]) -> GroundedSentence:
    fields = {"alignment": "detector", "size": picture.size, "picture": picture}
    sentence = GroundedSentence.of_phrases(
        split_words(text), phrases, written=composed(text), **fields
    )
    return with_distinct_mentions(sentence)


def _rounded(boxes: Sequence[Box]) -> list[Box]:
    return [*map(tuple, np.asarray(boxes, float).round(2).tolist())]
