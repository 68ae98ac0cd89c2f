"""task=score for phrases: MDETR's ranked boxes, and any system's captions with boxes."""

import logging
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from groundtell.data.info import Box, Phrase, Reference
from groundtell.data.phrases import end_of, find_phrases
from groundtell.datamodules.readers.captions.references import References
from groundtell.datamodules.readers.predictions.boxed import BoxedSentence
from groundtell.datamodules.readers.predictions.conventions import Convention, is_impossible
from groundtell.datamodules.readers.predictions.formats import Predictions
from groundtell.datamodules.records import Problems
from groundtell.errors import InputError, examples
from groundtell.metrics.boxes.entries import Entry
from groundtell.metrics.boxes.misses import Judge, JudgedImage
from groundtell.metrics.phrases import TruePhrases, padded_boxes
from groundtell.reports.sentences import BoxedText
from groundtell.tasks.score.groundings import named_words, score_entries
from groundtell.tasks.score.placing import require_fitting_scale
from groundtell.tasks.score.results import Scored
from groundtell.tasks.score.settings import Settings
from groundtell.text import split_words
from groundtell.text.lemmas import ClassMatcher

log = logging.getLogger(__name__)
_IMAGES_AT_ONCE = 32
_Boxes = Sequence[Sequence[float]]


def _boxed_phrases(scored: Scored, references: References, path: str) -> dict[str, list[Phrase]]:
    if references.phrases is None:
        raise InputError(f"{path}: is a corpus of version 1, without phrases. Prepare it again.")
    if not any((found := {key: references.phrases[key] for key in scored.keys}).values()):
        raise InputError(
            f"{path}: has no ground-truth boxes for these images. Give Flickr30k Entities, or a "
            "corpus prepared with boxes."
        )
    return found


def _score(
    scored: Scored,
    references: References,
    phrases: Mapping[str, list[Phrase]],
    answers: Mapping[str, list[_Boxes]],
) -> None:
    judge = Judge(references.classes)
    for start in range(0, len(scored.keys), _IMAGES_AT_ONCE):
        keys = scored.keys[start : start + _IMAGES_AT_ONCE]
        truth, captions = (
            TruePhrases([phrases[k] for k in keys]),
            [references.captions[k] for k in keys],
        )
        ranked = padded_boxes([boxes for key in keys for boxes in answers[key]])
        ids = [references.ids[key] for key in keys]
        scored.ratios.set(ids, truth.counts(truth.hits(ranked), by_type=True))
        for key, own in zip(keys, judge(truth, captions, ranked[:, 0]), strict=True):
            texts = [caption.text for caption in references.captions[key]]
            size = references.sizes.get(key)
            scored.judged.append(JudgedImage(references.ids[key], size, texts, own))
    scored.scores |= scored.ratios.scores()


def score_ranked(
    scored: Scored, predictions: Predictions, references: References, settings: Settings
) -> None:
    """MDETR compares its boxes with the ground truth as its file writes it."""
    phrases = _boxed_phrases(scored, references, settings.references)
    answers: dict[str, list[_Boxes]] = {}
    for key in scored.keys:
        sentences = predictions.ranked.get(key, {})
        for k in sorted({*sentences, *(phrase.caption for phrase in phrases[key])}):
            due = sum(phrase.caption == k for phrase in phrases[key])
            if len(sentences.get(k, ())) != due:
                raise InputError(
                    f"{settings.predictions}, image {references.ids[key]}, sentence {k}: has "
                    f"boxes for {len(sentences.get(k, ()))} phrases, but the references box {due}. "
                    "Give a list for each boxed phrase, and count sentences from 0."
                )
        answers[key] = [
            [[value - references.first_pixel for value in box] for box in boxes]
            for k in sorted(sentences)
            for boxes in sentences[k]
        ]
    _score(scored, references, phrases, answers)


class _Answer(NamedTuple):
    """A system's phrase, placed among its sentence's words."""

    place: str  # in the file
    start: int
    stop: int
    boxes: tuple[Box, ...]  # in pixels
    drawn: BoxedText


def _answers(
    sentence: BoxedSentence, convention: Convention, size: tuple[int, int] | None
) -> list[_Answer]:
    found, words = [], split_words(sentence.text)
    stops = find_phrases([phrase.text for phrase in sentence.phrases], words, "ptb")
    with Problems(for_scoring=True).at(sentence.place):
        for (text, start, boxes, drawn), stop in zip(sentence.phrases, stops, strict=True):
            if start is not None:
                there = sentence.text[start : start + len(text)].lower() == text.lower()
                stop = len(split_words(sentence.text[: start + len(text)])) if there else None
            if not stop:
                raise InputError(
                    f'the place of the phrase "{text[:60]}" in its caption is unclear. Copy it '
                    "from the caption, and give its first character's number, from 0, as start."
                )
            own, each = (
                tuple(_in_pixels(box, convention, sentence.size or size) for box in listed)
                for listed in (boxes, drawn)
            )
            first = stop - len(split_words(text))
            found.append(_Answer(sentence.place, first, stop, own, BoxedText(text, each)))
    return found


def _in_pixels(values: list[float], convention: Convention, size: tuple[int, int] | None) -> Box:
    if is_impossible(box := convention.in_pixels(values, size), size):
        raise InputError(
            f"its box {values} is inside out, or far outside the picture, as "
            f"box_format={convention.order} box_scale={convention.scale}. Check these two keys."
        )
    return box


def _boxes_of(answers: Sequence[_Answer], start: int | None, stop: int) -> tuple[Box, ...]:
    """Those of the phrase that ends at `stop`. If several do, of the one that begins at `start`."""
    fitting = [answer for answer in answers if answer.stop == stop]
    fitting = [answer for answer in fitting if answer.start == start] or fitting
    if other := next((answer for answer in fitting if answer.boxes != fitting[0].boxes), None):
        raise InputError(
            f"{other.place}: has a second answer for the phrase that ends at word {stop} of its "
            "caption, with other boxes. Keep one, and rank several boxes under `boxes`."
        )
    return fitting[0].boxes if fitting else ()


def score_boxed(
    scored: Scored, predictions: Predictions, references: References, settings: Settings
) -> None:
    """The plain format: F1 for generated captions, and recall and box accuracy for given ones."""
    sentences = [(key, own) for key in scored.keys for own in predictions.boxed.get(key, ())]
    convention = Convention()  # that of large models' outputs, once they are placed
    if not predictions.outputs and (stated := settings.convention()):
        numbers = [v for _, own in sentences for p in own.phrases for box in p.boxes for v in box]
        require_fitting_scale(convention := stated, numbers, settings.predictions)
    match, written = ClassMatcher(references.classes), dict[str, list[Entry]]()
    given: dict[tuple[str, str], list[_Answer]] = {}  # by the image's key and the caption's words
    for key, sentence in sentences:
        answers = _answers(sentence, convention, references.sizes.get(key))
        words = split_words(sentence.text)
        if sentence.given:
            given.setdefault((key, " ".join(words)), []).extend(answers)
        else:  # a phrase stands for its last word
            stops = sorted({answer.stop for answer in answers})
            boxed = [
                (s - 1, words[s - 1], b[0]) for s in stops if (b := _boxes_of(answers, None, s))
            ]
            written[references.ids[key]] = [named_words(boxed, match, references.classes)]
            scored.boxed[key] = [own.drawn for own in sorted(answers, key=lambda a: a.stop)]

    truth = {references.ids[key]: references.captions[key] for key in scored.keys}
    annotated = not written or score_entries(scored, False, truth, written)
    if given:
        entries = _score_given(scored, references, given, settings)
        annotated &= score_entries(scored, True, truth, entries)
    if not annotated:
        log.warning(
            "No box accuracy or F1: %s has no boxed words with classes. A corpus has them.",
            settings.references,
        )


def _score_given(
    scored: Scored,
    references: References,
    given: Mapping[tuple[str, str], list[_Answer]],
    settings: Settings,
) -> dict[str, list[Entry]]:
    """Scores the phrases, and returns the annotated words' boxes."""
    phrases = _boxed_phrases(scored, references, settings.references)
    answers, entries, absent = dict[str, list[_Boxes]](), dict[str, list[Entry]](), []
    for key, image in zip(scored.keys, scored.ids, strict=True):
        captions = references.captions[key]
        own = [given.get((key, " ".join(split_words(caption.text))), []) for caption in captions]
        answers[key] = []
        for k, start, stop, *_ in phrases[key]:
            answers[key].append(boxes := _boxes_at(own[k], captions[k], start, stop))
            if not boxes:
                absent.append(" ".join(captions[k].tokens[start:stop]))
        entries[image] = [
            _entry(own[k], caption, {p.stop: p.start for p in phrases[key] if p.caption == k})
            for k, caption in enumerate(captions)
        ]
    if not any(boxes for own_answers in answers.values() for boxes in own_answers):
        raise InputError(
            f"{settings.predictions}: answers none of the references' phrases. A given caption "
            "must have the words of a reference; leave out `given` for one that the system wrote."
        )
    if absent:
        log.warning(
            "%d phrases have no box, and count as misses: %s", len(absent), examples(absent)
        )
    _score(scored, references, phrases, answers)
    return entries


def _boxes_at(
    answers: Sequence[_Answer], caption: Reference, start: int, stop: int
) -> tuple[Box, ...]:
    """`start` and `stop` count the reference's tokens, punctuation included."""
    return _boxes_of(answers, end_of(caption.text, start, "ptb"), end_of(caption.text, stop, "ptb"))


def _entry(answers: Sequence[_Answer], caption: Reference, starts: Mapping[int, int]) -> Entry:
    """`starts` says where the phrase begins that has each `stop`."""
    boxed = {
        at: list(boxes[0])
        for at, *_ in caption.annotations
        if (boxes := _boxes_at(answers, caption, starts.get(at + 1, at), at + 1))
    }
    return Entry(clss=[], idx_in_sent=[*boxed], bbox=[*boxed.values()])
