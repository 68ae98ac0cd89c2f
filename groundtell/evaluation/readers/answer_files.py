"""The rows of predictions as scripts and evaluation harnesses save them."""

from collections.abc import Iterator
from pathlib import Path

from groundtell.errors import InputError
from groundtell.evaluation.readers.base import Options
from groundtell.evaluation.readers.captions import TEXT_COLUMNS
from groundtell.provenance.origin import SUFFIX as ORIGIN_SUFFIX
from groundtell.readers.columns import IMAGE_COLUMNS, Row, column_name, image_names
from groundtell.readers.problems import Problems
from groundtell.readers.rows import Content, Wanted, read_rows, unwrapped

_IMAGES = (*IMAGE_COLUMNS, "questionid")
_ANSWERS = (*TEXT_COLUMNS, "tokens", "boxes", "bboxes", "result", "raw", "rawoutput")
_DOCUMENTS_IDS = ("image_id", "img_id", "file_name", "filename", "question_id")


def prediction_content(options: Options) -> Content:
    """The rows of a file, or of a folder of JSON files."""
    wanted = Wanted(
        "predictions",
        (column_name(options.column),) if options.column else _ANSWERS,
        "Name the system's column with prediction_column=.",
        are_texts=True,
        image=options.image_column,
        image_key="prediction_image_column",
        images=_IMAGES,
    )
    files = sorted(options.path.glob("[!.]*")) if options.path.is_dir() else []
    files = [file for file in files if file.suffix.lower() in (".json", ".jsonl")]
    if files := [f for f in files if f.is_file() and not f.name.endswith(ORIGIN_SUFFIX)]:
        return Content("JSON files", (row for file in files for row in _file_rows(file, wanted)))
    return read_rows(options.path, Problems(for_scoring=True), wanted)


def _file_rows(path: Path, wanted: Wanted) -> Iterator[Row]:
    """A file holds a share of the rows, or one image's answer and then may be named after it."""
    problems = Problems(for_scoring=True)
    content = read_rows(path, problems, wanted)
    document, inside = content.document, unwrapped(content.document, wanted.header[0])
    first = Row.of(inside[0] if isinstance(inside, list) and inside else None)
    if document in (None, []) or first.get(*wanted.header[0], "filteredresps") is not None:
        yield from content.rows
        return
    row = Row.of(document if isinstance(document, dict) else {"output": document}, str(path))
    is_named = wanted.image or row.get(*_IMAGES) is not None
    yield from wanted.named([row if is_named else row.with_first("image_id", path.stem)], problems)


def answer_rows(content: Content, options: Options) -> list[Row]:
    """Each row with its image's name and its texts at the top."""
    rows = [_unnested(_from_lmms_eval(row, options)) for row in content.rows]
    if bare := next((row for row in rows if not row.columns), None):
        raise InputError(
            f"{bare.place}: is {str(bare.values[0])[:40]}, without keys. Write each prediction as "
            '{"image_id": 1, "caption": "…"}.'
        )
    if options.questions:
        return _with_the_questions_images(rows, options.questions)
    ids = [row.get("questionid") for row in rows]
    if not rows or None in ids or any(image_names(row).name is not None for row in rows):
        return rows
    numbers = {str(question) for question in ids}
    if any(numbers == {*map(str, range(first, first + len(numbers)))} for first in (0, 1)):
        raise InputError(
            f"{rows[0].place}: its question_id seems to count the questions, and not to name an "
            "image. Give their file as questions=. If it does name the image, add "
            "prediction_image_column=question_id."
        )
    return [row.with_first("image_id", name) for row, name in zip(rows, ids, strict=True)]


def _with_the_questions_images(rows: list[Row], path: Path) -> list[Row]:
    """LLaVA's answers name their questions, and those name the images."""
    wanted = Wanted("questions", ("questionid",), "Name their column question_id.")
    images = dict[str, object]()
    for question in read_rows(path, Problems(for_scoring=True), wanted).rows:
        image = image_names(question).name
        if image is not None and images.setdefault(str(question.get("questionid")), image) != image:
            raise InputError(f"{question.place}: needs a question_id of its own. Give it one.")
    for row in rows:
        if row.get("questionid") is None or str(row.get("questionid")) not in images:
            raise InputError(
                f"{row.place}: {path} has no image for its question_id. Give the questions that "
                "were answered."
            )
    return [row.with_first("image_id", images[str(row.get("questionid"))]) for row in rows]


def _from_lmms_eval(row: Row, options: Options) -> Row:
    """Its doc_id is only the row's number. Each metric's entry, or the document, has the id."""
    if "filteredresps" not in row.columns:
        return row
    entries = [entry for entry in row.values if isinstance(entry, dict)]
    places = [(entry, "image_id") for entry in entries if "pred" in entry]
    places += [(row.get("doc"), key) for key in _DOCUMENTS_IDS if row.get("doc") in entries]
    ids = (entry[key] for entry, key in places if entry.get(key) is not None)
    named = image_names(row).name
    if (image := named if options.image_column else next(ids, named)) is None:
        raise InputError(
            f"{row.place}: is a sample of lmms-eval that names no image, since doc_id only counts "
            "the rows. Add image_id."
        )
    return Row.of({"image_id": image, "filtered_resps": row.get("filteredresps") or ""}, row.place)


def _unnested(row: Row) -> Row:
    """pycocoevalcap's scorers take `{image: [{"caption": ...}]}`."""
    match row.get("caption"):
        case [dict(inner)]:
            outer, inside = row.without(["caption"]), Row.of(inner)
            parts = (outer.columns, inside.columns), (outer.written, inside.written)
            columns, written = (first + second for first, second in parts)
            return Row(row.place, columns, [*outer.values, *inside.values], written)
    return row
