"""Generated captions: the column that holds them, their text, and what would spoil their scores."""

import re
from collections.abc import Iterator, Mapping, Sequence

from groundtell.data.ids import is_picture_name
from groundtell.data.sentence import GroundedSentence
from groundtell.errors import InputError, examples
from groundtell.evaluation.readers.base import Options, Reader
from groundtell.evaluation.readers.markers import answer_text, without_prompt
from groundtell.evaluation.readers.unread_boxes import BOX_MARKUP, NOT_OUTPUT, require_no_boxes
from groundtell.readers.cells import unpacked
from groundtell.readers.columns import IMAGE_COLUMNS, Row, column_name
from groundtell.readers.texts import (
    BARS,
    are_words,
    joining_separator,
    require_no_bare_markers,
    texts_in,
)
from groundtell.text.words import composed, require_spaced, split_words

_OUTPUT_COLUMNS = (
    "prediction", "predictedcaption", "generatedcaption", "generatedtext", "pred", "hypothesis",
)  # fmt: skip
_GENERAL_COLUMNS = (  # a data set's rows may have these too
    "caption", "captions", "answer", "text", "filteredresps", "response", "output", "outputtext",
    "modeloutput", "sentence", "detailedcaption", "moredetailedcaption", "txt",
)  # fmt: skip
TEXT_COLUMNS = _OUTPUT_COLUMNS + _GENERAL_COLUMNS
# A lone <unk> or <PERSON> is a word.
_MARKUP = re.compile(
    r"</\w+>|<\|\w+\|>|\[SEG\]|```|<(?:image|grounding|phrase|think|seg\d+|OD|\w*CAPTION\w*)>"
    r"|\x1b\[[\d;]*m|[▁Ġ]\w"  # a terminal's colours, and a tokeniser's marks
)
_COPIED_SHARE = 0.9  # no captioner repeats a reference so often
_BEYOND_CHANCE = 20  # images; a few captions may all equal a reference


class Captions(Reader):
    """Captions without boxes."""

    has_captions = needs_every_image = True
    measures = {"captions"}

    def __init__(self, rows: Sequence[Row], options: Options) -> None:
        super().__init__(options)
        self.column = caption_column(rows, options)
        self.other_columns = [*other_columns(rows, self.column).values()]
        require_no_boxes(rows, [self.column])

    def sentences(self, image: str, rows: Sequence[Row]) -> Iterator[GroundedSentence]:
        text = self.the_one(image, rows, self._text)
        yield GroundedSentence.of_phrases(split_words(text), written=text)

    def _text(self, row: Row) -> str:
        if self.options.is_given(row):
            raise InputError(
                "is a caption that the system was given, so it gets no caption scores, and it has "
                "no boxes to score. Add its phrases and boxes in the plain format of "
                "docs/comparing.md."
            )
        text, preset = written_text(row, self.column), self.options.preset
        return checked_caption(preset.cleaned(text, False) if preset else text, row)


def caption_column(rows: Sequence[Row], options: Options) -> str:
    """The column that the user named, or else the only one that can be the system's caption."""
    written, named, path = _written(rows), options.column, options.path
    if named is not None:
        if column_name(named) not in written:
            raise InputError(
                f"{path}: has no column {named}. Give one of {examples(written.values(), 16)} as "
                "prediction_column=."
            )
        return column_name(named)
    candidates = [column for column in _OUTPUT_COLUMNS if column in written]
    if candidates:
        candidates += ["caption"] if "caption" in written else []
    elif candidates := [column for column in (*_GENERAL_COLUMNS, "tokens") if column in written][
        :1
    ]:
        candidates += [c for c in other_columns(rows, candidates[0]) if _has_sentences(rows, c)]
    else:
        require_no_boxes(rows, [*written])  # which would be the better remedy
        raise InputError(
            f"{path}: none of its columns ({examples(written.values(), 16)}) is known to hold a "
            "caption. Name the one that does with prediction_column=."
        )
    first, *others = candidates
    for other in others:
        if any(row.get(other) != row.get(first) for row in rows):
            raise InputError(
                f"{path}: has both {written[first]} and {written[other] or 'an unnamed column'}, "
                "and either could be the system's caption. Name it with prediction_column=."
            )
    return first


def other_columns(rows: Sequence[Row], chosen: str) -> dict[str, str]:
    """Those beside `chosen` that could hold a system's output, as the file spells them."""
    return {
        column: name
        for column, name in _written(rows).items()
        if column not in (chosen, *IMAGE_COLUMNS) and not NOT_OUTPUT.fullmatch(column)
    }


def _written(rows: Sequence[Row]) -> dict[str, str]:
    layouts = dict.fromkeys((row.columns, row.written) for row in rows)
    return {
        c: name
        for columns, names in layouts
        for c, name in zip(columns, names or columns, strict=True)
    }


def _has_sentences(rows: Sequence[Row], column: str) -> bool:
    """A setting or a fixed prompt is the same in every row, and a name has no several words."""
    texts = {text for row in rows if (text := only_text(row.get(column)))}
    sentences = (text for text in texts if not is_picture_name(text))
    count = sum(len(re.findall(r"[^\W\d]\s+[^\W\d]", text)) >= 2 for text in sentences)
    return count >= min(2, len(rows))


def only_text(cell: object) -> str | None:
    """The text of a cell that holds just one, however it is wrapped."""
    while isinstance(cell := unpacked(cell), list | dict) and len(cell) == 1:
        (cell,) = cell.values() if isinstance(cell, dict) else cell
    return cell if isinstance(cell, str) else None


def _one_text(cell: object) -> str:
    texts = [*texts_in(cell, TEXT_COLUMNS, lambda items: len(items) > 1 and are_words(items))]
    if len(texts) > 1 and all(isinstance(text, str) for text in texts):
        raise InputError(f"has {len(texts)} captions for its image. Keep the one to be scored.")
    if len(texts) != 1 or not isinstance(texts[0], str):
        raise InputError(
            f"its caption is {str(cell)[:40]}, and not text. Decode it, or if the system wrote "
            "nothing, give an empty one."
        )
    return texts[0]


def written_text(row: Row, column: str) -> str:
    """The row's one caption, without what the decoder wrote around it."""
    if column not in row.columns:
        raise InputError(f"has no {column}; its keys are {row.listed_keys}. Add it.")
    return answer_text(_one_text(row.values[row.columns.index(column)]))


def checked_caption(text: str, row: Row) -> str:
    """A caption as it is scored, without the row's prompt."""
    text = without_prompt(text, row.get("prompt", "question", "instruction", "input"))
    if markup := BOX_MARKUP.search(text) or _MARKUP.search(text):
        raise InputError(
            f"its caption holds markup or coordinates ({repr(markup[0])[1:-1]}), which would be "
            "scored as words. Name their model with preset=, or take them out and give any boxes "
            "in the plain format of docs/comparing.md."
        )
    return composed(text)


def require_generated_captions(captions: Mapping[str, str], is_said: bool, reader: Reader) -> None:
    """Refuses captions, by their images, that would get a wrong score against the references.
    `is_said` tells that every row says whether its caption was given."""
    options, truth, path = reader.options, reader.truth, reader.path
    if not options.captions_only and (
        lacking := [i for i in truth.references if i not in captions]
    ):
        raise InputError(
            f"{path}: has given captions but no generated one for {len(lacking):,} of its images "
            f"({examples(lacking)}). Add a row for each, if need be with an empty caption, or "
            "score the two kinds of row as two files."
        )
    require_spaced(captions.values(), path)
    require_spaced([text for texts in truth.texts.values() for text in texts], options.references)
    require_no_bare_markers(captions.values(), path)
    if bar := joining_separator(captions.values(), BARS):
        raise InputError(
            f"{path}: most of its cells seem to hold several captions joined by "
            f"{bar[0].strip(' ')!r}. Keep the one that is to be scored."
        )
    # A preset's column may be that of the boxes, which says nothing of who wrote the caption.
    by_preset = options.preset and reader.takes_convention
    if is_said or (options.mode == "generated" if by_preset else options.column):
        return
    if len(captions) < _BEYOND_CHANCE and not reader.other_columns:
        return
    copies = len(captions)
    for image, text in captions.items():
        texts = {
            *(caption.text for caption in truth.references[image]),
            *truth.texts.get(image, ()),
        }
        copies -= split_words(text) not in map(split_words, texts)
        if copies < _COPIED_SHARE * len(captions):
            return
    others = examples(reader.other_columns, 8)
    remedy = (
        'If the system was given them, add mode=given. If it wrote them, add "given": false.'
        if reader.takes_convention
        else "Name the system's column with prediction_column="
        + (f"; the file also has {others}." if others else ", even if it is this one.")
    )
    raise InputError(
        f"{path}: {copies:,} of its {len(captions):,} captions are copies of a reference, and "
        f"would be scored against themselves. {remedy}"
    )
