"""Rows that keep their captions in a place of their own: a text file, a dialogue, or regions."""

import re
from collections.abc import Iterator

from groundtell.datamodules.records import CaptionSet
from groundtell.errors import InputError
from groundtell.readers.cells import TextFile, unpacked
from groundtell.readers.columns import NAMING_COLUMNS, SPLIT_COLUMNS, Row, column_name
from groundtell.readers.problems import Problems
from groundtell.storage.files import decode

_ASKING, _ANSWERING = ("human", "user", "system"), ("gpt", "assistant")
_ENDINGS = ("caption", "captiontxt", "txt", "text")  # beside x.caption, x.txt tends to hold tags
_YOLO_LINE = re.compile(r"\s*\d+(\s+[\d.e+-]+){4,}\s*")
_MOST_LINES = 100


def by_line(
    row: Row, caption_set: CaptionSet, problems: Problems, named: tuple[str, ...]
) -> Iterator[Row]:
    """A row for each line of the picture's text file, if that is where its captions are."""
    if TextFile not in map(type, row.values):
        yield row
        return
    cells = list(zip(row.columns, row.values, strict=False))
    files = {column: value for column, value in cells if isinstance(value, TextFile)}
    if named:
        chosen = [column for column in map(column_name, named) if column in files]
    else:
        chosen = [column for column in _ENDINGS if column in files][:1] or list(files)[:1]
    if not chosen:
        yield row
        return
    if not named and (others := [column for column in files if column not in chosen]):
        note = f"Of a picture's text files, the {chosen[0]} one is read. For another, add "
        caption_set.notes[note + f"caption_columns=[{others[0]}]."] = None
    names = [(c, v) for c, v in cells if c in NAMING_COLUMNS or c in SPLIT_COLUMNS]
    for column in chosen:
        file, lines = files[column], list[tuple[int, str]]()
        with problems.at(file.place):
            lines = _lines(decode(file.content, "the file"), row.get("caption"))
        if len(lines) > 1:
            caption_set.notes["Each line of a picture's text file is read as a caption."] = None
        columns = (*(name for name, _ in names), column if named else "caption")
        for number, line in lines:
            values = [*(value for _, value in names), line]
            yield Row(f"{file.place}, line {number}", columns, values, split=row.split)


def _lines(text: str, stated: object) -> list[tuple[int, str]]:
    """`stated` is the caption in the picture's JSON, which shows a text to be one caption."""
    if isinstance(stated, str) and stated.split() == text.split():
        return [(1, text)]
    lines = [(number, line) for number, line in enumerate(text.split("\n"), 1) if line.strip()]
    if len(lines) > _MOST_LINES:
        raise InputError(
            f"has {len(lines):,} lines, too many for one picture. If it holds the captions of all "
            "images, give that file itself."
        )
    if lines and all(_YOLO_LINE.fullmatch(line) for _, line in lines):
        raise InputError("holds YOLO's boxes, and no caption. Give the captions' folder or file.")
    return lines or [(1, "")]  # which is reported as a caption without words


def as_caption_row(row: Row, notes: dict[str, None]) -> Row:
    """`row` has no column of captions. It gets one if its shape is known."""
    if isinstance(
        inside := unpacked(row.get("json")), dict
    ):  # WebDataset, as the Hub turns it into Parquet
        inner = Row.of(inside)
        cells = zip(inner.columns, inner.values, strict=True)
        return _with(row, **{name: value for name, value in cells if name not in NAMING_COLUMNS})
    if isinstance(turns := unpacked(row.get("conversations", "messages")), list):
        notes["The answer of each LLaVA conversation is read as its image's caption."] = None
        return _with(row, caption=_answer([Row.of(turn) for turn in turns]))
    if isinstance(regions := unpacked(row.get("regions")), list):
        notes["Visual Genome's descriptions of regions are read as their image's captions."] = None
        return _with(row, caption=[{"caption": Row.of(r).get("phrase")} for r in regions])
    return row


def without_object_number(row: Row) -> Row:
    """RefCOCO ends a picture's name with the number of the object, and has two test splits."""
    file, split = str(row.get("filename")), row.get("split")
    if "filename" in row.columns:
        row = _with(row, filename=re.sub(r"(_\d+)_\d+(\.\w+)$", r"\1\2", file))
    return _with(row, split="test") if split in ("testA", "testB", "testC") else row


def _answer(turns: list[Row]) -> object:
    answers = [turn for turn in turns if turn.get("from", "role") not in _ASKING]
    if len(answers) != 1 or answers[0].get("from", "role") not in _ANSWERING:
        raise InputError(
            f"is a LLaVA conversation with {len(answers)} answers, so none is known to be the "
            "caption. Keep the rows that have one question and gpt's answer."
        )
    content = answers[0].get("value", "content")
    if isinstance(content, list) and len(content) == 1:  # parts, as chat templates take them
        return Row.of(content[0]).get("text")
    return content


def _with(row: Row, /, **values: object) -> Row:
    fields = dict(zip(row.columns, row.values, strict=False)) | values
    return row._replace(columns=tuple(fields), values=list(fields.values()), written=())
