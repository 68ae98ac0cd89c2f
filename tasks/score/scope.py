"""Which images task=score scores: the split that was predicted, and all of it."""

import logging
from collections import Counter
from dataclasses import dataclass

from groundtell.data.info import SPLITS
from groundtell.datamodules.readers.captions.references import References, read_references
from groundtell.datamodules.readers.captions.rows import CaptionOptions
from groundtell.datamodules.readers.predictions.formats import Predictions, read_predictions
from groundtell.datamodules.readers.splits import read_split_lists
from groundtell.errors import InputError, examples
from groundtell.storage.files import existing
from groundtell.tasks.score.settings import Settings

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Scope:
    """Images go by the references' keys."""

    split: str | None  # None if the references have no splits, and so are all one
    whole: list[str]  # the split's images that have references
    keys: list[str]  # those that are scored
    missing: list[str]  # those that have something to score, but no prediction


def read_inputs(settings: Settings) -> tuple[Predictions, References]:
    """Both by the references' keys."""
    problems = settings.problems()
    predictions = read_predictions(
        existing(settings.predictions, "predictions"),
        settings.mode == "given",
        settings.prediction_column,
        settings.built_preset(),
        existing(settings.questions, "questions") if settings.questions else None,
        knows_convention=settings.convention() is not None,
    )
    path = existing(settings.references, "references")
    references = read_references(path, CaptionOptions.of(settings))
    # Flickr30k Entities' folder holds its split lists.
    has_lists = not references.splits and all((path / f"{s}.txt").is_file() for s in SPLITS)
    if settings.splits or has_lists:
        lists = existing(settings.splits or path, "splits")
        listed, splits = read_split_lists(lists, problems)
        pairs = problems.join(references.names, listed.names, lists, "splits").pairs
        references.splits = {pairs.get(key, f"{key}//"): split for key, split in splits.items()}
    wholes = (
        [key for key, own in references.splits.items() if own == split]
        for split in ([settings.split] if settings.split else SPLITS)
    )
    joined = problems.join(
        references.names, predictions.id_index.names, settings.predictions, "predictions", wholes
    )
    return predictions.rekeyed(joined.pairs), references


def scope_of(predictions: Predictions, references: References, settings: Settings) -> Scope:
    """Leaving out the images that a system failed on must not raise its score."""
    split = _split(predictions, references, settings)
    splits = references.splits
    whole = [key for key in references.captions if not splits or splits.get(key, "") == split]
    _require_some(predictions, references, whole, settings)
    missing = [
        key for key in whole if key not in predictions.ids and _is_due(key, predictions, references)
    ]
    if missing and settings.partial:
        return Scope(split, whole, [key for key in whole if key in predictions.ids], missing)
    if missing and not (predictions.groundings or predictions.sentences):  # there they are misses
        of = f"the {split} split" if split else settings.references
        narrow = "" if split else ", or say which images are the split with splits="
        raise InputError(
            f"{settings.predictions}: lacks {len(missing):,} of the {len(whole):,} images of {of} "
            f"({examples(references.ids[key] for key in missing)}). Give a row for each, if need "
            f"be with an empty caption or no boxes{narrow}. To score only the predicted images, "
            "add partial=true."
        )
    return Scope(split, whole, whole, missing)


def _split(predictions: Predictions, references: References, settings: Settings) -> str | None:
    splits = references.splits
    if settings.split and not splits:
        raise InputError(f"{settings.references}: has no splits. Add splits=, or drop split=.")
    counts = Counter(splits[k] for k in predictions.ids if k in splits and k in references.ids)
    if len(counts) > 1 and not settings.split:
        listed = ", ".join(f"{counts[split]:,} in {split}" for split in SPLITS if split in counts)
        raise InputError(
            f"{settings.predictions}: its images lie in several splits ({listed}). Choose one "
            "with split=."
        )
    return settings.split or next(iter(counts), None)


def _require_some(
    predictions: Predictions, references: References, whole: list[str], settings: Settings
) -> None:
    if not predictions.ids.keys().isdisjoint(whole):
        return
    without_captions = references.splits.keys() - references.ids.keys()
    if predictions.ids.keys() <= without_captions and not settings.splits:
        raise InputError(
            f"{settings.references}: has no captions of the predicted images. Give references "
            "that have some."
        )
    expected = (references.ids[key] for key in whole or references.ids)
    raise InputError(
        f"{settings.predictions}: none of its images ({examples(predictions.ids.values())}) is "
        f"among the references ({examples(expected)}). Give the matching references= and split=."
    )


def _is_due(key: str, predictions: Predictions, references: References) -> bool:
    """A system that is only given sentences has nothing to answer for an image without boxes."""
    if predictions.captions or predictions.groundings:
        return True
    annotated = any(caption.annotations for caption in references.captions[key])
    return annotated or bool(references.phrases and references.phrases[key])


def coverage(
    predictions: Predictions, references: References, scope: Scope, partial: bool
) -> dict[str, list[str]]:
    """The ids that do not pair up one to one, for coverage.json. Each kind is logged."""
    inside, ids = set(scope.whole), predictions.ids
    kinds = {
        "missing": (
            [references.ids[key] for key in scope.missing],
            f"have no prediction, and {'are not scored' if partial else 'count as misses'}",
        ),
        "extra": (
            [name for key, name in ids.items() if key not in inside],
            "have a prediction but no references in the split, and are not scored",
        ),
        "repeated": (
            list(dict.fromkeys(predictions.repeated)),
            "have the same prediction twice, which counts once",
        ),
        "empty": (
            [ids[key] for key, text in predictions.captions.items() if not text],
            "have an empty caption, which is scored as it is",
        ),
    }
    for kind, (images, meaning) in kinds.items():
        if images:
            log.warning("%d %s images %s: %s", len(images), kind, meaning, examples(images))
    return {kind: images for kind, (images, _) in kinds.items()}
