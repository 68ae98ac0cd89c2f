"""Builds the extractor that a config describes."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, Literal

from groundtell.datamodules.readers.boxes.detections import COCO_NAMES
from groundtell.datamodules.readers.features.projection import read_projection
from groundtell.datamodules.readers.names import read_names
from groundtell.errors import InputError
from groundtell.extraction import KINDS, Extractor, from_recipe
from groundtell.settings import Section, TakenBy
from groundtell.storage.files import existing


class _Kind(Section, extra="allow"):
    kind: Literal["owlvit", "roi"]


ExtractorNode = Annotated[_Kind, TakenBy(lambda node: KINDS.get(str(node.get("kind")), _Kind))]


def make_extractor(node: Mapping[str, Any], queries: Sequence[str], given_boxes: bool) -> Extractor:
    """`queries` stand in where the config names no file of them."""
    recipe = dict(node)
    for key in {"model", "backbone", "detector"} & recipe.keys():
        if recipe[key] and (folder := Path(recipe[key]).expanduser()).is_dir():
            recipe[key] = str(folder.resolve())
    if recipe["kind"] == "owlvit":
        if given_boxes:
            raise InputError(
                "OWL-ViT finds its own boxes. Use extractor=roi to pool those of boxes=."
            )
        if recipe["queries"]:
            queries = read_names(existing(recipe["queries"], "extractor.queries"))
        recipe["queries"] = list(queries or filter(None, COCO_NAMES))
        if recipe["projection"]:
            recipe["projection"] = read_projection(
                existing(recipe["projection"], "extractor.projection")
            )
    elif given_boxes:
        recipe["detector"] = None
    return from_recipe(recipe)
