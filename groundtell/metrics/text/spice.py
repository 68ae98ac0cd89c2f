"""What SPICE needs beside its jar: CoreNLP's models, and a cache of its parses."""

import http.client
import logging
import platform
import shutil
import tempfile
import urllib.request
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from platformdirs import user_cache_path

from groundtell.errors import InputError
from groundtell.metrics.text.java import ScorerUnavailable, jar_folder
from groundtell.storage.files import replacing

_RELEASE = "stanford-corenlp-full-2015-12-09"
URL = f"https://nlp.stanford.edu/software/{_RELEASE}.zip"
JARS = ("stanford-corenlp-3.6.0.jar", "stanford-corenlp-3.6.0-models.jar")
_SILENCE_SECONDS = 30
log = logging.getLogger(__name__)


def find_spice_models(folder: Path | None, download: bool, url: str = URL) -> list[Path]:
    """The CoreNLP jars that SPICE parses with, which are fetched if `download`."""
    folder = (folder or user_cache_path("groundtell") / "spice").expanduser().resolve()
    for place in (folder, jar_folder("spice") / "lib"):  # the second is pycocoevalcap's own
        if all((place / name).is_file() for name in JARS):
            return [place / name for name in JARS]
    if not download:
        raise ScorerUnavailable(
            f"CoreNLP 3.6.0 is not in {folder}. Add scoring.download=true to fetch it."
        )
    try:
        with tempfile.TemporaryFile() as scratch:
            with urllib.request.urlopen(url, timeout=_SILENCE_SECONDS) as response:
                shutil.copyfileobj(response, scratch)
            with zipfile.ZipFile(scratch) as archive:
                for name in JARS:
                    with replacing(folder / name) as partial:
                        partial.write_bytes(archive.read(f"{_RELEASE}/{name}"))
    except (OSError, http.client.HTTPException, zipfile.BadZipFile, KeyError, InputError) as error:
        raise ScorerUnavailable(
            f"{url} could not be fetched ({error}). Put its {' and '.join(JARS)} into {folder}."
        ) from None
    return [folder / name for name in JARS]


@contextmanager
def cache_option(folder: Path) -> Iterator[list[str]]:
    """The jar's arguments for a cache of parses in the new `folder`. Parsing is nearly all of
    SPICE's time.

    The cache is an LMDB database, whose locks do not hold on a network's disk. So a run works on a
    copy, which replaces the stored one in a single step if the block ends well.
    """
    # The jar's LMDB is built for x86-64 alone. On Windows, which calls that AMD64, it would fill
    # the 100 GB that it reserves.
    if platform.machine() != "x86_64":
        yield []
        return
    stored = user_cache_path("groundtell") / "spice" / "parses.zip"
    folder.mkdir()
    try:
        with zipfile.ZipFile(stored) as archive:
            archive.extractall(folder)
    except (OSError, EOFError, zipfile.BadZipFile, zlib.error):  # none yet, or a wrong checksum
        for file in folder.iterdir():
            file.unlink()
    yield ["-cache", str(folder)]
    try:
        with replacing(stored) as partial, zipfile.ZipFile(partial, "w") as archive:
            for file in folder.iterdir():
                archive.write(file, file.name)
    except InputError:
        log.warning("%s could not be written, so SPICE will parse these captions again.", stored)
