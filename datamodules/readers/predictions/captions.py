"""Which column of a row holds the system's caption, and that caption's text."""

import re
from collections.abc import Sequence
from typing import Any

from groundtell.data.ids import is_picture_name
from groundtell.datamodules.readers.containers.columns import Record, is_blank
from groundtell.datamodules.readers.containers.rows import list_cell
from groundtell.datamodules.readers.containers.tables import IMAGE_COLUMNS, column_name
from groundtell.datamodules.readers.predictions.markers import answer_text, without_prompt
from groundtell.datamodules.readers.predictions.unread_boxes import BOX_MARKUP, NOT_OUTPUT
from groundtell.errors import InputError, examples
from groundtell.text.words import composed

_OUTPUT_COLUMNS = (
    "prediction", "predictedcaption", "generatedcaption", "generatedtext", "pred", "hypothesis",
)  # fmt: skip
_GENERAL_COLUMNS = (  # a data set's rows may have these too
    "caption", "captions", "answer", "text", "filteredresps", "response", "output", "outputtext",
    "modeloutput", "sentence", "detailedcaption", "moredetailedcaption",
)  # fmt: skip
TEXT_COLUMNS = _OUTPUT_COLUMNS + _GENERAL_COLUMNS
# A lone <unk> or <PERSON> is a word.
_MARKUP = re.compile(
    r"</\w+>|<\|\w+\|>|\[SEG\]|```|<(?:image|grounding|phrase|think|seg\d+|OD|\w*CAPTION\w*)>"
)


def caption_column(rows: Sequence[Record], named: str | None) -> str:
    """The column that the user `named`, or else the only one that can be the system's caption."""
    written = _written(rows)
    if named is not None:
        if column_name(named) not in written:
            raise InputError(
                f"has no column {named}. Give one of {examples(written.values(), 12)} as "
                "prediction_column=."
            )
        return column_name(named)
    candidates = [column for column in _OUTPUT_COLUMNS if column in written]
    if candidates:
        candidates += ["caption"] if "caption" in written else []
    elif candidates := [column for column in _GENERAL_COLUMNS if column in written][:1]:
        candidates += [c for c in other_columns(rows, candidates[0]) if _has_sentences(rows, c)]
    else:
        raise InputError(
            f"none of its columns ({examples(written.values(), 12)}) is known to hold a caption. "
            "Name the one that does with prediction_column=."
        )
    first, *others = candidates
    for other in others:
        if any(row.get(other) != row.get(first) for row in rows):
            raise InputError(
                f"has both {written[first]} and {written[other] or 'a column without a name'}, and "
                "either could be the system's caption. Name it with prediction_column=."
            )
    return first


def other_columns(rows: Sequence[Record], chosen: str) -> dict[str, str]:
    """Those beside `chosen` that could hold a system's output, as the file spells them."""
    return {
        column: name
        for column, name in _written(rows).items()
        if column not in (chosen, *IMAGE_COLUMNS) and not NOT_OUTPUT.fullmatch(column)
    }


def _written(rows: Sequence[Record]) -> dict[str, str]:
    layouts = dict.fromkeys((row.columns, row.written) for row in rows)
    return {c: name for own, names in layouts for c, name in zip(own, names or own, strict=True)}


def _has_sentences(rows: Sequence[Record], column: str) -> bool:
    """A setting or a fixed prompt is the same in every row, and a name has no several words."""
    values = [alone(row.get(column)) for row in rows]
    texts = [value for value in values if isinstance(value, str) and not is_picture_name(value)]
    sentences = [text for text in texts if len(re.findall(r"[^\W\d]\s+[^\W\d]", text)) >= 2]
    return len(set(sentences)) >= min(2, len(rows))


def alone(value: Any) -> Any:
    """Scorers, decoders and pipelines keep a caption in a list or an object of one."""
    while isinstance(value, list | dict) and len(value) == 1:
        (value,) = value.values() if isinstance(value, dict) else value
    return value


def is_given(row: Record, by_default: bool) -> bool:
    """Whether its sentence is a reference that the system was given."""
    said = row.get("given")
    return by_default if said is None else str(said).lower() in ("true", "1")


def with_whole_caption(row: Record, column: str) -> Record:
    """An unquoted separator cuts a table's caption into further cells."""
    width = max((at for at, name in enumerate(row.columns, 1) if name), default=0)
    rest = row.values[width:]
    if not width or all(is_blank(cell) or not isinstance(cell, str) for cell in rest):
        return row
    if row.columns[width - 1] != column:
        raise InputError(
            f"{row.place}: has more cells than the header. Quote any that holds the separator."
        )
    text = ", ".join(cell for cell in row.values[width - 1 :] if not is_blank(cell))
    return row._replace(columns=row.columns[:width], values=[*row.values[: width - 1], text])


def written_text(row: Record, column: str) -> str:
    """Without what the decoder wrote around it."""
    value = alone(row.values[row.columns.index(column)]) if column in row.columns else None
    if isinstance(value, str) and value.startswith(("['", '["')) and value.endswith("]"):
        value = alone(list_cell(value))
    if not isinstance(value, str):
        raise InputError(
            f"needs one text as its {column}. If the system wrote nothing, give an empty one."
        )
    return answer_text(value)


def checked_caption(text: str, row: Record) -> str:
    text = without_prompt(text, row.get("prompt", "question", "instruction", "input"))
    if found := BOX_MARKUP.search(text) or _MARKUP.search(text):
        raise InputError(
            f"its caption holds markup or coordinates ({found[0]}), which would be scored as "
            "words. Name their model with preset=, or take them out and give any boxes in the "
            "plain format of docs/comparing.md."
        )
    return composed(text)
