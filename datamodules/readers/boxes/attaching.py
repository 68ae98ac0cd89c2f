"""Checks ground-truth boxes against their pictures, and gives them to the captions' words."""

import logging
import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import numpy as np

from groundtell.data.phrases import GroundTruthBox, locate
from groundtell.data.regions import check_boxes
from groundtell.data.sizes import Size, reaches_past, require_same_size
from groundtell.datamodules.records import CaptionSet, mention_of
from groundtell.errors import InputError, examples
from groundtell.readers.problems import Problems, progress
from groundtell.text.lemmas import ClassMatcher

log = logging.getLogger(__name__)


@dataclass
class Annotations:
    path: Path
    boxes: dict[str, list[GroundTruthBox]]  # by the captions' keys
    captions: CaptionSet
    problems: Problems
    unite_ambiguous: bool = False
    categories: bool = False  # the boxes are of whatever the image shows, named or not

    def attach(
        self, known: Mapping[str, Size | None], extents: Mapping[str, Size]
    ) -> dict[str, Size | None]:
        """Gives the words of these images their boxes. `extents` has how far the regions reach
        where no size is `known`. Returns the sizes, with those that only the boxes' file states."""
        sizes = dict(known)
        boxes = {key: self._fitting(key, sizes, extents[key]) for key in self.boxes if key in sizes}
        self._require_pixels(boxes, sizes)
        self._require_counting_from_zero(boxes)
        classes = ClassMatcher(self.captions.classes) if self.captions.classes else None
        attached, absent, ambiguous = 0, [], []
        for key, image_boxes in progress(boxes.items(), "Annotations"):
            captions = self.captions.images[key].captions
            texts = [caption.text for caption in captions]
            located = locate(image_boxes, texts, classes, self.unite_ambiguous)
            if spellings := _spellings({box.phrase for box in located.absent}, texts):
                image_boxes = [
                    box._replace(phrase=spellings.get(box.phrase, box.phrase))
                    for box in image_boxes
                ]
                located = locate(image_boxes, texts, classes, self.unite_ambiguous)
            for word in located.words:
                caption, mention = captions[word.caption], mention_of(word)._replace(is_class=True)
                others = [m for m in caption.mentions if m.position != word.position]
                caption.mentions = sorted([*others, mention], key=lambda m: m.position)
            for missed in located.absent:
                if missed.caption is None or not captions:
                    absent.append(missed)
                else:
                    self.problems.report(missed.place, _not_there(missed, len(captions)))
            attached += len(located.words)
            ambiguous += located.ambiguous
        _tell(absent, "name a word that none of their image's captions has", "")
        remedy = "" if self.categories else "give their rows a caption and a word_index, or "
        _tell(
            ambiguous,
            "are ambiguous: their word is twice in a caption, or is one thing with several boxes",
            f" To keep them, {remedy}add ambiguous_words=union for the union of the boxes.",
        )
        if not attached:
            raise InputError(
                f"{self.path}: none of its boxes belongs to a word of the captions. Write each "
                "word or phrase as its caption has it."
            )
        return sizes

    def _fitting(
        self, key: str, sizes: dict[str, Size | None], extent: Size
    ) -> list[GroundTruthBox]:
        """The image's boxes that lie in it. The first stated size fills a gap in `sizes`."""
        fitting = []
        for box in self.boxes[key]:
            with self.problems.at(box.place):
                require_same_size(box.size, sizes[key], "in the picture or the other files")
                if box.size and not sizes[key] and reaches_past(extent, box.size):
                    require_same_size(box.size, extent, "or more by its regions' boxes")
                sizes[key] = sizes[key] or box.size
                check_boxes(np.array([box.box]), sizes[key])
                fitting.append(box)
        return fitting

    def _require_pixels(
        self, boxes: Mapping[str, list[GroundTruthBox]], sizes: Mapping[str, Size | None]
    ) -> None:
        """Faults that no single row shows."""
        sized = [
            (box, size)
            for key, image_boxes in boxes.items()
            if (size := sizes[key])
            for box in image_boxes
        ]
        beyond = [(box, size) for box, size in sized if reaches_past(box.box[2:], size)]
        if len(beyond) > max(1, len(sized) / 3):
            box, (width, height) = beyond[0]
            raise InputError(
                f"{box.place}: its box {list(box.box)} reaches far outside the {width}×{height} "
                f"image, as {len(beyond):,} of {len(sized):,} do. Give pixels of the original "
                "picture, and box_format= if the numbers are in another order."
            )
        values = np.array([box.box for box, _ in sized])
        if (
            len(sized) > 1
            and min(max(size) for _, size in sized) > 200
            and 50 < values.max() <= 100.5
            and (values % 1 != 0).mean() > 0.25
        ):
            raise InputError(
                f"{self.path}: all of its boxes lie within 0 to 100 in far larger images, so they "
                "seem to be in per cent. Give pixels, as whole numbers if these are pixels already."
            )

    def _require_counting_from_zero(self, boxes: Mapping[str, list[GroundTruthBox]]) -> None:
        """Where no row means caption 0, the rows must fit better than if they counted from 1."""
        numbered = {
            key: [(box, box.caption) for box in image_boxes if isinstance(box.caption, int)]
            for key, image_boxes in boxes.items()
        }
        numbers = {number for image_boxes in numbered.values() for _, number in image_boxes}
        if len(numbers) < 2 or 0 in numbers:
            return
        misses = [0, 0]
        for key, image_boxes in numbered.items():
            texts = [caption.text for caption in self.captions.images[key].captions]
            for first in (0, 1):
                shifted = [box._replace(caption=number - first) for box, number in image_boxes]
                misses[first] += len(locate(shifted, texts).absent)
        if misses[1] <= misses[0]:
            raise InputError(
                f"{self.path}: no row means caption 0, and its rows fit as well if captions count "
                "from 1. Count them from 0, or give each row its caption's text as caption."
            )


def _spellings(names: set[str], captions: list[str]) -> dict[str, str]:
    """How the captions spell names whose words a labelling tool has joined, as `traffic_light`,
    `traffic-light` or `TrafficLight`."""
    text = "\n".join(captions).lower()
    matches = ((name, _in_any_spacing(name).search(text)) for name in names if name)
    return {name: match[0] for name, match in matches if match and match[0] not in ("", name)}


@lru_cache(maxsize=4096)
def _in_any_spacing(name: str) -> re.Pattern[str]:
    return re.compile(rf"\b{'[ _-]?'.join(filter(str.isalnum, name.lower()))}(?=(?:e?s)?\b)")


def _tell(boxes: list[GroundTruthBox], fault: str, remedy: str) -> None:
    if boxes:
        some = examples((f'"{box.phrase}" ({box.place})' for box in boxes[:3]), 2)
        log.warning(
            "%d ground-truth boxes %s. They are left out: %s.%s", len(boxes), fault, some, remedy
        )


def _not_there(box: GroundTruthBox, count: int) -> str:
    what = f'"{box.phrase}"' if box.phrase else "its word"
    where = "" if box.position is None else f" ending at word {box.position}"
    if isinstance(box.caption, int):
        return (
            f"caption {box.caption} of its image's {count} does not have {what}{where}. Count "
            "captions and words from 0, in the order of captions=."
        )
    return (
        f'its image has no caption "{str(box.caption)[:60]}" with {what}{where}. Copy both from '
        "captions=, and count words from 0."
    )
