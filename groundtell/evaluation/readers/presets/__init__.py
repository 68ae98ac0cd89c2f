"""How each large model writes its boxes. `conf/preset/` has a file for each preset."""

import pkgutil
from collections.abc import Iterator
from importlib import import_module

from groundtell.evaluation.readers.presets.base import Preset


def own_presets() -> Iterator[Preset]:
    """Those in this folder, at their defaults."""
    for module in pkgutil.iter_modules(__path__, f"{__name__}."):
        for part in vars(import_module(module.name)).values():
            is_preset = isinstance(part, type) and issubclass(part, Preset)
            if is_preset and part.__module__ == module.name and part.name:
                yield part()
