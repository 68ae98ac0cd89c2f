"""Captions out of rows, whatever holds them: a table, JSON, Parquet or a folder."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass
from functools import lru_cache
from itertools import chain, islice
from typing import Any, Literal, NamedTuple

from groundtell.datamodules.readers.captions.layouts import (
    as_caption_row,
    by_line,
    without_object_number,
)
from groundtell.datamodules.records import Caption, CaptionedImage, CaptionSet
from groundtell.errors import InputError, examples
from groundtell.readers.boxes import has_boxes
from groundtell.readers.columns import SPLIT_COLUMNS, Row, column_name, image_of, is_blank
from groundtell.readers.problems import Problems, progress
from groundtell.readers.rows import Wanted
from groundtell.readers.split_names import split_name
from groundtell.readers.texts import SEPARATORS, are_words, cell_value, joining_separator, texts_in
from groundtell.settings import PathText, Section

CAPTION_COLUMNS = (
    "caption", "captions", "comment", "sentence", "sentences", "text", "raw", "description",
    "captionstr", "referencestrs", "sentencesraw", "captiontext", "descriptions", "texts",
    "reference", "references", "tokens", "captiontokens", "txt",
)  # fmt: skip
_NUMBERED_COLUMNS = tuple(
    f"{name}{number}" for name in CAPTION_COLUMNS for number in ("00", "01", *range(10))
)
# These repeat a row's caption in another form.
_RESTATING = re.compile(r"referencestrs|raw|.*tokens")
_LIKE_A_CAPTION = re.compile(
    r"(?!.*(?:ids?|number|num|no|idx|index|count|length|len)$).*(?:caption|sentence|description).*"
)
_FLAGS = {"isprecanned": "is_precanned", "isrejected": "is_rejected"}  # VizWiz's
_NO_VALUE = ("nan", "n/a", "#n/a", "null")  # what programs write for an empty cell
_SAMPLED_ROWS, _MOST_ONE_WORD_CAPTIONS = 2000, 5


class CaptionSettings(Section):
    """Of every task that reads a caption file."""

    caption_columns: list[str] | str | None = None
    """The columns or keys that hold captions, if their names do not show it."""
    image_column: PathText | None = None
    """The column or key that names each caption's image, if its name does not show it."""
    caption_lists: Literal["auto", "captions", "tokens"] = "auto"
    """Whether a list of texts is an image's captions, or one caption's tokens."""


@dataclass(frozen=True)
class CaptionOptions:
    """What the user says of a caption file's rows."""

    columns: tuple[str, ...] = ()  # those that hold captions; by default found by their names
    lists: Literal["auto", "captions", "tokens"] = "auto"  # what a list of texts holds
    image: str | None = None  # the column that names the image; by default found by its name
    boxes_read: bool = False  # the same file is given as annotations=

    @classmethod
    def of(cls, settings: CaptionSettings) -> "CaptionOptions":
        named = settings.caption_columns or []
        columns = (named,) if isinstance(named, str) else tuple(named)
        return cls(columns, settings.caption_lists, settings.image_column)

    @property
    def wanted(self) -> Wanted:
        columns = tuple(map(column_name, self.columns)) or CAPTION_COLUMNS + _NUMBERED_COLUMNS
        remedy = "Name it caption, or add caption_columns=[NAME]."
        return Wanted("captions", columns, remedy, are_texts=True, image=self.image)


BY_CONTENT = CaptionOptions()


class _Layout(NamedTuple):
    captions: list[int]
    unread: list[int]  # columns that may hold captions too
    has_boxes: bool


@lru_cache(maxsize=1024)
def _layout(columns: tuple[str, ...], chosen: tuple[str, ...]) -> _Layout:
    stems = [column.rstrip("0123456789") for column in columns]
    if chosen:
        wanted = set(map(column_name, chosen))
        return _Layout([i for i, c in enumerate(columns) if c in wanted], [], has_boxes(columns))
    stem = next((name for name in CAPTION_COLUMNS if name in stems), None)
    read = [i for i, base in enumerate(stems) if base == stem]
    read.sort(key=lambda i: int(columns[i].removeprefix(stems[i]) or -1))
    unread = [
        i
        for i, base in enumerate(stems)
        if i not in read
        and (base in CAPTION_COLUMNS or _LIKE_A_CAPTION.fullmatch(base))
        and not _RESTATING.fullmatch(base)
    ]
    return _Layout(read, unread, has_boxes(columns))


def caption_places(columns: Sequence[str], options: CaptionOptions) -> list[int]:
    return _layout(tuple(columns), options.columns).captions


def is_flagged(row: Row, caption_set: CaptionSet) -> bool:
    """VizWiz's own API leaves out stock answers and spam."""
    for column, flag in _FLAGS.items():
        if column in row.columns and str(row.get(column)).strip().lower() in ("true", "1", "1.0"):
            caption_set.left_out[f"are flagged {flag}"] += 1
            return True
    return False


def add_rows(
    caption_set: CaptionSet,
    rows: Iterable[Row],
    problems: Problems,
    options: CaptionOptions = BY_CONTENT,
) -> CaptionSet:
    """Adds each row's captions to `found`."""
    rows = (line for row in rows for line in by_line(row, caption_set, problems, options.columns))
    sample = list(islice(rows, _SAMPLED_ROWS))
    seen = {column for row in sample for column in row.columns}
    if absent := [name for name in options.columns if sample and column_name(name) not in seen]:
        raise InputError(
            f"{sample[0].place}: has no column {examples(absent)}. Choose caption_columns= from "
            f"{sample[0].listed_keys}."
        )
    fewest = 1 if _holds_tokens(sample, options) else _MOST_ONE_WORD_CAPTIONS + 1

    def tokens(texts: list[str]) -> bool:
        if options.lists != "auto":
            return options.lists == "tokens"
        if joined := len(texts) >= fewest and are_words(texts):
            note = "A list of words is read as one caption's tokens. If each word is a caption, "
            caption_set.notes[note + "add caption_lists=captions."] = None
        return joined

    separator = _separator(sample, options)
    named, stated = set[str | None](), False
    for row in progress(chain(sample, rows), "Captions"):
        named.add(row.split)
        stated = stated or row.get(*SPLIT_COLUMNS) is not None
        with problems.at(row.place):
            _add_row(caption_set, row, problems, options, tokens, separator)
    # One name, such as the train that the Hub gives to any undivided data, is no division.
    if any(named) and not stated and (len(named) == 1 or named == {None, "train"}):
        for image in caption_set.images.values():
            image.split = None
    return caption_set


def _add_row(
    caption_set: CaptionSet,
    row: Row,
    problems: Problems,
    options: CaptionOptions,
    tokens: Callable[[list[str]], bool],
    separator: re.Pattern[str] | None,
) -> None:
    if "refid" in row.columns:
        row = without_object_number(row)
    if not (options.columns or caption_places(row.columns, options)):
        row = as_caption_row(row, caption_set.notes)
    layout, split = _layout(row.columns, options.columns), row.split
    if any(column in row.columns for column in SPLIT_COLUMNS):
        given = next(row.values[row.columns.index(c)] for c in SPLIT_COLUMNS if c in row.columns)
        split = split if given is None else split_name(given)
    cells = [row.values[at] for at in layout.captions]
    if not row.columns:
        raise InputError('needs an image and a caption: {"image": "1.jpg", "caption": "…"}.')
    if not (cells or split == "test"):
        raise InputError(
            f"needs a caption, and none of its keys ({row.listed_keys}) is known to hold one. "
            "Name it with caption_columns=[KEY]."
        )
    if is_flagged(row, caption_set):
        return
    if len(cells) > 1 or split == "test":
        cells = [cell for cell in cells if not _is_gap(cell)]
        if not cells and split != "test":
            cells = [""]  # which is reported as a caption without words
    texts = [text for cell in cells for text in texts_in(cell, CAPTION_COLUMNS, tokens)]
    if separator and all(isinstance(text, str) for text in texts):
        parts = (part.strip() for text in texts for part in separator.split(str(text)))
        texts = [*filter(None, parts)] or texts
    name, kind, others = image_of(row)
    image = caption_set.image(name, kind, **others)
    if split is not None:
        image.put_in(split)
    for text in texts:
        with problems.at(row.place) if problems.skip_bad else nullcontext():  # keeps its others
            _add_text(caption_set, image, text, layout, problems)
    _note_the_rest(caption_set, row, layout, options)


def _is_gap(cell: Any) -> bool:
    return is_blank(cell) or (isinstance(cell, str) and cell.strip().lower() in _NO_VALUE)


def _add_text(
    caption_set: CaptionSet,
    image: CaptionedImage,
    text: object,
    layout: _Layout,
    problems: Problems,
) -> None:
    caption = Caption.of(text, problems.for_scoring, problems.tokenizer)
    if layout.has_boxes and any(caption.text == other.text for other in image.captions):
        caption_set.left_out["repeat another row's, for a further box"] += 1
    else:
        image.captions.append(caption)


def _note_the_rest(
    caption_set: CaptionSet, row: Row, layout: _Layout, options: CaptionOptions
) -> None:
    if layout.has_boxes and not options.boxes_read:
        note = "Its boxes are not read from captions=. To score grounding against them, give the "
        caption_set.notes[note + "file as annotations= too."] = None
    for at in layout.unread:
        if isinstance(row.values[at], str | list) and row.values[at]:
            names = [(row.written or row.columns)[i] for i in (*layout.captions, at)]
            note = f"Its column {names[-1]} is not read. If it holds captions, add "
            caption_set.notes[note + f"caption_columns=[{','.join(names)}]."] = None


def _separator(rows: list[Row], options: CaptionOptions) -> re.Pattern[str] | None:
    """What stands between an image's captions, where most cells hold several of them joined."""
    texts = [value for value in _values(rows, options) if isinstance(value, str)]
    match = None if options.lists == "tokens" else joining_separator(texts, SEPARATORS)
    if match and options.lists == "auto":
        raise InputError(
            f"{rows[0].place}: most of the file's cells seem to hold several captions joined by "
            f"{match[0].strip(' ')!r}, which would be read as one long caption. To split them, add "
            "caption_lists=captions. If each cell is one caption, add caption_lists=tokens."
        )
    return match and match.re


def _values(rows: list[Row], options: CaptionOptions) -> Iterator[Any]:
    """What the cells of captions hold."""
    for row in rows:
        for at in _layout(row.columns, options.columns).captions:
            with suppress(InputError, RecursionError):  # its row reports it
                yield cell_value(row.values[at], CAPTION_COLUMNS)


def _holds_tokens(rows: list[Row], options: CaptionOptions) -> bool:
    """Whether most lists are of words. Otherwise a few words may well be a caption each."""
    lists = [
        value
        for value in _values(rows, options)
        if isinstance(value, list) and len(value) > 1 and all(isinstance(v, str) for v in value)
    ]
    return 2 * sum(map(are_words, lists)) > len(lists)
