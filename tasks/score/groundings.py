"""task=score for single words: box accuracy and F1."""

import logging
from collections.abc import Collection, Iterable, Mapping, Sequence
from itertools import product
from typing import Literal

from groundtell.data.info import Reference
from groundtell.datamodules.readers.boxes.columns import four_numbers
from groundtell.datamodules.readers.captions.references import References
from groundtell.datamodules.readers.predictions.boxed import PointedSentence
from groundtell.datamodules.readers.predictions.formats import Predictions
from groundtell.errors import InputError, examples
from groundtell.metrics.boxes.entries import Entry, Submission
from groundtell.metrics.score import percent
from groundtell.reports.sentences import BoxedText
from groundtell.tasks.score.results import Scored
from groundtell.tasks.score.settings import Settings
from groundtell.text import split_words
from groundtell.text.lemmas import ClassMatcher
from groundtell.text.words import without_markers, word_at

log = logging.getLogger(__name__)
_LEAST_CLASSES = 0.95  # the share of the split's classes that the submitted images must have


def score_entries(
    scored: Scored,
    given: bool,
    truth: Mapping[str, Sequence[Reference]],
    entries: Mapping[str, list[Entry]],
) -> bool:
    """Adds box accuracy for `given` sentences, or else F1. False if no word is annotated."""
    submission = Submission(truth, entries)
    found = submission.box_accuracy() if given else submission.f1()
    scored.scores |= percent(found.overall)
    scored.per_class |= found.per_class
    scored.trials |= found.trials
    return bool(found.overall)


def named_words(
    boxed: Iterable[tuple[int, str, Sequence[float]]], match: ClassMatcher, classes: Sequence[str]
) -> Entry:
    """From a generated sentence's words with their places and boxes: those that name a class."""
    named = [(at, kind, box) for at, word, box in boxed if (kind := match(word)) >= 0]
    return Entry(
        clss=[classes[kind] for _, kind, _ in named],
        idx_in_sent=[at for at, _, _ in named],
        bbox=[list(box) for _, _, box in named],
    )


def score_pointed_captions(
    scored: Scored, predictions: Predictions, references: References, settings: Settings
) -> None:
    """F1 for the output of task=caption."""
    match, entries = ClassMatcher(references.classes), {}
    for key in scored.keys:
        words, boxes = predictions.pointed_captions.get(key, ([], []))
        boxed = [(at, words[at], box) for at, box in enumerate(boxes) if box]
        entries[references.ids[key]] = [entry := named_words(boxed, match, references.classes)]
        named = zip(entry["idx_in_sent"], entry["bbox"], strict=True)
        scored.boxed[key] = [BoxedText(words[at], [four_numbers(box)]) for at, box in named]
    truth = {references.ids[key]: references.captions[key] for key in scored.keys}
    if not score_entries(scored, False, truth, entries):
        log.warning("No F1: %s has no boxed words with classes.", settings.references)


def score_groundings(
    scored: Scored, predictions: Predictions, references: References, settings: Settings
) -> None:
    """The official submission, or the output of task=ground."""
    path, scope = settings.predictions, scored.keys
    truth = {references.ids[key]: references.captions[key] for key in scope}
    submitted, mode = predictions.groundings, settings.mode
    if predictions.sentences:
        submitted, mode = _given_sentences(predictions, references, scope, settings), "given"
    entries = {references.ids[key]: submitted[key] for key in scope if key in predictions.ids}
    if mode == "auto":
        if all(len(truth[image]) == 1 for image in entries):
            raise InputError(
                f"{path}: with one reference caption per image, its entries could be for either "
                "kind of sentence. Add mode=given or mode=generated."
            )
        single = sum(len(sentences) == 1 for sentences in entries.values())
        mode = "generated" if 2 * single > sum(map(bool, entries.values())) else "given"
    for image in (image for image, sentences in entries.items() if not sentences):
        count = len(truth[image]) if mode == "given" else 1
        entries[image] = [Entry(clss=[], idx_in_sent=[], bbox=[])] * count
    for image, sentences in entries.items():
        for entry in sentences:
            _check_entry(entry, mode, f"{path}, image {image}")
    if mode == "generated":
        _require_the_splits_classes(truth, entries, path)
    try:
        annotated = score_entries(scored, mode == "given", truth, entries)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    if not annotated:
        raise InputError(
            f"{settings.references}: has no annotated words for these images. Give official "
            "grounding references, or a corpus prepared with boxes."
        )


def _check_entry(entry: Entry, mode: str, place: str) -> None:
    key: Literal["idx_in_sent", "clss"] = "idx_in_sent" if mode == "given" else "clss"
    if len(entry[key]) != len(entry["bbox"]):
        raise InputError(f"{place}: {mode} sentences need {key}. Add it.")
    boxes: dict[int, list[float]] = {}
    for at, box in zip(entry["idx_in_sent"], entry["bbox"], strict=False):
        if mode == "given" and boxes.setdefault(at, box) != box:
            raise InputError(f"{place}: word {at} of a sentence has two boxes. Keep one.")


def _require_the_splits_classes(
    truth: Mapping[str, Sequence[Reference]], submitted: Collection[str], path: str
) -> None:
    """The official F1 divides by the number of classes in the submitted images, so it rises when
    images are left out, although their words count as misses."""
    some, every = (
        len({word.name for image in images for own in truth[image] for word in own.annotations})
        for images in (submitted, truth)
    )
    if some < _LEAST_CLASSES * every:
        raise InputError(
            f"{path}: lacks {len(truth) - len(submitted):,} of the {len(truth):,} images, and with "
            f"them {every - some} of the {every} classes, which would raise F1. Give an entry for "
            "each, if need be without boxes. To score only the predicted images, add partial=true."
        )


def _given_sentences(
    predictions: Predictions, references: References, scope: Sequence[str], settings: Settings
) -> dict[str, list[Entry]]:
    """The output of task=ground, as an entry for each reference caption."""
    keys = [key for key in scope if key in predictions.sentences]
    found = {
        k: [_pointed(c, predictions.sentences[k]) for c in references.captions[k]] for k in keys
    }
    annotated = [
        (caption, entry)
        for key in keys
        for caption, entry in zip(references.captions[key], found[key], strict=True)
        if caption.annotations
    ]
    absent = [caption.text for caption, entry in annotated if not entry["bbox"]]
    if len(absent) == len(annotated) or settings.mode == "generated":
        raise InputError(
            f"{settings.predictions}: is the output of task=ground, whose sentences were given, "
            "so it has no caption scores. Its boxes are scored with mode=given, against "
            "references that have ground-truth boxes for the same sentences."
        )
    if absent:
        log.warning(
            "%d annotated references were not grounded, and count as misses: %s",
            len(absent),
            examples(absent, 2),
        )
    return found


def _pointed(caption: Reference, sentences: Mapping[str, PointedSentence]) -> Entry:
    forms = (caption.text, 0), without_markers(caption.text)
    for (text, gone), tokenizer in product(forms, ("ptb", "neuraltalk")):
        words = split_words(text, tokenizer)
        if own := sentences.get(" ".join(words)):
            kept = (w for w in caption.annotations if 0 <= w.position - gone <= text.count(" "))
            places = ((w, word_at(text, w.position - gone, tokenizer)) for w in kept)
            boxed = [(w, box) for w, at in places if at < len(own.boxes) and (box := own.boxes[at])]
            return Entry(
                clss=[word.name for word, _ in boxed],
                idx_in_sent=[word.position for word, _ in boxed],
                bbox=[box for _, box in boxed],
            )
    return Entry(clss=[], idx_in_sent=[], bbox=[])
