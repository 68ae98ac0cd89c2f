"""The keys under `extractor`, and the extractor that they describe."""

from collections.abc import Callable, Sequence
from dataclasses import fields
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import model_validator

from groundtell.data.info import CorpusInfo
from groundtell.datamodules.corpus import Corpus, is_corpus
from groundtell.datamodules.prepare.words import default_queries
from groundtell.datamodules.readers.features.projection import has_projection, read_projection
from groundtell.datamodules.readers.names import read_names
from groundtell.errors import InputError
from groundtell.extraction import KINDS, Extractor, OwlVitExtractor, from_recipe
from groundtell.extraction.extractor import RegionCount, Resolution
from groundtell.extraction.image_encoder import IMAGE_ENCODER
from groundtell.extraction.owlvit import unknown_projection
from groundtell.extraction.towers import Precision
from groundtell.settings import PathText, Section, Share, Whole
from groundtell.storage.checkpoint import KEY, read_checkpoint
from groundtell.storage.files import existing

AUTO = "auto"


def model_name(given: str) -> str:
    """A hub's name as it is, and a folder by a path that holds from anywhere."""
    folder = Path(given).expanduser()
    return str(folder.resolve()) if folder.is_dir() else given


def _is_folder(name: str | None) -> bool:
    return name is not None and Path(name).expanduser().is_dir()


def stored_recipe(given: str) -> dict[str, Any]:
    """The extractor's recipe in a corpus, a checkpoint, a run folder or an export."""
    if (path := existing(given, "extractor.like")).is_file() and is_corpus(path):
        recipe = Corpus(path).info.extractor
    else:
        remedy = "Give extractor.like= a checkpoint, a run folder, an export or a corpus"
        recipe = read_checkpoint(path, remedy)[KEY]["corpus"].get("extractor")
    if not recipe:
        raise InputError(
            f"{path}: its features came from a file, so it records no extractor. Name the one that "
            "made them (extractor=owlvit or roi, with its settings) in the place of extractor.like."
        )
    return dict(recipe)


class ExtractorSettings(Section, extra="forbid"):
    """The keys under `extractor`. None leaves a key to the extractor's default. Any key but
    `precision` names an extractor, which is OWL-ViT unless `kind` or `like` says otherwise."""

    kind: Literal["owlvit", "roi"] | None = None
    """By default the checkpoint's; at task=prepare owlvit, or roi beside boxes=."""
    like: PathText | None = None
    """A checkpoint, run or corpus whose extractor to use, so that its models fit."""
    resolution: Resolution | None = None
    """The side of the square that a picture is resized to."""
    regions: RegionCount | None = None
    """The most regions to keep of a picture."""
    model: PathText | None = None
    """An OWL-ViT, by its name on the hub or its folder."""
    nms_iou: Share | None = None
    """A box that overlaps a better one by more is dropped."""
    queries: PathText | None = None
    """A file of the names to detect; by default the training captions' nouns."""
    projection: PathText | None = None
    """HDF5 or .npz with mean and matrix; by default fitted to the training regions."""
    image_encoder: PathText | None = AUTO
    """The SigLIP beside OWL-ViT, or null; by default SigLIP 2, or the checkpoint's."""
    image_projection: PathText | None = None
    """As projection, for the image encoder's embeddings of the regions."""
    directions: Whole = 128
    """The principal directions that a fitted projection keeps; 0 for no projection."""
    precision: Precision | None = None
    """Of the models' products; by default the checkpoint's, or else the device's fastest."""
    backbone: PathText | None = None
    """The CNN whose last feature map is pooled."""
    detector: PathText | None = None
    """The DETR that finds the boxes to pool; a stated null if they are given."""
    detector_resolution: Resolution | None = None
    """The side of the square that the DETR sees."""
    min_score: Share | None = None
    """The DETR's boxes must score above it, but for the best."""

    @model_validator(mode="after")
    def _of_one_kind(self) -> Self:
        if not self.like:
            self._require_keys_of(self.kind or "owlvit")
        return self

    def _require_keys_of(self, kind: str) -> None:
        taken = {"kind", "like", "precision", *(field.name for field in fields(KINDS[kind]))}
        if kind == "owlvit" and not self.like:
            taken.add("directions")
        if foreign := sorted(self._stated().keys() - taken):
            named = f"extractor.like={self.like}" if self.like else f"extractor={kind}"
            raise InputError(f"{named} has no key {foreign[0]}. Leave it out.")

    def _stated(self) -> dict[str, Any]:
        """The keys that differ from their defaults, but for a null, which names nothing."""
        return self.model_dump(exclude_defaults=True, exclude_none=True)

    @property
    def is_named(self) -> bool:
        return bool(self._stated().keys() - {"precision"})

    @property
    def pools(self) -> bool:
        """Whether it is the kind that can take given boxes."""
        return (stored_recipe(self.like)["kind"] if self.like else self.kind) == "roi"

    def build(
        self,
        queries: Sequence[str] | Callable[[], Sequence[str]],
        given_boxes: bool,
        image_encoder: str | None = None,
    ) -> Extractor:
        """`queries` and `image_encoder` stand in where neither a key nor `like` decides them."""
        if self.like:
            return self._changed(self._like(), queries, given_boxes)
        if self.kind == "roi":
            return self._changed({"kind": "roi"}, queries, given_boxes)
        return self._changed({"image_encoder": image_encoder}, queries, given_boxes)

    def for_checkpoint(self, info: CorpusInfo, given_boxes: bool) -> Extractor | None:
        """The checkpoint says what the keys leave open. None if no key changes its own."""
        if self.like:
            return self.build(info.label_names, given_boxes)
        if not self.is_named and (self.image_encoder or not info.image_encoder):
            return None
        if info.extractor.get("kind") == (kind := self.kind or "owlvit"):
            return self._changed(from_recipe(info.extractor).recipe(), [], given_boxes)
        if kind == "roi":
            return self.build(info.label_names, given_boxes)
        known = {k: v for k, v in info.text_encoder.items() if k in ("model", "projection")}
        encoder = known["image_encoder"] = info.image_encoder.get("model")
        # A folder may hold a copy of that model.
        named = self.image_encoder not in (AUTO, encoder) and not _is_folder(self.image_encoder)
        if encoder and named:
            raise InputError(
                f"The checkpoint was trained on the features of {encoder}. Leave out "
                "extractor.image_encoder, or give a folder with that model."
            )
        extractor = self._changed(known, info.label_names, given_boxes)
        recipe = extractor.recipe()
        projection = recipe["projection"]
        width = len(projection["matrix"][0]) if projection else info.feature_size
        if encoder and width < info.feature_size and "image_projection" not in recipe:
            raise unknown_projection(info.feature_size - width)
        return extractor

    def _like(self) -> dict[str, Any]:
        recipe = from_recipe(stored_recipe(str(self.like))).recipe()
        if (self.kind or recipe["kind"]) != recipe["kind"]:
            raise InputError(f"{self.like}: has extractor={recipe['kind']}. Name no other.")
        self._require_keys_of(recipe["kind"])
        return recipe

    def _changed(
        self,
        base: dict[str, Any],
        queries: Sequence[str] | Callable[[], Sequence[str]],
        given_boxes: bool,
    ) -> Extractor:
        """The extractor of a whole or partial recipe, under the keys."""
        stated = self._stated()
        for key in {"model", "backbone", "detector", "image_encoder"} & stated.keys():
            stated[key] = model_name(stated[key])
        for key in {"projection", "image_projection"} & stated.keys():
            stated[key] = read_projection(existing(stated[key], f"extractor.{key}"), key)
        kind = KINDS[base.get("kind", "owlvit")]
        if kind is not OwlVitExtractor:
            if given_boxes or ("detector" in self.model_fields_set and self.detector is None):
                stated["detector"] = None
        elif given_boxes:
            raise InputError(
                "OWL-ViT finds its own boxes. Use extractor=roi to pool those of boxes=."
            )
        else:
            if self.queries or "queries" not in base:
                stated["queries"] = self._queries(queries)
            stated |= self._second_encoder(base, stated)
        keys = {field.name for field in fields(kind)}
        return self.with_precision(kind(**{k: v for k, v in (base | stated).items() if k in keys}))

    def _second_encoder(self, base: dict[str, Any], stated: dict[str, Any]) -> dict[str, Any]:
        """A projection belongs to one model, and may lie in the file of the detector's."""
        encoder = self.image_encoder and stated.get("image_encoder", base.get("image_encoder"))
        projection = stated.get("image_projection")
        if not projection and self.image_encoder and self.projection:
            path = Path(self.projection).expanduser()
            if has_projection(path, "image_projection"):
                projection = read_projection(path, "image_projection")
        if not projection and encoder == base.get("image_encoder"):
            projection = base.get("image_projection")
        if projection and self.image_encoder:
            encoder = encoder or IMAGE_ENCODER
        return {"image_encoder": encoder, "image_projection": projection}

    def _queries(self, default: Sequence[str] | Callable[[], Sequence[str]]) -> list[str]:
        if self.queries:
            default = read_names(existing(self.queries, "extractor.queries"))
        return list(default() if callable(default) else default) or default_queries([], [])

    def with_precision(self, extractor: Extractor) -> Extractor:
        """A model reads the features of any precision, so it may differ from its checkpoint's."""
        if isinstance(extractor, OwlVitExtractor):
            extractor.precision = self.precision or extractor.precision
            if extractor.second_encoder:
                extractor.second_encoder.precision = extractor.precision
        elif self.precision not in (None, "float32"):
            raise InputError("extractor.precision is for OWL-ViT alone. Leave it out.")
        return extractor
