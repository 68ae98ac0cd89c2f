"""A corpus is known by its content, whatever it states, and a large one is read for that once."""

import os
import shutil
import tarfile
import tempfile
from pathlib import Path

import h5py
import numpy as np
import pytest

from groundtell.datamodules import corpus as corpus_file
from groundtell.datamodules import fingerprint
from groundtell.datamodules.corpus import Corpus
from groundtell.errors import InputError
from groundtell.storage import digests
from tests import formats

ARCHIVES = sorted((Path(__file__).parents[1] / "data").glob("*.tar.xz"))


@pytest.fixture
def path():
    formats.prepared(splits=formats.splits(), out="first.h5")
    return Path(shutil.copy("first.h5", "corpus.h5"))


@pytest.fixture
def reads(monkeypatch):
    """Grows with each full read. Every file counts as large."""
    files = []

    def counted(file):
        files.append(file)
        return fingerprint.fingerprint(file)

    monkeypatch.setattr(corpus_file, "fingerprint", counted)
    monkeypatch.setattr(digests, "CACHED_ABOVE", 0)
    monkeypatch.setattr(tempfile, "tempdir", str(formats.folder("temporary")))
    monkeypatch.setenv("XDG_CACHE_HOME", str(Path("cache").resolve()))
    return files


def edit(path, name):
    """In place, and with the file's size and time of modification as they were."""
    before = path.stat()
    with h5py.File(path, "r+") as file:
        file[name][-1] = "x" if file[name].dtype == object else file[name][-1] + 1
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


@pytest.mark.parametrize(
    "name",
    ["regions/features", "regions/boxes", "images/overviews", "images/splits", "captions/texts"],
)
def test_an_edited_copy_is_another_corpus(path, name):
    edit(path, name)
    assert Corpus(path).fingerprint != Corpus("first.h5").fingerprint


def test_the_stated_fingerprint_counts_for_nothing(path):
    with h5py.File(path, "r+") as file:
        stated, file.attrs["fingerprint"] = file.attrs["fingerprint"], "0" * 16
    assert Corpus(path).fingerprint == stated


@pytest.mark.parametrize("archive", ARCHIVES, ids=lambda path: path.name)
def test_a_releases_corpus_has_the_fingerprint_that_its_runs_recorded(archive, monkeypatch):
    monkeypatch.setattr(fingerprint, "_BLOCK_BYTES", 2000)
    with tarfile.open(archive) as tar:
        tar.extractall(members=[m for m in tar if m.name.endswith(".h5")], filter="data")
    assert (corpora := [*filter(corpus_file.is_corpus, Path().rglob("*.h5"))])
    for path in corpora:
        with h5py.File(path) as file:
            stated = file.attrs["fingerprint"]
        assert Corpus(path).fingerprint == stated


@pytest.mark.parametrize("home_is_writable", [True, False])
def test_a_large_corpus_is_read_again_only_after_it_changed(path, reads, home_is_writable):
    if not home_is_writable:
        Path("cache").touch()  # permissions would not stop root
    first = Corpus(path).fingerprint
    assert Corpus(path).fingerprint == first and len(reads) == 1
    reads.clear()
    edit(path, "regions/features")
    assert first != Corpus(path).fingerprint == Corpus(path).fingerprint
    assert len(reads) == 1


@pytest.mark.parametrize("split", ["train", "test"])
def test_references_are_those_in_the_file(split, corpus):
    stored = Corpus(corpus)
    texts = stored.texts()
    annotations = [[] for _ in texts]
    names = "captions", "positions", "words", "classes", "boxes"
    columns = (stored.dataset(f"annotations/{name}")[:].tolist() for name in names)
    for caption, position, word, kind, box in zip(*columns, strict=True):
        annotations[caption].append((position, word, stored.classes[kind], tuple(box)))
    assert list(stored.references(split).items()) == [
        (stored.ids[image], [(texts[c], annotations[c]) for c in stored.captions(image)])
        for image in stored.images(split)
    ]


def test_a_corpus_that_changes_while_it_is_in_use_is_refused(path):
    corpus = Corpus(path)
    features, _ = corpus.regions(0).features, corpus.fingerprint
    os.utime(path, (1, 1))
    np.testing.assert_array_equal(corpus.regions(0).features, features)
    edit(other := Path(shutil.copy(path, "other.h5")), "regions/features")
    path.write_bytes(other.read_bytes())
    with pytest.raises(InputError, match="replaced by another corpus while it was in use"):
        corpus.regions(0)
