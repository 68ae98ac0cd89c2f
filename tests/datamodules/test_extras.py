"""Named per-image inputs are joined to their images and stored."""

from pathlib import Path

import numpy as np
import pytest

from groundtell.errors import InputError
from tests import formats
from tests.formats import folder, prepared


def arrays_of(values):
    """A user's reader."""
    yield from values.items()


def extras(**values):
    rows = {"101.jpg": [[1, 2], [3, 4]], "0202": [], "303": [[5, 6]], "404": [[7, 8]]} | values
    given = {name: own for name, own in rows.items() if own is not None}
    return {"graph": {"_target_": "tests.datamodules.test_extras.arrays_of", "values": given}}


def test_extras_are_joined_stored_and_fingerprinted():
    clean = prepared(splits=formats.splits()).fingerprint
    corpus = prepared(extras=extras(), splits="splits")
    rows = [corpus.extra("graph", image) for image in range(4)]
    assert [own.tolist() for own in rows] == [[[1, 2], [3, 4]], [], [[5, 6]], [[7, 8]]]
    other = prepared(extras=extras(**{"404": [[7, 9]]}), splits="splits")
    assert len({clean, corpus.fingerprint, other.fingerprint}) == 3

    named = dict(zip(corpus.ids, rows, strict=True))
    np.savez("graphs.npz", **named)
    for name, own in named.items():
        np.save(folder("graphs") / name, own)
    for path in ("graphs.npz", "graphs"):
        node = {"_target_": "groundtell.datamodules.readers.arrays.named_arrays", "path": path}
        assert prepared(extras={"graph": node}, splits="splits").fingerprint == corpus.fingerprint


@pytest.mark.parametrize(
    ("value", "message"),
    [
        (None, "gives nothing for it"),
        ([[1, 2, 3]], r"shape \(3,\)"),
        ([[0.5, 1]], "floats"),
        ([[np.nan, 1]], "NaN"),
        (["text"], "numbers or booleans"),
    ],
)
def test_a_bad_extra_is_named_or_skipped(value, message):
    with pytest.raises(InputError, match=f"extras.graph, image 303: .*{message}"):
        prepared(extras=extras(**{"303": value}), out="new/folder/corpus.h5")
    assert not Path("new").exists()
    assert prepared(extras=extras(**{"303": value}), skip_bad=True).ids == ["101", "202", "404"]
