"""The official scorers' formats: GVD's grounding submission, and MDETR's ranked boxes."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from groundtell.data.info import Box, Reference
from groundtell.data.sentence import GroundedPhrase, GroundedSentence, GroundedWord
from groundtell.errors import InputError
from groundtell.evaluation.readers.base import Reader, RowsByImage, at
from groundtell.evaluation.readers.conventions import ranked_boxes
from groundtell.evaluation.readers.sizes import require_the_pictures_size
from groundtell.evaluation.references import GroundTruth
from groundtell.readers.cells import is_box, unpacked, whole_number
from groundtell.readers.columns import Row
from groundtell.readers.rows import pairs_of, unwrapped

_OF_ENTRIES, _NOT_OF_ENTRIES = {"bbox", "clss", "idx_in_sent"}, {"caption", "label", "image_id"}
_LEAST_CLASSES = 0.95  # the share of the split's classes that the submitted images must have
_LARGEST_SHARE = 1.1  # of a side, where a box may pass the picture's edge


def submission_rows(document: Any, path: Path) -> list[Row]:
    """A row for each image of a submission, and none for any other document."""
    if not isinstance(results := unwrapped(document), dict):
        return []
    lists = [value for value in results.values() if isinstance(value, list)]
    keys = {key for entries in lists for e in entries if isinstance(e, dict) for key in e}
    if not lists or keys & _NOT_OF_ENTRIES or (any(lists) and not keys & _OF_ENTRIES):
        return []
    rows = []
    for image, entries in pairs_of(results):
        place = f"{path}, image {image}"
        if not isinstance(entries, list):
            raise InputError(f"{place}: give a list with an entry per sentence.")
        for number, entry in enumerate(entries, 1):
            with at(f"{place}, entry {number}"):
                _check_entry(entry)
        rows.append(Row(place, ("imageid", "entries"), [image, entries]))
    return rows


def _check_entry(entry: Any) -> None:
    boxes = entry.get("bbox") if isinstance(entry, dict) else None
    if not isinstance(boxes, list) or not all(map(is_box, boxes)):
        raise InputError("bbox must be a list of boxes. Write each as [x1, y1, x2, y2].")
    # Given sentences need no classes, and generated ones no positions.
    for key, kind in (("clss", str), ("idx_in_sent", int)):
        values = entry.get(key) or []
        typed = isinstance(values, list) and all(type(value) is kind for value in values)
        if not typed or len(values) not in (0, len(boxes)):
            raise InputError(f"{key} must hold one {kind.__name__} per box. Correct it.")


def with_word_boxes(reference: Reference, boxes: Mapping[int, Box]) -> GroundedSentence:
    """A given sentence, with the boxes of the tokens at some positions."""
    words = [GroundedWord(token, boxes.get(k)) for k, token in enumerate(reference.tokens)]
    last = max((word.position for word in reference.annotations), default=0)
    words += [GroundedWord("", boxes.get(k)) for k in range(len(words), last + 1)]
    return GroundedSentence(words, written=reference.text, given=True)


class Submission(Reader):
    """GVD's format: an entry for each given reference, or one for the generated sentence."""

    needs_every_image = counts_missing_images = True

    def begin(self, rows: RowsByImage, truth: GroundTruth) -> None:
        super().begin(rows, truth)
        self.entries = entries = {
            image: self.the_one(image, image_rows, lambda row: row.get("entries"))
            for image, image_rows in rows.items()
        }
        every = [entry for image_entries in entries.values() for entry in image_entries]
        _require_pixels((box for entry in every for box in entry["bbox"]), self.path)
        self.given = self._are_given()
        self.measures = {"box_acc" if self.given else "f1"}
        if not (classes := self._classes_of(truth.references)):
            raise InputError(
                f"{self.options.references}: has no annotated words for these images. Give "
                "official grounding references, or a corpus prepared with boxes."
            )
        if self.given:
            return
        self.classes = sorted({name for entry in every for name in entry.get("clss") or ()})
        # The official F1 divides by the number of classes in the submitted images, so it rises
        # when images are left out, although their words count as misses.
        if (submitted := self._classes_of(entries)) < _LEAST_CLASSES * classes:
            images = len(truth.references)
            raise InputError(
                f"{self.path}: lacks {images - len(entries):,} of the {images:,} images, and with "
                f"them {classes - submitted} of the {classes} classes, which would raise F1. Give "
                "an entry for each, if need be without boxes. To score only the predicted images, "
                "add partial=true."
            )

    def _classes_of(self, images: Iterable[str]) -> int:
        captions = (caption for image in images for caption in self.truth.references[image])
        return len({word.name for caption in captions for word in caption.annotations})

    def _are_given(self) -> bool:
        if self.options.mode != "auto":
            return self.options.mode == "given"
        if all(len(self.truth.references[image]) == 1 for image in self.entries):
            raise InputError(
                f"{self.path}: with one reference caption per image, its entries could be for "
                "either kind of sentence. Add mode=given or mode=generated."
            )
        counts = [len(entries) for entries in self.entries.values() if entries]
        return 2 * counts.count(1) <= len(counts)

    def sentences(self, image: str, rows: Sequence[Row]) -> Iterator[GroundedSentence]:
        references = self.truth.references[image]
        due = len(references) if self.given else 1
        entries = self.entries[image] or [{"bbox": []}] * due
        with at(rows[0].place):
            if len(entries) != due:
                remedy = (
                    f" for {due} reference captions. Give one for each, in the references' order."
                    if self.given
                    else ". Give one: the generated sentence."
                )
                raise InputError(f"has {len(entries)} entries{remedy}")
            if not self.given:
                named = self._boxes(entries[0], "clss")
                return iter([GroundedSentence([GroundedWord(*word) for word in named])])
            return iter([*map(self._given, references, entries)])

    def _boxes(self, entry: dict[str, Any], key: str) -> list[tuple[Any, Any]]:
        if len(labels := entry.get(key) or []) != len(entry["bbox"]):
            kind = "given" if self.given else "generated"
            raise InputError(f"{kind} sentences need {key}. Add it.")
        return [*zip(labels, map(tuple, entry["bbox"]), strict=True)]

    def _given(self, reference: Reference, entry: dict[str, Any]) -> GroundedSentence:
        boxes: dict[int, Box] = {}
        for position, box in self._boxes(entry, "idx_in_sent"):
            if boxes.setdefault(position, box) != box:
                raise InputError(f"word {position} of a sentence has two boxes. Keep one.")
        return with_word_boxes(reference, boxes)


class RankedBoxes(Reader):
    """MDETR's format: a row for each reference, with ranked boxes for each of its boxed phrases.
    They are compared with the ground truth as its own file writes it."""

    measures = {"phrases"}

    @staticmethod
    def has_format(row: Row) -> bool:
        return {"sentenceid", "boxes"} <= {*row.columns} and "caption" not in row.columns

    def begin(self, rows: RowsByImage, truth: GroundTruth) -> None:
        super().begin(rows, truth)
        self.require_phrases()
        every = (row for image_rows in rows.values() for row in image_rows)
        _require_pixels((box for row in every for box in _all_boxes(row)), self.path)

    def sentences(self, image: str, rows: Sequence[Row]) -> Iterator[GroundedSentence]:
        require_the_pictures_size(rows, image, self.truth)
        by_number = defaultdict[int, list[Row]](list)
        for row in rows:
            with at(row.place):
                by_number[whole_number(row.get("sentenceid"), "sentence_id")].append(row)
        answers = {k: self.the_one(image, same, _phrase_boxes) for k, same in by_number.items()}
        phrases, shift = self.phrases_of(image), self.truth.first_pixel
        for k in sorted({*answers, *(phrase.caption for phrase in phrases)}):
            if len(answers.get(k, ())) != (due := sum(phrase.caption == k for phrase in phrases)):
                raise InputError(
                    f"{self.path}, image {image}, sentence {k}: has boxes for "
                    f"{len(answers.get(k, ()))} phrases, but the references box {due}. Give a "
                    "list for each boxed phrase, and count sentences from 0."
                )
        for k, reference in enumerate(self.truth.references[image]):
            sentence, tokens = with_word_boxes(reference, {}), reference.tokens
            spans = [(phrase.start, phrase.stop) for phrase in phrases if phrase.caption == k]
            for span, ranked in zip(spans, answers.get(k, ()), strict=True):
                boxes = [(a - shift, b - shift, c - shift, d - shift) for a, b, c, d in ranked]
                text = " ".join(tokens[slice(*span)])
                sentence.phrases.append(GroundedPhrase(text, boxes, [], boxes[:1], span))
            yield sentence


def _phrase_boxes(row: Row) -> list[list[list[float]]]:
    if not isinstance(phrases := unpacked(row.get("boxes")), list):
        raise InputError("has no boxes. Give a list of ranked boxes for each phrase.")
    return [*map(ranked_boxes, phrases)]


def _all_boxes(row: Row) -> list[list[float]]:
    with at(row.place):
        return [box for ranked in _phrase_boxes(row) for box in ranked]


def _require_pixels(boxes: Iterable[list[float]], path: Path) -> None:
    """The official formats are in pixels, where shares of a side would all be misses."""
    has_fractions = False
    for box in boxes:
        if max(box) > _LARGEST_SHARE:
            return
        has_fractions |= any(value % 1 for value in box)
    if has_fractions:
        raise InputError(
            f"{path}: all its boxes lie between 0 and 1, but its format is in pixels. Multiply "
            "them by each picture's width and height."
        )
