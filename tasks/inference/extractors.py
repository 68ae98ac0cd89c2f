"""The keys under `extractor`, and the extractor that they describe."""

from collections.abc import Sequence
from dataclasses import fields
from pathlib import Path
from typing import Literal, Self

from pydantic import model_validator

from groundtell.acceleration.precision import Precision
from groundtell.datamodules.readers.boxes.detections import COCO_NAMES
from groundtell.datamodules.readers.features.projection import read_projection
from groundtell.datamodules.readers.names import read_names
from groundtell.errors import InputError
from groundtell.extraction import KINDS, Extractor, OwlVitExtractor, from_recipe
from groundtell.extraction.extractor import RegionCount, Resolution
from groundtell.settings import PathText, Section, Share
from groundtell.storage.files import existing


def model_name(given: str) -> str:
    """A hub's name as it is, and a folder by a path that holds from anywhere."""
    folder = Path(given).expanduser()
    return str(folder.resolve()) if folder.is_dir() else given


class ExtractorSettings(Section, extra="forbid"):
    """None leaves a key to the extractor's default. Any key but `precision` names an extractor,
    which is OWL-ViT unless `kind` says otherwise."""

    kind: Literal["owlvit", "roi"] | None = None
    resolution: Resolution | None = None
    regions: RegionCount | None = None
    # OWL-ViT's
    model: PathText | None = None
    nms_iou: Share | None = None
    queries: PathText | None = None
    projection: PathText | None = None
    precision: Precision = "float32"
    # RoI pooling's
    backbone: PathText | None = None
    detector: PathText | None = None  # a stated null means that the boxes are given
    detector_resolution: Resolution | None = None
    min_score: Share | None = None

    @model_validator(mode="after")
    def _of_one_kind(self) -> Self:
        kind = self.kind or "owlvit"
        taken = {"kind", *(field.name for field in fields(KINDS[kind]))}
        if foreign := sorted(self.model_dump(exclude_defaults=True).keys() - taken):
            raise InputError(f"extractor={kind} has no key {foreign[0]}. Leave it out.")
        return self

    @property
    def is_named(self) -> bool:
        return bool(self.model_dump(exclude_defaults=True, exclude={"precision"}))

    def build(self, queries: Sequence[str], given_boxes: bool) -> Extractor:
        """`queries` stand in where no file of them is named."""
        recipe = self.model_dump(exclude_defaults=True, exclude={"precision"})
        recipe.setdefault("kind", "owlvit")
        for key in {"model", "backbone", "detector"} & recipe.keys():
            recipe[key] = model_name(recipe[key])
        if self.kind == "roi":
            if given_boxes or ("detector" in self.model_fields_set and self.detector is None):
                recipe["detector"] = None
        elif given_boxes:
            raise InputError(
                "OWL-ViT finds its own boxes. Use extractor=roi to pool those of boxes=."
            )
        else:
            if self.queries:
                queries = read_names(existing(self.queries, "extractor.queries"))
            recipe["queries"] = list(queries or filter(None, COCO_NAMES))
            if self.projection:
                path = existing(self.projection, "extractor.projection")
                recipe["projection"] = read_projection(path)
        return self.with_precision(from_recipe(recipe))

    def with_precision(self, extractor: Extractor) -> Extractor:
        """No recipe records the precision, so it applies to a checkpoint's extractor too."""
        if isinstance(extractor, OwlVitExtractor):
            extractor.precision = self.precision
        elif self.precision != "float32":
            raise InputError("extractor.precision is for OWL-ViT alone. Leave it out.")
        return extractor
