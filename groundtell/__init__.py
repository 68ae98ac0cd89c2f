"""Grounded image captioning in plain PyTorch."""

from pathlib import Path

__version__ = "0.1.0"

# A wheel holds conf/, callbacks/ and the other top-level folders inside this package.
# In a checkout they lie beside it.
_root = Path(__file__).resolve().parent.parent
if (_root / "pyproject.toml").is_file() and (_root / "lightning_modules").is_dir():
    __path__.append(str(_root))
