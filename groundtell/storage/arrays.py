"""Reads .npy and .npz files without unpickling."""

import tokenize
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib import format as npy

from groundtell.errors import InputError
from groundtell.storage.files import require_content


@contextmanager
def _plain(path: Path) -> Iterator[None]:
    try:
        yield
    except (
        OSError,
        ValueError,
        EOFError,
        MemoryError,
        zipfile.BadZipFile,
        zlib.error,
        tokenize.TokenError,
    ):
        require_content(path)
        raise InputError(
            f"{path.name} is cut short, or is no plain array (pickles are never loaded). "
            "Fetch it again, or save it with numpy.save."
        ) from None


def each_array(path: Path) -> Iterator[tuple[str, Any]]:
    """One at a time. A pickled member of an .npz stays unread, and comes as None."""
    with _plain(path), path.open("rb") as file:
        stored = np.load(file, allow_pickle=False)
        if isinstance(stored, np.ndarray):
            yield "arr_0", stored
            return
        for member in stored.zip.namelist():
            with stored.zip.open(member) as data:
                first = npy.read_magic(data) == (1, 0)
                header = npy.read_array_header_1_0 if first else npy.read_array_header_2_0
                pickled = header(data)[2].hasobject
            yield member.removesuffix(".npy"), None if pickled else stored[member]


def load_arrays(path: Path) -> dict[str, Any]:
    """The plain arrays of a file, which must have one."""
    arrays = {name: array for name, array in each_array(path) if array is not None}
    with _plain(path):
        if not arrays:
            raise ValueError(path)
    return arrays


def array_names(path: Path) -> list[str]:
    """Those of an .npz file."""
    with _plain(path), zipfile.ZipFile(path) as archive:
        return [member.removesuffix(".npy") for member in archive.namelist()]


def load_array(path: Path, name: str) -> Any:
    """One array of an .npz file."""
    with _plain(path), np.load(path, allow_pickle=False) as stored:
        return stored[name]


def map_array(path: Path) -> Any:
    """An .npy file that is read from the disk as it is used."""
    with _plain(path):
        return npy.open_memmap(path, "r")
