"""MDETR's files: an entry of `images` is one caption, and boxes point at its characters."""

from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from groundtell.data.identity import IdIndex
from groundtell.data.phrases import GroundTruthBox, locate
from groundtell.datamodules.records import Caption, CaptionSet, mention_of
from groundtell.errors import InputError
from groundtell.readers.boxes import corners
from groundtell.readers.cells import field, optional_list, size_of
from groundtell.readers.problems import Problems, progress


def is_mdetr(document: Any) -> bool:
    images = document.get("images") if isinstance(document, dict) else None
    first = images[0] if isinstance(images, list) and images else None
    marks = {"tokens_negative", "tokens_positive_eval", "original_img_id", "dataset_name"}
    if not isinstance(first, dict) or not isinstance(first.get("caption"), str):
        return False
    boxes = document.get("annotations")
    pointing = isinstance(boxes, list) and any(
        isinstance(b, dict) and "tokens_positive" in b for b in boxes[:100]
    )
    return pointing or bool(marks & first.keys())


def _names(entry: Any) -> dict[str, Any]:
    """An entry's own id counts captions."""
    return {
        "name": field(entry, "file_name"),
        "kind": "file_name",
        "id": entry.get("original_img_id"),
    }


def _boxes(
    document: dict[str, Any], path: Path, problems: Problems
) -> dict[str, list[GroundTruthBox]]:
    """By the id of their entry."""
    texts = {str(e.get("id")): e.get("caption") for e in document["images"] if isinstance(e, dict)}
    by_image = defaultdict(list)
    for number, record in enumerate(optional_list(document, "annotations", path), 1):
        with problems.at(place := f"{path}, annotation {number}"):
            entry = str(field(record, "image_id"))
            if not isinstance(text := texts.get(entry), str):
                raise InputError(
                    f"no entry of images has the id {str(entry)[:40]} and a caption. Add it."
                )
            box = corners(field(record, "bbox"), "xywh")
            for start, end in _phrases(field(record, "tokens_positive", list), text):
                by_image[entry].append(
                    GroundTruthBox(place, box, text[start:end], caption=text, end=end)
                )
    return by_image


def _phrases(spans: list[Any], text: str) -> list[list[int]]:
    """Spans with only spaces between them are one phrase."""
    for span in spans:
        whole = isinstance(span, list) and len(span) == 2 and all(type(at) is int for at in span)
        if not whole or not 0 <= span[0] < min(span[1], len(text)):
            raise InputError(
                f"tokens_positive has {str(span)[:40]}. Give [start, end] within the caption."
            )
    phrases: list[list[int]] = []
    for start, end in sorted(spans):
        if phrases and not text[phrases[-1][1] : start].strip():
            phrases[-1][1] = max(end, phrases[-1][1])
        else:
            phrases.append([start, end])
    return phrases


def read_mdetr_captions(document: dict[str, Any], path: Path, problems: Problems) -> CaptionSet:
    caption_set, boxes = CaptionSet("MDETR's JSON"), _boxes(document, path, problems)

    def order(numbered: tuple[int, Any]) -> int:
        place = numbered[1].get("sentence_id") if isinstance(numbered[1], dict) else None
        return place if isinstance(place, int) else 0

    for number, entry in progress(sorted(enumerate(document["images"], 1), key=order), "Captions"):
        with problems.at(f"{path}, image {number}"):
            caption = Caption.of(field(entry, "caption"), problems.for_scoring, problems.tokenizer)
            located = locate(boxes.get(str(entry.get("id")), []), [caption.text])
            caption.mentions = list(map(mention_of, located.words))
            image = caption_set.image(**_names(entry))
            image.size = size_of(entry)
            image.captions.append(caption)
    return caption_set


def mdetr_boxes(
    document: dict[str, Any], path: Path, problems: Problems, id_index: IdIndex
) -> Iterator[tuple[str, GroundTruthBox]]:
    """Each box with its image's key in `id_index`."""
    boxes = _boxes(document, path, problems)
    for number, entry in enumerate(document["images"], 1):
        with problems.at(f"{path}, image {number}"):
            key, size = id_index.add(**_names(entry)), size_of(entry)
            yield from (
                (key, box._replace(size=size)) for box in boxes.get(str(entry.get("id")), [])
            )
