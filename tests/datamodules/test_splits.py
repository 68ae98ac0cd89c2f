"""No picture is both trained on and held out, in one corpus or in its subsets."""

import io
import re
import tarfile
from collections import Counter
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from groundtell.errors import InputError
from tests import formats
from tests.formats import collection, own_features, prepared, splits_of
from tests.support import write


def seeded(numbers, **options):
    return splits_of(prepared(**collection({n: own_features(n) for n in numbers}), **options))


def test_an_image_keeps_its_split_in_any_subset():
    whole = seeded(range(1, 401))
    assert all(25 < Counter(whole.values())[split] < 55 for split in ("val", "test"))
    for numbers in (range(1, 401, 2), range(300, 340), range(1, 8), range(390, 393)):
        assert seeded(numbers).items() <= whole.items()
    assert seeded(range(1, 401), seed=1) != whole


def test_the_test_split_stays_when_the_validation_share_changes():
    usual, without = seeded(range(1, 101)), seeded(range(1, 101), val_share=0)
    assert without == {name: split.replace("val", "train") for name, split in usual.items()}
    with pytest.raises(InputError, match="The files give the splits"):
        prepared(val_share=0, splits=formats.splits())


def test_an_empty_split_is_named_with_a_seed_that_fills_it(capsys):
    assert set(splits_of(prepared()).values()) == {"train"}
    (seed,) = re.findall(r"No image is in the val or test .* seed=(\d+)", capsys.readouterr().out)
    assert set(splits_of(prepared(seed=int(seed))).values()) == {"train", "val", "test"}


@pytest.mark.parametrize("copies", [1, 11])
def test_images_with_the_same_features_share_a_split(copies):
    originals = {str(n): own_features(n) for n in range(1, 61)}
    again = {f"copy{k}_{n}": own[::-1] for n, own in originals.items() for k in range(copies)}
    found = splits_of(prepared(**collection(originals | again)))
    assert [name for name in again if found[name] != found[name.partition("_")[2]]] == []
    assert seeded(range(1, 61)).items() <= found.items()


def test_pictures_with_the_same_pixels_share_a_split():
    for n in range(1, 41):
        formats.noise(n).save(formats.folder("album") / f"{n}.png")
        formats.noise(n).save(f"album/{n + 100}.bmp")
    found = seeded([*range(1, 41), *range(101, 141)], images="album")
    assert [n for n in range(1, 41) if found[str(n)] != found[str(n + 100)]] == []


def test_a_picture_stays_in_the_last_split_that_has_it_and_its_copies_are_listed():
    features = {n: own_features(n % 10) for n in (1, 2, 3, 4, 12, 13, 14, 24)}
    captions = {n: "a zebra" if n in (12, 13) else "a dog" for n in features}
    splits = write("s.json", {"train": [1, 12, 13], "val": [2, 4], "test": [3, 14, 24]})
    corpus = prepared(**collection(features, captions), splits=splits)
    assert corpus.ids == ["1", "2", "3", "14", "24"]
    assert "zebra" not in corpus.info.words
    listed = Path("corpus.h5.skipped.txt").read_text()
    assert "training image 13: is the same picture as test image 3" in listed
    assert "validation image 4: is the same picture as test image" in listed


@pytest.mark.parametrize("count", [11, 30])
def test_any_number_of_images_with_the_same_features_are_copies(count):
    features = {n: own_features(0 if n <= count else n) for n in range(1, 41)}
    splits = write("s.json", {"train": list(range(2, 41)), "test": [1]})
    assert len(prepared(**collection(features), splits=splits).ids) == 41 - count


@pytest.mark.parametrize(
    ("placeholder", "count"), [(np.zeros((3, 5), "f4"), 2), (own_features(0), 40)]
)
def test_placeholder_features_make_no_copies(placeholder, count):
    features = {n: placeholder if n <= count else own_features(n) for n in range(1, 41)}
    splits = write("s.json", {"train": list(range(2, 41)), "test": [1]})
    assert len(prepared(**collection(features), splits=splits).ids) == 40


def imagefolder(folder, numbers):
    for number in numbers:
        formats.noise(number).save(folder / f"{number}.png")
    rows = "".join(f"{number}.png,a dog called {number}\n" for number in numbers)
    (folder / "metadata.csv").write_text("file_name,text\n" + rows)


def texts_beside_pictures(folder, numbers):
    for number in numbers:
        formats.noise(number).save(folder / f"{number}.png")
        (folder / f"{number}.txt").write_text(f"a dog called {number}")


def parquet_shard(folder, numbers):
    """Named as `push_to_hub` names a data set's only split."""
    rows = {"image_id": numbers, "caption": [f"a dog called {number}" for number in numbers]}
    pq.write_table(pa.table(rows), folder / "train-00000-of-00001.parquet")


def tar_shard(folder, numbers):
    with tarfile.open(folder / "train-000.tar", "w") as tar:
        for name in (f"{number}.{suffix}" for number in numbers for suffix in ("jpg", "txt")):
            member, content = tarfile.TarInfo(name), f"a dog called {name[0]}".encode()
            member.size = len(content)
            tar.addfile(member, io.BytesIO(content))


def splits_of_folder(root):
    features = collection({number: own_features(number) for number in range(1, 5)})["features"]
    return splits_of(prepared(captions=root, features=features))


@pytest.mark.parametrize("layout", [imagefolder, texts_beside_pictures, parquet_shard, tar_shard])
def test_a_splits_folder_decides_and_may_be_a_link(layout):
    layout(formats.folder("train_set/data/train"), [1, 2])
    layout(formats.folder("train_set/data/test"), [3])
    layout(elsewhere := formats.folder("elsewhere"), [4])
    Path("train_set/data/validation").symlink_to(elsewhere.resolve())
    Path("train_set/data/train/all").symlink_to("..")
    assert splits_of_folder("train_set") == {"1": "train", "2": "train", "3": "test", "4": "val"}


def test_a_splits_link_that_leads_nowhere_is_refused():
    imagefolder(formats.folder("set/train"), [1, 2])
    Path("set/test").symlink_to("unmounted")
    with pytest.raises(InputError, match="set/test"):
        splits_of_folder("set")


def test_a_split_list_that_is_a_link_to_nowhere_is_refused():
    Path(formats.splits(), "test.txt").unlink()
    Path("splits/test.txt").symlink_to("unmounted")
    with pytest.raises(InputError, match=r"test\.txt: .*link"):
        prepared(splits="splits")
