"""64-bit hashes by which a picture is known in any corpus, whatever it is called there.

Two images are the same picture if they share a hash. Checkpoints store hashes, so the way that one
is computed must never change.
"""

import hashlib
import re
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from itertools import chain

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from groundtell.data.ids import image_key
from groundtell.text.words import composed

ImageHashes = tuple[NDArray[np.int64], NDArray[np.uint64]]  # images' positions, and their hashes
_NOT_A_LETTER = re.compile(r"[\W_]+")
_FLOAT16_ONE = 0x3C00


def _hash(kind: bytes, content: bytes) -> int:
    return int.from_bytes(hashlib.sha256(kind + content).digest()[:8], "little")


def feature_hash(features: NDArray[np.float16]) -> int | None:
    """The hash of an image's region features, whatever their order and their rows of padding. None
    for mere zeros and ones, which identify nothing."""
    bits = np.ascontiguousarray(features).view(np.uint16)
    if bits.max() in (0, _FLOAT16_ONE) and np.isin(bits, (0, _FLOAT16_ONE)).all():
        return None
    return _hash(b"features", bits.sum(0, dtype=np.uint32).astype("<u4").tobytes())


def picture_hash(picture: Image.Image) -> int:
    """The hash of the upright RGB pixels, so the file's format and metadata do not count."""
    return _hash(b"pixels %d %d" % picture.size, picture.tobytes())


def name_hashes(
    names: Sequence[Collection[str]], captions: Sequence[Iterable[str]]
) -> list[list[int]]:
    """For each image, each of its names joined with all of its captions, and with each caption
    that no other image has. A name alone is no hash: unrelated data sets share ids such as 1."""
    keys = [{image_key(name) for name in own if name} for own in names]
    texts = [
        {_NOT_A_LETTER.sub("", composed(text).casefold()) for text in own} - {""}
        for own in captions
    ]
    named, described = Counter(chain(*keys)), Counter(chain(*texts))
    hashes = []
    for spelled, own_keys, own_texts in zip(names, keys, texts, strict=True):
        # cats/1.jpg and dogs/1.jpg go by their whole names.
        telling = {key for key in own_keys if named[key] == 1} or {*spelled} - {""}
        parts = {text for text in own_texts if described[text] == 1}
        if own_texts:
            parts.add("\n".join(sorted(own_texts)))
        joined = (f"{key}\0{part}" for key in telling for part in parts)
        hashes.append([_hash(b"name", text.encode(errors="replace")) for text in joined])
    return hashes


def packed(images: Iterable[int], hashes: Iterable[Iterable[int | None]]) -> ImageHashes:
    """Pairs each of the positions `images` with each of its `hashes`."""
    rows = [sorted({value for value in values if value is not None}) for values in hashes]
    positions = np.repeat(np.fromiter(images, np.int64), [len(row) for row in rows])
    return positions, np.fromiter(chain(*rows), np.uint64)
