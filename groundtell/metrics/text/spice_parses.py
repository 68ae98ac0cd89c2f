"""Keeps SPICE's parses of sentences between runs, since parsing is nearly all of its time.

The jar stores them in an LMDB database, whose locks do not hold on a network's disk. So a run works
on its own copy, and then replaces the kept one in a single step.
"""

import logging
import platform
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from platformdirs import user_cache_path

from groundtell.errors import InputError
from groundtell.storage.files import replacing

log = logging.getLogger(__name__)


@contextmanager
def cache_option(folder: Path) -> Iterator[list[str]]:
    """The jar's arguments for a cache in the new `folder`. What a block that ends well leaves
    there is kept."""
    # The jar's LMDB is built for x86-64 alone. On Windows, which calls that AMD64, it would fill
    # the 100 GB that it reserves.
    if platform.machine() != "x86_64":
        yield []
        return
    kept = user_cache_path("groundtell") / "spice" / "parses.zip"
    folder.mkdir()
    try:
        with zipfile.ZipFile(kept) as archive:
            archive.extractall(folder)
    except (OSError, EOFError, zipfile.BadZipFile, zlib.error):  # none yet, or a wrong checksum
        for file in folder.iterdir():
            file.unlink()
    yield ["-cache", str(folder)]
    try:
        with replacing(kept) as partial, zipfile.ZipFile(partial, "w") as archive:
            for file in folder.iterdir():
                archive.write(file, file.name)
    except InputError:
        log.warning("%s could not be written, so SPICE will parse these captions again.", kept)
