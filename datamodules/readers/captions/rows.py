"""Captions out of rows, whatever holds them: a table, JSON, Parquet or a folder."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from functools import lru_cache
from itertools import chain, islice
from typing import Any, Literal, NamedTuple

from groundtell.datamodules.prepare.progress import progress
from groundtell.datamodules.readers.boxes.columns import has_boxes
from groundtell.datamodules.readers.captions.public_rows import (
    as_caption_row,
    without_object_number,
)
from groundtell.datamodules.readers.containers.columns import Record, image_names, is_blank, record
from groundtell.datamodules.readers.containers.rows import list_cell
from groundtell.datamodules.readers.containers.tables import SPLIT_COLUMNS, column_name
from groundtell.datamodules.readers.splits import split_name
from groundtell.datamodules.records import Caption, CaptionedImage, CaptionSet, Problems
from groundtell.errors import InputError, examples
from groundtell.settings import Section
from groundtell.text.words import is_unspaced

CAPTION_COLUMNS = (
    "caption", "captions", "comment", "sentence", "sentences", "text", "raw", "description",
    "captionstr", "referencestrs", "sentencesraw", "captiontext", "descriptions", "texts",
    "reference", "references", "tokens", "captiontokens", "txt",
)  # fmt: skip
NUMBERED_COLUMNS = tuple(
    f"{name}{number}" for name in CAPTION_COLUMNS for number in ("00", "01", *range(10))
)
# These repeat a row's caption in another form.
_RESTATING = re.compile(r"referencestrs|raw|.*tokens")
_LIKE_A_CAPTION = re.compile(
    r"(?!.*(?:ids?|number|num|no|idx|index|count|length|len)$).*(?:caption|sentence|description).*"
)
_MARKERS = re.compile(r"<(?:/?s|start|end|pad|[bes]os)>|\[(?:cls|sep|pad)\]", re.IGNORECASE)
_FLAGS = {"isprecanned": "is_precanned", "isrejected": "is_rejected"}  # VizWiz's
_NO_VALUE = ("nan", "n/a", "#n/a", "null")  # what programs write for an empty cell
_SAMPLED_ROWS, _MOST_ONE_WORD_CAPTIONS = 2000, 5


class CaptionSettings(Section):
    """Of every task that reads a caption file."""

    caption_columns: list[str] | str | None = None
    """The columns or keys that hold captions, if their names do not show it."""
    caption_lists: Literal["auto", "captions", "tokens"] = "auto"
    """Whether a list of texts is an image's captions, or one caption's tokens."""


@dataclass(frozen=True)
class CaptionOptions:
    columns: tuple[str, ...] = ()  # those that hold captions; by default found by their names
    lists: Literal["auto", "captions", "tokens"] = "auto"  # what a list of texts holds
    boxes_read: bool = False  # the same file is given as annotations=

    @classmethod
    def of(cls, settings: CaptionSettings) -> "CaptionOptions":
        columns = settings.caption_columns or []
        return cls(
            tuple([columns] if isinstance(columns, str) else columns), settings.caption_lists
        )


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
    read = [i for i, own in enumerate(stems) if own == stem]
    read.sort(key=lambda i: int(columns[i].removeprefix(stems[i]) or -1))
    unread = [
        i
        for i, own in enumerate(stems)
        if i not in read
        and (own in CAPTION_COLUMNS or _LIKE_A_CAPTION.fullmatch(own))
        and not _RESTATING.fullmatch(own)
    ]
    return _Layout(read, unread, has_boxes(columns))


def caption_places(columns: Sequence[str], options: CaptionOptions) -> list[int]:
    return _layout(tuple(columns), options.columns).captions


def is_flagged(row: Record, found: CaptionSet) -> bool:
    """VizWiz's own API leaves out stock answers and spam."""
    for column, flag in _FLAGS.items():
        if column in row.columns and str(row.get(column)).strip().lower() in ("true", "1", "1.0"):
            found.left_out[f"are flagged {flag}"] += 1
            return True
    return False


def add_rows(
    found: CaptionSet,
    rows: Iterable[Record],
    problems: Problems,
    options: CaptionOptions = BY_CONTENT,
    split: str | None = None,
) -> CaptionSet:
    """`split` is that of the rows that name none."""
    rows = iter(rows)
    sample = list(islice(rows, _SAMPLED_ROWS))
    seen = {column for row in sample for column in row.columns}
    if absent := [name for name in options.columns if sample and column_name(name) not in seen]:
        raise InputError(
            f"{sample[0].place}: has no column {examples(absent)}. Choose caption_columns= from "
            f"{examples(sample[0].written, 12)}."
        )
    fewest = 1 if _holds_tokens(sample, options) else _MOST_ONE_WORD_CAPTIONS + 1

    def tokens(texts: list[str]) -> bool:
        if options.lists != "auto":
            return options.lists == "tokens"
        if joined := len(texts) >= fewest and _are_words(texts):
            note = "A list of words is read as one caption's tokens. If each word is a caption, "
            found.notes[note + "add caption_lists=captions."] = None
        return joined

    named, stated = set[str | None](), False
    for row in progress(chain(sample, rows), "Captions"):
        named.add(row.split)
        stated = stated or row.get(*SPLIT_COLUMNS) is not None
        with problems.at(row.place):
            _add_row(found, row, problems, options, tokens, row.split or split)
    # One name, such as the train that the Hub gives to any undivided data, is no division.
    if any(named) and not stated and (len(named) == 1 or named == {None, "train"}):
        for image in found.images.values():
            image.split = None
    return found


def _add_row(
    found: CaptionSet,
    row: Record,
    problems: Problems,
    options: CaptionOptions,
    tokens: Callable[[list[str]], bool],
    split: str | None,
) -> None:
    if "refid" in row.columns:
        row = without_object_number(row)
    if not (options.columns or caption_places(row.columns, options)):
        row = as_caption_row(row, found.notes)
    layout, (name, kind, others) = _layout(row.columns, options.columns), image_names(row)
    if any(column in row.columns for column in SPLIT_COLUMNS):
        given = next(row.values[row.columns.index(c)] for c in SPLIT_COLUMNS if c in row.columns)
        split = split if given is None else split_name(given)
    cells = [row.values[at] for at in layout.captions]
    if not row.columns or not (cells or split == "test"):
        raise InputError(
            'needs an image and a caption: {"image": "1.jpg", "caption": "…"}. If the caption '
            "has another key, name it in caption_columns=[KEY]."
        )
    if is_flagged(row, found):
        return
    if len(cells) > 1 or split == "test":
        cells = [cell for cell in cells if not _is_gap(cell)]
        if not cells and split != "test":
            cells = [""]  # which is reported as a caption without words
    texts = [text for cell in cells for text in _texts(cell, tokens)]
    image = found.image(name, kind, **others)
    if split is not None:
        image.put_in(split)
    for text in texts:
        with problems.at(row.place) if problems.skip_bad else nullcontext():  # keeps its others
            _add_text(found, image, text, layout, problems)
    _note_the_rest(found, row, layout, options)


def _is_gap(cell: Any) -> bool:
    return is_blank(cell) or (isinstance(cell, str) and cell.strip().lower() in _NO_VALUE)


def _add_text(
    found: CaptionSet, image: CaptionedImage, text: object, layout: _Layout, problems: Problems
) -> None:
    caption = Caption.of(text, problems.for_scoring, problems.tokenizer)
    if layout.has_boxes and any(caption.text == other.text for other in image.captions):
        found.left_out["repeat another row's, for a further box"] += 1
    else:
        image.captions.append(caption)


def _note_the_rest(
    found: CaptionSet, row: Record, layout: _Layout, options: CaptionOptions
) -> None:
    if layout.has_boxes and not options.boxes_read:
        note = "Its boxes are not read from captions=. To score grounding against them, give the "
        found.notes[note + "file as annotations= too."] = None
    for at in layout.unread:
        if isinstance(row.values[at], str | list) and row.values[at]:
            names = [(row.written or row.columns)[i] for i in (*layout.captions, at)]
            note = f"Its column {names[-1]} is not read. If it holds captions, add "
            found.notes[note + f"caption_columns=[{','.join(names)}]."] = None


def _inner(value: Any) -> Any:
    """What a cell holds: a text, or a list of texts, of token lists or of objects."""
    if isinstance(value, dict):
        inside = record("", value)
        places = _layout(inside.columns, ()).captions
        if not places:
            raise InputError(f"the caption has the keys {examples(value)}. Name its text caption.")
        return _inner(inside.values[places[0]])
    return list_cell(value) if isinstance(value, str) and "[" in value else value


def _texts(cell: Any, tokens: Callable[[list[str]], bool]) -> Iterator[object]:
    value = _inner(cell)
    if not isinstance(value, list):
        yield value
    elif value and all(isinstance(item, str) for item in value) and tokens(value):
        yield _sentence(value)
    else:
        for item in value:
            item = _inner(item) if isinstance(item, dict) else item
            yield _sentence(item) if isinstance(item, list) else item


def _sentence(tokens: list[Any]) -> object:
    if not all(isinstance(token, str) for token in tokens):
        return tokens  # which `Caption.of` refuses
    return " ".join(token for token in tokens if not _MARKERS.fullmatch(token))


def _holds_tokens(rows: list[Record], options: CaptionOptions) -> bool:
    """Whether most lists are of words. Otherwise a few words may well be a caption each."""
    lists = []
    for row in rows:
        for at in _layout(row.columns, options.columns).captions:
            try:
                value = _inner(row.values[at])
            except (InputError, RecursionError):  # its row reports it
                continue
            if (
                isinstance(value, list)
                and len(value) > 1
                and all(isinstance(v, str) for v in value)
            ):
                lists.append(value)
    return 2 * sum(map(_are_words, lists)) > len(lists)


def _are_words(texts: list[str]) -> bool:
    """A few tokens may hold a space, as "3 1/2" does."""
    return 4 * sum(len(text.split()) > 1 or is_unspaced(text) for text in texts) < len(texts)
