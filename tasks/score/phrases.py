"""task=score for phrases: MDETR's ranked boxes, and any system's captions with boxes."""

import logging
from collections.abc import Mapping, Sequence
from typing import Any

from groundtell.data.info import Box, Phrase, Reference
from groundtell.data.phrases import end_of, find_phrases
from groundtell.datamodules.readers.captions.references import References
from groundtell.datamodules.readers.predictions.boxed import BoxedSentence, Convention
from groundtell.datamodules.readers.predictions.formats import Predictions
from groundtell.datamodules.records import Problems
from groundtell.errors import InputError, examples
from groundtell.metrics.boxes.misses import Judge, JudgedImage
from groundtell.metrics.grounding import Entry
from groundtell.metrics.phrases import TruePhrases, padded_boxes
from groundtell.tasks.score.groundings import score_entries
from groundtell.tasks.score.results import Scored
from groundtell.text import split_words
from groundtell.text.lemmas import ClassMatcher

log = logging.getLogger(__name__)
_IMAGES_AT_ONCE = 32
_Boxes = Sequence[Sequence[float]]


def _true_phrases(scored: Scored, references: References, path: str) -> dict[str, list[Phrase]]:
    if references.phrases is None:
        raise InputError(f"{path}: is a corpus of version 1, without phrases. Prepare it again.")
    if not any((found := {key: references.phrases[key] for key in scored.keys}).values()):
        raise InputError(
            f"{path}: has no true boxes for these images. Give Flickr30k Entities, or a corpus "
            "prepared with boxes."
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
    scored: Scored, predictions: Predictions, references: References, config: dict[str, Any]
) -> None:
    """MDETR compares its boxes with the true ones as their file writes them."""
    phrases = _true_phrases(scored, references, config["references"])
    answers: dict[str, list[_Boxes]] = {}
    for key in scored.keys:
        sentences = predictions.ranked[key]
        for k in sorted({*sentences, *(phrase.caption for phrase in phrases[key])}):
            due = sum(phrase.caption == k for phrase in phrases[key])
            if len(sentences.get(k, ())) != due:
                raise InputError(
                    f"{config['predictions']}, image {references.ids[key]}, sentence {k}: has "
                    f"boxes for {len(sentences.get(k, ()))} phrases, but the references box {due}. "
                    "Give a list for each boxed phrase, and count sentences from 0."
                )
        answers[key] = [
            [[value - references.first_pixel for value in box] for box in boxes]
            for k in sorted(sentences)
            for boxes in sentences[k]
        ]
    _score(scored, references, phrases, answers)


class _Placed:
    """A system's sentence, with each phrase's boxes under the word at which the phrase ends."""

    def __init__(
        self, sentence: BoxedSentence, convention: Convention, size: tuple[int, int] | None
    ) -> None:
        self.words, self.given = split_words(sentence.text), sentence.given
        self.boxes: dict[int, list[Box]] = {}
        ends = find_phrases([phrase.text for phrase in sentence.phrases], self.words, "ptb")
        with Problems(for_scoring=True).at(sentence.place):
            for (text, start, boxes), end in zip(sentence.phrases, ends, strict=True):
                if start is not None:
                    there = sentence.text[start : start + len(text)].lower() == text.lower()
                    end = len(split_words(sentence.text[: start + len(text)])) if there else None
                if not end:
                    raise InputError(
                        f'the place of the phrase "{text[:60]}" in its caption is unclear. Copy it '
                        "from the caption, and give its first character's number, from 0, as start."
                    )
                own = [convention.in_pixels(box, sentence.size or size) for box in boxes]
                self.boxes.setdefault(end, own)


def score_boxed(
    scored: Scored, predictions: Predictions, references: References, config: dict[str, Any]
) -> None:
    convention = Convention(config["box_format"], config["box_scale"])
    if convention.takes_shares_for_more(s for key in scored.keys for s in predictions.boxed[key]):
        raise InputError(
            f"{config['predictions']}: all its boxes lie between 0 and 1, which as "
            f"box_scale={convention.scale} is a picture's corner. Give box_scale=1."
        )
    placed = {
        key: [_Placed(s, convention, references.sizes.get(key)) for s in predictions.boxed[key]]
        for key in scored.keys
    }
    truth = {references.ids[key]: references.captions[key] for key in scored.keys}
    match, scores = ClassMatcher(references.classes), []
    written = {
        references.ids[key]: [_named(sentence, match, references.classes)]
        for key, own in placed.items()
        for sentence in own
        if not sentence.given
    }
    if written:
        scores.append(score_entries(scored, False, truth, written))
    if any(sentence.given for own in placed.values() for sentence in own):
        entries = _score_given(scored, references, placed, config)
        scores.append(score_entries(scored, True, truth, entries))
    if not all(scores):
        log.warning(
            "No box accuracy or F1: %s has no boxed words with classes. A corpus has them.",
            config["references"],
        )


def _named(sentence: _Placed, match: ClassMatcher, classes: Sequence[str]) -> Entry:
    """A phrase stands for its last word, and counts if that names a class."""
    named = [(stop - 1, boxes[0]) for stop, boxes in sorted(sentence.boxes.items()) if boxes]
    named = [(at, box) for at, box in named if match(sentence.words[at]) >= 0]
    return Entry(
        clss=[classes[match(sentence.words[at])] for at, _ in named],
        idx_in_sent=[at for at, _ in named],
        bbox=[list(box) for _, box in named],
    )


def _score_given(
    scored: Scored,
    references: References,
    placed: Mapping[str, list[_Placed]],
    config: dict[str, Any],
) -> dict[str, list[Entry]]:
    """Scores the phrases, and returns the annotated words' boxes."""
    phrases = _true_phrases(scored, references, config["references"])
    answers, entries, absent = dict[str, list[_Boxes]](), {}, []
    for key, sentences in placed.items():
        captions = references.captions[key]
        given = {tuple(s.words): s for s in reversed(sentences) if s.given}
        own = [given.get(tuple(split_words(caption.text))) for caption in captions]
        answers[key] = [
            _boxes_at(own[p.caption], captions[p.caption], p.stop) for p in phrases[key]
        ]
        absent += [
            " ".join(captions[p.caption].tokens[p.start : p.stop])
            for p, found in zip(phrases[key], answers[key], strict=True)
            if not found
        ]
        entries[references.ids[key]] = [*map(_entry, own, captions)]
    if not any(found for own_answers in answers.values() for found in own_answers):
        raise InputError(
            f"{config['predictions']}: answers none of the references' phrases. A given caption "
            "must have the words of a reference; leave out `given` for one that the system wrote."
        )
    if absent:
        log.warning(
            "%d phrases have no box, and count as misses: %s", len(absent), examples(absent)
        )
    _score(scored, references, phrases, answers)
    return entries


def _boxes_at(sentence: _Placed | None, caption: Reference, stop: int) -> list[Box]:
    return sentence.boxes.get(end_of(caption.text, stop, "ptb"), []) if sentence else []


def _entry(sentence: _Placed | None, caption: Reference) -> Entry:
    found = {w.position: _boxes_at(sentence, caption, w.position + 1) for w in caption.annotations}
    boxed = {position: list(boxes[0]) for position, boxes in found.items() if boxes}
    return Entry(clss=[], idx_in_sent=[*boxed], bbox=[*boxed.values()])
