"""A picture's file that lies in a zip, a tar or a Parquet file, and is read when it is needed."""

import json
import lzma
import os
import tarfile
import threading
import zipfile
import zlib
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Literal

from groundtell.data.ids import is_picture_name
from groundtell.datamodules.parquet_files import column_pictures
from groundtell.errors import InputError
from groundtell.storage.scratch import Scratch

MAX_PICTURE_BYTES = 2**29
_RECENT_BLOCKS = 3
_USUAL_PASSES = 4  # task=prepare looks for copies, fits, extracts, and marks what it extracted


@contextmanager
def unpacking(archive: Path) -> Iterator[None]:
    """Turns the errors of a damaged archive into a message."""
    try:
        yield
    except (
        OSError,
        EOFError,
        RuntimeError,
        UnicodeError,
        tarfile.TarError,
        zipfile.BadZipFile,
        lzma.LZMAError,
        zlib.error,
    ) as error:
        reason = (str(error) or "it is cut short").splitlines()[0].rstrip(":")
        raise InputError(
            f"{archive}: cannot be read ({reason}). Fetch it again, or unpack it."
        ) from None


@dataclass(frozen=True, slots=True)
class PackedFile:
    """Has a Path's `name` and `read_bytes`. Any thread may read it, in any order."""

    container: Path
    kind: Literal["zip", "tar", "compressed tar", "parquet"]
    name: str
    position: int = 0  # of its header in a tar, or of its row in its row group
    group: int = 0  # Parquet's row group
    column: str = ""

    def __str__(self) -> str:
        return f"{self.container}/{self.name}"

    def read_bytes(self) -> bytes:
        with unpacking(self.container):
            state = file_state(self.container)
            if self.kind == "zip":
                content = _open_zip(self.container, state).read(self.name)
            elif self.kind == "tar":
                content = self._from_tar()
            else:
                content = _blocks.read((state, self.column, self.group), self._block, self.position)
        if not content:
            raise InputError(
                "has no picture inside. If the pictures lie apart, give their folder as images=."
            )
        return content

    def _from_tar(self) -> bytes:
        with self.container.open("rb") as file:
            file.seek(self.position)
            with tarfile.open(fileobj=file, mode="r:") as tar:
                member = tar.next()
                if not (member and member.name == self.name and (data := tar.extractfile(member))):
                    raise tarfile.ReadError("it has changed")
                return data.read()

    def _block(self) -> Iterator[tuple[int, bytes | None]]:
        """The pictures that can only be read together with this one, by their positions."""
        if self.kind == "parquet":
            yield from enumerate(column_pictures(self.container, self.column, self.group))
            return
        with tarfile.open(self.container) as tar:
            for member in tar:
                wanted = is_picture_name(member.name) and member.size <= MAX_PICTURE_BYTES
                if wanted and member.isfile() and (data := tar.extractfile(member)):
                    yield member.offset, data.read()


PictureFile = Path | PackedFile


def file_state(file: PictureFile) -> tuple[object, ...]:
    """Changes whenever the file's content may have."""
    if isinstance(file, PackedFile):
        return *file_state(file.container), file.name, file.position, file.group, file.column
    status = file.stat()
    return str(file.resolve()), status.st_size, status.st_mtime_ns


def address(file: PictureFile) -> bytes:
    """How a corpus refers to a picture: by its path, or by a JSON list if it is packed."""
    if isinstance(file, Path):
        return os.fsencode(file.resolve())
    container, size, _ = file_state(file.container)
    parts = file.kind, file.name, file.position, file.group, file.column
    return json.dumps([container, size, *parts]).encode()


def file_at(stored: bytes) -> PictureFile | None:
    """None if the picture is no longer at its `address`."""
    if not stored.startswith(b"["):
        return Path(os.fsdecode(stored)) if os.path.isfile(stored) else None
    container, size, *parts = json.loads(stored)
    unchanged = os.path.isfile(container) and os.path.getsize(container) == size
    return PackedFile(Path(container), *parts) if unchanged else None


@lru_cache(maxsize=16)
def _open_zip(path: Path, state: object) -> zipfile.ZipFile:
    return zipfile.ZipFile(path)


_Unpacked = tuple[Scratch, dict[int, tuple[int, int]]]  # each picture's start and length in it


class _Blocks:
    """A row group or a compressed tar can only be read from its start, so it is unpacked to a
    temporary file. The latest few are kept, which serves passes in order. One that is needed again
    and again is then kept for good, so that no order makes the work grow with its square."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._unpackings = Counter[object]()
        self._recent: dict[object, _Unpacked] = {}
        self._kept: dict[object, _Unpacked] = {}
        self._store: Scratch | None = None

    def read(
        self, block: object, unpack: Callable[[], Iterator[tuple[int, bytes | None]]], position: int
    ) -> bytes:
        with self._lock:
            if block not in self._recent and block not in self._kept:
                self._unpackings[block] += 1
                if self._unpackings[block] > _USUAL_PASSES:
                    self._store = self._store or Scratch("unpacked pictures")
                    self._kept[block] = _spooled(unpack(), self._store)
                else:
                    if len(self._recent) == _RECENT_BLOCKS:
                        del self._recent[next(iter(self._recent))]
                    self._recent[block] = _spooled(unpack(), Scratch("unpacked pictures"))
            scratch, places = self._kept.get(block) or self._recent[block]
            start, length = places.get(position, (0, 0))
            scratch.read_into(content := bytearray(length), start)
        return bytes(content)


def _spooled(pictures: Iterator[tuple[int, bytes | None]], scratch: Scratch) -> _Unpacked:
    places = {}
    for position, content in pictures:
        if content:
            places[position] = scratch.size, len(content)
            scratch.append(content)
    return scratch, places


_blocks = _Blocks()
