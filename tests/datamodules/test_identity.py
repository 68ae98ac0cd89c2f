"""Each caption ends up with its own image's features, or the files are refused."""

import tempfile
from pathlib import Path

import h5py
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from groundtell.data.identity import IdIndex, join
from groundtell.errors import InputError
from tests import formats
from tests.formats import prepared, text
from tests.support import NO_JAVA, read, write

SPELLINGS = ("{}", "{:06}", "{}.0", "{}.jpg", "pics/{:03}.JPG", "COCO_val2014_{:012}.jpg")


def features(names):
    """The first feature of the row named `names[i]` is i."""
    with h5py.File("f.h5", "w") as file:
        file["image_ids"] = [str(name) for name in names]
        file["features"] = np.arange(len(names), dtype="f4").reshape(-1, 1, 1)
    return "f.h5"


def owners(corpus):
    """Each caption's first feature."""
    texts = corpus.texts()
    return {
        texts[caption]: int(corpus.regions(image).features[0, 0])
        for image in range(len(corpus.ids))
        for caption in corpus.captions(image)
    }


@settings(max_examples=60)
@given(st.data())
def test_captions_keep_their_own_features_however_images_are_named(data):
    count = data.draw(st.integers(2, 6))
    numbers = st.lists(st.integers(0, 8), min_size=count, max_size=count, unique=True)
    names = {"image_id": data.draw(numbers), "imgid": data.draw(numbers)}
    spelling = data.draw(st.sampled_from(SPELLINGS[3:]))
    stems = data.draw(numbers)
    files = [spelling.format(stem) for stem in stems]
    if twin := data.draw(st.sampled_from([None, "{}.png", "other/{}.jpg"])):
        files[1] = twin.format(stems[0])
    kinds = data.draw(st.lists(st.sampled_from(list(names)), unique=True))
    by = data.draw(st.sampled_from([*kinds, "file_name"]))
    rows = [
        {"file_name": files[i], "caption": f"of {i} number {k}", **{c: names[c][i] for c in kinds}}
        for i in range(count)
        for k in range(2)
    ]
    order = data.draw(st.permutations(range(count)))[: data.draw(st.integers(1, count))]
    if by == "file_name" and twin:
        spelled = [files[i] for i in order]
    else:
        spelling = data.draw(st.sampled_from(SPELLINGS if by == "file_name" else SPELLINGS[:3]))
        spelled = [spelling.format(names.get(by, stems)[i]) for i in order]
    with tempfile.TemporaryDirectory(dir=".") as folder:
        captions = write(f"{folder}/c.json", data.draw(st.permutations(rows)))
        try:
            found = owners(prepared(captions=captions, features=features(spelled)))
        except InputError as error:
            assert "match_by.features=" in str(error) or "could be" in str(error)
            if "match_by" not in str(error):
                return
            kind = by.replace("image_id", "id")
            found = owners(
                prepared(captions=captions, features="f.h5", match_by={"features": kind})
            )
    assert found == {f"of {i} number {k}": row for row, i in enumerate(order) for k in range(2)}


def karpathy(files):
    images = [
        {"filename": file, "imgid": i, "split": "test", "sentences": [{"raw": f"a {'wxyz'[i]} b"}]}
        for i, file in enumerate(files)
    ]
    return write("k.json", {"images": images})


@pytest.mark.parametrize("names", [[0, 1, 2], [1, 2, 3], ["1.tif", "2.tif", "3.tif"]])
def test_the_kind_of_name_that_leaves_nothing_over_is_taken(names):
    corpus = prepared(captions=karpathy(["1.tif", "2.tif", "3.tif"]), features=features(names))
    assert owners(corpus) == {"a w b": 0, "a x b": 1, "a y b": 2}


def test_two_kinds_that_fit_and_disagree_need_the_key(cli):
    command = ["task=prepare", f"captions={karpathy(['2.tif', '0.tif', '1.tif'])}"]
    command.append(f"features={features([0, 1, 2])}")
    assert "match_by.features=file_name or match_by.features=imgid" in cli.refuses(*command)
    assert "pairs no image" in cli.refuses(*command, "match_by.features=cocoid")
    for kind, rows in (("imgid", [0, 1, 2]), ("file_name", [2, 0, 1])):
        corpus = prepared(captions="k.json", features="f.h5", match_by={"features": kind})
        assert [owners(corpus)[f"a {word} b"] for word in "wxy"] == rows


@pytest.mark.parametrize(
    "twins",
    [("1.jpg", "1.png"), ("cats/1.jpg", "dogs/1.jpg"), ("01.jpg", "1.jpg"), ("aB", "Ab")],
)
def test_different_pictures_never_merge(twins):
    rows = [f"{twins[0]},a cat", f"{twins[1]},a dog", "7.jpg,a hat"]
    prints = set()
    for order in (rows, rows[::-1]):
        captions = text("c.csv", "\n".join(["image,caption", *order]))
        corpus = prepared(captions=captions, features=features(["7", twins[1], twins[0]]))
        assert owners(corpus) == {"a cat": 2, "a dog": 1, "a hat": 0}
        assert set(corpus.ids) == {*twins, "7"}
        prints.add(corpus.fingerprint)
    assert len(prints) == 1
    with pytest.raises(InputError, match="could be"):
        prepared(captions=captions, features=features(["7", "ab" if "aB" in twins else "1"]))


def test_folders_count_for_every_row_once_they_tell_two_pictures_apart():
    ours = IdIndex(["/a/cats/1.jpg", "/a/dogs/1.jpg", "/a/cats/2.jpg"])
    theirs = IdIndex(["b/dogs/1.npy", "b/cats/1.npy", "b/dogs/2.npy"])
    pairs = join(ours.names, theirs.names, "f").pairs
    assert {theirs.id(row): ours.id(image) for row, image in pairs.items()} == {
        "b/dogs/1.npy": "/a/dogs/1.jpg",
        "b/cats/1.npy": "/a/cats/1.jpg",
    }


def test_one_id_for_two_files_is_refused():
    rows = [{"image_id": 1, "file_name": f"{name}.jpg", "caption": "a"} for name in "ab"]
    with pytest.raises(InputError, match="entry 2: image 1 is b.jpg here, but a.jpg above"):
        prepared(captions=write("c.json", rows), features=features([1]))


def test_every_file_is_joined_by_a_kind_of_its_own():
    images = [{"id": i + 1, "file_name": f"{i}.jpg"} for i in range(3)]
    notes = [{"image_id": i + 1, "caption": f"a {'xyz'[i]}"} for i in range(3)]
    with h5py.File(features([1, 2, 3]), "r+") as file:
        file["boxes"] = np.tile([2, 2, 9, 9], (3, 1, 1))
    instances = {
        "images": [{"id": 9, "file_name": "1.jpg"}],
        "annotations": [{"image_id": 9, "category_id": 1, "bbox": [2, 2, 7, 7]}],
        "categories": [{"id": 1, "name": "dog"}],
    }
    corpus = prepared(
        captions=write("c.json", {"images": images, "annotations": notes}),
        features="f.h5",
        splits=write("s.json", {"train": ["0.jpg"], "val": ["1.jpg"], "test": ["2.jpg"]}),
        detections=write("d.json", instances),
    )
    assert (corpus.ids, corpus.splits.tolist()) == (["1", "2", "3"], [0, 1, 2])
    assert corpus.dataset("regions/labels")[:].tolist() == [-1, 0, -1]


@pytest.mark.parametrize("references", ["k.json", "corpus.h5"])
def test_predictions_are_joined_by_any_name_that_the_references_know(references, cli):
    prepared(captions=karpathy(["1.tif", "2.tif", "3.tif"]), features=features([1, 2, 3]))
    score = ("task=score", *NO_JAVA, "predictions=p.json", f"references={references}", "out=s")
    write("p.json", [{"image_id": i, "caption": f"a {word} b"} for i, word in enumerate("wxy")])
    cli(*score)
    assert read(next(Path("s/details").glob("per_image_*.json")))["rouge_l"] == {
        "1": 100,
        "2": 100,
        "3": 100,
    }
    write("p.json", read("p.json")[1:])
    assert "match_by.predictions=imgid" in cli.refuses(*score)


def test_pictures_with_one_name_in_two_folders_stay_apart():
    for folder in ("cats", "dogs"):
        text(formats.folder(f"album/{folder}") / "1.jpg", "")
        np.save(formats.folder(f"arrays/{folder}") / "1.jpg.npy", [[float(folder == "dogs")]])
    captions = text("c.csv", "folder,filename,caption\ndogs,1.jpg,a dog\ncats,1.jpg,a cat\n")
    corpus = prepared(captions=captions, features="arrays", images="album")
    assert owners(corpus) == {"a cat": 0, "a dog": 1}
    paths = [Path(path).parent.name for path in corpus.dataset("images/paths").asstr()[:]]
    assert (corpus.ids, paths) == (["cats/1.jpg", "dogs/1.jpg"], ["cats", "dogs"])
