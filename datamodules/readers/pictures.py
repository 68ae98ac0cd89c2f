"""Finds the pictures of `images=`: files, or those inside archives and Parquet files."""

import logging
from collections.abc import Iterator
from pathlib import Path

from groundtell.data.identity import IdIndex
from groundtell.data.ids import PICTURE_SUFFIXES, is_picture_name
from groundtell.errors import InputError, examples
from groundtell.readers.archives import ARCHIVE_SUFFIXES, entries, is_archive, visible_files
from groundtell.readers.columns import image_names
from groundtell.readers.packed_files import MAX_PICTURE_BYTES, PictureFile
from groundtell.readers.parquet import has_pictures, is_parquet, shard_pictures
from groundtell.readers.problems import Problems, progress
from groundtell.storage.outputs import LISTS

log = logging.getLogger(__name__)
_UNREAD = (".heic", ".heif", ".jxl")  # Pillow cannot open these


def named_pictures(path: Path, problems: Problems) -> tuple[IdIndex, dict[str, PictureFile]]:
    """The pictures' names, and their files by the keys of those, in the order they are stored."""
    id_index, found = IdIndex(), dict[str, PictureFile]()
    (loose, archives, tables), unread = _sources(path), []
    for name, file in _files(path, loose, archives, problems):
        if name.lower().endswith(_UNREAD):
            unread.append(name)
            continue
        with problems.at(str(file)):
            if (first := found.setdefault(id_index.add(name, "file_name"), file)) != file:
                raise InputError(f"has the same id as {first}. Rename or remove one.")
    for row, file in progress(shard_pictures(tables) if tables else (), "Pictures"):
        with problems.at(row.place):
            own, kind, others = image_names(row)
            found.setdefault(id_index.add(own, kind, **others), file)  # a row for each caption
    if unread:
        advice = (
            f"{path}: {len(unread):,} of its pictures are in a format that is not read "
            f"({examples(unread)}). Convert them to JPEG."
        )
        if not found:
            raise InputError(advice)
        log.warning("%s", advice)
    if not found:
        raise InputError(
            f"{path}: holds no pictures ({', '.join(PICTURE_SUFFIXES)}). Check images=."
        )
    twins, files = id_index.settle(), id_index.names.get("file_name", {})
    if len(id_index.names) > 1 and len(set(files.values())) < len(files):
        del id_index.names["file_name"]  # such as image.png in every row
    return id_index, {twins.get(key, key): file for key, file in found.items()}


def _sources(path: Path) -> tuple[list[Path], list[Path], list[Path]]:
    """The pictures' own files, the archives and the Parquet files that `path` is or holds."""
    if is_parquet(path):
        return [], [], [path] if has_pictures(path) else []
    if not path.is_dir():
        return ([], [path], []) if is_archive(path) else ([path], [], [])
    files = visible_files(path, (*PICTURE_SUFFIXES, *ARCHIVE_SUFFIXES, ".parquet", *_UNREAD))
    unread = [file for file in files if file.suffix.lower() in _UNREAD]
    loose = [f for f in files if is_picture_name(f.name) and (f.parent == path or not _is_drawn(f))]
    archives = [file for file in files if file.name.lower().endswith(ARCHIVE_SUFFIXES)]
    tables = [file for file in files if file.suffix.lower() == ".parquet"]
    if len(loose) <= len(archives) + len(tables):  # such as the pictures of a data set's README
        return loose + unread, archives, list(filter(has_pictures, tables))
    if closed := archives + tables:
        names = examples(file.name for file in closed)
        log.info("%s has pictures as files, so none are looked for in %s.", path, names)
    return loose + unread, [], []


def _files(
    path: Path, loose: list[Path], archives: list[Path], problems: Problems
) -> Iterator[tuple[str, PictureFile]]:
    """In a folder, an archive's own path begins the names of its pictures."""
    root = path if path.is_dir() else path.parent
    yield from ((file.relative_to(root).as_posix(), file) for file in loose)
    for archive in progress(archives, "Pictures"):
        for entry in entries(archive, (*PICTURE_SUFFIXES, *_UNREAD)):
            if entry.size > MAX_PICTURE_BYTES:
                problems.report(str(entry.file), "exceeds 512 MB. Scale it down.")
            else:
                yield (archive.relative_to(path) / entry.name).as_posix(), entry.file


def _is_drawn(file: Path) -> bool:
    """Whether it lies among the pictures that task=caption or task=ground drew."""
    return file.parent.name == "drawn" and (file.parent.parent / LISTS).is_dir()
