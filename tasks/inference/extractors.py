"""The keys under `extractor`, and the extractor that they describe."""

from collections.abc import Callable, Sequence
from dataclasses import fields
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import model_validator

from groundtell.acceleration.precision import Precision
from groundtell.datamodules.corpus import Corpus, is_corpus
from groundtell.datamodules.prepare.queries import default_queries
from groundtell.datamodules.readers.features.projection import read_projection
from groundtell.datamodules.readers.names import read_names
from groundtell.errors import InputError
from groundtell.extraction import KINDS, Extractor, OwlVitExtractor, from_recipe
from groundtell.extraction.extractor import RegionCount, Resolution
from groundtell.settings import PathText, Section, Share, Whole
from groundtell.storage.checkpoint import KEY, read_checkpoint
from groundtell.storage.files import existing


def model_name(given: str) -> str:
    """A hub's name as it is, and a folder by a path that holds from anywhere."""
    folder = Path(given).expanduser()
    return str(folder.resolve()) if folder.is_dir() else given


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
    """None leaves a key to the extractor's default. Any key but `precision` names an extractor,
    which is OWL-ViT unless `kind` or `like` says otherwise."""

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
    directions: Whole = 128
    """The principal directions that a fitted projection keeps; 0 for no projection."""
    precision: Precision | None = None
    """Of OWL-ViT's products; by default the checkpoint's, or else int8."""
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
        if foreign := sorted(self.model_dump(exclude_defaults=True).keys() - taken):
            named = f"extractor.like={self.like}" if self.like else f"extractor={kind}"
            raise InputError(f"{named} has no key {foreign[0]}. Leave it out.")

    @property
    def is_named(self) -> bool:
        return bool(self.model_dump(exclude_defaults=True, exclude={"precision"}))

    @property
    def pools(self) -> bool:
        """Whether it is the kind that can take given boxes."""
        return (stored_recipe(self.like)["kind"] if self.like else self.kind) == "roi"

    def build(
        self, queries: Sequence[str] | Callable[[], Sequence[str]], given_boxes: bool
    ) -> Extractor:
        """`queries` stand in where neither a file nor `like` has any."""
        own = self.model_dump(exclude_defaults=True, exclude={"like", "directions", "precision"})
        for key in {"model", "backbone", "detector"} & own.keys():
            own[key] = model_name(own[key])
        if self.like:
            recipe = from_recipe(stored_recipe(self.like)).recipe()
            if own.get("kind", recipe["kind"]) != recipe["kind"]:
                raise InputError(f"{self.like}: has extractor={recipe['kind']}. Name no other.")
            self._require_keys_of(recipe["kind"])
        else:
            recipe = {"kind": "owlvit"}
        recipe |= own
        if recipe["kind"] == "roi":
            if given_boxes or ("detector" in self.model_fields_set and self.detector is None):
                recipe["detector"] = None
        elif given_boxes:
            raise InputError(
                "OWL-ViT finds its own boxes. Use extractor=roi to pool those of boxes=."
            )
        else:
            if self.projection:
                path = existing(self.projection, "extractor.projection")
                recipe["projection"] = read_projection(path)
            if self.queries or not self.like:
                recipe["queries"] = self._queries(queries)
        return self.with_precision(KINDS[recipe.pop("kind")](**recipe))

    def _queries(self, default: Sequence[str] | Callable[[], Sequence[str]]) -> list[str]:
        if self.queries:
            default = read_names(existing(self.queries, "extractor.queries"))
        return list(default() if callable(default) else default) or default_queries([], [])

    def with_precision(self, extractor: Extractor) -> Extractor:
        """A model reads the features of any precision, so it may differ from its checkpoint's."""
        if isinstance(extractor, OwlVitExtractor):
            extractor.precision = self.precision or extractor.precision
        elif self.precision not in (None, "float32"):
            raise InputError("extractor.precision is for OWL-ViT alone. Leave it out.")
        return extractor
