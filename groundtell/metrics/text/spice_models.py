"""Finds the CoreNLP jars that SPICE parses with, and fetches them when asked to."""

import http.client
import shutil
import tempfile
import urllib.request
import zipfile
from pathlib import Path

from platformdirs import user_cache_path

from groundtell.errors import InputError
from groundtell.metrics.text.java import ScorerUnavailable, jar_folder
from groundtell.storage.files import replacing

_RELEASE = "stanford-corenlp-full-2015-12-09"
URL = f"https://nlp.stanford.edu/software/{_RELEASE}.zip"
JARS = ("stanford-corenlp-3.6.0.jar", "stanford-corenlp-3.6.0-models.jar")
_SILENCE_SECONDS = 30


def find_spice_models(folder: Path | None, download: bool, url: str = URL) -> list[Path]:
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
