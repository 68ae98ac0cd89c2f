"""A picture's file that lies in a zip, a tar or a Parquet file, and is read when it is needed."""

import json
import lzma
import os
import tarfile
import tempfile
import threading
import weakref
import zipfile
import zlib
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import IO, TYPE_CHECKING, Literal

from groundtell.data.ids import is_picture_name
from groundtell.errors import InputError

if TYPE_CHECKING:
    from pyarrow.parquet import ParquetFile

MAX_PICTURE_BYTES = 2**29
_PICTURES_AT_ONCE = 16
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


@contextmanager
def open_parquet(path: Path, content: bytes | None = None) -> Iterator["ParquetFile"]:
    """Opens a Parquet file so that its pictures are never all in memory. `content` is that
    of a file in an archive."""
    import pyarrow  # slow to import, and seldom needed
    import pyarrow.parquet

    source = path if content is None else pyarrow.BufferReader(content)
    try:
        # Without a buffer's size, each column of a row group is read whole.
        with pyarrow.parquet.ParquetFile(source, buffer_size=2**20, pre_buffer=False) as file:
            yield file
    except (pyarrow.ArrowException, OSError, UnicodeError, OverflowError) as error:
        reason = str(error).splitlines()[0]
        raise InputError(f"{path}: cannot be read as Parquet ({reason}). Fetch it again.") from None


def column_pictures(path: Path, column: str, group: int | None = None) -> Iterator[bytes | None]:
    """Each row's encoded picture, in one row group or in all."""
    with open_parquet(path) as file:
        for number in range(file.num_row_groups) if group is None else [group]:
            for batch in file.iter_batches(_PICTURES_AT_ONCE, [number], [column], False):
                for value in batch.column(0).to_pylist():
                    yield value["bytes"] if isinstance(value, dict) else value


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


class _Unpacked:
    """Pictures in a temporary file, by their block and their position in it."""

    def __init__(self) -> None:
        self.places: dict[object, dict[int, tuple[int, int]]] = {}  # start and length
        self._file: IO[bytes] | None = None

    def add(self, block: object, pictures: Iterator[tuple[int, bytes | None]]) -> None:
        self.places[block] = {at: self._write(content) for at, content in pictures if content}

    def _write(self, content: bytes) -> tuple[int, int]:
        try:
            if self._file is None:
                self._file = tempfile.TemporaryFile()  # noqa: SIM115
                weakref.finalize(self, self._file.close)
            start = self._file.seek(0, os.SEEK_END)
            self._file.write(content)
            self._file.flush()
        except OSError as error:
            raise InputError(
                f"{tempfile.tempdir or 'The temporary folder'}: could not hold unpacked pictures "
                f"({error.strerror}). Free some space, or set TMPDIR to a folder with more."
            ) from None
        return start, len(content)

    def read(self, block: object, position: int) -> bytes:
        if self._file is None:
            return b""
        start, length = self.places[block].get(position, (0, 0))
        self._file.seek(start)
        return self._file.read(length)


class _Blocks:
    """A row group or a compressed tar can only be read from its start, so it is unpacked to a
    temporary file. The latest few are kept, which serves passes in order. One that is needed again
    and again is then kept for good, so that no order makes the work grow with its square."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._unpackings = Counter[object]()
        self._recent: dict[object, _Unpacked] = {}
        self._kept = _Unpacked()

    def read(
        self, block: object, unpack: Callable[[], Iterator[tuple[int, bytes | None]]], position: int
    ) -> bytes:
        with self._lock:
            if block not in self._recent and block not in self._kept.places:
                self._unpackings[block] += 1
                if self._unpackings[block] > _USUAL_PASSES:
                    self._kept.add(block, unpack())
                else:
                    if len(self._recent) == _RECENT_BLOCKS:
                        del self._recent[next(iter(self._recent))]
                    (unpacked := _Unpacked()).add(block, unpack())
                    self._recent[block] = unpacked
            return self._recent.get(block, self._kept).read(block, position)


_blocks = _Blocks()
