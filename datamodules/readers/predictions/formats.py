"""Anyone's predictions: captions, with or without boxes, the official grounding submission,
MDETR's ranked boxes, or a large model's output, or that of task=caption or task=ground."""

import logging
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from groundtell.data.identity import IdIndex
from groundtell.datamodules.readers.containers.columns import Record, image_names
from groundtell.datamodules.readers.containers.documents import is_box
from groundtell.datamodules.readers.containers.rows import document_rows, pairs_of, unwrapped
from groundtell.datamodules.readers.containers.tables import column_name
from groundtell.datamodules.readers.predictions.answer_files import plain_rows, read_content
from groundtell.datamodules.readers.predictions.boxed import (
    BoxedSentence,
    PointedSentence,
    Ranked,
    StatedSize,
    boxed_row,
    is_boxed_row,
    is_own_row,
    is_ranked_row,
    own_row,
    ranked_row,
    stated_sizes,
)
from groundtell.datamodules.readers.predictions.captions import (
    TEXT_COLUMNS,
    caption_column,
    checked_caption,
    is_given,
    other_columns,
    with_whole_caption,
    written_text,
)
from groundtell.datamodules.readers.predictions.outputs import Output, fits, read_outputs
from groundtell.datamodules.readers.predictions.unread_boxes import require_no_boxes
from groundtell.datamodules.readers.presets import own_presets
from groundtell.datamodules.readers.presets.base import Preset, SeveralBoxes
from groundtell.datamodules.records import Problems
from groundtell.errors import InputError, examples
from groundtell.metrics.boxes.entries import Entry
from groundtell.provenance.record import digest

log = logging.getLogger(__name__)
K = TypeVar("K")
V = TypeVar("V")
_NOT_OF_ENTRIES = {"caption", "generated_text", "label"}
_TABLE_COLUMNS = (*TEXT_COLUMNS, "boxes", "bboxes", "result", "raw", "rawoutput")
_TABLES = ("captions", "groundings", "ranked", "boxed", "sentences", "pointed_captions")


@dataclass
class Predictions:
    """The tables go by the images' keys."""

    ids: dict[str, str] = field(default_factory=dict)
    captions: dict[str, str] = field(default_factory=dict)
    groundings: dict[str, list[Entry]] = field(default_factory=dict)  # the official submission
    ranked: dict[str, dict[int, list[Ranked]]] = field(default_factory=dict)  # MDETR's, by sentence
    boxed: dict[str, list[BoxedSentence]] = field(default_factory=dict)  # the plain format
    sentences: dict[str, dict[str, PointedSentence]] = field(default_factory=dict)  # task=ground's
    pointed_captions: dict[str, PointedSentence] = field(default_factory=dict)  # task=caption's
    outputs: dict[str, list[Output]] = field(default_factory=dict)  # as a preset read them
    several_boxes: SeveralBoxes = "ranked"  # of a phrase in those
    sizes: dict[str, list[StatedSize]] = field(default_factory=dict)
    repeated: list[str] = field(default_factory=list)  # ids that have the same prediction twice
    said_to_be_generated: bool = False  # by every row that has a caption
    other_columns: list[str] = field(default_factory=list)  # that could hold a system's output
    id_index: IdIndex = field(default_factory=IdIndex, repr=False)

    def image(self, name: object, kind: str = "id", **others: object) -> str:
        """The key of an image, which is added if it is new."""
        key = self.id_index.add(name, kind, **others)
        self.ids[key] = self.id_index.id(key)
        return key

    def put(self, table: dict[K, V], at: K, value: V, key: str) -> None:
        """Of two different predictions, the order of the rows must not choose one."""
        if at in table:
            if table[at] != value:
                raise InputError(
                    f"is a second prediction for image {self.ids[key]}, and differs from the "
                    "first. Keep the one that is to be scored."
                )
            self.repeated.append(self.ids[key])
        table[at] = value

    def digest(self) -> str:
        """Of what was read, since a pipe cannot be read again."""
        tables = {name: getattr(self, name) for name in _TABLES}
        without_places = {k: [own[1:] for own in rows] for k, rows in self.boxed.items()}
        return digest(tables | {"boxed": without_places})

    def rekeyed(self, keys: Mapping[str, str]) -> "Predictions":
        """Under the references' keys. An image that has none there gets one that they lack."""
        moved: dict[str, Any] = {
            name: {keys.get(key, f"{key}//"): value for key, value in getattr(self, name).items()}
            for name in ("ids", "sizes", "outputs", *_TABLES)
        }
        return replace(self, id_index=IdIndex(), **moved)


@dataclass(frozen=True)
class _Reading:
    path: Path
    given: bool
    column: str | None
    preset: Preset | None


def read_predictions(
    path: Path,
    given: bool = False,
    column: str | None = None,
    preset: Preset | None = None,
    questions: Path | None = None,
    knows_convention: bool = False,
) -> Predictions:
    """`given` says that the captions are references that the system was given, where a row does
    not say. `column` holds the captions; by default it is found by its name. `questions` names the
    image of each question_id. A caller that `knows_convention` of the boxes needs no `preset`."""
    content = read_content(path, _TABLE_COLUMNS if column is None else [column_name(column)])
    found = Predictions()
    if isinstance(content, dict) and not preset and _is_submission(results := unwrapped(content)):
        _add_submission(found, results, path, Problems(for_scoring=True))
    elif content:
        is_rows = isinstance(content, list) and isinstance(content[0], Record)
        rows = plain_rows(content if is_rows else [*document_rows(content, path)], questions)
        try:
            found = _from_rows(rows, _Reading(path, given, column, preset))
        except InputError as error:
            fitting = _fitting_presets(rows, preset)
            if not fitting:
                raise
            if preset or not knows_convention:
                keys = " or ".join(f"preset={own.name}" for own in fitting)
                raise InputError(f"{error} This file fits {keys}.") from None
            found = _from_rows(rows, _Reading(path, given, column, fitting[0]))
    if not found.ids:
        raise InputError(
            f"{path}: holds no predictions. Give a list of {{image_id, caption}}, or "
            '{"results": {image id: [{clss, idx_in_sent, bbox}]}}. For a table, name the column '
            "of captions with prediction_column=."
        )
    return found


def _fitting_presets(rows: list[Record], tried: Preset | None) -> list[Preset]:
    """None if the fault lies elsewhere, since the one that was `tried` does fit."""
    some = rows[:: max(1, len(rows) // 500)]
    if any(map(is_boxed_row, some)) or (tried and fits(tried, some)):
        return []
    return [preset for preset in own_presets() if fits(preset, some)]


def _is_submission(results: Any) -> bool:
    lists = (
        [own for own in results.values() if isinstance(own, list)]
        if isinstance(results, dict)
        else []
    )
    entries = (entry for own in lists for entry in own)
    return bool(lists) and not any(
        isinstance(e, str) or isinstance(e, dict) and e.keys() & _NOT_OF_ENTRIES for e in entries
    )


def _add_submission(
    found: Predictions, results: dict[str, Any], path: Path, problems: Problems
) -> None:
    for image, entries in pairs_of(results):
        place = f"{path}, image {image}"
        if not isinstance(entries, list):
            raise InputError(f"{place}: give a list with an entry per sentence.")
        checked = [_entry(entry, f"{place}, entry {k}") for k, entry in enumerate(entries, 1)]
        with problems.at(place):
            key = found.image(image)
            found.put(found.groundings, key, checked, key)


def _entry(entry: Any, place: str) -> Entry:
    boxes = entry.get("bbox") if isinstance(entry, dict) else None
    if not isinstance(boxes, list) or not all(map(is_box, boxes)):
        raise InputError(f"{place}: bbox must be a list of boxes. Write each as [x1, y1, x2, y2].")
    # Given sentences need no classes, and generated ones no positions.
    for key, kind in (("clss", str), ("idx_in_sent", int)):
        values = entry.get(key) or []
        typed = isinstance(values, list) and all(type(value) is kind for value in values)
        if not typed or len(values) not in (0, len(boxes)):
            raise InputError(f"{place}: {key} must hold one {kind.__name__} per box. Correct it.")
    return Entry(
        clss=entry.get("clss") or [], idx_in_sent=entry.get("idx_in_sent") or [], bbox=boxes
    )


def _from_rows(rows: list[Record], reading: _Reading) -> Predictions:
    problems, found, path = Problems(for_scoring=True), Predictions(), reading.path
    if not rows:
        return found
    add: Callable[[Predictions, str, Record], None]
    preset, given = reading.preset, reading.given
    if is_own_row(rows[0]):
        add = _add_sentence if _is_from_ground(rows, path) else _add_own_caption
        rows = rows if add is _add_sentence else _best_of_each_image(rows)
    elif is_ranked_row(rows[0]) and not (preset and fits(preset, rows[:1])):
        add = _add_ranked
    elif preset and (outputs := read_outputs(preset, rows, path, given, reading.column)):
        found.other_columns = [*other_columns(rows, "").values()]
        found.several_boxes = preset.several_boxes
        add = partial(_add_output, outputs=iter(outputs))
    else:
        with problems.at(str(path)):
            column = caption_column(rows, reading.column)
        rows = [with_whole_caption(row, column) for row in rows]
        found.other_columns = [*other_columns(rows, column).values()]
        if any(map(is_boxed_row, rows)):
            require_no_boxes([row for row in rows if not is_boxed_row(row)], read=[column])
            add = partial(_add_boxed, column=column, given=given)
        else:
            require_no_boxes(rows, read=[column])
            add = partial(_add_caption, column=column, given=given, preset=preset)
        if preset:
            log.warning("%s: the preset finds no box in it.", path)
        if any(row.get("predmasks", "masks") for row in rows):
            log.warning("%s: its masks are not scored. Give their boxes to score those.", path)
    for row in rows:
        with problems.at(row.place):
            name, kind, others = image_names(row)
            if name is None:
                raise InputError(
                    f"names no image. Add image_id, or rename one of its keys "
                    f"({examples(row.written or row.columns, 12)})."
                )
            add(found, key := found.image(name, kind, **others), row)
            with_boxes = (found.boxed, found.pointed_captions, found.outputs)
            if key not in found.captions or any(key in table for table in with_boxes):
                found.sizes.setdefault(key, []).extend(stated_sizes(row))
    found.said_to_be_generated = all(row.get("given") is not None for row in rows)
    return found


def _is_from_ground(rows: list[Record], path: Path) -> bool:
    """Its rows say so. Older files have task=caption's rows, but their own name or repeated ids."""
    repeated = len({str(row.get("imageid")) for row in rows}) < len(rows)
    given = rows[0].get("given")
    return repeated or path.name.startswith("groundings") if given is None else bool(given)


def _best_of_each_image(rows: list[Record]) -> list[Record]:
    """task=caption's `n_best` captions are ranked by their score."""
    if not all(type(row.get("score")) in (int, float) for row in rows):
        return rows
    ranked = sorted(rows, key=lambda row: (row.get("score"), str(row.get("caption"))))
    return list({str(row.get("imageid")): row for row in ranked}.values())


def _add_caption(
    found: Predictions,
    key: str,
    row: Record,
    column: str,
    given: bool,
    preset: Preset | None = None,
) -> None:
    if is_given(row, given):
        raise InputError(
            "is a caption that the system was given, so it gets no caption scores, and it has no "
            "boxes to score. Add its phrases and boxes in the plain format of docs/comparing.md."
        )
    text = preset.cleaned(written_text(row, column), False) if preset else written_text(row, column)
    found.put(found.captions, key, checked_caption(text, row), key)


def _add_output(found: Predictions, key: str, row: Record, outputs: Iterator[Output]) -> None:
    output, own = next(outputs), found.outputs.setdefault(key, [])
    if not output.given:
        found.put(found.captions, key, output.text or "", key)
        if earlier := [other for other in own if not other.given]:
            if earlier[0].phrases != output.phrases:
                raise InputError(f"has other boxes for the caption of {found.ids[key]}. Keep one.")
            return
    own.append(output)


def _add_own_caption(found: Predictions, key: str, row: Record) -> None:
    _add_caption(found, key, row, "caption", given=False)
    if any((sentence := own_row(row)).boxes):
        found.put(found.pointed_captions, key, sentence, key)


def _add_sentence(found: Predictions, key: str, row: Record) -> None:
    sentence = own_row(row)
    own = found.sentences.setdefault(key, {})
    if own.get(text := " ".join(sentence.words)) != sentence:  # references may repeat a sentence
        found.put(own, text, sentence, key)


def _add_ranked(found: Predictions, key: str, row: Record) -> None:
    found.put(found.ranked.setdefault(key, {}), *ranked_row(row), key)


def _add_boxed(found: Predictions, key: str, row: Record, column: str, given: bool) -> None:
    sentence, own = boxed_row(row, column, given), found.boxed.setdefault(key, [])
    if sentence.given:
        own.append(sentence)
    elif key not in found.captions:
        own.append(sentence)
        text = written_text(row, column) if sentence.text else ""
        found.captions[key] = checked_caption(text, row)
    elif any(sentence._replace(place=other.place) == other for other in own):
        found.repeated.append(found.ids[key])
    else:
        raise InputError(
            f"is a second caption of image {found.ids[key]}. Keep one, or if they are the "
            "references, add mode=given."
        )
