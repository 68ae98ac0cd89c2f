"""A user's ground-truth boxes for words and phrases: rows, MDETR's or COCO's JSON, or VOC's XML."""

import logging
import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from groundtell.data.identity import IdIndex
from groundtell.data.info import Box
from groundtell.data.phrases import GroundTruthBox
from groundtell.data.sizes import Size
from groundtell.datamodules.readers.boxes.attaching import Annotations
from groundtell.datamodules.readers.boxes.detections import (
    Detections,
    are_chains,
    coco_detections,
    voc_detections,
    xml_files,
)
from groundtell.datamodules.readers.boxes.mdetr import is_mdetr, mdetr_boxes
from groundtell.datamodules.readers.boxes.nested import LABEL_COLUMNS, PHRASE_COLUMNS, box_rows
from groundtell.datamodules.records import CaptionSet
from groundtell.errors import InputError, examples
from groundtell.readers.boxes import (
    ANY_BOX_COLUMN,
    BOX_COLUMNS,
    LIST_COLUMNS,
    box_columns,
    corners,
    four_numbers,
)
from groundtell.readers.cells import image_size, unpacked, whole_number
from groundtell.readers.columns import IMAGE_COLUMNS, Row, column_name, image_of
from groundtell.readers.problems import Problems, progress
from groundtell.readers.rows import Content, Wanted, read_rows

log = logging.getLogger(__name__)
_CAPTIONS = ("caption", "sentence")
_CAPTION_NUMBERS = (
    "captionindex", "captionidx", "captionnumber", "sentenceindex", "sentenceidx", "sentenceid",
    "commentnumber",
)  # fmt: skip
_POSITIONS = ("wordindex", "wordidx", "tokenindex", "position")
_ENDS = ("end", "charend", "endchar")
_IMAGES = tuple(name for name in IMAGE_COLUMNS if name != "name")
_IMAGE_SIDES = [
    (f"{start}{width}", f"{start}{height}")
    for start in ("image", "img", "im", "original", "orig", "picture", "photo", "frame")
    for width, height in (("width", "height"), ("w", "h"))
]
_BARE_SIDES = [("width", "height"), ("w", "h")]
_SIZES = ("imagesize", "imgsize", "size")


def read_annotations(
    path: Path,
    problems: Problems,
    captions: CaptionSet,
    box_format: str | None = None,
    unite_ambiguous: bool = False,
    label_names: Sequence[str] | None = None,
) -> Annotations:
    """`label_names` names the categories of rows that give them as numbers."""
    chosen = column_name(captions.image_column or "")
    id_index, content = IdIndex(), _content(path, problems, chosen)
    if isinstance(content, Detections):
        id_index, keyed_boxes = content.id_index, _category_boxes(content, path)
    elif is_mdetr(content.document):
        keyed_boxes = list(mdetr_boxes(content.document, path, problems, id_index))
    else:
        rows = []
        for row in content.rows:
            if chosen and chosen in row.columns:
                row = row.of_image(row.get(chosen), keep_ids=False)
            with problems.at(row.place):
                rows += box_rows(row, label_names)
        keyed_boxes = _row_boxes(rows, path, problems, id_index, box_format)

    pairs = problems.join(captions.id_index.names, id_index.names, path, "annotations").pairs
    boxes = defaultdict(list)
    for key, box in keyed_boxes:
        if key in pairs:
            boxes[pairs[key]].append(box)
    strangers = [id_index.id(key) for key in dict(keyed_boxes) if key not in pairs]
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
    instances = isinstance(content, Detections)
    return Annotations(path, dict(boxes), captions, problems, unite_ambiguous, instances)


def _content(path: Path, problems: Problems, image_column: str) -> Detections | Content:
    if files := xml_files(path):
        if are_chains(files):
            raise InputError(
                f"{path}: its objects are named by numbers, as in Flickr30k Entities. Give "
                "Entities' whole folder as captions=, or name each object by its word."
            )
        return voc_detections(files, path, problems)
    remedy = "Name the columns image, phrase, x1, y1, x2, y2; docs/data.md lists the other forms."
    images = (image_column, *_IMAGES) if image_column else _IMAGES
    wanted = Wanted("boxes", (*ANY_BOX_COLUMN, "objects"), remedy, images=images)
    document = (content := read_rows(path, problems, wanted)).document
    if isinstance(document, dict) and "categories" in document and not is_mdetr(document):
        return coco_detections(document, path, problems)
    return content


def _category_boxes(detections: Detections, path: Path) -> list[tuple[str, GroundTruthBox]]:
    boxes = []
    for key, objects in detections.images.items():
        place, size = f"{path}, image {detections.id_index.id(key)}", detections.sizes.get(key)
        for box, label, _ in objects:
            name = detections.label_names[label]
            boxes.append((key, GroundTruthBox(place, box, name, label=name, size=size)))
    return boxes


def _listed_boxes(value: Any) -> list[Any]:
    """The boxes of a cell, which holds one or a list of them."""
    if isinstance(value := unpacked(value), str):
        numbers = re.split(r"[\s,;]+", re.sub(r"[\[\]()]", " ", value).strip(" ,"))
        return [numbers[at : at + 4] for at in range(0, len(numbers), 4)]
    several = isinstance(value, list) and all(isinstance(item, list | dict) for item in value)
    return value if several else [value]


def _row_boxes(
    rows: list[Row], path: Path, problems: Problems, id_index: IdIndex, box_format: str | None
) -> list[tuple[str, GroundTruthBox]]:
    written: list[tuple[str, GroundTruthBox, str | None]] = []
    unboxed = []
    for row in progress(rows, "Boxes"):
        with problems.at(row.place):
            name, kind, others = image_of(row, columns=_IMAGES)
            key, boxes = id_index.add(name, kind, **others), _numbers(row)
            if not boxes:
                unboxed.append(row.place)
            for (values, form), box in zip(boxes, _meanings(row, len(boxes)), strict=True):
                numbers = four_numbers(values)
                size = _stated_size(row, numbers)
                if size and _is_label_studio(row):
                    numbers = _from_per_cent(row, numbers, size)
                written.append((key, box._replace(box=numbers, size=size), form))
    if unboxed:
        log.warning(
            "%d rows have no box, and are left out: %s.", len(unboxed), examples(unboxed, 1)
        )
    unstated = box_format or _bbox_format([box for _, box, form in written if form is None], path)
    converted = []
    for key, box, form in written:
        with problems.at(box.place):
            form = box_format or form or unstated
            if form == "xyxy" and _is_inverted(box):
                raise InputError(
                    f"its box {list(box.box)} is inverted. Give x1, y1, x2, y2, or add "
                    "box_format=xywh for x, y, width, height."
                )
            converted.append((key, box._replace(box=corners(box.box, form))))
    return converted


def _numbers(row: Row) -> list[tuple[Any, str | None]]:
    """Each box's numbers, and their convention if the columns' names tell it."""
    if names := box_columns(row.columns):
        values = [row.get(name) for name in names]
        return [(values, BOX_COLUMNS[names])] if any(v is not None for v in values) else []
    if (column := next((name for name in LIST_COLUMNS if name in row.columns), None)) is None:
        if "txt" in row.columns:
            raise InputError("YOLO's text files are not read. Export them as Pascal VOC or COCO.")
        raise InputError(
            f"has no box under any of its keys ({row.listed_keys}). Give x1, y1, x2, y2, or a list "
            "of those four as box."
        )
    boxes: list[tuple[Any, str | None]] = []
    for values in [] if row.get(column) is None else _listed_boxes(row.get(column)):
        if isinstance(values, dict):
            boxes += _numbers(Row.of(values, row.place))
        else:  # COCO's bbox is x, y, width, height, and GVD's is two corners
            boxes.append((values, "xyxy" if column.startswith("box") else None))
    return boxes


def _stated_size(row: Row, numbers: Box) -> Size | None:
    """The image's size by the row. A bare width and height may be the box's own instead."""
    size = row.get(*_SIZES)
    if isinstance(size, dict):
        size = [size.get("width"), size.get("height")]
    pairs = [[row.get(name) for name in names] for names in _IMAGE_SIDES]
    if isinstance(size, list) and len(size) == 2:
        pairs.append(size)
    x, y, third, fourth = numbers
    for pair in ([row.get(name) for name in names] for names in _BARE_SIDES):
        if None not in pair:
            sides = four_numbers([0, 0, *pair])[2:]
            if not any(
                np.allclose(sides, box_sides, atol=1.5)
                for box_sides in ((third, fourth), (third - x, fourth - y))
            ):
                pairs.append(pair)
    for width, height in pairs:
        if width is not None and height is not None:
            return image_size(width, height)
    return None


def _is_label_studio(row: Row) -> bool:
    columns = ("x", "y", "width", "height", "rotation", "originalwidth", "originalheight")
    return all(name in row.columns for name in columns)


def _from_per_cent(row: Row, numbers: Box, size: Size) -> Box:
    if any(four_numbers([0, 0, row.get("rotation") or 0, row.get("imagerotation") or 0])):
        raise InputError("its box is rotated. Draw it upright in Label Studio.")
    if max(numbers) > 100.5:
        raise InputError(
            "Label Studio's boxes are in per cent, but this one is not. For pixels, rename "
            "original_width and original_height to image_width and image_height."
        )
    x, y, width, height = (v * side / 100 for v, side in zip(numbers, size * 2, strict=True))
    return x, y, width, height


def _meanings(row: Row, count: int) -> list[GroundTruthBox]:
    """What each of the row's boxes is of."""

    def each(value: Any) -> list[Any]:
        value = unpacked(value)
        if isinstance(value, list) and len(value) != count:
            raise InputError(f"has {len(value)} words for {count} boxes. Give one for each.")
        return value if isinstance(value, list) else [value] * count

    def number(names: tuple[str, ...]) -> int | None:
        return None if (value := row.get(*names)) is None else whole_number(value, names[0])

    if not count:
        return []
    phrase, label, text = row.get(*PHRASE_COLUMNS), row.get(*LABEL_COLUMNS), row.get(*_CAPTIONS)
    if phrase is None:  # `text` is the phrase unless the row has another
        phrase = row.get("text")
    elif text is None:
        text = row.get("text")
    caption = text if isinstance(text, str) else number(_CAPTION_NUMBERS)
    if isinstance(text, str) and text.strip().isdigit() or isinstance(text, int):
        caption = whole_number(text, "caption")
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
        raise InputError(
            f"says of no word what its box shows; its keys are {row.listed_keys}. Add a column "
            "named phrase or word."
        )
    return [
        GroundTruthBox(
            row.place,
            (0, 0, 0, 0),
            str(words or "").strip(),
            caption,
            end,
            position,
            name and str(name).strip(),
        )
        for words, name in zip(each(phrase), each(label), strict=True)
    ]


def _is_inverted(box: GroundTruthBox) -> bool:
    x1, y1, x2, y2 = box.box
    return x2 < x1 or y2 < y1


def _bbox_format(boxes: list[GroundTruthBox], path: Path) -> str:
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
