"""task=score for generated captions: the caption metrics and CHAIR."""

import logging
from dataclasses import replace
from pathlib import Path

import numpy as np

from groundtell.datamodules.corpus import Corpus, is_corpus
from groundtell.datamodules.readers.boxes.instances import read_instance_classes
from groundtell.datamodules.readers.captions.references import References
from groundtell.datamodules.readers.pictures import named_pictures
from groundtell.datamodules.readers.predictions.formats import Predictions
from groundtell.errors import InputError, examples
from groundtell.metrics.chair import Chair
from groundtell.metrics.score import percent
from groundtell.metrics.text.references import ReferenceSet
from groundtell.metrics.text.suite import CaptionSuite, Pictures
from groundtell.provenance.conditions import chair_conditions, clip_conditions
from groundtell.storage.files import existing
from groundtell.tasks.score.results import Scored
from groundtell.tasks.score.settings import Settings

log = logging.getLogger(__name__)


def score_captions(
    scored: Scored, predictions: Predictions, references: References, settings: Settings
) -> None:
    texts = ReferenceSet({references.ids[key]: references.texts(key) for key in scored.keys})
    captions = {references.ids[key]: predictions.captions[key] for key in scored.keys}
    suite = CaptionSuite(settings.scorer, **settings.scoring)
    if settings.wants_clipscore:
        results = suite.score(texts, captions, pictures=_pictures(scored, references, settings))
        if refusal := next((line for line in results.missing if line.startswith("CLIP")), None):
            raise InputError(refusal)
        scored.conditions |= clip_conditions(settings.scoring)
    else:
        results = suite.score(texts, captions)
    for line in results.missing:
        log.warning(line)
    if len(captions) == 1:
        log.warning("CIDEr is meaningless for a single image: it would be 0, whatever the caption.")
        del results.overall["cider"], results.per_image["cider"]
    scored.scores = percent(results.overall) | scored.scores
    scored.captions = {key: predictions.captions[key] for key in scored.keys}
    scored.per_image = results.per_image
    scored.bleu_counts = dict(zip(captions, texts.bleu_counts([*captions.values()]), strict=True))


def _pictures(scored: Scored, references: References, settings: Settings) -> Pictures:
    """From images=, or else from a corpus. Every scored image needs one."""
    source = existing(settings.images or settings.references, "images")
    read: Pictures
    if settings.images:
        problems = settings.problems()
        index, files = named_pictures(source, problems)
        pairs = problems.join(references.names, index.names, source, "images").pairs
        by_id = {
            references.ids[pairs[k]]: files[k] for k in files if pairs.get(k) in references.ids
        }
        read, present = (lambda image: by_id[image].read_bytes()), {*by_id}
    elif is_corpus(source):
        corpus = Corpus(source)
        read, present = corpus.picture, {*filter(corpus.has_picture, scored.ids)}
    else:
        raise InputError("CLIPScore needs the pictures. Give their folder as images=.")
    if absent := [image for image in scored.ids if image not in present]:
        raise InputError(
            f"{source}: has no picture of {len(absent):,} of the {len(scored.ids):,} images "
            f"({examples(absent)}), which CLIPScore needs. Give them all as images=."
        )
    return read


def score_chair(
    scored: Scored, predictions: Predictions, references: References, settings: Settings
) -> None:
    assert settings.instances
    chair = Chair(existing(settings.synonyms, "synonyms") if settings.synonyms else None)
    shown = _instances(existing(settings.instances, "instances"), scored, references, settings)
    if unknown := {name for own in shown.values() for name in own} - chair.classes.keys():
        raise InputError(
            f"{settings.instances}: its classes {examples(sorted(unknown))} have no line of "
            "synonyms. Give synonyms=FILE, with a line such as `dog, puppy` for each class."
        )
    end = "_unofficial" if chair.is_variant else ""
    scored.invented = {}
    for key, image in zip(scored.keys, scored.ids, strict=True):
        texts = [caption.text for caption in references.captions[key]] or references.texts(key)
        invented, named = chair.invented(predictions.captions[key], shown[image], texts)
        counts = {f"chair_i{end}": [len(invented), named], f"chair_s{end}": [bool(invented), 1]}
        scored.ratios.set([image], {name: np.c_[own] for name, own in counts.items()})
        if invented:
            scored.invented[image] = invented
    scored.scores |= scored.ratios.scores()
    scored.conditions |= chair_conditions(chair.classes, shown)
    if not (chair.is_variant or chair.has_official_list):
        scored.described = [
            replace(score, label=f"{score.label}, custom word list", note="custom word list")
            if score.name in ("chair_i", "chair_s")
            else score
            for score in scored.described
        ]
    if f"chair_i{end}" not in scored.scores:
        log.warning("No chair_i%s: no caption names an object.", end)


def _instances(
    path: Path, scored: Scored, references: References, settings: Settings
) -> dict[str, set[str]]:
    """The classes that each scored image shows, by its id."""
    shown = read_instance_classes(path, settings.problems(), references.names)
    if absent := [references.ids[key] for key in scored.keys if key not in shown]:
        raise InputError(
            f"{path}: lacks {len(absent)} of the captioned images ({examples(absent)}). Give the "
            "instances of the same split."
        )
    return {references.ids[key]: shown[key] for key in scored.keys}
