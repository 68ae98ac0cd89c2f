"""Sets up the extraction of task=prepare: its queries, its projection and its cache."""

import logging
import math
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from groundtell.datamodules.prepare.copies import training_only
from groundtell.datamodules.prepare.extracting import Extraction
from groundtell.datamodules.prepare.words import default_queries
from groundtell.datamodules.readers.boxes.detections import Detections
from groundtell.datamodules.records import CaptionSet, FeatureRow, FeatureSet
from groundtell.errors import InputError
from groundtell.extraction import OwlVitExtractor
from groundtell.extraction.image_encoder import IMAGE_ENCODER
from groundtell.extraction.projection import principal_projection
from groundtell.readers.packed_files import PictureFile
from groundtell.readers.problems import Problems, progress
from groundtell.tasks.inference.extractors import AUTO
from groundtell.tasks.prepare.settings import Settings

log = logging.getLogger(__name__)
_FITTED_PICTURES = 1000  # at most: their regions settle the principal directions


class PictureFeatures:
    """The features that task=prepare extracts. Only training images decide the queries and the
    projections. The cache holds the models' own embeddings, so it serves any projection."""

    def __init__(
        self,
        settings: Settings,
        captions: CaptionSet,
        pictures: Mapping[str, PictureFile],
        boxes: Detections | None,
        problems: Problems,
    ) -> None:
        self.settings, self.captions, self.pictures = settings, captions, pictures
        if not pictures:
            raise InputError(
                f"{settings.images}: none of its pictures has a caption. Check their names."
            )
        cache = Path(settings.cache or f"{settings.out}.cache").expanduser()
        if cache.exists() and not cache.is_dir():
            raise InputError(f"{cache}: is a file, which stays. Give cache= a folder.")
        named = settings.extractor
        if boxes and not named.is_named:
            named = named.model_copy(update={"kind": "roi"})
        # Given word vectors, like a given projection, fix what the features must be.
        encoder = None if settings.word_vectors or named.projection else IMAGE_ENCODER
        self.extractor = extractor = named.build(self._queries, boxes is not None, encoder)
        if settings.word_vectors and extractor.second_encoder:
            raise InputError(
                "word_vectors= would not fit features with an image encoder's part. Leave it out, "
                "so that the vectors are computed, or add extractor.image_encoder=null."
            )
        log.info("Extracted features are kept in %s, which you may delete afterwards.", cache)
        if isinstance(extractor, OwlVitExtractor):
            extractor = replace(extractor, projection=None, image_projection=None)
        self._extraction = Extraction(extractor, problems, boxes, cache, settings.batch_images)
        self.features = FeatureSet(
            f"{extractor.kind} extraction",
            self._rows(),
            len(pictures),
            boxes.label_names if boxes else extractor.label_names(),
            self.extractor.recipe(),
            keys={key: key for key in pictures},
            supervision=["regions"] if boxes and boxes.is_ground_truth else [],
        )

    def fit_projection(self) -> None:
        """Extracts training pictures, unless something else says what space the features are in."""
        named, extractor = self.settings.extractor, self.extractor
        if not named.directions or not isinstance(extractor, OwlVitExtractor):
            return
        fits_detector = not (named.like or named.projection or self.settings.word_vectors)
        is_new = extractor.image_encoder and (not named.like or named.image_encoder != AUTO)
        fits_encoder = is_new and not extractor.image_projection
        if not (fits_detector or fits_encoder):
            return
        keys = [key for key in self._training if key in self.pictures]
        keys = keys[:: math.ceil(len(keys) / _FITTED_PICTURES) or 1]
        # A bad picture that is skipped is listed when the rows are read.
        rows = self._extraction.rows(
            {key: self.pictures[key] for key in keys}, Problems(self.settings.skip_bad)
        )
        shown = progress(rows, "Projection", len(keys))
        halves = [extractor.halves(row.load().features) for row in shown]
        first, second = extractor.projection, extractor.image_projection
        if fits_detector:
            first = principal_projection((half for half, _ in halves), named.directions)
        if fits_encoder:
            second = principal_projection((half for _, half in halves), named.directions)
        extractor.use_projections(first, second)
        self.features.extractor = extractor.recipe()

    @cached_property
    def _training(self) -> list[str]:
        return training_only(self.captions, self.pictures)

    def _queries(self) -> list[str]:
        captions = (c for key in self._training for c in self.captions.images[key].captions)
        sentences = (caption.split(self.captions.tokenizer) for caption in captions)
        return default_queries(progress(sentences, "Nouns"), self.captions.classes or [])

    def _rows(self) -> Iterator[FeatureRow]:
        for row in self._extraction.rows(self.pictures):
            regions = row.load()
            if isinstance(self.extractor, OwlVitExtractor):
                regions = replace(regions, features=self.extractor.project(regions.features))
            yield FeatureRow.ready(row.id, row.place, regions)
