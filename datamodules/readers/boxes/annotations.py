"""A user's true boxes for words and phrases: rows, MDETR's JSON or COCO's instances."""

import logging
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from groundtell.data.identity import Roster
from groundtell.data.phrases import TrueBox, locate
from groundtell.data.regions import check_boxes
from groundtell.datamodules.prepare.progress import progress
from groundtell.datamodules.readers.boxes.columns import (
    BOX_COLUMNS,
    LIST_COLUMNS,
    box_columns,
    corners,
    four_numbers,
)
from groundtell.datamodules.readers.boxes.detections import coco_detections
from groundtell.datamodules.readers.boxes.mdetr import is_mdetr, mdetr_boxes
from groundtell.datamodules.readers.containers.columns import Record, image_names
from groundtell.datamodules.readers.containers.documents import whole_number
from groundtell.datamodules.readers.containers.rows import (
    list_cell,
    listed,
    pairs_of,
    read_rows,
    record,
    unwrapped,
)
from groundtell.datamodules.readers.containers.tables import IMAGE_COLUMNS
from groundtell.datamodules.records import CaptionSet, Problems, mention_of
from groundtell.errors import InputError, examples
from groundtell.text.lemmas import ClassMatcher

log = logging.getLogger(__name__)
_PHRASES = ("phrase", "phrases", "word", "words", "noun", "entity", "expression", "mention")
_LABELS = (
    "label", "labels", "labelname", "class", "classname", "category", "categoryname", "object",
    "name",
)  # fmt: skip
_CAPTIONS = ("caption", "sentence")
_CAPTION_NUMBERS = (
    "captionindex", "captionidx", "captionnumber", "sentenceindex", "sentenceidx", "sentenceid",
    "commentnumber",
)  # fmt: skip
_POSITIONS = ("wordindex", "wordidx", "tokenindex", "position")
_ENDS = ("end", "charend", "endchar")
_IMAGES = tuple(name for name in IMAGE_COLUMNS if name != "name")
_ANY_BOX = (*LIST_COLUMNS, *{names[0] for names in BOX_COLUMNS})
_Size = tuple[int, int]


@dataclass
class Annotations:
    path: Path
    boxes: dict[str, list[TrueBox]]  # by the captions' keys
    captions: CaptionSet
    problems: Problems
    unite_ambiguous: bool = False
    categories: bool = False  # the boxes are of whatever the image shows, named or not

    def attach(self, sizes: Mapping[str, _Size | None]) -> list[str]:
        """Gives the words of these images their boxes, and returns the classes of those words."""
        classes = ClassMatcher(self.captions.classes) if self.captions.classes else None
        names, absent, ambiguous = set(), [], []
        for key in progress([key for key in self.boxes if key in sizes], "Annotations"):
            captions, boxes = self.captions.images[key].captions, self._inside(key, sizes[key])
            found = locate(boxes, [c.text for c in captions], classes, self.unite_ambiguous)
            for word in found.words:
                caption = captions[word.caption]
                others = [m for m in caption.mentions if m.position != word.position]
                caption.mentions = sorted([*others, mention_of(word)], key=lambda m: m.position)
                names.add(word.name)
            for missed in found.absent:
                if missed.caption is None or not captions:
                    absent.append(missed)
                else:
                    self.problems.report(missed.place, _not_there(missed, len(captions)))
            ambiguous += found.ambiguous
        self._tell(absent, "name a word that none of their image's captions has", "")
        remedy = "" if self.categories else "give their rows a caption and a word_index, or "
        self._tell(
            ambiguous,
            "are ambiguous: their word is twice in a caption, or is one thing with several boxes",
            f" To keep them, {remedy}add ambiguous_words=union for the union of the boxes.",
        )
        if not names:
            raise InputError(
                f"{self.path}: none of its boxes belongs to a word of the captions. Write each "
                "word or phrase as its caption has it."
            )
        return sorted(names)

    def _inside(self, key: str, size: _Size | None) -> list[TrueBox]:
        kept = []
        for box in self.boxes[key]:
            with self.problems.at(box.place):
                if size and box.size and size != box.size:
                    raise InputError(
                        f"its image is {box.size[0]}×{box.size[1]} here, but {size[0]}×{size[1]} "
                        "in the features. Give pixels of the original image."
                    )
                check_boxes(np.array([box.box]), size or box.size)
                kept.append(box)
        return kept

    def _tell(self, boxes: list[TrueBox], fault: str, remedy: str) -> None:
        if boxes:
            some = examples((f'"{box.phrase}" ({box.place})' for box in boxes[:3]), 2)
            log.warning(
                "%d true boxes %s. They are left out: %s.%s", len(boxes), fault, some, remedy
            )


def _not_there(box: TrueBox, count: int) -> str:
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


def read_annotations(
    path: Path,
    problems: Problems,
    captions: CaptionSet,
    box_format: str | None = None,
    unite_ambiguous: bool = False,
) -> Annotations:
    roster, content = Roster(), read_rows(path, problems, _IMAGES, _ANY_BOX)
    if content is None:
        raise InputError(
            f"{path}: has no header with an image and a box. Name the columns image, phrase, x1, "
            "y1, x2, y2; docs/data.md lists the other forms."
        )
    instances = isinstance(content, dict) and "categories" in content and not is_mdetr(content)
    if is_mdetr(content):
        found = list(mdetr_boxes(content, path, problems, roster))
    elif instances:
        detections = coco_detections(content, path, problems)
        roster, names = detections.roster, detections.label_names
        found = [
            (
                key,
                TrueBox(
                    f"{path}, image {roster.id(key)}",
                    d.box,
                    names[d.label],
                    label=names[d.label],
                    size=detections.sizes.get(key),
                ),
            )
            for key, own in detections.images.items()
            for d in own
        ]
    else:
        rows = content if isinstance(content, list) else _document_rows(content, path)
        found = _row_boxes(
            [own for row in rows for own in _flattened(row)], path, problems, roster, box_format
        )

    pairs = problems.join(captions.roster.names, roster.names, path, "annotations").pairs
    boxes = defaultdict(list)
    for key, box in found:
        if key in pairs:
            boxes[pairs[key]].append(box)
    strangers = [roster.id(key) for key in dict(found) if key not in pairs]
    if not boxes:
        raise InputError(
            f"{path}: has boxes for none of the captioned images (it names "
            f"{examples(strangers) or 'none'}). Check its image ids."
        )
    if strangers:
        log.warning(
            "%s: %d images have no captions, so their boxes are left out: %s.",
            path,
            len(strangers),
            examples(strangers),
        )
    return Annotations(path, dict(boxes), captions, problems, unite_ambiguous, instances)


def _document_rows(document: dict[str, Any], path: Path) -> Iterator[Record]:
    if isinstance((row := record(str(path), document)).get(*_IMAGES), str | int):
        yield row
    elif isinstance(inside := unwrapped(document), list):
        yield from listed(inside, path)
    else:
        for name, boxes in pairs_of(inside):
            yield record(f"{path}, image {name}", {"image_id": name, "objects": boxes})


def _flattened(row: Record) -> Iterator[Record]:
    """A row may hold a list of objects, each with a box. They share its other values."""
    for value in row.values:
        if isinstance(value, list) and value and all(isinstance(item, dict) for item in value):
            parts = [record(f"{row.place}, box {n}", item) for n, item in enumerate(value, 1)]
            if any(column in _ANY_BOX for column in parts[0].columns):
                shared = [
                    (c, v) for c, v in zip(row.columns, row.values, strict=False) if v is not value
                ]
                for part in parts:
                    own = [
                        (c, v) for c, v in zip(part.columns, part.values, strict=True) if c != "id"
                    ]
                    yield Record(part.place, *zip(*own, *shared, strict=True))
                return
    yield row


def _listed_boxes(value: Any) -> list[Any]:
    """The boxes of a cell, which holds one or a list of them."""
    if isinstance(value, str):
        numbers = re.split(r"[\s,;]+", re.sub(r"[\[\]()]", " ", value).strip(" ,"))
        return [numbers[at : at + 4] for at in range(0, len(numbers), 4)]
    several = isinstance(value, list) and all(isinstance(item, list | dict) for item in value)
    return value if several else [value]


def _row_boxes(
    rows: list[Record], path: Path, problems: Problems, roster: Roster, box_format: str | None
) -> list[tuple[str, TrueBox]]:
    found: list[tuple[str, TrueBox, str | None]] = []
    unboxed = []
    for row in progress(rows, "Boxes"):
        with problems.at(row.place):
            name, kind, others = image_names(row, _IMAGES)
            key, boxes = roster.add(name, kind, **others), _numbers(row)
            if not boxes:
                unboxed.append(row.place)
            for (values, form), box in zip(boxes, _meanings(row, len(boxes)), strict=True):
                found.append((key, box._replace(box=four_numbers(values)), form))
    if unboxed:
        log.warning(
            "%d rows have no box, and are left out: %s.", len(unboxed), examples(unboxed, 1)
        )
    numbers = {box.caption for _, box, _ in found if isinstance(box.caption, int)}
    if len(numbers) > 1 and 0 not in numbers:
        log.warning("%s: no row means caption 0. Captions count from 0: check that yours do.", path)
    unstated = box_format or _bbox_format([box for _, box, form in found if form is None], path)
    converted = []
    for key, box, form in found:
        with problems.at(box.place):
            form = box_format or form or unstated
            if form == "xyxy" and _is_inverted(box):
                raise InputError(
                    f"its box {list(box.box)} is inverted. Give x1, y1, x2, y2, or add "
                    "box_format=xywh for x, y, width, height."
                )
            converted.append((key, box._replace(box=corners(box.box, form))))
    return converted


def _numbers(row: Record) -> list[tuple[Any, str | None]]:
    """Each box's numbers, and their convention if the columns' names tell it."""
    if names := box_columns(row.columns):
        values = [row.get(name) for name in names]
        return [(values, BOX_COLUMNS[names])] if any(v is not None for v in values) else []
    if (column := next((name for name in LIST_COLUMNS if name in row.columns), None)) is None:
        raise InputError("has no box. Give x1, y1, x2, y2, or a list of those four as box.")
    found: list[tuple[Any, str | None]] = []
    for values in [] if row.get(column) is None else _listed_boxes(row.get(column)):
        if isinstance(values, dict):
            found += _numbers(record(row.place, values))
        else:  # COCO's bbox is x, y, width, height, and GVD's is two corners
            found.append((values, "xyxy" if column.startswith("box") else None))
    return found


def _meanings(row: Record, count: int) -> list[TrueBox]:
    """What each of the row's boxes is of."""

    def each(value: Any) -> list[Any]:
        value = list_cell(value) if isinstance(value, str) else value
        if isinstance(value, list) and len(value) != count:
            raise InputError(f"has {len(value)} words for {count} boxes. Give one for each.")
        return value if isinstance(value, list) else [value] * count

    def number(names: tuple[str, ...]) -> int | None:
        return None if (value := row.get(*names)) is None else whole_number(value, names[0])

    if not count:
        return []
    phrase, label, text = row.get(*_PHRASES), row.get(*_LABELS), row.get(*_CAPTIONS)
    if phrase is None:  # `text` is the phrase unless the row has another
        phrase = row.get("text")
    elif text is None:
        text = row.get("text")
    caption = text if isinstance(text, str) else number(_CAPTION_NUMBERS)
    if isinstance(text, str) and text.strip().isdigit() or isinstance(text, int):
        caption = int(text)
    position, end = number(_POSITIONS), number(_ENDS) if isinstance(caption, str) else None
    if position is not None and caption is None:
        raise InputError("has a word's index, but no caption. Add caption or caption_index.")
    if (
        end is not None
        and phrase
        and not str(caption)[:end].lower().endswith(str(phrase).strip().lower())
    ):
        raise InputError(
            f'"{phrase}" does not end at character {end}. Count as Python\'s slices do.'
        )
    if phrase is None and position is None and end is None and (phrase := label) is None:
        raise InputError("says of no word what its box shows. Add a column named phrase or word.")
    return [
        TrueBox(
            row.place,
            (0, 0, 0, 0),
            str(own or "").strip(),
            caption,
            end,
            position,
            name and str(name).strip(),
        )
        for own, name in zip(each(phrase), each(label), strict=True)
    ]


def _is_inverted(box: TrueBox) -> bool:
    x1, y1, x2, y2 = box.box
    return x2 < x1 or y2 < y1


def _bbox_format(boxes: list[TrueBox], path: Path) -> str:
    if boxes and 2 * sum(map(_is_inverted, boxes)) <= len(boxes):
        raise InputError(
            f"{boxes[0].place}: the bbox {list(boxes[0].box)} could be x1, y1, x2, y2 or x, y, "
            "width, height. Add box_format=xyxy or box_format=xywh."
        )
    if boxes:
        log.warning(
            "%s: most of its boxes cannot be two corners, so bbox is read as COCO's x, y, width, "
            "height. If x and y are the centre, add box_format=cxcywh.",
            path,
        )
    return "xywh"
