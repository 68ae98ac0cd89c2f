"""Recognises a caption file by its content."""

import logging
from pathlib import Path
from typing import Any

from groundtell.datamodules.readers.boxes.mdetr import is_mdetr, read_mdetr_captions
from groundtell.datamodules.readers.captions.coco import read_coco_captions
from groundtell.datamodules.readers.captions.collections import read_collection_captions
from groundtell.datamodules.readers.captions.entities import holds_entities, read_entities
from groundtell.datamodules.readers.captions.flickr_tokens import (
    is_spaced_file,
    is_token_file,
    read_spaced_file,
    read_token_file,
)
from groundtell.datamodules.readers.captions.gvd_annotations import read_gvd_annotations
from groundtell.datamodules.readers.captions.gvd_bundle import is_bundle, read_bundle_captions
from groundtell.datamodules.readers.captions.json_rows import read_json_document, read_json_lines
from groundtell.datamodules.readers.captions.karpathy import read_karpathy
from groundtell.datamodules.readers.captions.rows import (
    BY_CONTENT,
    CaptionOptions,
    caption_places,
)
from groundtell.datamodules.readers.captions.scan import read_scan_captions, scan_files
from groundtell.datamodules.readers.captions.table import read_caption_sheets, read_caption_table
from groundtell.datamodules.readers.containers.collections import is_collection
from groundtell.datamodules.readers.containers.columns import record
from groundtell.datamodules.readers.containers.rows import (
    JsonObject,
    is_json,
    is_json_lines,
)
from groundtell.datamodules.readers.containers.workbooks import is_workbook
from groundtell.datamodules.records import CaptionSet, Problems
from groundtell.errors import InputError, examples
from groundtell.storage.files import parse_json, read_text
from groundtell.text.words import dropped_symbols, require_spaced

log = logging.getLogger(__name__)


def is_text_file(path: Path) -> bool:
    return not (is_collection(path) or is_workbook(path))


def read_captions(
    path: Path, problems: Problems, boxes: Path | None = None, options: CaptionOptions = BY_CONTENT
) -> CaptionSet:
    found = _read(path, problems, boxes, options)
    found.settle()
    texts = [caption.text for image in found.images.values() for caption in image.captions]
    require_spaced(texts, path)
    notes = [*found.notes]
    tokenizer = found.tokenizer if problems.tokenizer == "ptb" else problems.tokenizer
    if not problems.for_scoring and (note := dropped_symbols(texts, tokenizer)):
        notes.append(note)
    notes += [f"{n:,} captions {reason}, and are left out." for reason, n in found.left_out.items()]
    if twins := sorted(found.id_index.twins, key=lambda name: name.rpartition("/")[2].casefold()):
        notes.append(f"{examples(twins, 4)} are read as different pictures, with these ids.")
    for note in notes:
        log.warning("%s: %s", path, note)
    return found


def _read(
    path: Path, problems: Problems, boxes: Path | None, options: CaptionOptions
) -> CaptionSet:
    if is_bundle(path):
        return read_bundle_captions(path, problems)
    if parts := scan_files(path, captions=True):
        return read_scan_captions(parts, problems)
    if holds_entities(path):
        return read_entities(path, problems, boxes)
    if is_collection(path):
        return read_collection_captions(path, problems, options)
    if is_workbook(path):
        return read_caption_sheets(path, problems, options)
    text = read_text(path)
    if is_json_lines(text):
        return read_json_lines(text, path, problems, options)
    if is_json(text):
        return _read_json(text, path, problems, options)
    if is_token_file(text):
        return read_token_file(text, path, problems)
    if is_spaced_file(text):
        return read_spaced_file(text, path, problems)
    return read_caption_table(text, path, problems, options)


def _first_with(document: Any, name: str, key: str) -> Any:
    records = document.get(name) if isinstance(document, dict) else None
    rows = records if isinstance(records, list) else ()
    return next((row[key] for row in rows if isinstance(row, dict) and key in row), None)


def _has_captions(document: Any, name: str, options: CaptionOptions) -> bool:
    records = document.get(name) if isinstance(document, dict) else None
    rows = records[:100] if isinstance(records, list) else ()
    return any(caption_places(record("", row).columns, options) for row in rows)


def _read_json(text: str, path: Path, problems: Problems, options: CaptionOptions) -> CaptionSet:
    document = parse_json(text, path)
    if _first_with(document, "images", "sentences") is not None and not options.columns:
        return read_karpathy(document, path, problems)
    if is_mdetr(document):
        return read_mdetr_captions(document, path, problems)
    captions = _first_with(document, "annotations", "captions")
    if isinstance(captions, list) and all(isinstance(c, dict) and "tokens" in c for c in captions):
        return read_gvd_annotations(document, path, problems)
    if _has_captions(document, "annotations", options):
        return read_coco_captions(document, path, problems, options)
    if _has_captions(document, "images", options):
        return read_json_document(document["images"], path, problems, options)
    if isinstance(document, dict) and (
        isinstance(document.get("annotations"), list) or "images" in document
    ):
        raise InputError(
            f"{path}: holds no captions. Give COCO's captions file or Karpathy's JSON; "
            "instances go in annotations=, boxes= or detections=."
        )
    if isinstance(document, dict) and not isinstance(document.get("data"), list):
        document = parse_json(text, path, object_pairs_hook=JsonObject)  # an id may stand twice
    return read_json_document(document, path, problems, options)
