"""Opens pictures as a viewer shows them."""

import io
import os
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageOps, TiffImagePlugin

from groundtell.errors import InputError
from groundtell.storage.files import require_content

MAX_PIXELS = 150_000_000
# The values that stand for white in floats, and in 8, 10, 12, 14, 16, 31 and 32 bits.
_WHITES = [2**bits for bits in (0, 8, 10, 12, 14, 16, 31, 32)]
_FAR = 8  # times the span of the other values


class EncodedPicture(Protocol):
    """A picture's file, on its own or inside an archive."""

    def read_bytes(self) -> bytes: ...


PictureSource = str | Path | bytes | EncodedPicture | Image.Image


def _opened(source: str | Path | bytes | EncodedPicture) -> Image.Image:
    if not isinstance(source, str | os.PathLike) and hasattr(source, "read_bytes"):
        source = source.read_bytes()
    return Image.open(io.BytesIO(source) if isinstance(source, bytes) else source)


def open_picture(source: PictureSource) -> Image.Image:
    """RGB, turned upright by its EXIF tag, with transparency on white."""
    too_large = InputError(f"the picture exceeds {MAX_PIXELS // 10**6} megapixels. Scale it down.")
    try:
        with warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning):
            image = source if isinstance(source, Image.Image) else _opened(source)
        if image.width * image.height > MAX_PIXELS:
            raise too_large
        return _rgb(image)
    except Image.DecompressionBombError:
        raise too_large from None
    except InputError:
        raise
    except (OSError, SyntaxError, ValueError, RuntimeError) as error:  # the last is AVIF's
        if isinstance(source, str | Path):
            require_content(Path(source))
        reason = "unknown format" if isinstance(error, Image.UnidentifiedImageError) else error
        raise InputError(f"not a readable picture ({reason}). Replace the file.") from None


def picture_if_readable(encoded: bytes | None) -> Image.Image | None:
    """For drawing, where boxes can stand alone."""
    try:
        return None if encoded is None else open_picture(encoded)
    except InputError:
        return None


def upright_size(file: EncodedPicture) -> tuple[int, int] | None:
    """From the file's header alone; None if that cannot be read."""
    try:
        with _opened(file) as image:
            turned = image.getexif().get(ExifTags.Base.Orientation) in (5, 6, 7, 8)
            return (image.height, image.width) if turned else image.size
    except (OSError, SyntaxError, ValueError, RuntimeError, Image.DecompressionBombError):
        return None


def _rgb(stored: Image.Image) -> Image.Image:
    deep_colour = any(";16" in str(tile) for tile in getattr(stored, "tile", ()))
    image = ImageOps.exif_transpose(stored)
    if image.mode.startswith(("I", "F")):  # PIL would clip these to 255, not scale them
        image = Image.fromarray(_grey_bytes(np.asarray(image), getattr(stored, "tag_v2", {})))
    elif deep_colour and np.asarray(image.convert("RGB")).max() < 16:
        raise InputError(  # PIL keeps only the upper byte of each colour
            "its 16-bit colours use 12 bits or fewer, and would turn black. Save it with 8 bits."
        )
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")  # it is a copy already


def _grey_bytes(values: NDArray[Any], tags: Mapping[int, Any]) -> NDArray[np.uint8]:
    """Scaled by the smallest usual range that holds the values. Those that fit none well, such as
    depths or temperatures, are stretched from their least to their greatest."""
    if values.dtype == np.int32 and tags and tags.get(TiffImagePlugin.SAMPLEFORMAT, (1,))[0] == 1:
        values = values.view(np.uint32)  # PIL reads unsigned numbers as signed
    low, high = _range(values[np.isfinite(values)])
    white = next((white for white in _WHITES if high <= white), high)
    if high > low and (low < 0 or high < white / 4 or high - low < white / 16):
        black, span = low, high - low
    else:
        black, span = 0.0, white
    scaled = np.nan_to_num((values.astype(np.float64) - black) * 256 / span)
    grey = scaled.clip(0, 255).astype(np.uint8)
    return 255 - grey if tags.get(TiffImagePlugin.PHOTOMETRIC_INTERPRETATION) == 0 else grey


def _range(values: NDArray[Any]) -> tuple[float, float]:
    """The least and the greatest value. One that lies far from all others, such as -9999 for no
    data or a stuck pixel's, would leave a single grey for the picture, and so does not count."""
    if not values.size:
        return 0.0, 0.0
    low, high = float(values.min()), float(values.max())
    inner = values[(values > low) & (values < high)]
    least, most = (float(inner.min()), float(inner.max())) if inner.size else (low, high)
    if far := _FAR * (most - least):
        return least if low < 0 and least - low > far else low, most if high - most > far else high
    return low, high
