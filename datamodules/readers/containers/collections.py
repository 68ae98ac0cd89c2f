"""Data sets that are many files: Hugging Face's imagefolder, a text file beside each picture,
WebDataset's shards and Parquet's. Each is read as rows."""

import logging
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from groundtell.data.ids import PICTURE_SUFFIXES, is_picture_name, written
from groundtell.datamodules.prepare.progress import progress
from groundtell.datamodules.readers.containers.archives import (
    ARCHIVE_SUFFIXES,
    entries,
    holds_files,
    visible_files,
)
from groundtell.datamodules.readers.containers.columns import Record, image_names, record, renamed
from groundtell.datamodules.readers.containers.namesakes import ending_of, owners
from groundtell.datamodules.readers.containers.parquet import is_parquet, parquet_rows, shard_rows
from groundtell.datamodules.readers.splits import split_in_name
from groundtell.datamodules.records import Problems
from groundtell.errors import InputError, examples
from groundtell.storage.files import MAX_TEXT_BYTES, decode, parse_json

log = logging.getLogger(__name__)
METADATA = ("metadata.jsonl", "metadata.csv", "metadata.parquet")
_TEXTS = (".txt", ".caption", ".text")
_ABOUT_THE_SET = ("readme", "license", "licence", "copying")
_MAX_SAMPLE_BYTES = 2**20  # a larger file is not about one picture
ReadRows = Callable[[str, Path], Iterable[Record]]  # from a metadata file's text and its path


class TextFile(NamedTuple):
    """A picture's own text file, which is a value of its row."""

    place: str
    content: bytes


class Collection(NamedTuple):
    format: str
    rows: Iterator[Record]


def is_collection(path: Path) -> bool:
    return holds_files(path) or is_parquet(path)


def read_collection(path: Path, problems: Problems, read_rows: ReadRows) -> Collection | None:
    """The first layout that `path` has. Each row has the split that its path is named after."""
    if is_parquet(path):
        return Collection("Parquet", _parquet_rows([path], path.parent))
    own = _Files(path, PurePosixPath(), problems, read_rows)
    shards = visible_files(path, (*ARCHIVE_SUFFIXES, ".parquet")) if path.is_dir() else []
    tables = [shard for shard in shards if shard.suffix.lower() == ".parquet"]
    archives = (
        _Files(shard, PurePosixPath(shard.relative_to(path).as_posix()), problems, read_rows)
        for shard in shards
        if shard not in tables
    )
    layouts = {
        "Hugging Face's imagefolder": own.metadata_rows(),
        "a file beside each picture": own.picture_rows(),
        "shards": chain.from_iterable(
            files.metadata_rows() if files.metadata else files.picture_rows() for files in archives
        ),
        "Parquet": _parquet_rows(tables, path),
        "a text file for each image": own.text_rows(),
    }
    for name, rows in layouts.items():
        if (first := next(rows, None)) is not None:
            return Collection(name, chain([first], rows))
    return None


def _split_of(names: Iterable[str]) -> str | None:
    """By the first of these names that has one. Hugging Face takes `eval` for the test split."""
    splits = ("test" if n.casefold() in ("eval", "evaluation") else split_in_name(n) for n in names)
    return next(filter(None, splits), None)


def _parquet_rows(shards: list[Path], root: Path) -> Iterator[Record]:
    splits = {s: _split_of([s.stem, *s.parent.relative_to(root).parts]) for s in shards}
    for shard, row in shard_rows(shards) if shards else ():
        yield row._replace(split=splits[shard])


class _Files:
    """One folder or archive, gone through once. No picture is read."""

    def __init__(
        self, path: Path, shard: PurePosixPath, problems: Problems, read_rows: ReadRows
    ) -> None:
        """`shard` is where it lies in the data set, and begins the names of its pictures."""
        self.path, self.shard, self.problems, self.read_rows = path, shard, problems, read_rows
        self.pictures: list[PurePosixPath] = []
        self.metadata: dict[PurePosixPath, bytes] = {}
        self.texts: dict[PurePosixPath, bytes] = {}  # JSON too
        self._splits: dict[PurePosixPath, str | None] = {}
        suffixes = (*PICTURE_SUFFIXES, *_TEXTS, ".json", *METADATA)
        for entry in progress(entries(path, suffixes), path.name):
            name = entry.name.name.lower()
            if is_picture_name(name):
                self.pictures.append(entry.name)
            elif name in METADATA:
                if entry.size > MAX_TEXT_BYTES:
                    raise InputError(f"{entry.file}: exceeds 2 GB. Split it among several folders.")
                self.metadata[entry.name] = entry.read()
            elif entry.size <= _MAX_SAMPLE_BYTES and not name.endswith(METADATA):
                self.texts[entry.name] = entry.read()

    def _of_picture(self, row: Record, picture: PurePosixPath) -> Record:
        return renamed(row, str(self.shard / picture))._replace(split=self._split(picture.parent))

    def _split(self, folder: PurePosixPath) -> str | None:
        if folder not in self._splits:
            names = [self.shard.name, *self.shard.parent.parts, *folder.parts]
            self._splits[folder] = _split_of(names)
        return self._splits[folder]

    def metadata_rows(self) -> Iterator[Record]:
        """A row's `file_name` starts from the folder of its metadata file."""
        folders = [name.parent for name in self.metadata]
        for name, content in sorted(self.metadata.items()):
            place = self.path / name
            if folders.count(name.parent) > 1:
                raise InputError(
                    f"{place.parent}: has several metadata files. Keep one, or name it."
                )
            if name.suffix.lower() == ".parquet":
                rows: Iterable[Record] = parquet_rows(place, content)
            else:
                rows = self.read_rows(decode(content, place), place)
            for row in rows:
                files = [column for column in row.columns if column.endswith("filename")]
                file = row.get("filename", "imagefilename", *files) or image_names(row).name
                if is_picture_name(file):
                    yield self._of_picture(row, name.parent / written(file).replace("\\", "/"))
                else:
                    yield row._replace(split=self._split(name.parent))

    def picture_rows(self) -> Iterator[Record]:
        """A row for each picture that has a text or JSON file of its name."""
        samples = defaultdict[PurePosixPath, list[PurePosixPath]](list)
        strays = []
        for name, found in owners(self.texts, self.pictures, not self.path.is_dir()):
            if len(found) == 1:
                samples[found[0]].append(name)
            elif found:
                self.problems.report(
                    f"{self.path}/{name}",
                    f"could belong to {examples(found)}. Put it beside its picture, and name it "
                    f"{found[0].name}{name.suffix}.",
                )
            elif _is_text(name):
                strays.append(name)
        if not any(_is_text(name) for names in samples.values() for name in names):
            strays = []
        if strays:
            log.warning(
                "%s: %d text files have no picture of their name, and are not read: %s.",
                self.path,
                len(strays),
                examples(strays),
            )
        for picture, names in samples.items():
            if row := self._sample(picture, names):
                yield self._of_picture(row, picture)

    def text_rows(self) -> Iterator[Record]:
        """Where the pictures lie elsewhere, each text file is named after its image."""
        firsts: dict[str, PurePosixPath] = {}
        for name in [] if self.pictures else sorted(filter(_is_text, self.texts)):
            if (first := firsts.setdefault(name.stem, name)) != name:
                self.problems.report(
                    f"{self.path}/{name}",
                    f"has the same name as {first}. Put each beside its picture, or rename one.",
                )
            elif row := self._sample(name, [name]):
                yield renamed(row, name.stem)._replace(split=self._split(name.parent))

    def _sample(self, picture: PurePosixPath, names: list[PurePosixPath]) -> Record | None:
        """The keys of its JSON, and each text file under its ending, as WebDataset names them."""
        values: dict[str, object] = {}
        for name in sorted(names, key=_is_text):
            place = f"{self.path}/{name}"
            if _is_text(name):
                ending = ending_of(name, picture)
                if isinstance(other := values.get(ending), TextFile):
                    self.problems.report(place, f"has the same picture as {other.place}. Keep one.")
                    return None
                values[ending] = TextFile(place, self.texts[name])
                continue
            with self.problems.at(place):
                document = parse_json(decode(self.texts[name], "the file"), "the file")
                values |= document if isinstance(document, dict) else {"captions": document}
        return record(f"{self.path}/{names[0]}", values) if values else None


def _is_text(name: PurePosixPath) -> bool:
    return name.suffix.lower() in _TEXTS and name.stem.lower() not in _ABOUT_THE_SET
