"""Rows of Parquet files, and the pictures that lie in them."""

import hashlib
import logging
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from groundtell.data.ids import PICTURE_SUFFIXES, written
from groundtell.errors import InputError, examples
from groundtell.readers.columns import NAMING_COLUMNS, Row, column_name, image_names
from groundtell.readers.packed_files import PackedFile, column_pictures, file_state, open_parquet
from groundtell.readers.problems import progress
from groundtell.storage.files import reading

log = logging.getLogger(__name__)
_PICTURE_COLUMNS = (
    "image", "img", "picture", "photo", *(suffix[1:] for suffix in PICTURE_SUFFIXES),
    "imagebytes", "imgbytes", "imagedata", "imagefile", "bytes", "content",
)  # fmt: skip


class _Columns(NamedTuple):
    pictures: list[str]  # the likeliest first
    leaves: list[str]  # all but the pictures' bytes, which are most of a file


def is_parquet(path: Path) -> bool:
    if not path.is_file():  # a pipe can be read only once
        return False
    with reading(path) as file:
        return file.read(4) == b"PAR1"


def _columns(path: Path, content: bytes | None = None) -> _Columns:
    """A picture is Hugging Face's pair of `bytes` and `path`, or bytes under a picture's name."""
    with open_parquet(path, content) as file:
        leaves = [file.schema.column(at) for at in range(len(file.schema))]
        names = file.schema_arrow.names
        binary = [
            leaf.path
            for leaf in leaves
            if leaf.physical_type == "BYTE_ARRAY" and leaf.logical_type.type == "NONE"
        ]
        bare = [n for n in names if n in binary and column_name(n) in _PICTURE_COLUMNS]
        pictures = bare + [name for name in names if f"{name}.bytes" in binary]
        ranked = [
            name for usual in _PICTURE_COLUMNS for name in pictures if column_name(name) == usual
        ]
        # No reader needs a time, and one in nanoseconds cannot be had without pandas.
        paths = [
            leaf.path
            for leaf in leaves
            if leaf.logical_type.type != "TIMESTAMP" and leaf.physical_type != "INT96"
        ]
    return _Columns(
        ranked[:1] or pictures, [p for p in paths if not (p in bare or p.endswith(".bytes"))]
    )


def has_pictures(path: Path) -> bool:
    return bool(_columns(path).pictures)


def parquet_rows(
    path: Path, content: bytes | None = None, names_only: bool = False
) -> Iterator[Row]:
    """Without the pictures' bytes. `content` is that of a file in an archive."""
    pictures, leaves = _columns(path, content)
    if names_only:
        wanted = {*NAMING_COLUMNS, *map(column_name, pictures)}
        leaves = [p for p in leaves if column_name(p.removesuffix(".path")) in wanted]
    with open_parquet(path, content) as file:
        batches = file.iter_batches(4096, columns=leaves)
        rows = (row for batch in batches for row in batch.to_pylist() or [{}] * len(batch))
        for number, values in enumerate(rows, 1):
            row = Row.of(values, f"{path}, row {number}")
            if pictures and image_names(row).name is None:
                row = row.of_image((values.get(pictures[0]) or {}).get("path"))
            yield row


def shard_rows(shards: Sequence[Path], names_only: bool = False) -> Iterator[tuple[Path, Row]]:
    """The rows of the files of one data set, in which each picture has a name of its own."""
    new_names = _new_names(tuple(shards), tuple(map(file_state, shards)))
    for shard in shards:
        shard_names = new_names.get(shard, {})
        for at, row in enumerate(parquet_rows(shard, names_only=names_only)):
            yield shard, row.of_image(shard_names[at], keep_ids=False) if at in shard_names else row


def shard_pictures(shards: Sequence[Path]) -> Iterator[tuple[Row, PackedFile]]:
    """Each row's names and its picture, for files that have pictures."""
    places = {shard: _places(shard) for shard in shards}
    for shard, row in shard_rows(shards, names_only=True):
        name = written(image_names(row).name)
        yield row, PackedFile(shard, "parquet", name, *next(places[shard]))


def _places(shard: Path) -> Iterator[tuple[int, int, str]]:
    if len(columns := _columns(shard).pictures) > 1:
        raise InputError(
            f"{shard}: has pictures in the columns {examples(columns)}. Name the right one image."
        )
    with open_parquet(shard) as file:
        sizes = [file.metadata.row_group(at).num_rows for at in range(file.num_row_groups)]
    yield from ((at, group, columns[0]) for group, size in enumerate(sizes) for at in range(size))


@lru_cache(maxsize=1)  # captions=, images= and annotations= are often the same files
def _new_names(shards: tuple[Path, ...], states: object) -> dict[Path, dict[int, str]]:
    """By file and row. The Hub keeps only the last part of a picture's path, if that, and repeats
    a picture for each of its captions. So where a name is missing or repeated, the bytes decide."""
    columns = {
        shard: shard_names[0] for shard in shards if (shard_names := _columns(shard).pictures)
    }
    names = {shard: _names(shard) for shard in columns}
    counts = Counter(name for shard_names in names.values() for name in shard_names)
    digests: dict[Path, list[bytes | None]] = {}
    contents = defaultdict[str, set[bytes]](set)
    for shard, shard_names in progress(names.items(), "Telling pictures apart"):
        if any(not name or counts[name] > 1 for name in shard_names):
            pictures = column_pictures(shard, columns[shard])
            digests[shard] = [hashlib.sha256(p).digest()[:16] if p else None for p in pictures]
            for name, digest in zip(shard_names, digests[shard], strict=True):
                contents[name].update(filter(None, [digest]))
    shared = {name for name, own_digests in contents.items() if name and len(own_digests) > 1}
    if shared:
        log.warning(
            "%s: different pictures share a name (%s), so these are named by their file and row.",
            examples(digests, 1),
            examples(sorted(shared)),
        )
    stems, new_names = _stems(shards), defaultdict[Path, dict[int, str]](dict)
    for shard, own_digests in digests.items():
        first_rows: dict[object, int] = {}
        for at, (name, digest) in enumerate(zip(names[shard], own_digests, strict=True)):
            if not name or name in shared:
                new_names[shard][at] = f"{stems[shard]}_{first_rows.setdefault(digest or at, at)}"
    return dict(new_names)


def _names(shard: Path) -> list[str]:
    names = (image_names(row).name for row in parquet_rows(shard, names_only=True))
    return ["" if name is None else written(name) for name in names]


def _stems(shards: Sequence[Path]) -> dict[Path, str]:
    """With as many of their folders as it takes to tell the files apart."""
    stems: dict[Path, str] = {}
    for depth in range(1, max(len(shard.parts) for shard in shards) + 1):
        stems = {shard: "_".join(shard.with_suffix("").parts[-depth:]) for shard in shards}
        if len(set(stems.values())) == len(shards):
            break
    return stems
