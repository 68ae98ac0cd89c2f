"""Data sets that are many files: Hugging Face's imagefolder, a text file beside each picture,
WebDataset's shards and Parquet's. Each is read as rows."""

import logging
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator
from itertools import chain
from os.path import commonprefix
from pathlib import Path, PurePosixPath

from groundtell.data.ids import PICTURE_SUFFIXES, is_picture_name, written
from groundtell.errors import InputError, examples
from groundtell.readers.archives import ARCHIVE_SUFFIXES, entries, holds_files, visible_files
from groundtell.readers.cells import TextFile
from groundtell.readers.columns import Row, image_names
from groundtell.readers.parquet import is_parquet, parquet_rows, shard_rows
from groundtell.readers.problems import Problems, progress
from groundtell.readers.split_names import split_in_name
from groundtell.storage.files import MAX_TEXT_BYTES, decode, parse_json

log = logging.getLogger(__name__)
METADATA = ("metadata.jsonl", "metadata.csv", "metadata.parquet")
_TEXTS = (".txt", ".caption", ".text")
_ABOUT_THE_SET = ("readme", "license", "licence", "copying")
_MAX_SAMPLE_BYTES = 2**20  # a larger file is not about one picture
_ROW_FILES = (".json", ".jsonl", ".csv", ".tsv", ".txt", ".token", ".xlsx", ".gz", ".arrow")
_Pictures = defaultdict[tuple[object, ...], list[PurePosixPath]]
ReadRows = Callable[[str, Path], Iterable[Row]]  # from a metadata file's text and its path


def is_collection(path: Path) -> bool:
    return holds_files(path) or is_parquet(path)


def read_collection(
    path: Path, problems: Problems, read_rows: ReadRows
) -> tuple[str, Iterator[Row]] | None:
    """The first layout that `path` has, and its rows. Each has the split that its path is named
    after."""
    if is_parquet(path):
        return "Parquet", _parquet_rows([path])
    loose = _Files(path, PurePosixPath(), None, problems, read_rows)
    shards = visible_files(path, (*ARCHIVE_SUFFIXES, ".parquet")) if path.is_dir() else []
    tables = [shard for shard in shards if shard.suffix.lower() == ".parquet"]
    archives = (
        _Files(shard, PurePosixPath(shard.relative_to(path).as_posix()), split, problems, read_rows)
        for shard, split in _shard_splits([s for s in shards if s not in tables]).items()
    )
    layouts = {
        "Hugging Face's imagefolder": loose.metadata_rows(),
        "a file beside each picture": loose.picture_rows(),
        "shards": chain.from_iterable(
            files.metadata_rows() if files.metadata else files.picture_rows() for files in archives
        ),
        "Parquet": _parquet_rows(tables),
        "a text file for each image": loose.text_rows(),
    }
    for name, rows in layouts.items():
        if (first := next(rows, None)) is not None:
            return name, chain([first], rows)
    return None


def why_no_rows(path: Path, what: str) -> str:
    """Why a folder or an archive has none of the layouts. `what` was looked for in it."""
    names = [str(entry.name) for entry in entries(path, _ROW_FILES)]
    if any(name.lower().endswith(".arrow") for name in names):
        return "holds Arrow files, as save_to_disk writes them. Save the data set with to_parquet."
    if empty := [name for name in names if name.lower().endswith(METADATA)]:
        return f"its {empty[0]} has no rows. Add the {what} to it."
    if names:
        unpack = "" if path.is_dir() else "unpack it and "
        return (
            f"holds {examples(names)}, but no metadata file, and a file for each picture is read "
            f"only beside its picture. If the {what} are in one file, {unpack}give that file. If "
            "they are in several, join them."
        )
    return (
        f"holds no {what}. Add a metadata.csv with a row for each file_name, or a file beside each "
        "picture; docs/containers.md lists the layouts."
    )


def _split_of(names: Iterable[str]) -> str | None:
    """By the first of these names that has one. Hugging Face takes `eval` for the test split."""
    splits = ("test" if n.casefold() in ("eval", "evaluation") else split_in_name(n) for n in names)
    return next(filter(None, splits), None)


def _shard_splits(shards: list[Path]) -> dict[Path, str | None]:
    """As on the Hub, a shard's folder counts before its name. One that holds them all does not."""
    shared = len(commonprefix([shard.parent.parts for shard in shards]))
    return {shard: _split_of([*shard.parent.parts[shared:], shard.stem]) for shard in shards}


def _parquet_rows(shards: list[Path]) -> Iterator[Row]:
    splits = _shard_splits(shards)
    for shard, row in shard_rows(shards) if shards else ():
        yield row._replace(split=splits[shard])


class _Files:
    """One folder or archive, gone through once. No picture is read."""

    def __init__(
        self,
        path: Path,
        shard: PurePosixPath,
        split: str | None,
        problems: Problems,
        read_rows: ReadRows,
    ) -> None:
        """`shard` is where it lies in the data set, and begins the names of its pictures. `split`
        is the one that this place is named after."""
        self.split = split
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

    def _of_picture(self, row: Row, picture: PurePosixPath) -> Row:
        return row.of_image(str(self.shard / picture))._replace(split=self._split(picture.parent))

    def _split(self, folder: PurePosixPath) -> str | None:
        if folder not in self._splits:
            self._splits[folder] = self.split or _split_of(folder.parts)
        return self._splits[folder]

    def metadata_rows(self) -> Iterator[Row]:
        """A row's `file_name` starts from the folder of its metadata file."""
        folders = [name.parent for name in self.metadata]
        for name, content in sorted(self.metadata.items()):
            place = self.path / name
            if folders.count(name.parent) > 1:
                raise InputError(
                    f"{place.parent}: has several metadata files. Keep one, or name it."
                )
            if name.suffix.lower() == ".parquet":
                rows: Iterable[Row] = parquet_rows(place, content)
            else:
                rows = self.read_rows(decode(content, place), place)
            for row in rows:
                files = [column for column in row.columns if column.endswith("filename")]
                file = row.get("filename", "imagefilename", *files) or image_names(row).name
                if is_picture_name(file):
                    yield self._of_picture(row, name.parent / written(file).replace("\\", "/"))
                else:
                    yield row._replace(split=self._split(name.parent))

    def picture_rows(self) -> Iterator[Row]:
        """A row for each picture that has a text or JSON file of its name."""
        samples = defaultdict[PurePosixPath, list[PurePosixPath]](list)
        strays = []
        for name, owners in _owners(self.texts, self.pictures, not self.path.is_dir()):
            if len(owners) == 1:
                samples[owners[0]].append(name)
            elif owners:
                self.problems.report(
                    f"{self.path}/{name}",
                    f"could belong to {examples(owners)}. Put it beside its picture, and name it "
                    f"{owners[0].name}{name.suffix}.",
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

    def text_rows(self) -> Iterator[Row]:
        """Where the pictures lie elsewhere, each text file is named after its image."""
        firsts: dict[str, PurePosixPath] = {}
        for name in [] if self.pictures else sorted(filter(_is_text, self.texts)):
            if (first := firsts.setdefault(name.stem, name)) != name:
                self.problems.report(
                    f"{self.path}/{name}",
                    f"has the same name as {first}. Put each beside its picture, or rename one.",
                )
            elif row := self._sample(name, [name]):
                yield row.of_image(name.stem)._replace(split=self._split(name.parent))

    def _sample(self, picture: PurePosixPath, names: list[PurePosixPath]) -> Row | None:
        """The keys of its JSON, and each text file under its ending, as WebDataset names them."""
        values: dict[str, object] = {}
        for name in sorted(names, key=_is_text):
            place = f"{self.path}/{name}"
            if _is_text(name):
                ending = _ending_of(name, picture)
                if isinstance(other := values.get(ending), TextFile):
                    self.problems.report(place, f"has the same picture as {other.place}. Keep one.")
                    return None
                values[ending] = TextFile(place, self.texts[name])
                continue
            with self.problems.at(place):
                document = parse_json(decode(self.texts[name], "the file"), "the file")
                values |= document if isinstance(document, dict) else {"captions": document}
        return Row.of(values, f"{self.path}/{names[0]}") if values else None


def _is_text(name: PurePosixPath) -> bool:
    return name.suffix.lower() in _TEXTS and name.stem.lower() not in _ABOUT_THE_SET


def _owners(
    texts: Collection[PurePosixPath], pictures: Collection[PurePosixPath], in_archive: bool
) -> Iterator[tuple[PurePosixPath, list[PurePosixPath]]]:
    """Each text in order of name, with the pictures that have the closest tie to it.

    `1.jpg` has the `1.txt` or `1.jpg.txt` beside it, and in an archive also WebDataset's
    `1.en.txt`. Only a text in a folder without pictures may belong to one in another folder.
    """
    folders = {picture.parts[:-1] for picture in pictures}
    apart = {_stem(text) for text in texts if text.parts[:-1] not in folders}
    beside, elsewhere = _Pictures(list), _Pictures(list)
    for picture in pictures:
        for tie in _close_ties(picture, _folded(picture.stem), in_archive):
            beside[tie].append(picture)
        if (stem := _folded(picture.stem)) in apart:
            for tie in _loose_ties(picture, stem):
                elsewhere[tie].append(picture)
    for text in sorted(texts):
        if text.parts[:-1] in folders:
            table, ties = beside, _close_ties(text, _stem(text), in_archive)
        else:
            table, ties = elsewhere, _loose_ties(text, _stem(text))
        candidates = next((table[tie] for tie in ties if tie in table), [])
        if is_picture_name(text.stem):
            candidates = [
                picture for picture in candidates if _folded(picture.name) == _folded(text.stem)
            ]
        yield text, [picture for picture in candidates if picture.stem == text.stem] or candidates


def _ending_of(text: PurePosixPath, picture: PurePosixPath) -> str:
    """What the text's name has after its picture's: `txt`, or `en.txt`."""
    plain = _stem(text) == _folded(picture.stem) or text == picture
    return (text.suffix[1:] if plain else text.name.partition(".")[2]).lower()


def _folded(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()


def _stem(text: PurePosixPath) -> str:
    return _folded(text.stem.rpartition(".")[0] if is_picture_name(text.stem) else text.stem)


def _close_ties(file: PurePosixPath, stem: str, in_archive: bool) -> Iterator[tuple[object, ...]]:
    yield file.parts[:-1], stem
    if in_archive:
        yield file.parts[:-1], stem.partition(".")[0], "key"


def _loose_ties(file: PurePosixPath, stem: str) -> Iterator[tuple[object, ...]]:
    """First a path that differs in one folder, as `train/captions` does from `train/images`."""
    folders = file.parts[:-1]
    for at in reversed(range(len(folders))):
        yield folders[:at], folders[at + 1 :], stem
    yield (stem,)
