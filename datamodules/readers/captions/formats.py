"""Recognises a caption file by its content."""

import logging
from pathlib import Path
from typing import Any

from groundtell.datamodules.readers.boxes.mdetr import is_mdetr, read_mdetr_captions
from groundtell.datamodules.readers.captions.coco import read_coco_captions
from groundtell.datamodules.readers.captions.entities import holds_entities, read_entities
from groundtell.datamodules.readers.captions.gvd_annotations import read_gvd_annotations
from groundtell.datamodules.readers.captions.gvd_bundle import is_bundle, read_bundle_captions
from groundtell.datamodules.readers.captions.karpathy import read_karpathy
from groundtell.datamodules.readers.captions.rows import (
    BY_CONTENT,
    CaptionOptions,
    add_rows,
    caption_places,
)
from groundtell.datamodules.readers.captions.scan import read_scan_captions, scan_files
from groundtell.datamodules.records import CaptionSet
from groundtell.errors import InputError, examples
from groundtell.readers.columns import Row
from groundtell.readers.folders import is_collection
from groundtell.readers.problems import Problems
from groundtell.readers.rows import listed, read_rows
from groundtell.readers.texts import require_no_bare_markers
from groundtell.readers.workbooks import is_workbook
from groundtell.text.words import dropped_symbols, require_spaced

log = logging.getLogger(__name__)


def is_text_file(path: Path) -> bool:
    return not (is_collection(path) or is_workbook(path))


def read_captions(
    path: Path, problems: Problems, boxes: Path | None = None, options: CaptionOptions = BY_CONTENT
) -> CaptionSet:
    caption_set = _read(path, problems, boxes, options)
    caption_set.settle()
    caption_set.image_column = options.image
    texts = [caption.text for image in caption_set.images.values() for caption in image.captions]
    require_spaced(texts, path)
    require_no_bare_markers(texts, path)
    notes = [*caption_set.notes]
    tokenizer = caption_set.tokenizer if problems.tokenizer == "ptb" else problems.tokenizer
    if not problems.for_scoring and (note := dropped_symbols(texts, tokenizer)):
        notes.append(note)
    notes += [
        f"{n:,} captions {reason}, and are left out." for reason, n in caption_set.left_out.items()
    ]
    if twins := sorted(
        caption_set.id_index.twins, key=lambda name: name.rpartition("/")[2].casefold()
    ):
        notes.append(f"{examples(twins, 4)} are read as different pictures, with these ids.")
    for note in notes:
        log.warning("%s: %s", path, note)
    return caption_set


def _read(
    path: Path, problems: Problems, boxes: Path | None, options: CaptionOptions
) -> CaptionSet:
    if is_bundle(path):
        return read_bundle_captions(path, problems)
    if parts := scan_files(path, captions=True):
        return read_scan_captions(parts, problems)
    if holds_entities(path):
        return read_entities(path, problems, boxes)
    content = read_rows(path, problems, options.wanted)
    if isinstance(document := content.document, dict) and (
        known := _known_layout(document, path, problems, options)
    ):
        return known
    return add_rows(CaptionSet(content.format), content.rows, problems, options)


def _first_with(document: dict[str, Any], name: str, key: str) -> Any:
    records = document.get(name)
    rows = records if isinstance(records, list) else ()
    return next((row[key] for row in rows if isinstance(row, dict) and key in row), None)


def _has_captions(document: dict[str, Any], name: str, options: CaptionOptions) -> bool:
    records = document.get(name)
    rows = records[:100] if isinstance(records, list) else ()
    return any(caption_places(Row.of(row).columns, options) for row in rows)


def _known_layout(
    document: dict[str, Any], path: Path, problems: Problems, options: CaptionOptions
) -> CaptionSet | None:
    """The captions of a JSON object that says more than its rows do."""
    is_chosen = options.columns or options.image
    if _first_with(document, "images", "sentences") is not None and not is_chosen:
        return read_karpathy(document, path, problems)
    if is_mdetr(document):
        return read_mdetr_captions(document, path, problems)
    captions = _first_with(document, "annotations", "captions")
    if isinstance(captions, list) and all(isinstance(c, dict) and "tokens" in c for c in captions):
        return read_gvd_annotations(document, path, problems)
    if _has_captions(document, "annotations", options):
        return read_coco_captions(document, path, problems, options)
    if _has_captions(document, "images", options):
        rows = options.wanted.named(listed(document["images"], path), problems)
        return add_rows(CaptionSet("JSON rows"), rows, problems, options)
    for name in ("annotations", "images"):
        if isinstance(entries := document.get(name), list):
            keys = Row.of(next(iter(entries), None)).listed_keys
            raise InputError(
                f"{path}: holds no captions; its {name} have the keys {keys or 'of no object'}. "
                "Name the captions' with caption_columns=[KEY], or give COCO's captions file or "
                "Karpathy's JSON; instances go in annotations=, boxes= or detections=."
            )
    return None
