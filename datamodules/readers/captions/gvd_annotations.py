"""The official grounding references: GVD's flickr30k_cleaned_class.json and its like."""

from pathlib import Path
from typing import Any

import numpy as np

from groundtell.data.regions import check_boxes
from groundtell.datamodules.records import Caption, CaptionSet, Mention
from groundtell.errors import InputError
from groundtell.readers.cells import field, image_size, is_box, size_of, whole_number
from groundtell.readers.problems import Problems
from groundtell.text.words import composed


def read_gvd_annotations(document: dict[str, Any], path: Path, problems: Problems) -> CaptionSet:
    caption_set = CaptionSet("grounding references", tokenizer="given")
    for number, record in enumerate(document["annotations"], 1):
        with problems.at(f"{path}, annotation {number}"):
            captions = [
                boxed_caption(field(c, "tokens", list), c, "process_{}", "bnd_box", problems)
                for c in field(record, "captions", list)
            ]
            size = record.get("image_size")
            size = [size.get("width"), size.get("height")] if isinstance(size, dict) else size
            image = caption_set.new_image(field(record, "image_id"))
            image.captions = captions
            if isinstance(size, list) and len(size) == 2:
                image.size = image_size(*size)
            else:
                image.size = size_of(record)
    if document.get("vocab"):
        caption_set.classes = [str(name) for name in document["vocab"]]
    return caption_set


def boxed_caption(
    tokens: list[Any], record: dict[str, Any], pattern: str, box_key: str, problems: Problems
) -> Caption:
    """Tokens keep their positions, even empty ones."""
    keys = [pattern.format(key) for key in ("idx", "clss", box_key)]
    positions, names, boxes = (field(record, key, list) for key in keys)
    if not len(positions) == len(names) == len(boxes):
        raise InputError(f"{', '.join(keys)} differ in length. Give one of each per word.")
    positions = [whole_number(position, keys[0]) for position in positions]
    if not all(map(is_box, boxes)) or not all(0 <= at < len(tokens) for at in positions):
        raise InputError("a box is not four numbers, or a position is past the tokens. Correct it.")
    text = " ".join("_".join(str(token).split()) for token in tokens)
    if not problems.for_scoring:
        Caption.of(text := composed(text))
        check_boxes(np.array(boxes).reshape(-1, 4), None)
    mentions = zip(positions, map(tuple, boxes), map(str, names), strict=True)
    return Caption(text, [Mention(*mention, is_class=True) for mention in mentions])
