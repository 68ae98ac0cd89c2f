"""Bad input names its file and row, and never costs an existing corpus."""

import pickle
import re
import signal
from pathlib import Path

import h5py
import numpy as np
import pytest

from groundtell.datamodules.corpus import Corpus
from groundtell.errors import InputError
from tests import formats
from tests.formats import FEATURES, prepared, text, tsv_row

NAN, HUGE = (np.full((1, 5), value, np.float32) for value in (np.nan, 1e6))
BAD_ROWS = {
    "cut short": "202\t64\t48\t1\n",
    "right length": tsv_row(202)[:-5] + "\n",
    "NaN": tsv_row(202, NAN),
    "float16": tsv_row(202, HUGE),
    "inverted": tsv_row(202, None, [[30, 5, 10, 25]]),
    "within 0 to 1": tsv_row(202, None, [[0.1, 0.1, 0.9, 0.9]]),
    "outside": tsv_row(202, None, [[100, 5, 110, 25]]),
    "0 regions": tsv_row(202, FEATURES[202][:0], np.empty((0, 4))),
    "5000 regions": tsv_row(202).replace("\t1\t", "\t5000\t"),
    "wide": tsv_row(202, np.ones((1, 9), np.float32)),
    "also stands at f.tsv, row 1": tsv_row(101),
}


@pytest.fixture
def good(cli):
    """The arguments of a corpus that exists, and must still be whole afterwards."""
    arguments = (
        "task=prepare",
        f"captions={formats.table()}",
        f"features={formats.hdf5()}",
        "min_count=1",
    )
    prepared()
    before = Path("corpus.h5").read_bytes()
    yield arguments
    assert Path("corpus.h5").read_bytes() == before
    assert not list(Path().glob(".*partial"))


@pytest.mark.parametrize("problem", BAD_ROWS)
def test_a_bad_feature_row_is_named_or_skipped(problem, good):
    text("f.tsv", tsv_row(101) + BAD_ROWS[problem] + tsv_row(303) + tsv_row(404))
    with pytest.raises(InputError, match=f"^f.tsv, row 2.*{re.escape(problem)}"):
        prepared(features="f.tsv")
    prepared(features="f.tsv", skip_bad=True, out="rest.h5")
    assert problem in Path("rest.h5.skipped.txt").read_text()
    assert Corpus("rest.h5").ids == ["101", "303", "404"]


@pytest.mark.parametrize(
    ("key", "content", "message"),
    [
        ("captions", "image,caption\n101,a dog\n202\n", "bad, line 3: has 1 cells"),
        (
            "captions",
            "image,caption\n101,a dog\n202,...\n",
            "bad, line 3: the caption has no words",
        ),
        ("captions", "image,caption\n101,a dog\n,a cat\n", "bad, line 3: the image id is missing"),
        (
            "captions",
            'image,caption\n101,"a dog\n202,a cat\n',
            "bad, line 2: a quote is not closed",
        ),
        ("captions", "image,caption\n101," + "dog " * 300, "bad, line 2: the caption exceeds 256"),
        (
            "captions",
            "image,caption,split\n101,a,train\n101,b,test\n",
            "bad, line 3: image 101 is in test",
        ),
        ("captions", "101,0,a dog\n202,0,a cat\n", "add a header row"),
        ("captions", "", "bad: not a file of captions"),
        ("captions", "image,caption\n7,a dog\n", "No image has both"),
        ("captions", b"image,caption\n101,caf\xe9\n", "bad, line 2: not UTF-8"),
        (
            "captions",
            '{"image": 101, "caption": "a"}\n{"image": 202, "capt',
            "bad, line 2: not valid JSON",
        ),
        ("captions", '{"annotations": [{"image_id": 101, "caption": 5}]}', "bad, annotation 1"),
        (
            "captions",
            '{"images": [{"id": 1}, {"id": "1"}], "annotations": [{"caption": ""}]}',
            "listed twice",
        ),
        ("captions", b"PK\x03\x04cut", "bad: cannot be read"),
        (
            "splits",
            "101,train\n202,val\n101,test\n",
            "bad, line 3: image 101 is in test, but also in train",
        ),
        ("splits", "101,train\n202,holdout\n", "bad, line 2: 'holdout' is no split"),
        ("splits", "101,train\n1.00027E+09,val\n", "bad, line 2: the id 1.00027E+09 was rounded"),
        ("captions", "1.jpg#0\ta dog\tnote\n", "bad, line 1: has a column after"),
        ("splits", "7,train\n", "name none of the images"),
        ("features", b"\x89HDF\r\n\x1a\ncut", "bad: cannot be read as HDF5"),
        ("features", "hello", "bad: not features"),
        (
            "detections",
            '[{"image_id": 101, "category_id": 1, "bbox": [9, 9, -3, 4]}]',
            "bad, entry 1",
        ),
        (
            "detections",
            '[{"image_id": 101, "category_id": 1, "bbox": [0.1, 0.1, 0.3, 0.4]}]',
            "within 0 to 1",
        ),
        (
            "detections",
            '[{"image_id": 101, "category_id": 900, "bbox": [1, 1, 3, 4]}]',
            "label_names=",
        ),
        ("classes", "\n", "bad: holds no names"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_bad_file_is_named(key, content, message, good):
    Path("bad").write_bytes(content if isinstance(content, bytes) else content.encode())
    with pytest.raises(InputError, match=re.escape(message)):
        prepared(**{key: "bad"})


@pytest.mark.parametrize(
    ("marked", "objects", "message"),
    [
        (
            ["A man .", "[/EN#1/people A man ."],
            "",
            "Sentences/101.txt, line 2: a phrase is not closed",
        ),
        (None, "<object>", "Annotations/101.xml: not valid XML"),
        (None, formats.xml_object([1], (9, 9, 3, 3)), "Annotations/101.xml: box"),
        (None, formats.xml_object([1], ("left", 1, 3, 3)), "<xmin> is 'left'"),
    ],
)
def test_bad_entities_files(marked, objects, message, good):
    with pytest.raises(InputError, match=re.escape(message)):
        prepared(captions=formats.entities(marked, objects))


class Trap:
    def __reduce__(self):
        return Path.touch, (Path("unpickled").absolute(),)


def test_pickles_are_never_loaded(cli, good):
    np.save(formats.folder("arrays") / "101.npy", np.array([Trap()]), allow_pickle=True)
    assert "pickles are never loaded" in cli.refuses(*good, "features=arrays")
    Path("trap.ckpt").write_bytes(pickle.dumps(Trap(), protocol=2))
    assert "not a groundtell checkpoint" in cli.refuses("task=caption", "checkpoint=trap.ckpt")
    assert not Path("unpickled").exists()


def test_out_never_replaces_an_input(cli, good):
    assert "is no corpus" in cli.refuses(*good, "out=features.h5")


def test_a_users_list_beside_the_corpus_stays(cli, good):
    text("new.h5.skipped.txt", "my notes")
    assert "new.h5.skipped.txt" in cli.refuses(*good, "out=new.h5")
    assert Path("new.h5.skipped.txt").read_text() == "my notes"


def test_the_list_of_skipped_rows_goes_once_nothing_is_skipped():
    prepared(features=text("f.tsv", tsv_row(101) + "202\t64\t48\t1\n"), skip_bad=True)
    assert Path("corpus.h5.skipped.txt").exists()
    prepared()
    assert not Path("corpus.h5.skipped.txt").exists()


@pytest.mark.parametrize("room", [100, 3000, 12_000])
def test_a_full_disk(room, cli, good):
    resource = pytest.importorskip("resource")
    limits, handler = (
        resource.getrlimit(resource.RLIMIT_FSIZE),
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN),
    )
    resource.setrlimit(resource.RLIMIT_FSIZE, (room, limits[1]))
    try:
        message = cli.refuses(*good, "seed=5")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)
    assert "could not be written" in message


def test_a_newer_or_foreign_corpus_is_refused(cli, good):
    cli(*good, "out=newer.h5")
    with h5py.File("newer.h5", "r+") as file:
        file.attrs["version"] += 1
    with pytest.raises(InputError, match="Upgrade groundtell"):
        Corpus("newer.h5")
    with pytest.raises(InputError, match="task=prepare"):
        Corpus("features.h5")
