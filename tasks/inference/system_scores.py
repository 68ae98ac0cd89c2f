"""task=evaluate for a system: its answers on a split, scored as task=score scores anyone's."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from tqdm import tqdm

from groundtell.data.ids import json_id
from groundtell.data.info import Box
from groundtell.data.pictures import open_picture
from groundtell.datamodules.corpus_module import CorpusModule
from groundtell.datamodules.records import Problems
from groundtell.decoding.grounded import (
    GroundedPhrase,
    GroundedSentence,
    annotated_phrases,
    things_of,
)
from groundtell.decoding.showing import gallery_words
from groundtell.errors import InputError
from groundtell.metrics.phrases import FIRST_MERGED
from groundtell.metrics.score import Score, percent
from groundtell.reports.page import picture_url
from groundtell.storage.files import write_json
from groundtell.storage.streamed import write_records
from groundtell.systems import System
from groundtell.tasks import score
from groundtell.tasks.score.folder import write_details
from groundtell.tasks.score.results import Scored
from groundtell.tasks.score.scope import read_inputs
from groundtell.tasks.settings import ScorerSettings

UNFOUND = Score(
    "unfound_phrases",
    "Phrases not found",
    "min",
    scale=100,
    resampling="ratio",
    note="of the captions' noun phrases, by the detector",
)
_HEADLINES = ("cider", "f1_all", "f1_loc", "box_acc", FIRST_MERGED, UNFOUND.name)
_SAME_SHAPE = 0.02  # by which a resized picture's ratio of sides may differ


def captions_in(
    predictions: str, column: str | None, data: CorpusModule, split: str
) -> dict[str, str]:
    """Anyone's, from a file as task=score reads it, by the ids of the split's images."""
    keys = {"predictions": predictions, "prediction_column": column, "split": split}
    read, references = read_inputs(score.Settings.of(keys | {"references": str(data.corpus.path)}))
    found = {references.ids[k]: text for k, text in read.captions.items() if k in references.ids}
    if lacking := [
        image for image, own in data.references(split).items() if own and image not in found
    ]:
        raise InputError(
            f"{predictions}: lacks a caption for {len(lacking):,} of the {split} images, such as "
            f"{lacking[0]}. Give one for each, or narrow the images with images=."
        )
    return found


@dataclass
class SystemEvaluation:
    system: System
    data: CorpusModule
    split: str
    folder: Path
    captions: Mapping[str, str] | None  # by image, in the place of the system's own
    batch_images: int
    gallery_images: int

    def __post_init__(self) -> None:
        self._written: dict[str, str] = {}
        self._unfound: dict[str, list[int]] = {}  # how many phrases were not found, of how many
        self._gallery: list[dict[str, Any]] = []
        self._has_boxes = False

    def scores(self, settings: ScorerSettings, images: str | None) -> Scored:
        """Writes the answers, and all that lies behind the scores."""
        path = self.folder / f"answers_{self.split}.jsonl"
        write_records(path, self._rows())
        if self._written:
            entries = [{"image_id": json_id(i), "caption": c} for i, c in self._written.items()]
            write_json(self.folder / f"captions_{self.split}.json", entries)
        keys = {"predictions": str(path), "references": str(self.data.corpus.path)}
        keys |= {"box_format": "xyxy", "box_scale": "pixels"} if self._has_boxes else {}
        if images and settings.scoring.get("clipscore", "never") != "never":
            keys["images"] = images
        scorers = {"scorer": settings.scorer, "scoring": settings.scoring}
        scored = score.scored_file(
            score.Settings.of(keys | scorers | {"split": self.split, "partial": True})
        )
        if counts := {i: self._unfound[i] for i in scored.ids if i in self._unfound}:
            scored.ratios.set([*counts], {UNFOUND.name: np.array([*counts.values()]).T})
            scored.scores |= scored.ratios.scores()
        places = {name: place for place, name in enumerate(_HEADLINES, 1)}
        scored.described = [
            replace(own, headline=places.get(own.name, 0)) for own in (*scored.described, UNFOUND)
        ]
        # A run keeps these two tables among its details, and task=score beside them.
        details = {"per_image": scored.per_image, "per_class": scored.per_class}
        scored.per_image, scored.per_class = {}, {}
        write_details(self.folder, self.split, scored)
        for name, table in ((name, table) for name, table in details.items() if table):
            scaled = {metric: percent(own) for metric, own in table.items()}
            write_json(self.folder / "details" / f"{name}_{self.split}.json", scaled)
        if self._gallery:
            write_json(self.folder / "details" / f"gallery_{self.split}.json", self._gallery)
        return scored

    def _rows(self) -> Iterator[dict[str, Any]]:
        """In task=score's plain format."""
        images = [*self.data.references(self.split)]
        if self.captions is not None:
            images = [image for image in images if image in self.captions]
        with tqdm(
            total=len(images), unit=" images", leave=False, mininterval=1, disable=None
        ) as bar:
            for start in range(0, len(images), self.batch_images):
                yield from self._answers(batch := images[start : start + self.batch_images])
                bar.update(len(batch))

    def _answers(self, images: list[str]) -> Iterator[dict[str, Any]]:
        system, pictures = self.system, [*map(self._picture, images)]
        written = [list[str]() for _ in images]
        if self.captions is not None:
            written = [[self.captions[image]] for image in images]
        elif system.does("write"):
            written = [[text] for text in system.write(pictures)]
        detects, phrases = system.does("detect"), self.data.phrases()
        texts, asked = [], []
        for image, own in zip(images, written, strict=True):
            given = [caption.text for caption in self.data.references(self.split)[image]]
            boxed = phrases[image] if phrases and detects else []
            texts.append([*own, *given] if boxed else own)
            asked.append([things_of(text) if detects else [] for text in own])
            asked[-1] += annotated_phrases(given, boxed, "ptb") if boxed else []
        found = system.ground_all(pictures, texts, asked)
        for image, own, sentences in zip(images, written, found, strict=True):
            generated, given_ones = sentences[: len(own)], sentences[len(own) :]
            for sentence in generated:
                self._note(image, sentence, given_ones[:1])
                yield self._row(image, sentence)
            yield from (self._row(image, s) | {"given": True} for s in given_ones if s.phrases)

    def _picture(self, image: str) -> Image.Image:
        with Problems(for_scoring=True).at(f"The picture of image {image}"):
            picture = open_picture(self.data.picture(image) or b"")
            (width, height), size = picture.size, self._size(image, picture.size)
            if abs(width * size[1] / (height * size[0]) - 1) > _SAME_SHAPE:
                raise InputError(
                    f"is {width}×{height}, but the corpus's boxes are of one that is "
                    f"{size[0]}×{size[1]}. Give the original, neither cropped nor turned."
                )
        return picture

    def _size(self, image: str, otherwise: tuple[int, int]) -> tuple[int, int]:
        return self.data.corpus.known_size(self.data.corpus.positions[image]) or otherwise

    def _row(self, image: str, sentence: GroundedSentence) -> dict[str, Any]:
        scale = np.tile(np.divide(self._size(image, sentence.size), sentence.size), 2)

        def scaled(boxes: Sequence[Box]) -> list[list[float]]:
            return [np.round(box * scale, 2).tolist() for box in boxes]

        phrases = [
            {"phrase": sentence.text[start:stop], "start": start}
            | {"boxes": scaled(phrase.boxes), "instances": scaled(phrase.instances)}
            for phrase, start, stop in _placed(sentence)
        ]
        self._has_boxes |= bool(phrases)
        return {"image_id": image, "caption": sentence.text, "phrases": phrases}

    def _note(self, image: str, own: GroundedSentence, given: list[GroundedSentence]) -> None:
        self._written[image] = own.text
        self._unfound[image] = [sum(not p.found for p in own.phrases), len(own.phrases)]
        if len(self._gallery) < self.gallery_images and own.picture:
            references = self.data.references(self.split)[image]
            self._gallery.append(
                {"image": image, "picture": picture_url(own.picture), "size": own.size}
                | {"boxes": [box for phrase in own.phrases for box in phrase.instances]}
                | {"reference": references[0].text if references else ""}
                | {"own": dict.fromkeys(["generated", "given"], own.alignment)}
                | {"generated": gallery_words(own)}
                | {"given": {sentence.alignment: gallery_words(sentence) for sentence in given}}
            )


def _placed(sentence: GroundedSentence) -> Iterator[tuple[GroundedPhrase, int, int]]:
    """Each phrase with its place among the text's characters."""
    places, at = list[tuple[int, int]](), 0
    for word in sentence.words:
        # The tokeniser respells a few, such as brackets, and these get no width.
        found = re.compile(re.escape(word.word), re.IGNORECASE).search(sentence.text, at)
        places.append(found.span() if found else (at, at))
        at = places[-1][1]
    for phrase in sentence.phrases:
        start, stop = places[phrase.span[0]][0], places[phrase.span[1] - 1][1]
        if start < stop:
            yield phrase, start, stop
