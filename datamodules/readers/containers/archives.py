"""The files in a folder, a zip or a tar, read without unpacking."""

import lzma
import tarfile
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

from groundtell.errors import InputError
from groundtell.storage.files import reading

MAX_MEMBER_BYTES = 16 * 2**20
_COMPRESSED = (b"PK\x03\x04", b"\xfd7zXZ", b"BZh9")


def is_archive(path: Path) -> bool:
    """Also true of one that was cut short, so that the message can say so."""
    if not path.is_file():
        return False
    with reading(path) as file:
        head = file.read(262)
    return head.startswith(_COMPRESSED) or head[257:] == b"ustar"


def is_hidden(name: PurePosixPath | Path) -> bool:
    """Dot files, and the shadows that macOS adds to archives."""
    return any(p == "__MACOSX" or (p.startswith(".") and p != "..") for p in name.parts)


def visible_files(folder: Path, suffixes: tuple[str, ...] = ("",)) -> list[Path]:
    """Every file under `folder` that ends in one of `suffixes`, in any letter case."""
    return sorted(
        path
        for path in folder.rglob("*")
        if path.name.lower().endswith(suffixes)
        and not is_hidden(path.relative_to(folder))
        and path.is_file()
    )


def members(path: Path, suffixes: tuple[str, ...]) -> Iterator[tuple[PurePosixPath, bytes]]:
    """The name and bytes of each small file that ends in one of `suffixes`."""

    def wanted(name: str, size: int) -> bool:
        if not name.lower().endswith(suffixes) or is_hidden(PurePosixPath(name)):
            return False
        if size > MAX_MEMBER_BYTES:
            raise InputError(f"{path}/{name}: too large for one image's file. Move it elsewhere.")
        return True

    try:
        if path.is_dir():
            for file in visible_files(path, suffixes):
                if wanted(name := file.relative_to(path).as_posix(), file.stat().st_size):
                    yield PurePosixPath(name), file.read_bytes()
        elif zipfile.is_zipfile(path):
            with zipfile.ZipFile(path) as archive:
                for entry in archive.infolist():
                    if wanted(name := entry.filename.replace("\\", "/"), entry.file_size):
                        yield PurePosixPath(name), archive.read(entry)
        else:
            with tarfile.open(path) as tar:
                for member in tar:
                    if member.isfile() and wanted(member.name, member.size):
                        content = tar.extractfile(member)
                        assert content is not None
                        yield PurePosixPath(member.name), content.read()
    except (
        OSError,
        EOFError,
        RuntimeError,
        tarfile.TarError,
        zipfile.BadZipFile,
        lzma.LZMAError,
        zlib.error,
    ) as error:
        reason = str(error).splitlines()[0].rstrip(":")
        raise InputError(
            f"{path}: cannot be read ({reason}). Fetch it again, or unpack it."
        ) from None
