"""Anyone's predictions: captions, with or without boxes, the official grounding submission,
MDETR's ranked boxes, or task=ground's output."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from groundtell.data.identity import Roster
from groundtell.datamodules.readers.captions.json_rows import document_rows
from groundtell.datamodules.readers.containers.columns import Record, image_names
from groundtell.datamodules.readers.containers.documents import is_box
from groundtell.datamodules.readers.containers.rows import pairs_of, read_rows, unwrapped
from groundtell.datamodules.readers.containers.tables import IMAGE_COLUMNS
from groundtell.datamodules.readers.predictions.boxed import (
    BoxedSentence,
    Ranked,
    boxed_row,
    is_boxed_row,
    is_ranked_row,
    ranked_row,
)
from groundtell.datamodules.records import Problems
from groundtell.errors import InputError
from groundtell.metrics.grounding import Entry

# Never a column of references: they would score perfectly against themselves.
_TEXT_COLUMNS = (
    "prediction", "predictedcaption", "generatedcaption", "pred", "hypothesis", "caption",
    "captions", "answer", "text",
)  # fmt: skip


class PointedSentence(NamedTuple):
    """A given sentence as task=ground writes it."""

    words: list[str]
    boxes: list[list[float]]


@dataclass
class Predictions:
    """By the images' keys."""

    captions: dict[str, str] = field(default_factory=dict)
    groundings: dict[str, list[Entry]] = field(default_factory=dict)
    ids: dict[str, str] = field(default_factory=dict)
    repeated: list[str] = field(default_factory=list)  # an image's first prediction counts
    sentences: dict[str, list[PointedSentence]] = field(default_factory=dict)
    roster: Roster = field(default_factory=Roster, compare=False, repr=False)
    ranked: dict[str, dict[int, list[Ranked]]] = field(default_factory=dict)  # by sentence
    boxed: dict[str, list[BoxedSentence]] = field(default_factory=dict)

    def is_new(self, name: object, kind: str = "id", **others: object) -> bool:
        if (key := self.roster.add(name, kind, **others)) in self.ids:
            self.repeated.append(self.roster.id(key))
            return False
        self.ids[key] = self.roster.id(key)
        return True

    def rekeyed(self, keys: Mapping[str, str]) -> "Predictions":
        """Under the references' keys. An image that has none there gets one that they lack."""

        def moved(table: dict[str, Any]) -> dict[str, Any]:
            return {keys.get(key, f"{key}//"): value for key, value in table.items()}

        captions, groundings, ids = moved(self.captions), moved(self.groundings), moved(self.ids)
        boxes = {"ranked": moved(self.ranked), "boxed": moved(self.boxed)}
        return Predictions(
            captions, groundings, ids, self.repeated, moved(self.sentences), Roster(), **boxes
        )


def read_predictions(path: Path, given: bool = False) -> Predictions:
    """`given` is for captions with boxes that do not say whether they are references."""
    problems, found = Problems(for_scoring=True), Predictions()
    content = read_rows(path, problems, IMAGE_COLUMNS, _TEXT_COLUMNS) or []
    if isinstance(content, dict) and _is_submission(results := unwrapped(content)):
        for image, entries in pairs_of(results):
            place = f"{path}, image {image}"
            if not isinstance(entries, list):
                raise InputError(f"{place}: give a list with an entry per sentence.")
            checked = [_entry(e, f"{place}, entry {k}") for k, e in enumerate(entries, 1)]
            with problems.at(place):
                if found.is_new(image):
                    found.groundings[found.roster.add(image)] = checked
    else:
        rows = list(document_rows(content, path)) if isinstance(content, dict) else content
        add: Callable[[Predictions, Record], None] = _add_caption
        if _is_from_ground(rows, path):
            add = _add_sentence
        elif any(map(is_boxed_row, rows)):
            add = partial(_add_boxed, given=given)
        elif rows and is_ranked_row(rows[0]):
            add = _add_ranked
        for row in rows:
            with problems.at(row.place):
                add(found, row)
    if not found.ids:
        raise InputError(
            f"{path}: holds no predictions. Give a list of {{image_id, caption}}, or "
            '{"results": {image id: [{clss, idx_in_sent, bbox}]}}.'
        )
    return found


def _is_submission(results: Any) -> bool:
    lists = (
        [own for own in results.values() if isinstance(own, list)]
        if isinstance(results, dict)
        else []
    )
    entries = (entry for own in lists for entry in own)
    return bool(lists) and not any(
        isinstance(e, str) or isinstance(e, dict) and "caption" in e for e in entries
    )


def _is_from_ground(rows: list[Record], path: Path) -> bool:
    """Its rows say so. Older files have task=caption's rows, but their own name or repeated ids."""
    if not rows or not {"alignment", "words"} <= set(rows[0].columns):
        return False
    repeated = len({str(row.get("imageid")) for row in rows}) < len(rows)
    given = rows[0].get("given")
    return repeated or path.name.startswith("groundings") if given is None else bool(given)


def _add_caption(found: Predictions, row: Record) -> None:
    name, kind, others = image_names(row)
    present = [column for column in _TEXT_COLUMNS if column in row.columns]
    if "caption" in present[1:]:
        raise InputError(f"has both {present[0]} and caption. Keep only the one to be scored.")
    caption = row.values[row.columns.index(present[0])] if present else None
    if isinstance(caption, list) and len(caption) == 1:  # as pycocoevalcap's scorers take it
        caption = caption[0].get("caption") if isinstance(caption[0], dict) else caption[0]
    if type(name) not in (int, str, float) or not isinstance(caption, str):
        raise InputError(
            "needs an image_id and a caption that is a string. "
            'Write {"image_id": 42, "caption": "a dog"}.'
        )
    if found.is_new(name, kind, **others):
        found.captions[found.roster.add(name, kind)] = caption


def _image_of(found: Predictions, row: Record) -> str:
    """The key of an image that may have several rows."""
    name, kind, others = image_names(row)
    if name is None:
        raise InputError("has no image_id. Add it.")
    key = found.roster.add(name, kind, **others)
    found.ids[key] = found.roster.id(key)
    return key


def _add_ranked(found: Predictions, row: Record) -> None:
    key, (sentence, boxes) = _image_of(found, row), ranked_row(row)
    if found.ranked.setdefault(key, {}).setdefault(sentence, boxes) is not boxes:
        found.repeated.append(found.ids[key])


def _add_boxed(found: Predictions, row: Record, given: bool) -> None:
    key, sentence = _image_of(found, row), boxed_row(row, given)
    if not sentence.given and key in found.captions:
        raise InputError(
            f"is a second caption of image {found.ids[key]}. Keep one, or if they are the "
            "references, add mode=given."
        )
    found.boxed.setdefault(key, []).append(sentence)
    if not sentence.given:
        found.captions[key] = sentence.text


def _add_sentence(found: Predictions, row: Record) -> None:
    key, words = _image_of(found, row), row.get("words")
    if not isinstance(words, list) or not all(
        isinstance(w, dict) and is_box(w.get("box")) for w in words
    ):
        raise InputError("each of its words needs a box. Give task=ground's file unchanged.")
    sentence = PointedSentence([str(w.get("word")) for w in words], [w["box"] for w in words])
    found.sentences.setdefault(key, []).append(sentence)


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
