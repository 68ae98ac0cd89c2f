"""The files in a folder, a zip or a tar, read without unpacking."""

import io
import os
import tarfile
import zipfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path, PurePosixPath
from typing import Literal, NamedTuple

from groundtell.data.ids import is_picture_name
from groundtell.errors import InputError
from groundtell.readers.packed_files import PackedFile, PictureFile, unpacking
from groundtell.readers.split_names import split_in_name
from groundtell.readers.workbooks import is_workbook
from groundtell.storage.files import reading

MAX_MEMBER_BYTES = 16 * 2**20
ARCHIVE_SUFFIXES = (".zip", ".tar", ".tgz", ".tar.gz", ".tar.xz", ".tar.bz2")
_ZIP = b"PK\x03\x04"
_COMPRESSED = (_ZIP, b"\xfd7zXZ", b"BZh9")


class Member(NamedTuple):
    """A file in a folder or an archive."""

    name: PurePosixPath
    size: int
    file: PictureFile  # to read it later
    read: Callable[[], bytes]  # to read it now, before the next entry


def is_archive(path: Path) -> bool:
    """Also true of one that was cut short, so that the message can say so."""
    if not path.is_file():
        return False
    with reading(path) as file:
        head = file.read(262)
    return (head.startswith(_COMPRESSED) or head[257:] == b"ustar") and not is_workbook(path)


def holds_files(path: Path) -> bool:
    return path.is_dir() or is_archive(path)


def is_hidden(name: PurePosixPath | Path) -> bool:
    """Dot files, and the shadows that macOS adds to archives."""
    return any(map(_is_hidden_part, name.parts))


def _is_hidden_part(name: str) -> bool:
    return name == "__MACOSX" or (name.startswith(".") and name != "..")


def visible_files(folder: Path, suffixes: tuple[str, ...] = ("",)) -> list[Path]:
    """Every file under `folder` that ends in one of `suffixes`, in any letter case."""
    return sorted(_walk(folder, suffixes, frozenset()))


def _walk(folder: Path, suffixes: tuple[str, ...], above: frozenset[Path]) -> Iterator[Path]:
    """Follows links, but for one that leads back to a folder `above` it."""
    if (real := folder.resolve()) in above:
        return
    above |= {real, *real.parents}
    with unpacking(folder), os.scandir(folder) as listing:
        visible = [entry for entry in listing if not _is_hidden_part(entry.name)]
    for entry in visible:
        if entry.is_symlink() and not os.path.exists(entry):
            if split_in_name(entry.name) and not is_picture_name(entry.name):
                raise InputError(f"{entry.path}: is a link to nothing. Mend it, or remove it.")
        elif entry.is_dir():
            if os.access(entry, os.R_OK) or split_in_name(entry.name):  # such as lost+found
                yield from _walk(folder / entry.name, suffixes, above)
        elif entry.name.lower().endswith(suffixes) and entry.is_file():
            yield folder / entry.name


def entries(path: Path, suffixes: tuple[str, ...]) -> Iterator[Member]:
    """The files of a folder or an archive that end in one of `suffixes`, in their stored order."""
    with unpacking(path):
        if path.is_dir():
            for file in visible_files(path, suffixes):
                name = PurePosixPath(file.relative_to(path).as_posix())
                yield Member(name, file.stat().st_size, file, partial(_read, file, file.read_bytes))
            return
        with path.open("rb") as start:  # a tar that ends in a zip would pass `is_zipfile`
            is_zip = start.read(len(_ZIP)) == _ZIP
        for entry in _zip_entries(path) if is_zip else _tar_entries(path):
            if entry.name.name.lower().endswith(suffixes) and not is_hidden(entry.name):
                yield entry._replace(read=partial(_read, path, entry.read))


def _read(path: Path, read: Callable[[], bytes]) -> bytes:
    with unpacking(path):
        return read()


def _zip_entries(path: Path) -> Iterator[Member]:
    with zipfile.ZipFile(path) as archive:
        for info in archive.infolist():
            if not info.is_dir():
                name = PurePosixPath(info.filename.replace("\\", "/"))
                file = PackedFile(path, "zip", info.filename)
                yield Member(name, info.file_size, file, partial(archive.read, info))


def _tar_entries(path: Path) -> Iterator[Member]:
    def read(member: tarfile.TarInfo) -> bytes:
        content = tar.extractfile(member)
        assert content is not None
        return content.read()

    with tarfile.open(path) as tar:
        stream = tar.fileobj
        assert stream is not None
        kind: Literal["tar", "compressed tar"]
        kind = "tar" if isinstance(stream, io.BufferedReader) else "compressed tar"
        for member in tar:
            if member.isfile():
                file = PackedFile(path, kind, member.name, member.offset)
                yield Member(PurePosixPath(member.name), member.size, file, partial(read, member))
        # tarfile takes a missing or damaged header for the end, which is a block of zeros.
        if stream.tell() - tar.offset < tarfile.BLOCKSIZE:
            raise tarfile.ReadError("it is cut short")
        if any(rest.strip(b"\0") for rest in iter(partial(stream.read, 2**20), b"")):
            raise tarfile.ReadError("it is damaged, or is several archives joined")


def members(path: Path, suffixes: tuple[str, ...]) -> Iterator[tuple[PurePosixPath, bytes]]:
    """The name and bytes of each small file that ends in one of `suffixes`."""
    for entry in entries(path, suffixes):
        if entry.size > MAX_MEMBER_BYTES:
            raise InputError(f"{entry.file}: too large for one image's file. Move it elsewhere.")
        yield entry.name, entry.read()
