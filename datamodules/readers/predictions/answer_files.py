"""The rows of predictions, out of a file or a folder, and as evaluation harnesses save them."""

from collections.abc import Collection
from pathlib import Path
from typing import Any

from groundtell.datamodules.readers.containers.columns import Record, image_names
from groundtell.datamodules.readers.containers.rows import read_rows, record
from groundtell.datamodules.readers.containers.tables import IMAGE_COLUMNS
from groundtell.datamodules.records import Problems
from groundtell.errors import InputError

NAMING_COLUMNS = (*IMAGE_COLUMNS, "questionid")
_WRAPPERS = ("sentences", "imgToEval", "logs")  # CHAIR's results and input, lmms-eval's old logs
_DOCUMENTS_IDS = ("image_id", "img_id", "file_name", "filename", "question_id")


def fields_of(row: Record) -> dict[str, Any]:
    """By the columns' names as the file spells them."""
    return dict(zip(row.written or row.columns, row.values, strict=False))


def read_content(path: Path, texts: Collection[str]) -> Any:
    """A list of `Record`, or a JSON object. A table's header has one of the names in `texts`."""
    if path.is_dir():
        return _folder_rows(path, texts)
    content = read_rows(path, Problems(for_scoring=True), NAMING_COLUMNS, texts) or []
    if isinstance(content, dict):
        return next((content[key] for key in _WRAPPERS if _wraps(content, key)), content)
    return content


def _wraps(document: dict[str, Any], key: str) -> bool:
    inner = document.get(key)
    rows = [*inner.values()] if isinstance(inner, dict) else inner
    return isinstance(rows, list) and bool(rows) and all(isinstance(row, dict) for row in rows)


def _folder_rows(folder: Path, texts: Collection[str]) -> list[Record]:
    """A file for each image, as GLaMM saves them, or for each share of the work."""
    rows: list[Record] = []
    for path in sorted(folder.glob("[!.]*")):
        if path.suffix.lower() in (".json", ".jsonl") and path.is_file():
            content = read_content(path, texts)
            for row in [content] if isinstance(content, dict) else content:
                row = row if isinstance(row, Record) else record(str(path), row)
                is_unnamed = isinstance(content, dict) and row.get(*NAMING_COLUMNS) is None
                rows.append(_named(row, path.stem) if is_unnamed else row)
    if not rows:
        raise InputError(f"{folder}: has no JSON files. Join its predictions into one file.")
    return rows


def _named(row: Record, image: object) -> Record:
    written = ("image_id", *(row.written or row.columns))
    return Record(row.place, ("imageid", *row.columns), [image, *row.values], written)


def plain_rows(rows: list[Record], questions: Path | None) -> list[Record]:
    """Each with its image's name and its texts at the top."""
    rows = [_unnested(_from_lmms_eval(row)) for row in rows]
    if questions:
        return _with_the_questions_images(rows, questions)
    ids = [row.get("questionid") for row in rows]
    if None in ids or any(image_names(row).name is not None for row in rows):
        return rows
    numbers = {str(question) for question in ids}
    if any(numbers == {*map(str, range(first, first + len(numbers)))} for first in (0, 1)):
        raise InputError(
            f"{rows[0].place}: its question_id seems to count the questions, and not to name an "
            "image. Give their file as questions=. If it does name the image, rename it image_id."
        )
    return [_named(row, question) for row, question in zip(rows, ids, strict=True)]


def _with_the_questions_images(rows: list[Record], path: Path) -> list[Record]:
    """LLaVA's answers name their questions, and those name the images."""
    listed, images = read_content(path, ["questionid"]), dict[str, object]()
    for question in [record(str(path), listed)] if isinstance(listed, dict) else listed:
        image = image_names(question).name if isinstance(question, Record) else None
        if image is not None and images.setdefault(str(question.get("questionid")), image) != image:
            raise InputError(f"{question.place}: needs a question_id of its own. Give it one.")
    for row in rows:
        if row.get("questionid") is None or str(row.get("questionid")) not in images:
            raise InputError(
                f"{row.place}: {path} has no image for its question_id. Give the questions that "
                "were answered."
            )
    return [_named(row, images[str(row.get("questionid"))]) for row in rows]


def _from_lmms_eval(row: Record) -> Record:
    """Its doc_id is only the row's number. Each metric's entry, or the document, has the id."""
    if "filteredresps" not in row.columns:
        return row
    entries = [entry for entry in row.values if isinstance(entry, dict)]
    places = [(entry, "image_id") for entry in entries if "pred" in entry]
    places += [(row.get("doc"), key) for key in _DOCUMENTS_IDS if row.get("doc") in entries]
    image = next((own[key] for own, key in places if own.get(key) is not None), None)
    if image is None and (image := image_names(row).name) is None:
        raise InputError(
            f"{row.place}: is a sample of lmms-eval that names no image, since doc_id only counts "
            "the rows. Add image_id."
        )
    return record(row.place, {"image_id": image, "filtered_resps": row.get("filteredresps") or ""})


def _unnested(row: Record) -> Record:
    """pycocoevalcap's scorers take `{image: [{"caption": ...}]}`."""
    inner = row.get("caption")
    if not (isinstance(inner, list) and len(inner) == 1 and isinstance(inner[0], dict)):
        return row
    return record(row.place, inner[0] | {k: v for k, v in fields_of(row).items() if v is not inner})
