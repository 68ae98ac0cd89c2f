"""Named per-image inputs beside the regions, on their way into a corpus."""

import os
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from groundtell.data.identity import IdIndex, Names
from groundtell.errors import InputError, examples
from groundtell.readers.problems import Problems, progress

_KINDS = {"b": "booleans", "i": "whole numbers", "u": "whole numbers", "f": "floats"}


@dataclass
class ExtraSource:
    name: str
    read: Callable[[], Iterable[tuple[object, Any]]]  # each image's name and its array [N, ...]
    shape: tuple[int, ...] = field(default=(), init=False)  # of one row
    dtype: np.dtype[Any] = field(default=np.dtype(np.float32), init=False)
    # By the captions' keys: where an image's rows lie in the scratch file, their count and type.
    images: dict[str, tuple[int, int, np.dtype[Any]]] = field(default_factory=dict, init=False)
    _first: str | None = field(default=None, init=False)

    def spool(self, scratch: IO[bytes], images: Names, problems: Problems) -> None:
        """Keeps the arrays on disk, since the names can be joined only once all are known."""
        self._scratch, source = scratch, f"extras.{self.name}"
        id_index, places = IdIndex(), dict[str, tuple[int, int, np.dtype[Any]]]()
        for pair in progress(self._pairs(source), source):
            if not isinstance(pair, tuple | list) or len(pair) != 2:
                raise InputError(f"{source}: its reader must yield pairs of a name and an array.")
            with problems.at(f"{source}, image {pair[0]}"):
                key, array = id_index.add(pair[0]), self._checked(*pair)
                if key in places:
                    raise InputError("it comes twice. Keep one.")
                places[key] = (scratch.seek(0, os.SEEK_END), len(array), array.dtype)
                scratch.write(array.tobytes())
        pairs = problems.join(images, id_index.names, source, "extras").pairs
        self.images = {image: places[key] for key, image in pairs.items() if key in places}
        if not self.images:
            raise InputError(
                f"{source}: has none of the captioned images (it names "
                f"{examples(map(id_index.id, places)) or 'none'}). Check its reader's names."
            )

    def _pairs(self, source: str) -> Iterator[Any]:
        try:
            yield from self.read()
        except OSError as error:  # which would otherwise pass for the corpus's own
            raise InputError(f"{source}: its reader failed ({error}). Check its path.") from None

    def _checked(self, name: object, values: Any) -> NDArray[Any]:
        try:
            array = np.asarray(values)
        except ValueError:
            raise InputError("its rows differ in length. Pad them to one shape.") from None
        if array.dtype.kind not in _KINDS or not array.ndim:
            raise InputError("needs an array [N, ...] of numbers or booleans. Convert it.")
        if not np.isfinite(array).all():
            raise InputError("it holds NaN or infinity. Replace them.")
        if not len(array):  # an empty list has no shape or type of its own
            if self._first is None and array.ndim > 1:
                self.shape, self.dtype = array.shape[1:], array.dtype
            return array
        if self._first is None:
            self._first, self.shape, self.dtype = str(name), array.shape[1:], array.dtype
        own, first = (
            (shape, _KINDS[t.kind])
            for shape, t in ((array.shape[1:], array.dtype), (self.shape, self.dtype))
        )
        if own != first:
            raise InputError(
                f"its rows are {own[1]} of shape {own[0]}, but those of {self._first} are "
                f"{first[1]} of shape {first[0]}. Only the first axis may differ."
            )
        common = np.promote_types(self.dtype, array.dtype)
        self.dtype = common if _KINDS[common.kind] == first[1] else np.dtype(np.int64)
        return array

    def count(self, key: str) -> int:
        return self.images[key][1]

    def rows(self, key: str) -> NDArray[Any]:
        offset, count, dtype = self.images[key]
        array = np.empty((count, *self.shape), dtype)
        self._scratch.seek(offset)
        stored = np.frombuffer(self._scratch.read(array.nbytes), dtype)
        return stored.reshape(array.shape).astype(self.dtype)
