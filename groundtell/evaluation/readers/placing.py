"""Places a model's labels in their sentence, as its phrases."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import groupby

from groundtell.data.phrases import union
from groundtell.data.sentence import GroundedPhrase
from groundtell.evaluation.readers.presets.base import Found
from groundtell.metrics.phrases import DEPTHS
from groundtell.readers.boxes import four_numbers
from groundtell.text import split_words
from groundtell.text.matching import Span, letters, spans_of, spans_of_fragment

MISS = [0.0] * 4  # a box that hits nothing, so that its word still counts against the system
_TAG = re.compile(r"<[^<>]*>")


def assigned_spans(
    labelled: Sequence[Found], text: str, source: str, is_in_row: bool
) -> Iterator[tuple[Span, Found]]:
    """The characters of `text` that each label stands for. Their starts count those of `source`.
    Unless the sentence `is_in_row`, the model never saw it.

    A label that stands several times in the sentence takes its places in turn, if it was written
    as often. Otherwise nothing tells them apart, and each gets all of its boxes.
    """
    runs, spans = defaultdict[str, list[list[Found]]](list), dict[str, list[Span]]()
    for label, run in groupby(labelled, lambda one: letters(one.label)):
        runs[label].append([*run])
    for label, ((first, *_), *_) in runs.items():
        spans[label] = spans_of(first.label, text)
        if not spans[label] and is_in_row:
            spans[label] = spans_of_fragment(first.label, text)
    every = {span for places in spans.values() for span in places}
    for label, label_runs in runs.items():
        listed = [one for run in label_runs for one in run]
        if not (places := spans[label]):
            continue
        if all(one.start is not None for one in listed):
            yield from ((_place_after(source[: o.start], places, text), o) for o in listed)
            continue
        places = [p for p in places if not any(_is_inside(p, other) for other in every)] or places
        turns = [[one] for one in listed] if len(listed) == len(places) else label_runs
        if len(turns) != len(places) or listed[0].score is not None or not is_in_row:
            turns = [listed] * len(places)
        yield from ((span, one) for span, turn in zip(places, turns, strict=True) for one in turn)


def _place_after(before: str, places: Sequence[Span], text: str) -> Span:
    """The one that follows the same words. A prompt or markup may be among those `before` it."""
    before = letters(_TAG.sub("", before))
    fitting = [span for span in places if before.endswith(letters(text[: span[0]]))]
    return fitting[-1] if fitting else min(places, key=lambda span: abs(span[0] - len(before)))


def _is_inside(span: Span, other: Span) -> bool:
    """And so no phrase's end, as "a dog" in "a dog house"."""
    return other[0] <= span[0] and span[1] < other[1]


def phrases_at(
    assigned: Sequence[tuple[Span, Found]], text: str, merged: bool
) -> list[GroundedPhrase]:
    """Labels that end at the same word are one phrase, whose boxes are ranked or `merged`."""
    by_end, words = defaultdict[int, list[tuple[Span, Found]]](list), len(split_words(text))
    for span, labelled in assigned:
        by_end[min(words, len(split_words(text[: span[1]])))].append((span, labelled))
    phrases = []
    for stop in sorted(by_end.keys() - {0}):
        label = text[slice(*min(span for span, _ in by_end[stop]))]
        best_first = sorted(
            (labelled for _, labelled in by_end[stop]), key=lambda f: -(f.score or 0)
        )
        written = [box for labelled in best_first for box in labelled.boxes]
        things = [four_numbers(box) for box in written if box is not MISS]
        boxes = (
            [union(things)] if merged and things else [*map(four_numbers, written[: max(DEPTHS)])]
        )
        is_ranking = best_first[0].score is not None and not merged
        span = stop - len(split_words(label)), stop
        phrases.append(GroundedPhrase(label, boxes, [], things[:1] if is_ranking else things, span))
    return phrases
