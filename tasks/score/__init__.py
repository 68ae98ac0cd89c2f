"""task=score: the same scorers for anyone's captions or groundings."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np

from groundtell.data.identity import NameKind
from groundtell.data.info import SPLITS
from groundtell.datamodules.readers.boxes.instances import read_instance_classes
from groundtell.datamodules.readers.captions.references import References, read_references
from groundtell.datamodules.readers.captions.rows import CaptionOptions, CaptionSettings
from groundtell.datamodules.readers.predictions.boxed import BoxOrder
from groundtell.datamodules.readers.predictions.formats import (
    Predictions,
    read_predictions,
)
from groundtell.datamodules.readers.splits import read_split_lists
from groundtell.datamodules.records import Problems
from groundtell.errors import InputError, examples
from groundtell.metrics.base import percent
from groundtell.metrics.captions import ReferenceSet
from groundtell.metrics.chair import Chair
from groundtell.metrics.text.suite import CaptionSuite
from groundtell.reports.scores import score_table, type_table
from groundtell.settings import PathText, RequiredPath, Section, Split
from groundtell.settings.ranges import Range
from groundtell.storage.files import existing, write_json
from groundtell.tasks.score.groundings import score_groundings
from groundtell.tasks.score.phrases import score_boxed, score_ranked
from groundtell.tasks.score.results import Scored
from groundtell.tasks.settings import ScorerSettings
from groundtell.tasks.training.run_folder import refuse_training_folder

log = logging.getLogger(__name__)
Scores = tuple[dict[str, float], dict[str, dict[str, float]]]  # overall, and in detail
_SCALE = Range(
    "pixels, or the number that stands for a picture's far edge, such as 1 or 1000",
    lambda value: value in (None, "pixels") or (type(value) in (int, float) and 0 < value < np.inf),
)


class MatchBy(Section):
    predictions: NameKind | None
    splits: NameKind | None
    instances: NameKind | None


class Settings(CaptionSettings, ScorerSettings):
    predictions: RequiredPath
    references: RequiredPath
    splits: PathText | None
    split: Split | None
    mode: Literal["auto", "given", "generated"]
    box_format: BoxOrder | None
    box_scale: Annotated[Any, _SCALE]
    instances: PathText | None
    synonyms: PathText | None
    name: PathText | None
    match_by: MatchBy
    out: PathText


def run(config: dict[str, Any]) -> None:
    folder = Path(config["out"]).expanduser()
    refuse_training_folder(folder)
    predictions, references = _joined(config)
    _check_keys(predictions, config)
    scope = _scope(predictions, references, config)
    coverage = _coverage(predictions, references, scope)

    official = predictions.groundings or predictions.sentences
    keys = scope if official else [key for key in scope if key in predictions.ids]
    scored = Scored(keys, references)
    if official:
        score_groundings(scored, predictions, references, config)
    if predictions.ranked:
        score_ranked(scored, predictions, references, config)
    if predictions.boxed:
        score_boxed(scored, predictions, references, config)
    if config.get("instances"):
        _score_chair(scored, predictions, references, config)
    if any(key in predictions.captions for key in keys):
        _score_captions(scored, predictions, references, config)

    name = config.get("name") or Path(config["predictions"]).name
    write_json(folder / "coverage.json", coverage, indent=2)
    scored.write(folder, str(name), Path(config["references"]).name)
    print(score_table(scored.scores), *type_table(scored.scores), sep="\n\n")
    print(f"\nSaved: {folder / 'metrics.json'}")


def _check_keys(predictions: Predictions, config: dict[str, Any]) -> None:
    path, stated = config["predictions"], [config.get(k) for k in ("box_format", "box_scale")]
    if predictions.boxed and not all(stated):
        raise InputError(
            f"{path}: systems write boxes in different ways, so say how this one does. Add "
            "box_format=xyxy, yxyx, xywh or cxcywh, and box_scale=pixels, 1, 1000 or the like."
        )
    if any(stated) and not predictions.boxed:
        raise InputError(
            f"{path}: has no captions with phrases, which box_format= and box_scale= are for. "
            "Leave them out."
        )
    if config.get("instances") and not predictions.captions:
        raise InputError(f"{path}: has no generated captions for CHAIR. Leave out instances=.")
    if config.get("synonyms") and not config.get("instances"):
        raise InputError("synonyms= is for CHAIR. Add instances=, or leave it out.")


def _joined(config: dict[str, Any]) -> tuple[Predictions, References]:
    """Both by the references' keys."""
    problems = _problems(config)
    predictions = read_predictions(
        existing(config["predictions"], "predictions"), config["mode"] == "given"
    )
    references = read_references(
        existing(config["references"], "references"), CaptionOptions.of(config)
    )
    if config["splits"]:
        roster, splits = read_split_lists(existing(config["splits"], "splits"), problems)
        pairs = problems.join(references.names, roster.names, config["splits"], "splits").pairs
        references.splits = {pairs.get(key, f"{key}//"): split for key, split in splits.items()}
    wholes = (
        [key for key, own in references.splits.items() if own == split]
        for split in ([config["split"]] if config["split"] else SPLITS)
    )
    joined = problems.join(
        references.names, predictions.roster.names, config["predictions"], "predictions", wholes
    )
    return predictions.rekeyed(joined.pairs), references


def _scope(predictions: Predictions, references: References, config: dict[str, Any]) -> list[str]:
    """The reference images that the predictions should cover."""
    splits = references.splits
    if config["split"] and not splits:
        raise InputError(f"{config['references']}: has no splits. Add splits=, or drop split=.")
    touched = {splits[key] for key in predictions.ids if key in splits and key in references.ids}
    chosen = {config["split"]} if config["split"] else touched
    if len(chosen) > 1:
        log.warning(
            "The predictions span the splits %s. Choose one with split=.", examples(sorted(chosen))
        )
    scope = [key for key in references.captions if not splits or splits.get(key) in chosen]
    if predictions.ids.keys().isdisjoint(scope):
        if (
            all(key in references.splits and key not in references.ids for key in predictions.ids)
            and not config["splits"]
        ):
            raise InputError(
                f"{config['references']}: has no captions of the predicted images. Give "
                "references that have some."
            )
        expected = (references.ids[key] for key in scope or references.ids)
        predicted = predictions.ids.values()
        raise InputError(
            f"{config['predictions']}: none of its images ({examples(predicted)}) "
            f"is among the references ({examples(expected)}). "
            "Give the matching references= and split=."
        )
    return scope


def _coverage(
    predictions: Predictions, references: References, scope: Sequence[str]
) -> dict[str, list[str]]:
    inside = set(scope)
    lists = {
        "missing": [references.ids[key] for key in scope if key not in predictions.ids],
        "extra": [name for key, name in predictions.ids.items() if key not in inside],
        "repeated": list(dict.fromkeys(predictions.repeated)),
        "empty": [
            predictions.ids[k] for k, text in predictions.captions.items() if not text.strip()
        ],
    }
    fate = (
        "count as misses" if predictions.groundings or predictions.sentences else "are not scored"
    )
    meanings = {
        "missing": f"have references but no prediction, and {fate}",
        "extra": "have a prediction but no references, and are not scored",
        "repeated": "are predicted more than once, and the first prediction counts",
        "empty": "have an empty caption, which is scored as it is",
    }
    for kind, images in lists.items():
        if images:
            log.warning("%d %s images %s: %s", len(images), kind, meanings[kind], examples(images))
    return lists


def _score_captions(
    scored: Scored, predictions: Predictions, references: References, config: dict[str, Any]
) -> None:
    keys = [key for key in scored.keys if key in predictions.captions]
    texts = ReferenceSet({references.ids[key]: references.texts(key) for key in keys})
    captions = {references.ids[key]: predictions.captions[key] for key in keys}
    results = CaptionSuite(config["scorer"], **config["scoring"]).score(texts, captions)
    for line in results.missing:
        log.warning(line)
    scored.scores = percent(results.overall) | scored.scores
    scored.per_image = results.per_image
    counts = texts.bleu_counts([*captions.values()])
    scored.bleu_counts = dict(zip(captions, counts, strict=True))


def _score_chair(
    scored: Scored, predictions: Predictions, references: References, config: dict[str, Any]
) -> None:
    path, problems = existing(config["instances"], "instances"), _problems(config)
    chair = Chair(existing(config["synonyms"], "synonyms") if config.get("synonyms") else None)
    shown = read_instance_classes(path, problems, references.names)
    keys = [key for key in scored.keys if key in predictions.captions]
    if absent := [references.ids[key] for key in keys if key not in shown]:
        raise InputError(
            f"{path}: lacks {len(absent)} of the captioned images ({examples(absent)}). Give the "
            "instances of the same split."
        )
    if unknown := {name for key in keys for name in shown[key]} - chair.classes.keys():
        raise InputError(
            f"{path}: its classes {examples(sorted(unknown))} have no line of synonyms. Give "
            "synonyms=FILE, with a line such as `dog, puppy` for each class."
        )
    for key in keys:
        texts = [caption.text for caption in references.captions[key]] or references.texts(key)
        invented, named = chair.invented(predictions.captions[key], shown[key], texts)
        counts = {"chair_i": [len(invented), named], "chair_s": [bool(invented), 1]}
        scored.ratios.set([references.ids[key]], {n: np.c_[own] for n, own in counts.items()})
        scored.invented |= {references.ids[key]: invented} if invented else {}
    scored.scores |= scored.ratios.scores()
    if "chair_i" not in scored.scores:
        log.warning("No chair_i: no caption names an object.")


def _problems(config: dict[str, Any]) -> Problems:
    return Problems(for_scoring=True, match_by=config.get("match_by"))
