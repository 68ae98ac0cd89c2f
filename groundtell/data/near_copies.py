"""Finds the pictures that are one picture, saved again, resized or slightly cropped.

Perceptual hashes propose pairs, but cannot decide: products on white share theirs. So the two
pictures of a pair are laid one over the other, and must then agree in every place.
"""

import io
from collections.abc import Iterator, Sequence
from itertools import chain, product
from typing import NamedTuple

import imagehash
import numpy as np
from numpy.typing import NDArray
from PIL import Image
from scipy import ndimage
from scipy.cluster.hierarchy import DisjointSet

Floats = NDArray[np.floating]
_SIDE = 64  # of a thumbnail
_SPANS = ((0, 1), (0.09, 1), (0, 0.91), (0.06, 0.94))
# A hash does not survive a crop, so a picture has one for each of these boxes. The first is whole.
_CROPS = np.array(
    [(x1, y1, x2, y2) for (x1, x2), (y1, y2) in product(_SPANS, repeat=2)]
    + [(0.11, 0.11, 0.89, 0.89)]
)
# A crop is hashed off its centre, since half of a symmetric picture's bits would be noise.
_HASHED = (_CROPS - [0, 0, 0.07, 0.11]) * _SIDE

# What a proposed pair may differ by. Colours run from 0 to 255.
_MOST_BITS, _MOST_BRIGHTNESS, _MOST_COLOUR = 12, 6, 50
# These bound the work on look-alikes: the proposals that are ranked for a picture, and the
# comparisons that may fail for it, or in a small collection for all pictures together.
_RANKED, _FAILURES, _ALL_FAILURES = 1024, 6, 10_000

_POINTS = np.linspace(0.05, 0.95, 40)  # along each axis, where two pictures are compared
_BLUR = 1.0  # in a thumbnail's pixels
_STEPS = 8
_LEAST_OVERLAP = 0.7  # of each side
# At a point, copies may differ by these levels of luma and chroma, and a share of the contrast
# around it. A plain picture, which is mostly flat ground, differs from its look-alikes in little.
_NOISE, _PLAIN_NOISE, _CONTRAST_NOISE = (12, 24, 24), (3, 4, 4), 0.1
_FLAT_CONTRAST, _PLAIN_SHARE = 3, 0.5
_MOST_DIFFERENCE = 0.25  # over all points, as a share of their contrast


class Signature(NamedTuple):
    """The 6 KB that are kept of a picture, to find its copies by."""

    size: tuple[int, int]
    hashes: NDArray[np.uint64]  # [crops] pHash
    colours: NDArray[np.uint8]  # [crops, 48] the mean colours of a 4 × 4 grid
    outline: NDArray[np.uint8]  # [1024] the whole picture in grey, 32 × 32
    thumbnail: bytes  # JPEG

    @classmethod
    def of(cls, picture: Image.Image) -> "Signature":
        smooth, encoded = Image.Resampling.BILINEAR, io.BytesIO()
        small = picture.resize((_SIDE, _SIDE), smooth, reducing_gap=3)
        small.save(encoded, "JPEG", quality=95, subsampling=0)
        grey = small.convert("L")
        bits = [imagehash.phash(grey.resize((32, 32), smooth, (*box,))).hash for box in _HASHED]
        grids = (small.resize((4, 4), smooth, (*box,)).tobytes() for box in _CROPS * _SIDE)
        colours = np.frombuffer(b"".join(grids), np.uint8).reshape(len(_CROPS), -1)
        hashes = np.packbits(bits).view(np.uint64)
        outline = np.asarray(grey.resize((32, 32), smooth)).ravel()
        return cls(picture.size, hashes, colours, outline, encoded.getvalue())

    def pixels(self) -> Floats:  # [3, side, side]
        """The thumbnail's luma and chroma."""
        thumbnail = Image.open(io.BytesIO(self.thumbnail))
        thumbnail.draft("YCbCr", None)
        return np.asarray(thumbnail, float).transpose(2, 0, 1).copy()


def near_copies(signatures: Sequence[Signature]) -> list[int]:
    """For each signature, a number that it shares with its copies alone."""
    groups = DisjointSet(range(len(signatures)))
    for picture, proposals in enumerate(_proposals(signatures)):
        failed = set[int]()
        for other, crop in proposals:
            if len(failed) >= max(_FAILURES, _ALL_FAILURES / len(signatures)):
                break
            if other in failed or groups.connected(picture, other):
                continue
            if _is_copy(signatures[picture], signatures[other], _CROPS[crop]):
                groups.merge(picture, other)
            else:
                failed.add(other)
    return [groups[picture] for picture in range(len(signatures))]


def _proposals(signatures: Sequence[Signature]) -> Iterator[Iterator[tuple[int, int]]]:
    """For each picture, the other pictures' crops that it resembles, the closest first."""
    if not signatures:
        return
    hashes = np.concatenate([signature.hashes for signature in signatures])
    colours = np.concatenate([signature.colours for signature in signatures])
    outlines, brightness = (
        np.stack([signature.outline for signature in signatures]),
        colours.mean(1),
    )
    # In order of brightness, so that a picture is compared with a small run of the hashes.
    order = brightness.argsort(kind="stable")
    sorted_hashes, sorted_brightness = hashes[order], brightness[order]
    for whole in range(0, len(hashes), len(_CROPS)):
        bounds = brightness[whole] - _MOST_BRIGHTNESS, brightness[whole] + _MOST_BRIGHTNESS
        start, stop = sorted_brightness.searchsorted(bounds)
        bits = np.bitwise_count(sorted_hashes[start:stop] ^ hashes[whole])
        near = np.flatnonzero(bits <= _MOST_BITS)
        rows, bits = order[start + near], bits[near]
        if len(rows) > _RANKED:
            distances = bits + 8 * abs(brightness[rows] - brightness[whole])
            rows = rows[distances.argpartition(_RANKED)[:_RANKED]]
        distances = abs(colours[rows].astype(np.int16) - colours[whole]).max(1)
        ranked = rows[distances.argsort(kind="stable")][: (distances <= _MOST_COLOUR).sum()]
        picture, (others, crops) = whole // len(_CROPS), np.divmod(ranked, len(_CROPS))
        # Among look-alikes, only a finer view tells which one was saved again.
        uncropped = others[(crops == 0) & (others != picture)]
        distances = np.square(outlines[uncropped].astype(np.int32) - outlines[picture]).sum(1)
        closest = [(other, 0) for other in uncropped[distances.argsort()[:2]].tolist()]
        yield chain(closest, zip(others.tolist(), crops.tolist(), strict=True))


def _sampled(pixels: Floats, box: Floats) -> Floats:
    """The blurred colours [3, y, x] at `_POINTS` of a box, whose corners run from 0 to 1."""
    start, extent = box[:2, None, None], (box[2:] - box[:2])[:, None, None]
    offsets = (start + extent * _POINTS[:, None]) * _SIDE - 0.5 - np.arange(_SIDE)
    weights = np.exp(-0.5 * np.minimum((offsets / (_BLUR * extent)) ** 2, 60))
    across, down = weights / weights.sum(2, keepdims=True)
    return np.asarray(down @ pixels @ across.T)


def _inside(box: Floats) -> NDArray[np.bool_]:
    """Which of a box's points [y, x] lie well within the picture."""
    across, down = abs(box[:2, None] + (box[2:] - box[:2])[:, None] * _POINTS - 0.5) < 0.47
    return np.outer(down, across)


def _aligned(part: Floats, pixels: Floats, box: Floats) -> Floats | None:
    """The box of `pixels` that looks most like `part`, by Gauss-Newton steps from `box` (Lucas and
    Kanade). None if that is no slight crop."""
    target, nudge = _sampled(part, _CROPS[0]), 1e-3
    slopes = (
        np.stack([_sampled(part, _CROPS[0] + nudge * side) - target for side in np.eye(4)]) / nudge
    )
    for _ in range(_STEPS):
        rows = (slopes * _inside(box)).reshape(4, -1)
        error = (target - _sampled(pixels, box)).ravel()
        step = np.linalg.solve(rows @ rows.T + np.eye(4), rows @ error)
        box = box + step * np.tile(box[2:] - box[:2], 2)
        shared = np.minimum(box[2:], 1) - np.maximum(box[:2], 0)
        if (shared < _LEAST_OVERLAP * np.maximum(box[2:] - box[:2], 1)).any():
            return None
        if abs(step).max() < 5e-4:
            break
    return box


def _is_copy(part: Signature, whole: Signature, crop: Floats) -> bool:
    """Whether `part` shows what `whole` does in a box near `crop`."""
    part_pixels, pixels = part.pixels(), whole.pixels()
    if (box := _aligned(part_pixels, pixels, crop)) is None:
        return False
    target = _sampled(part_pixels, _CROPS[0])
    contrast = ndimage.morphological_gradient(target, (1, 3, 3)).max(0)
    is_plain = (contrast <= _FLAT_CONTRAST).mean() > _PLAIN_SHARE
    if is_plain and not _fits_sizes(box, part.size, whole.size):
        return False
    inside = _inside(box)
    error = abs(target - _sampled(pixels, box))[:, inside]
    nearby = ndimage.maximum_filter(contrast, 3)[inside]  # JPEG's errors spread from an edge
    noise = np.add.outer(_PLAIN_NOISE if is_plain else _NOISE, _CONTRAST_NOISE * nearby)
    overall = np.linalg.norm(error.max(0)) <= _MOST_DIFFERENCE * np.linalg.norm(contrast[inside])
    return bool(overall and (error <= noise).all())


def _fits_sizes(box: Floats, part: tuple[int, int], whole: tuple[int, int]) -> bool:
    """Whether the pictures' sizes bear a crop out. A shape on white looks like a crop of any
    smaller one, but the pictures of a catalogue are all of one size."""
    if abs(box - _CROPS[0]).max() < 0.005:
        return True
    across, down = (box[2:] - box[:2]) * whole / part
    return part != whole and bool(abs(across / down - 1) < 0.015)
