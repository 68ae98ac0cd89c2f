"""Rows of public data sets that keep their captions in a place of their own."""

import re

from groundtell.datamodules.readers.containers.columns import NAMING_COLUMNS, Record, record
from groundtell.errors import InputError

_ASKING, _ANSWERING = ("human", "user", "system"), ("gpt", "assistant")


def as_caption_row(row: Record, notes: dict[str, None]) -> Record:
    """`row` has no column of captions. It gets one if its shape is known."""
    if isinstance(inside := row.get("json"), dict):  # WebDataset, as the Hub turns it into Parquet
        own = record("", inside)
        cells = zip(own.columns, own.values, strict=True)
        return _with(row, **{name: value for name, value in cells if name not in NAMING_COLUMNS})
    if isinstance(turns := row.get("conversations", "messages"), list):
        notes["The answer of each LLaVA conversation is read as its image's caption."] = None
        return _with(row, caption=_answer([record("", turn) for turn in turns]))
    if isinstance(regions := row.get("regions"), list):
        notes["Visual Genome's descriptions of regions are read as their image's captions."] = None
        return _with(row, caption=[{"caption": record("", r).get("phrase")} for r in regions])
    return row


def without_object_number(row: Record) -> Record:
    """RefCOCO ends a picture's name with the number of the object, and has two test splits."""
    file, split = str(row.get("filename")), row.get("split")
    if "filename" in row.columns:
        row = _with(row, filename=re.sub(r"(_\d+)_\d+(\.\w+)$", r"\1\2", file))
    return _with(row, split="test") if split in ("testA", "testB", "testC") else row


def _answer(turns: list[Record]) -> object:
    answers = [turn for turn in turns if turn.get("from", "role") not in _ASKING]
    if len(answers) != 1 or answers[0].get("from", "role") not in _ANSWERING:
        raise InputError(
            f"is a LLaVA conversation with {len(answers)} answers, so none is known to be the "
            "caption. Keep the rows that have one question and gpt's answer."
        )
    content = answers[0].get("value", "content")
    if isinstance(content, list) and len(content) == 1:  # parts, as chat templates take them
        return record("", content[0]).get("text")
    return content


def _with(row: Record, /, **values: object) -> Record:
    own = dict(zip(row.columns, row.values, strict=False)) | values
    return row._replace(columns=tuple(own), values=list(own.values()), written=())
