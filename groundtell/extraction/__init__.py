"""Region features from pictures."""

from collections.abc import Mapping
from typing import Any

from groundtell.errors import InputError
from groundtell.extraction.extractor import Extractor
from groundtell.extraction.image_encoder import ImageEncoder
from groundtell.extraction.owlvit import UNSTATED, OwlVitExtractor
from groundtell.extraction.roi import RoiExtractor
from groundtell.extraction.text_encoder import TextEncoder

__all__ = [
    "Extractor",
    "ImageEncoder",
    "OwlVitExtractor",
    "RoiExtractor",
    "TextEncoder",
    "from_recipe",
]
KINDS: dict[str, type[Extractor]] = {kind.kind: kind for kind in (OwlVitExtractor, RoiExtractor)}


def from_recipe(recipe: Mapping[str, Any]) -> Extractor:
    """The extractor that `Extractor.recipe` describes."""
    settings = dict(recipe)
    if (kind := settings.pop("kind")) not in KINDS:
        raise InputError(
            f"Features of the kind {kind!r} cannot be computed from a picture. Use a model "
            "trained on a corpus that was prepared with images=."
        )
    if kind == OwlVitExtractor.kind:
        settings = UNSTATED | settings
    return KINDS[kind](**settings)
