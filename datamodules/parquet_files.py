"""Opens Parquet files so that their pictures are never all in memory."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from groundtell.errors import InputError

if TYPE_CHECKING:
    from pyarrow.parquet import ParquetFile

_PICTURES_AT_ONCE = 16


@contextmanager
def open_parquet(path: Path, content: bytes | None = None) -> Iterator["ParquetFile"]:
    """`content` is that of a file in an archive."""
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
