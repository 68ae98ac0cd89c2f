"""COCO's captions_*.json, and those that copy its layout, such as VizWiz's and nocaps'."""

from pathlib import Path
from typing import Any

from groundtell.datamodules.readers.captions.rows import BY_CONTENT, CaptionOptions, add_rows
from groundtell.datamodules.records import CaptionSet
from groundtell.errors import InputError
from groundtell.readers.cells import field, optional_list, size_of
from groundtell.readers.columns import Row
from groundtell.readers.problems import Problems, progress
from groundtell.readers.rows import listed
from groundtell.readers.split_names import SPLIT_NAMES


def read_coco_captions(
    document: dict[str, Any], path: Path, problems: Problems, options: CaptionOptions = BY_CONTENT
) -> CaptionSet:
    caption_set, described = CaptionSet("COCO captions"), set[str]()
    for number, record in enumerate(progress(optional_list(document, "images", path), "Images"), 1):
        with problems.at(f"{path}, image {number}"):
            name = field(record, "id")
            file = record.get("file_name") or record.get("filename")
            size, split = size_of(record), SPLIT_NAMES.get(str(record.get("split")).casefold())
            # Converters often repeat an entry for each caption, which pycocotools takes as one.
            if (entry := repr((name, file, size, split))) not in described:
                image = caption_set.new_image(name, file_name=file)
                image.size, image.split = size, split
                described.add(entry)
    notes = document["annotations"]
    # COCO's own are read twice as fast this way.
    if not (options.columns or options.image) and all(map(_is_plain, notes)):
        for number, note in enumerate(progress(notes, "Captions"), 1):
            try:
                caption_set.add_caption(note["image_id"], note["caption"], problems)
            except InputError as error:
                problems.report(f"{path}, annotation {number}", str(error))
        return caption_set
    rows = map(_without_own_id, options.wanted.named(listed(notes, path, "annotation"), problems))
    return add_rows(caption_set, rows, problems, options)


def _is_plain(note: Any) -> bool:
    return (
        isinstance(note, dict)
        and len(note) - ("id" in note) == 2
        and "image_id" in note
        and isinstance(note.get("caption"), str)
    )


def _without_own_id(row: Row) -> Row:
    """An annotation's id is not its image's."""
    return (
        row._replace(columns=tuple("" if c == "id" else c for c in row.columns))
        if "id" in row.columns
        else row
    )
