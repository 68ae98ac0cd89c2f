"""What the Python API takes as a picture, and as several."""

import io
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor

from groundtell.data.ids import PICTURE_SUFFIXES
from groundtell.data.pictures import open_picture
from groundtell.errors import InputError

_IMAGES_AT_ONCE = 16
_CHANNELS = (1, 3, 4)  # grey, RGB and RGBA


def picture_of(source: object) -> Image.Image:
    """An upright RGB picture. A refusal names the file."""
    if isinstance(source, Tensor):
        values = source.detach().cpu()
        source = (values.float() if values.is_floating_point() else values).numpy()
    if isinstance(source, np.ndarray):
        source = _from_array(source)
    elif isinstance(source, io.IOBase):
        source = source.read()
    if not isinstance(source, str | Path | bytes | Image.Image):
        raise InputError(
            f"A {type(source).__name__} is no picture. Give a path, a PIL image, an array, a "
            "tensor or a file's bytes."
        )
    try:
        return open_picture(source)
    except InputError as error:
        raise InputError(
            f"{source}: {error}" if isinstance(source, str | Path) else error
        ) from None


def _from_array(values: NDArray[Any]) -> Image.Image:
    """From [H, W], [H, W, C] or [C, H, W]: whole numbers up to 255, or floats up to 1."""
    shape = [*values.shape]
    is_first, is_last = (len(shape) == 3 and shape[side] in _CHANNELS for side in (0, -1))
    if not values.size or not (len(shape) == 2 or is_first != is_last):
        raise InputError(
            f"An array of the shape {shape} is not clearly one picture. Give [height, width], or "
            "three axes with 1, 3 or 4 channels either first or last."
        )
    top = 1 if values.dtype.kind in "fb" else 255
    if values.dtype.kind not in "fbiu" or not (values.min() >= 0 and values.max() <= top):
        raise InputError(
            f"A picture's array of {values.dtype} must lie between 0 and {top}. Give it before any "
            "normalisation, as whole numbers up to 255 or as floats up to 1."
        )
    pixels = (np.moveaxis(values, 0, -1) if is_first else values) * (255 / top)
    pixels = pixels[..., 0] if pixels.shape[2:] == (1,) else pixels
    return Image.fromarray(pixels.round().astype(np.uint8))


def several(pictures: Any) -> Iterator[list[Any]]:
    """Batches of the pictures of a list, a folder or a stacked array. One picture is a batch."""
    if isinstance(pictures, str | Path) and (folder := Path(pictures).expanduser()).is_dir():
        files = (file for file in folder.glob("[!.]*") if file.suffix.lower() in PICTURE_SUFFIXES)
        if not (pictures := sorted(files)):
            raise InputError(f"{folder}: has no pictures. Give a folder that has some.")
    is_one = isinstance(pictures, str | bytes | io.IOBase) or getattr(pictures, "ndim", 4) < 4
    remaining = iter([pictures] if is_one or not isinstance(pictures, Iterable) else pictures)
    while batch := [*islice(remaining, _IMAGES_AT_ONCE)]:
        yield batch
