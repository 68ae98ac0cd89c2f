"""The regions that task=prepare is given or extracts, with their labels, and the extras."""

import inspect
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Literal

from hydra.utils import get_method

from groundtell.data.boxes import labels_by_overlap
from groundtell.data.identity import IdIndex
from groundtell.data.info import CorpusInfo
from groundtell.data.regions import ImageRegions
from groundtell.data.sizes import require_same_size
from groundtell.data.word_vectors import GlobalWordVectorFile, WordVectorFile, WordVectors
from groundtell.datamodules.prepare.extras import ExtraSource
from groundtell.datamodules.readers.arrays import SUFFIXES
from groundtell.datamodules.readers.boxes.detections import Detections, read_detections
from groundtell.datamodules.readers.captions.entities import holds_entities
from groundtell.datamodules.readers.features.formats import read_features
from groundtell.datamodules.readers.features.projection import has_projection, read_projection
from groundtell.datamodules.readers.names import read_names
from groundtell.datamodules.readers.pictures import named_pictures
from groundtell.datamodules.records import CaptionSet, FeatureSet
from groundtell.errors import InputError
from groundtell.extraction import Extractor, ImageEncoder, OwlVitExtractor, TextEncoder
from groundtell.extraction.projection import unused_columns
from groundtell.readers.archives import holds_files, visible_files
from groundtell.readers.packed_files import PictureFile
from groundtell.readers.problems import Problems
from groundtell.storage.files import existing
from groundtell.tasks.inference.extractors import model_name
from groundtell.tasks.prepare.extraction import PictureFeatures
from groundtell.tasks.prepare.settings import Settings

# What boxes= holds: the boxes of Entities' words, the features' own, boxes to pool, or labels.
BoxesRole = Literal["words", "arrays", "pooling", "labels"]


def boxes_role(settings: Settings) -> BoxesRole | None:
    if not settings.boxes:
        return None
    boxes = existing(settings.boxes, "boxes")
    if visible_files(boxes, SUFFIXES) if boxes.is_dir() else boxes.suffix.lower() == ".npy":
        return "arrays"
    entities = holds_files(boxes) and holds_entities(existing(settings.captions, "captions"))
    if not settings.features and (settings.extractor.pools or not entities):
        return "pooling"
    return "words" if entities else "labels"


class RegionSource:
    """Opens the features or sets up their extraction. Their rows are read later."""

    def __init__(self, settings: Settings, captions: CaptionSet, problems: Problems) -> None:
        self.settings, self.captions, self.problems = settings, captions, problems
        self.role = boxes_role(settings)
        self.pictures: dict[str, PictureFile] = {}  # the wanted ones, by the captions' keys
        self.uncaptioned: list[str] = []
        self.label_names = None
        if settings.label_names:
            self.label_names = read_names(existing(settings.label_names, "label_names"))
        others = self._find_pictures(existing(settings.images, "images")) if settings.images else []
        extracted = None
        if settings.features:
            self.features, extractor = self._stored(settings.features)
        else:
            extracted, self.uncaptioned = self._extracted(), others
            self.features, extractor = extracted.features, extracted.extractor
        if settings.min_score is not None:
            self.features.min_score = settings.min_score
        self._add_labels()
        self.word_vectors = self._word_vectors(extractor)
        encoder = self._image_encoder(extractor)
        self.image_encoder = {"model": encoder.model} if encoder else {}
        self.global_word_vectors = self._global_word_vectors(encoder)
        if extracted:  # last, as it is the first thing that takes long
            extracted.fit_projection()

    def _find_pictures(self, folder: Path) -> list[str]:
        """Returns the names of those that are not wanted."""
        index, files = named_pictures(folder, self.problems)
        ours = self.captions.id_index.names
        pairs = self.problems.join(ours, index.names, folder, "images").pairs
        pairs = {
            key: image for key, image in pairs.items() if self.captions.images[image].is_wanted
        }
        self.pictures = {pairs[key]: path for key, path in files.items() if key in pairs}
        return [path.name for key, path in files.items() if key not in pairs]

    def _stored(self, source: str) -> tuple[FeatureSet, Extractor | None]:
        boxes = self.settings.boxes if self.role == "arrays" else None
        features = read_features(source, existing(boxes, "boxes") if boxes else None)
        features.keys = self._keys_of_rows(features, source)
        if (names := self.label_names) and features.label_count:
            if len(names) - features.label_count not in (0, 1):
                raise InputError(
                    f"{self.settings.label_names}: has {len(names)} names, but the features have "
                    f"{features.label_count} classes and the background. Give the detector's own."
                )
            names = names[-features.label_count :]  # one more is the background, which comes first
        features.label_names = names or features.label_names
        if not (named := self.settings.extractor).is_named:
            return features, None
        settled = named.kind == "roi" or named.projection or named.like
        if not settled and has_projection(Path(source).expanduser()):
            named = named.model_copy(update={"projection": source})
        encoder = self.settings.image_encoder
        extractor = named.build(features.label_names, False, encoder and model_name(encoder))
        features.extractor = extractor.recipe()
        return features, extractor

    def _keys_of_rows(self, features: FeatureSet, source: str) -> dict[str, str]:
        index, images, keys = IdIndex(), self.captions.images.items(), {}
        for name in [row.id for row in features.rows] if features.names is None else features.names:
            with self.problems.at(source):
                keys[name] = index.add(name)
        wholes = [
            [key for key, image in images if image.captions],
            [key for key, image in images if image.is_wanted],
        ]
        ours = self.captions.id_index.names
        pairs = self.problems.join(ours, index.names, source, "features", wholes).pairs
        return {name: pairs[key] for name, key in keys.items() if key in pairs}

    def _extracted(self) -> PictureFeatures:
        if self.role == "arrays":
            raise InputError(
                f"{self.settings.boxes}: box arrays go with features=. Give a COCO file instead."
            )
        boxes = self._detections("boxes") if self.role == "pooling" else None
        return PictureFeatures(self.settings, self.captions, self.pictures, boxes, self.problems)

    def _detections(self, option: Literal["boxes", "detections"]) -> Detections:
        path = existing(getattr(self.settings, option), option)
        detections = read_detections(path, self.problems, self.captions, self.label_names, option)
        if self.captions.images.keys().isdisjoint(detections.images):
            raise InputError(
                f"{path}: has boxes for none of the captioned images. Check its image ids."
            )
        return detections

    def _add_labels(self) -> None:
        if self.role == "labels" and self.settings.detections:
            raise InputError("boxes= and detections= would both label the regions. Give one.")
        if self.role == "labels" or self.settings.detections:
            detections = self._detections("detections" if self.settings.detections else "boxes")
            if self.role == "labels" and detections.is_ground_truth:
                raise InputError(
                    f"{self.settings.boxes}: has ground-truth boxes, and the features have their "
                    "own. Give it as annotations= to score grounding against it, or as "
                    "detections= to label the regions with it, which makes every model supervised."
                )
            self.features.label_names = detections.label_names
            self.features.relabel = partial(_relabel, detections)
            if detections.is_ground_truth:
                self.features.supervision.append("labels")

    def _word_vectors(self, extractor: Extractor | None) -> TextEncoder | WordVectorFile | None:
        if self.settings.word_vectors:
            path = existing(self.settings.word_vectors, "word_vectors")
            return WordVectorFile(path, self._appended_values())
        if encoder := self._text_encoder(extractor):
            encoder.load()  # so that it fails before the features are read, not after
        return encoder

    def _appended_values(self) -> int:
        """The values at the end of a feature that the detector's projection leaves at zero."""
        features = Path(self.settings.features or ".").expanduser()
        if not has_projection(features):
            return 0
        return unused_columns(read_projection(features))

    def _image_encoder(self, extractor: Extractor | None) -> ImageEncoder | None:
        encoder, named = extractor and extractor.second_encoder, self.settings.image_encoder
        if named and extractor and not (encoder and encoder.model == model_name(named)):
            raise InputError(
                f"image_encoder={named} is not the extractor's image encoder. Name the same model."
            )
        return encoder or (ImageEncoder(model_name(named)) if named else None)

    def _global_word_vectors(
        self, encoder: ImageEncoder | None
    ) -> Callable[[CorpusInfo], WordVectors] | None:
        if given := self.settings.global_word_vectors:
            return GlobalWordVectorFile(existing(given, "global_word_vectors"))
        if encoder is None:
            return None
        encoder.load()  # so that it fails before the features are read, not after
        return encoder.word_vectors

    def _text_encoder(self, extractor: Extractor | None) -> TextEncoder | None:
        own = extractor.text_encoder if isinstance(extractor, OwlVitExtractor) else None
        if not (named := self.settings.text_encoder):
            return own
        if extractor:
            if own is None or own.model != model_name(named):
                raise InputError(
                    f"text_encoder={named} is not the model that extracts the regions, so its "
                    "vectors would not fit them. Leave it out."
                )
            return own
        if not has_projection(features := Path(str(self.settings.features)).expanduser()):
            raise InputError(
                f"{features}: has no projection/mean and projection/matrix, which text_encoder= "
                "needs to bring words into the features' space. Add them to the HDF5 file, or "
                "give word_vectors= in its place."
            )
        return TextEncoder(model_name(named), read_projection(features))


def _relabel(detections: Detections, key: str, image: ImageRegions) -> ImageRegions:
    if image.boxes is None:
        raise InputError("its regions have no boxes to match detections with. Give boxes=.")
    require_same_size(image.size, detections.sizes.get(key), "in the boxes that label it")
    boxes, labels, _ = detections.arrays(key)
    return replace(image, labels=labels_by_overlap(image.boxes, boxes, labels))


def extras_of(settings: Settings) -> list[ExtraSource]:
    extras = []
    for name, node in settings.extras.items():
        if not node:
            continue
        if not name.isidentifier() or "_target_" not in node:
            raise InputError(
                f"extras.{name}: needs a name of letters, digits and _, and its reader as _target_."
            )
        arguments = {key: value for key, value in node.items() if key != "_target_"}
        try:
            read = get_method(node["_target_"])
            inspect.signature(read).bind(**arguments)
        except (ImportError, ValueError, TypeError) as error:
            reason = str(error).splitlines()[0].rstrip(":")
            raise InputError(
                f"extras.{name}: {node['_target_']} cannot be called ({reason}). Correct it."
            ) from None
        extras.append(ExtraSource(name, partial(read, **arguments)))
    return extras
