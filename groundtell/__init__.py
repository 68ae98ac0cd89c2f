"""Grounded image captioning in plain PyTorch."""

from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from groundtell.api import Model, load

__all__ = ["Model", "load"]
__version__ = "0.4.0"

# A wheel holds conf/, callbacks/ and the other top-level folders inside this package.
# In a checkout they lie beside it, with a link to each, which Git on Windows may not have made.
_root = Path(__file__).resolve().parent.parent
if (_root / "pyproject.toml").is_file() and (_root / "lightning_modules").is_dir():
    __path__.append(str(_root))


def __getattr__(name: str) -> Any:
    # On first use, so that the command line starts without torch.
    if name in __all__:
        return getattr(import_module("groundtell.api"), name)
    raise AttributeError(f"module 'groundtell' has no attribute {name!r}")
