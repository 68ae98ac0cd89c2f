"""Turns large models' outputs into the plain format: phrases at their places, boxes in pixels."""

import logging
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import groupby

from groundtell.data.phrases import union
from groundtell.datamodules.readers.boxes.columns import four_numbers
from groundtell.datamodules.readers.captions.references import References
from groundtell.datamodules.readers.predictions.boxed import BoxedPhrase, BoxedSentence
from groundtell.datamodules.readers.predictions.conventions import Convention, is_impossible
from groundtell.datamodules.readers.predictions.formats import Predictions
from groundtell.datamodules.readers.predictions.outputs import Output
from groundtell.datamodules.readers.presets.base import Found
from groundtell.datamodules.records import Problems
from groundtell.errors import InputError, examples
from groundtell.metrics.phrases import DEPTHS
from groundtell.tasks.score.settings import Settings
from groundtell.text import split_words
from groundtell.text.matching import Span, letters, spans_of, spans_of_fragment

log = logging.getLogger(__name__)
_TAG = re.compile(r"<[^<>]*>")
_MISS = [0.0] * 4  # a box that hits nothing, so that its word still counts against the system
_MOST_FAULTY = 0.2  # the share of boxes that a model may get wrong in form, with the right preset


@dataclass
class _Faults:
    labels: int = 0
    boxes: int = 0
    unplaced: list[str] = field(default_factory=list)  # labels
    impossible: list[str] = field(default_factory=list)  # the row of each such box
    unreadable: list[str] = field(default_factory=list)  # rows


def place_outputs(
    predictions: Predictions, references: References, keys: Sequence[str], settings: Settings
) -> None:
    """Fills `predictions.boxed` for these images."""
    faults, stated = _Faults(), settings.convention()
    merged = predictions.several_boxes == "merged"
    outputs = [(key, own) for key in keys for own in predictions.outputs.get(key, ())]
    if stated:
        numbers = [v for _, own in outputs for p in own.phrases for box in p.boxes for v in box]
        require_fitting_scale(stated, numbers, settings.predictions)
    if any(output.text is None for _, output in outputs):
        log.warning("The rows have no sentence, so a label answers in each reference that has it.")
    for key, output in outputs:
        place = output.row.place
        with Problems(for_scoring=True).at(place):
            found = _in_pixels(output, stated, references, key, faults)
            texts, placed = _sentences(output, references, key), set[str]()
        for text in texts:
            assigned = [*_assigned(found, text, output)]
            placed |= {own.label for _, own in assigned}
            phrases = _phrases(assigned, text, merged)
            sentence = BoxedSentence(place, text, output.given, phrases, None)
            predictions.boxed.setdefault(key, []).append(sentence)
        faults.labels += len(labels := dict.fromkeys(own.label for own in found))
        faults.unplaced += [label for label in labels if label not in placed]
        faults.unreadable += [place] if output.is_unreadable else []
    _report(faults, settings)


def require_fitting_scale(convention: Convention, numbers: list[float], path: str) -> None:
    if convention.takes_shares_for_more(numbers):
        raise InputError(
            f"{path}: all its boxes lie between 0 and 1, which as box_scale={convention.scale} is "
            "a picture's corner. Give box_scale=1."
        )


def _in_pixels(
    output: Output, stated: Convention | None, references: References, key: str, faults: _Faults
) -> list[Found]:
    if not (convention := stated or output.convention):
        return []
    size = references.sizes.get(key) or output.size
    has_truth = any(caption.annotations for caption in references.captions[key])
    has_truth |= bool(references.phrases and references.phrases[key])

    def converted(values: list[float]) -> list[float]:
        if size is None and convention.needs_size and not has_truth:
            return _MISS  # there is nothing that it could hit
        faults.boxes += 1
        if is_impossible(box := convention.in_pixels(values, size), size):
            faults.impossible.append(output.row.place)
            return _MISS
        return [*box]

    return [own._replace(boxes=[*map(converted, own.boxes)]) for own in output.phrases]


def _sentences(output: Output, references: References, key: str) -> list[str]:
    """Those that its labels stand in."""
    texts, text = [caption.text for caption in references.captions[key]], output.text
    if text is None:
        if (number := output.sentence) is None:
            return list(dict.fromkeys(texts))
        if not 0 <= number < len(texts):
            raise InputError(f"its image has no sentence {number}. Count sentences from 0.")
        return [texts[number]]
    if output.given and (words := split_words(text)) not in map(split_words, texts):
        # Kosmos-2 is given a sentence only as far as the phrase that it is to ground.
        return [own for own in texts if words == split_words(own)[: len(words)]] or [text]
    return [text]


def _assigned(found: Sequence[Found], text: str, output: Output) -> Iterator[tuple[Span, Found]]:
    """A label that stands several times in the sentence takes its places in turn, if it was written
    as often. Otherwise nothing tells them apart, and each gets all of its boxes."""
    runs, spans = defaultdict[str, list[list[Found]]](list), dict[str, list[Span]]()
    for label, run in groupby(found, lambda own: letters(own.label)):
        runs[label].append([*run])
    for label, ((first, *_), *_) in runs.items():
        spans[label] = spans_of(first.label, text)
        if not spans[label] and output.text is not None:
            spans[label] = spans_of_fragment(first.label, text)
    every = {span for own in spans.values() for span in own}
    for label, own_runs in runs.items():
        listed = [own for run in own_runs for own in run]
        if not (places := spans[label]):
            continue
        if all(own.start is not None for own in listed):
            yield from ((_place_after(output.source[: o.start], places, text), o) for o in listed)
            continue
        places = [p for p in places if not any(_is_inside(p, other) for other in every)] or places
        turns = [[own] for own in listed] if len(listed) == len(places) else own_runs
        if len(turns) != len(places) or listed[0].score is not None or output.text is None:
            turns = [listed] * len(places)
        yield from ((span, own) for span, turn in zip(places, turns, strict=True) for own in turn)


def _place_after(before: str, places: Sequence[Span], text: str) -> Span:
    """The one that follows the same words. A prompt or markup may be among those `before` it."""
    before = letters(_TAG.sub("", before))
    fitting = [span for span in places if before.endswith(letters(text[: span[0]]))]
    return fitting[-1] if fitting else min(places, key=lambda span: abs(span[0] - len(before)))


def _is_inside(span: Span, other: Span) -> bool:
    """And so no phrase's end, as "a dog" in "a dog house"."""
    return other[0] <= span[0] and span[1] < other[1]


def _phrases(assigned: Sequence[tuple[Span, Found]], text: str, merged: bool) -> list[BoxedPhrase]:
    """Labels that end at the same word are one phrase."""
    by_end = defaultdict[int, list[tuple[Span, Found]]](list)
    for span, own in assigned:
        by_end[len(split_words(text[: span[1]]))].append((span, own))
    phrases = []
    for stop in sorted(by_end.keys() - {0}):
        start, end = min(span for span, _ in by_end[stop])
        best_first = sorted((own for _, own in by_end[stop]), key=lambda own: -(own.score or 0))
        boxes = [box for own in best_first for box in own.boxes]
        things = [box for box in boxes if box is not _MISS]
        if merged and things:
            boxes = [[*union([*map(four_numbers, things)])]]
        is_ranking = best_first[0].score is not None and not merged
        drawn = things[:1] if is_ranking else things
        phrases.append(BoxedPhrase(text[start:end], start, boxes[: max(DEPTHS)], drawn))
    return phrases


def _report(faults: _Faults, settings: Settings) -> None:
    impossible, unplaced = faults.impossible, faults.unplaced
    if len(impossible) > _MOST_FAULTY * faults.boxes:
        raise InputError(
            f"{impossible[0]}: has a box that is inside out, or far outside the picture, like "
            f"{len(impossible):,} of the file's {faults.boxes:,}. Check the preset, or say what "
            "the numbers mean with box_format= and box_scale=."
        )
    if unplaced and len(unplaced) == faults.labels:
        raise InputError(
            f"{settings.predictions}: none of its boxes' labels ({examples(unplaced)}) stands in "
            "the row's sentence. Name the sentences' column with prediction_column=, or give each "
            "row the `phrase` that it was asked for."
        )
    for items, what in (
        (impossible, "boxes are inside out or far outside their picture, and count as misses"),
        (faults.unreadable, "rows have a box that is cut short or malformed, which is left out"),
        (unplaced, "labels are not in their sentence, and so answer for no phrase"),
    ):
        if items:
            log.warning("%d %s: %s", len(items), what, examples(dict.fromkeys(items), 3))
