"""Reads the files of task=score, and settles which images are scored: the whole predicted split."""

import logging
from collections import Counter
from collections.abc import Mapping
from typing import Any

from groundtell.data.info import SPLITS
from groundtell.data.sentence import GroundedSentence
from groundtell.datamodules.corpus import Corpus, is_corpus
from groundtell.datamodules.readers.boxes.detections import read_instance_classes
from groundtell.datamodules.readers.captions.references import read_references
from groundtell.datamodules.readers.captions.rows import CaptionOptions
from groundtell.datamodules.readers.pictures import named_pictures
from groundtell.datamodules.readers.splits import read_split_lists
from groundtell.errors import InputError, examples
from groundtell.evaluation.readers.predictions import read_predictions
from groundtell.evaluation.references import GroundTruth
from groundtell.metrics.chair import Chair
from groundtell.metrics.text.suite import Pictures
from groundtell.provenance.origin import checked_origin
from groundtell.storage.files import existing
from groundtell.tasks.score.settings import Settings

log = logging.getLogger(__name__)


class Inputs:
    """Predictions and references, joined by their images' names."""

    def __init__(self, settings: Settings, captions_only: bool = False) -> None:
        self.settings, problems = settings, settings.problems()
        options = settings.reading(captions_only)
        self.path = path = existing(settings.references, "references")
        self.references = references = read_references(path, CaptionOptions.of(settings))
        self.predictions = read_predictions(options)  # in the memory that parsing those has freed
        # Flickr30k Entities' folder holds its split lists.
        has_lists = not references.splits and all((path / f"{s}.txt").is_file() for s in SPLITS)
        if settings.splits or has_lists:
            lists = existing(settings.splits or path, "splits")
            listed, splits = read_split_lists(lists, problems)
            pairs = problems.join(references.names, listed.names, lists, "splits").pairs
            references.splits = {pairs.get(key, f"{key}//"): split for key, split in splits.items()}
        wholes = (
            [key for key, split in references.splits.items() if split == chosen]
            for chosen in ([settings.split] if settings.split else SPLITS)
        )
        names, source = self.predictions.id_index.names, settings.predictions
        # The references' key of each predicted image that they know, by its key in the predictions.
        self.pairs = problems.join(references.names, names, source, "predictions", wholes).pairs
        self.ids = {
            k: references.ids[key] for k, key in self.pairs.items() if key in references.ids
        }
        self.split = self._split()  # None if the references have no splits, and so are all one
        splits = references.splits
        # The keys of the split's images that have references, and of those that lack a prediction.
        self.whole = [
            k for k in references.captions if not splits or splits.get(k, "") == self.split
        ]
        self.inside, self.predicted = {*self.whole}, {*self.pairs.values()}
        self._require_some()
        self.missing = [k for k in self.whole if k not in self.predicted and self._is_due(k)]
        self.origin = self._origin()

    def _origin(self) -> dict[str, Any]:
        """The record of the model that wrote the predictions, if groundtell did. Its training
        images are refused as held-out ones."""
        references = self.references
        keys = [key for key in self.whole if key in self.predicted]
        texts = {references.ids[k]: [c.text for c in references.captions[k]] for k in keys}
        source = Corpus(self.path) if is_corpus(self.path) else texts
        origin = checked_origin(self.predictions.reader.path, source, texts, self.split)
        rows = (
            (self.pairs.get(k), row) for k, rows in self.predictions.rows.items() for row in rows
        )
        marked = [row for key, row in rows if row.get("trainedon") is True and key in self.inside]
        if marked and self.split != "train":  # the file may have been copied without its origin
            raise InputError(
                f"{marked[0].place}: its model trained on this image, as on {len(marked):,} of "
                "those to be scored, so they are not held out. Score other images, or a corpus's "
                "training images with split=train."
            )
        return origin

    def _split(self) -> str | None:
        settings, splits = self.settings, self.references.splits
        if settings.split and not splits:
            raise InputError(f"{settings.references}: has no splits. Add splits=, or drop split=.")
        keys = (self.pairs[key] for key in self.ids)
        counts = Counter(splits[key] for key in keys if key in splits)
        if len(counts) > 1 and not settings.split:
            listed = ", ".join(
                f"{counts[split]:,} in {split}" for split in SPLITS if split in counts
            )
            raise InputError(
                f"{settings.predictions}: its images lie in several splits ({listed}). Choose one "
                "with split=."
            )
        return settings.split or next(iter(counts), None)

    def _require_some(self) -> None:
        settings, references, predictions = self.settings, self.references, self.predictions
        if not self.predicted.isdisjoint(self.whole):
            return
        if len(self.pairs) == len(predictions.rows) and not (self.ids or settings.splits):
            raise InputError(
                f"{settings.references}: has no captions of the predicted images. Give references "
                "that have some."
            )
        first, *_ = next(iter(predictions.rows.values()))
        named = examples(map(predictions.id_index.id, predictions.rows))
        expected = examples(references.ids[key] for key in self.whole or references.ids)
        raise InputError(
            f"{settings.predictions}: none of its images ({named}) is among the references "
            f"({expected}). Give the matching references= and split=, or choose the images' column "
            f"with prediction_image_column= from {first.listed_keys}."
        )

    def _is_due(self, key: str) -> bool:
        """A system that is only given sentences need not answer for an image without boxes."""
        references = self.references
        return bool(
            self.predictions.reader.needs_every_image
            or any(caption.annotations for caption in references.captions[key])
            or (references.phrases and references.phrases[references.ids[key]])
        )

    def scored(self) -> GroundTruth:
        """The references of the images to score. Leaving out the images that a system failed on
        must not raise its score."""
        settings, references, missing = self.settings, self.references, self.missing
        if missing and settings.partial:
            return references.ground_truth([key for key in self.whole if key in self.predicted])
        if missing and not self.predictions.reader.counts_missing_images:
            of = f"the {self.split} split" if self.split else settings.references
            narrow = "" if self.split else ", or say which images are the split with splits="
            raise InputError(
                f"{settings.predictions}: lacks {len(missing):,} of the {len(self.whole):,} images "
                f"of {of} ({examples(references.ids[key] for key in missing)}). Give a row for "
                f"each, if need be with an empty caption or no boxes{narrow}. To score only the "
                "predicted images, add partial=true."
            )
        return references.ground_truth(self.whole)

    @property
    def described(self) -> str:
        """The references, and how much of them is scored."""
        images, whole = f"{self.split} images" if self.split else "images", len(self.whole)
        if self.missing and self.settings.partial:
            images = f"{len(self.predicted.intersection(self.whole)):,} of {whole:,} {images}"
        elif self.missing:
            images = (
                f"{whole - len(self.missing):,} of {whole:,} {images} (the rest count as misses)"
            )
        else:
            images = f"{whole:,} {images}"
        return f"{self.path.name}, {images}"

    def coverage(self, captions: Mapping[str, GroundedSentence]) -> dict[str, list[str]]:
        """The ids that do not pair up one to one, for coverage.json. Each kind is logged."""
        inside, predictions = self.inside, self.predictions
        fate = "are not scored" if self.settings.partial else "count as misses"
        kinds = {
            "missing": (
                [self.references.ids[k] for k in self.missing],
                f"have no prediction, and {fate}",
            ),
            "extra": (
                [
                    predictions.id_index.id(k)
                    for k in predictions.rows
                    if self.pairs.get(k) not in inside
                ],
                "have a prediction but no references in the split, and are not scored",
            ),
            "repeated": (
                [*dict.fromkeys(predictions.reader.repeated)],
                "have the same prediction twice, which counts once",
            ),
            "empty": (
                [i for i, s in captions.items() if not s.text and predictions.reader.has_captions],
                "have an empty caption, which is scored as it is",
            ),
        }
        for kind, (images, meaning) in kinds.items():
            if images:
                log.warning("%d %s images %s: %s", len(images), kind, meaning, examples(images))
        return {kind: images for kind, (images, _) in kinds.items()}

    def pictures(self, truth: GroundTruth) -> Pictures:
        """For CLIPScore: from images=, or else from a corpus. Every scored image needs one."""
        settings, references, images = self.settings, self.references, truth.references
        if not settings.wants_clipscore:
            return lambda _: None
        source = existing(settings.images or settings.references, "images")
        read: Pictures
        if settings.images:
            index, files = named_pictures(source, problems := settings.problems())
            pairs = problems.join(references.names, index.names, source, "images").pairs
            by_id = {
                references.ids[pairs[k]]: files[k] for k in files if pairs.get(k) in references.ids
            }
            read, present = (lambda image: by_id[image].read_bytes()), {*by_id}
        elif is_corpus(source):
            corpus = Corpus(source)
            read, present = corpus.picture, {*filter(corpus.has_picture, images)}
        else:
            raise InputError("CLIPScore needs the pictures. Give their folder as images=.")
        if absent := [image for image in images if image not in present]:
            raise InputError(
                f"{source}: has no picture of {len(absent):,} of the {len(images):,} images "
                f"({examples(absent)}), which CLIPScore needs. Give them all as images=."
            )
        return read

    def chair(self, truth: GroundTruth) -> tuple[Chair, dict[str, set[str]]] | None:
        """CHAIR's scorer and the classes that each scored image shows, if instances= is given."""
        settings, ids = self.settings, self.references.ids
        if not settings.instances:
            return None
        chair = Chair(existing(settings.synonyms, "synonyms") if settings.synonyms else None)
        path = existing(settings.instances, "instances")
        by_key = read_instance_classes(path, settings.problems(), self.references.names)
        shown = {
            ids[key]: names for key, names in by_key.items() if ids.get(key) in truth.references
        }
        if absent := [image for image in truth.references if image not in shown]:
            raise InputError(
                f"{path}: lacks {len(absent)} of the captioned images ({examples(absent)}). Give "
                "the instances of the same split."
            )
        if unknown := {name for names in shown.values() for name in names} - chair.classes.keys():
            raise InputError(
                f"{path}: its classes {examples(sorted(unknown))} have no line of synonyms. Give "
                "synonyms=FILE, with a line such as `dog, puppy` for each class."
            )
        return chair, shown
