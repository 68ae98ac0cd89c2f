"""A split's details and conditions as if only some of its images had been scored."""

from collections.abc import Container, Mapping
from typing import TypeVar

import numpy as np

from groundtell.data.info import Reference
from groundtell.errors import InputError
from groundtell.evaluation.details import Details
from groundtell.metrics.boxes.trials import Trials
from groundtell.metrics.text.references import ReferenceSet
from groundtell.provenance import conditions
from groundtell.provenance.record import Digests

T = TypeVar("T")
_WHATEVER_THE_IMAGES = (
    conditions.CLASSES,
    conditions.TOKENISER,
    conditions.CHAIR_WORDS,
    conditions.CLIP_MODEL,
)


def details_of(whole: Details, images: Container[str]) -> Details:
    def some(table: Mapping[str, T]) -> dict[str, T]:
        return {image: value for image, value in table.items() if image in images}

    part = Details(whole.split)
    part.per_image = {metric: some(values) for metric, values in whole.per_image.items()}
    part.bleu_counts, part.references = some(whole.bleu_counts), some(whole.references)
    part.reference_captions = some(whole.reference_captions)
    part.trials, part.ratios = _trials_of(whole.trials, images), _trials_of(whole.ratios, images)
    part.sentences = [sentence for sentence in whole.sentences if sentence.image in images]
    part.best_sentences = [s for s in whole.best_sentences if s.image in images]
    part.judged = [judged for judged in whole.judged if judged.image in images]
    part.gallery = [entry for entry in whole.gallery if entry["image"] in images]
    if "cider" in part.per_image:
        _weigh_ngrams_anew(part, whole)
    return part


def _weigh_ngrams_anew(part: Details, whole: Details) -> None:
    """Computes CIDEr again, as it weighs n-grams by the images that are scored."""
    names = [name for name in part.per_image if name.rpartition("/")[2] == "cider"]
    before = {name: part.per_image.pop(name) for name in names}
    captions = {sentence.image: sentence.text for sentence in part.sentences}
    if len(images := [*before["cider"]]) < 2:
        return
    if not all(image in captions and image in part.reference_captions for image in images):
        raise InputError(
            f"{whole.folder}: did not keep its captions with their references, which CIDEr on "
            "fewer images needs. Score it again, with task=evaluate or task=score."
        )
    references = ReferenceSet({image: part.reference_captions[image] for image in images})
    values = references.score([captions[image] for image in images]).per_image["cider"]
    cider = {image: 100 * value for image, value in zip(images, values, strict=True)}
    # The others are of captions that were decoded otherwise, and not kept.
    part.per_image |= {name: cider for name in names if before[name] == before["cider"]}


def _trials_of(whole: Trials | None, images: Container[str]) -> Trials | None:
    if not whole or not (is_kept := np.array([image in images for image in whole.images])).any():
        return None
    arrays = {}
    for metric, values in whole.by_metric.items():
        if len(values) == 2:  # a ratio, with a column for each image
            arrays[metric] = values[:, is_kept]
        else:
            arrays[metric] = values = values[:, is_kept[values[0]]]
            values[0] = (is_kept.cumsum() - 1)[values[0]]
    return Trials([image for image in whole.images if image in images], whole.classes, arrays)


def conditions_of(details: Details, recorded: Digests) -> Digests:
    """The conditions of scoring, from the references that the details hold. `recorded` are the
    whole split's. A part that was not kept is unknown."""
    texts, judged = details.reference_captions, [*details.judged]
    sentences = {i.image: [Reference(text, []) for text in i.captions] for i in judged}
    phrases = {i.image: [outcome.phrase for outcome in i.phrases] for i in judged}
    computed = {
        conditions.CAPTIONS: conditions.conditions(dict.fromkeys(texts, ()), texts, None, [], ""),
        conditions.BOXES: conditions.conditions(details.references, {}, None, [], ""),
        conditions.PHRASES: conditions.conditions(sentences, {}, phrases, [], ""),
    }
    same = {name: recorded[name] for name in _WHATEVER_THE_IMAGES if name in recorded}
    return same | {name: digests[name] for name, digests in computed.items() if name in digests}
