"""task=score for single words: box accuracy and F1."""

import logging
from collections.abc import Mapping, Sequence
from typing import Any

from groundtell.data.info import Reference
from groundtell.datamodules.readers.captions.references import References
from groundtell.datamodules.readers.predictions.formats import PointedSentence, Predictions
from groundtell.errors import InputError, examples
from groundtell.metrics.base import percent
from groundtell.metrics.grounding import BoxAccuracy, Entry, GroundingF1
from groundtell.tasks.score.results import Scored
from groundtell.text import split_words
from groundtell.text.words import word_at

log = logging.getLogger(__name__)


def score_entries(
    scored: Scored,
    given: bool,
    truth: Mapping[str, Sequence[Reference]],
    entries: Mapping[str, list[Entry]],
) -> bool:
    """False if the references have no annotated word."""
    metric = (BoxAccuracy if given else GroundingF1)(truth)
    metric.update(list(entries), list(entries.values()))
    scored.scores |= (scores := percent(metric.compute()))
    scored.per_class |= metric.per_class
    scored.trials |= metric.trials if scores else {}
    return bool(scores)


def score_groundings(
    scored: Scored, predictions: Predictions, references: References, config: dict[str, Any]
) -> None:
    scope = scored.keys
    path, truth = config["predictions"], {references.ids[k]: references.captions[k] for k in scope}
    submitted, mode = predictions.groundings, config["mode"]
    if predictions.sentences:
        submitted, mode = _given_sentences(predictions, references, scope, config), "given"
    entries = {references.ids[k]: submitted[k] for k in scope if k in predictions.ids}
    if mode == "auto":
        if all(len(truth[image]) == 1 for image in entries):
            raise InputError(
                f"{path}: with one reference caption per image, its entries could be for either "
                "kind of sentence. Add mode=given or mode=generated."
            )
        single = sum(len(sentences) == 1 for sentences in entries.values())
        mode = "generated" if 2 * single > len(entries) else "given"
    for image, sentences in entries.items():
        for entry in sentences:
            needed, key = (
                (entry["idx_in_sent"], "idx_in_sent")
                if mode == "given"
                else (entry["clss"], "clss")
            )
            if len(needed) != len(entry["bbox"]):
                raise InputError(f"{path}, image {image}: {mode} sentences need {key}. Add it.")

    try:
        annotated = score_entries(scored, mode == "given", truth, entries)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    if not annotated:
        raise InputError(
            f"{config['references']}: has no annotated words for these images. Give official "
            "grounding references, or a corpus prepared with boxes."
        )


def _given_sentences(
    predictions: Predictions, references: References, scope: Sequence[str], config: dict[str, Any]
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
    if len(absent) == len(annotated) or config["mode"] == "generated":
        raise InputError(
            f"{config['predictions']}: is the output of task=ground, whose sentences were given, "
            "so it has no caption scores. Its boxes are scored with mode=given, against "
            "references that have true boxes for the same sentences."
        )
    if absent:
        log.warning(
            "%d annotated references were not grounded, and count as misses: %s",
            len(absent),
            examples(absent, 2),
        )
    return found


def _pointed(caption: Reference, sentences: Sequence[PointedSentence]) -> Entry:
    for tokenizer in ("ptb", "neuraltalk"):
        words = split_words(caption.text, tokenizer)
        if own := next((sentence for sentence in sentences if sentence.words == words), None):
            places = (
                (w, word_at(caption.text, w.position, tokenizer)) for w in caption.annotations
            )
            boxed = [(word, own.boxes[at]) for word, at in places if at < len(words)]
            return Entry(
                clss=[word.name for word, _ in boxed],
                idx_in_sent=[word.position for word, _ in boxed],
                bbox=[box for _, box in boxed],
            )
    return Entry(clss=[], idx_in_sent=[], bbox=[])
