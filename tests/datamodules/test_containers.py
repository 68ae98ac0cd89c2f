"""Folders, archives, Parquet and workbooks give the captions, splits and pictures they hold."""

import csv
import io
import json
import random
from pathlib import Path

import openpyxl
import pyarrow
import pytest

from groundtell.data.pictures import open_picture, upright_size
from groundtell.datamodules.readers.captions.formats import read_captions
from groundtell.datamodules.readers.captions.rows import CaptionOptions
from groundtell.datamodules.readers.pictures import named_pictures
from groundtell.datamodules.readers.splits import read_split_lists
from groundtell.errors import InputError
from groundtell.readers import packed_files
from groundtell.readers.problems import Problems
from tests.containers import FOLDERS, PICTURES, beside, hub_rows, in_split, packed, parquet, picture
from tests.formats import CAPTIONS, PAIRS, SPLITS, noise
from tests.support import write

BY_ID = {str(image): own for image, own in CAPTIONS.items()}


def read(path, **options):
    return read_captions(Path(path), Problems(), options=CaptionOptions(**options))


def texts(found):
    return {image.id: [c.text for c in image.captions] for image in found.images.values()}


def splits(found):
    return {image.id: image.split for image in found.images.values() if image.split}


def paired(path):
    """The captions of each picture's bytes, when `path` is both captions= and images=."""
    found, (index, files) = read(path), named_pictures(Path(path), Problems())
    pairs = Problems().join(found.id_index.names, index.names, path, "images").pairs
    return {
        files[own].read_bytes(): [caption.text for caption in found.images[key].captions]
        for own, key in pairs.items()
    }


def metadata(kind, pairs, name="{}.png".format, column="file_name"):
    rows = [{column: name(image), "text": text} for image, text in pairs]
    if kind == "jsonl":
        return "".join(json.dumps(row) + "\n" for row in rows)
    if kind == "parquet":
        return Path(parquet("rows.tmp", rows)).read_bytes()
    csv.writer(table := io.StringIO()).writerows([rows[0], *(row.values() for row in rows)])
    return table.getvalue().encode("utf-8-sig")


def imagefolder(kind, name="set", number=lambda image: image, **options):
    files = {}
    for split, folder in FOLDERS.items():
        own = [(number(image), text) for image, text in PAIRS if SPLITS[image] == split]
        files[f"{folder}/metadata.{kind}"] = metadata(kind, own, **options)
        files |= {f"{folder}/{number(image)}.png": PICTURES[image] for image in in_split(split)}
    return packed(name, files)


def one_metadata_file():
    files = {f"{FOLDERS[SPLITS[i]]}/{i}.png": PICTURES[i] for i in CAPTIONS}
    rows = metadata("csv", PAIRS, lambda i: f"{FOLDERS[SPLITS[i]]}\\{i}.png")
    return packed("set", files | {"metadata.csv": rows})


def shards(name, files=lambda images: beside(images=images)):
    for split, folder in FOLDERS.items():
        packed("set/" + name.format(folder), files(in_split(split)))
    return packed("set", {"README.md": "About.", "nshards.txt": "3", "0_stats.json": {"count": 4}})


def parquet_shards(name, path="{}.png".format):
    for split, folder in FOLDERS.items():
        parquet("set/" + name.format(folder), hub_rows(path, in_split(split)))
    return "set"


def windows(own):
    return ("\r\n\r\n".join(own) + "\r\n").encode("utf-16")


CLUTTER = {"README.txt": "About.", "._101.txt": b"\0\xff", "__MACOSX/101.txt": b"\xff"}
UNDIVIDED = {
    "beside": lambda: packed("set", beside() | CLUTTER),
    "from Windows": lambda: packed("set", beside("{i}.TXT", "{i}.PNG", windows)),
    "whole name": lambda: packed("set", beside("{i}.png.txt")),
    "caption over tags": lambda: packed(
        "set", beside(spell=lambda _: "a, b") | beside("{i}.caption")
    ),
    "sister folders": lambda: packed("set", beside("captions/{i}.txt", "images/{i}.png")),
    "a class named train": lambda: packed(
        "set",
        beside(images=[101, 202, 303]) | beside("train/{i}.txt", "train/{i}.png", images=[404]),
    ),
    "zip": lambda: packed("set.zip", beside("all/{i}.txt", "all/{i}.png") | CLUTTER),
    "tar": lambda: packed("0.tar", beside("./{i}.txt", "./{i}.png")),
    "tar.gz with JSON": lambda: packed(
        "0.tar.gz", beside("{i}.json", spell=lambda own: {"captions": own, "url": "a/b.jpg"})
    ),
    "tar with named fields": lambda: packed("0.tar", beside("{i}.caption.txt")),
    "Parquet": lambda: parquet("train.parquet", hub_rows(), group_rows=3),
    "Parquet of bytes": lambda: parquet(
        "0.parquet", [{"key": str(i), "jpg": PICTURES[i], "txt": text} for i, text in PAIRS]
    ),
    "Parquet from shards": lambda: parquet(
        "0.parquet",
        [
            {"png": {"bytes": PICTURES[i], "path": None}, "json": {"caption": text}}
            | {"__key__": str(i), "saved": pyarrow.scalar(1, pyarrow.timestamp("ns"))}
            for i, text in PAIRS
        ],
    ),
    "Parquet with one path": lambda: parquet(
        "0.parquet",
        [
            {"image_id": i, "image": {"bytes": PICTURES[i], "path": "image.png"}, "caption": own}
            for i, own in CAPTIONS.items()
        ],
    ),
}
DIVIDED = {
    **{f"imagefolder {k}": lambda k=k: imagefolder(k) for k in ("jsonl", "csv", "parquet")},
    "imagefolder in a zip": lambda: imagefolder("parquet", "set.zip"),
    "another file_name": lambda: imagefolder("jsonl", column="input_file_name"),
    "one metadata file": one_metadata_file,
    "beside": lambda: packed("set", beside("{split}/text/{i}.txt", "{split}/images/{i}.png")),
    "shards by name": lambda: shards("{}-000000.tar"),
    "shards by folder": lambda: shards("{}/0.tar.gz"),
    "Parquet": lambda: parquet_shards("data/{}-00000-of-00001.parquet"),
}
# In each, the splits number their pictures anew, or no picture has a name.
NAMESAKES = {
    "imagefolder": lambda: imagefolder("jsonl", number=lambda i: in_split(SPLITS[i]).index(i)),
    "shards": lambda: shards(
        "{}/0.tar",
        lambda images: {
            f"s{n}.{kind}": content
            for n, i in enumerate(images)
            for kind, content in (("png", PICTURES[i]), ("txt", "\n".join(CAPTIONS[i])))
        },
    ),
    "Parquet": lambda: parquet_shards("{}/0000.parquet", lambda _: "1.png"),
    "Parquet without names": lambda: parquet_shards("{}.parquet", lambda _: None),
}


@pytest.mark.parametrize("name", [*UNDIVIDED, *(f"divided {name}" for name in DIVIDED)])
def test_each_container_gives_its_captions_splits_and_pictures(name):
    path = (UNDIVIDED.get(name) or DIVIDED[name.removeprefix("divided ")])()
    found = read(path)
    assert texts(found) == BY_ID
    assert splits(found) == ({} if name in UNDIVIDED else {str(i): s for i, s in SPLITS.items()})
    assert paired(path) == {PICTURES[image]: own for image, own in CAPTIONS.items()}


@pytest.mark.parametrize("name", NAMESAKES)
def test_pictures_that_share_a_name_or_have_none_stay_apart(name):
    path = NAMESAKES[name]()
    assert paired(path) == {PICTURES[image]: own for image, own in CAPTIONS.items()}
    by_caption = {image.captions[0].text: image.split for image in read(path).images.values()}
    assert by_caption == {own[0]: SPLITS[image] for image, own in CAPTIONS.items()}


def test_text_files_need_no_pictures_beside_them():
    assert texts(read(packed("set", beside(pictures=None) | CLUTTER))) == BY_ID


def test_a_shards_json_shows_its_text_to_be_one_caption_and_may_hold_others():
    about = {"caption": "A dog\nruns.", "long": "A big dog.", "image_id": 7, "split": "val"}
    path = packed("0.tar", {"1.png": b"", "1.txt": "A dog\nruns.", "1.json": about})
    found = read(path)
    assert (texts(found), splits(found)) == ({"1": ["A dog runs."]}, {"1": "val"})
    assert found.id_index.names["id"] == {"1": "7"}
    assert texts(read(path, columns=("long",))) == {"1": ["A big dog."]}


def test_a_text_without_its_picture_goes_to_no_namesake(caplog):
    files = {"a/1.txt": "A cat.", "a/2.png": b"", "a/2.txt": "A dog.", "b/1.png": b""}
    assert texts(read(packed("set", files))) == {"2": ["A dog."]}
    assert "a/1.txt" in caplog.text


def damaged(change):
    Path("0.tar").write_bytes(change(Path(packed("0.tar", beside(pictures=None))).read_bytes()))
    return "0.tar"


@pytest.mark.parametrize(
    ("path", "cause"),
    [
        (lambda: packed("set", {"1.jpg": b"", "1.txt": "0 0.5 0.5 0.2 0.1"}), "1.txt: holds YOLO"),
        (lambda: packed("set", {"1.jpg": b"", "1.png": b"", "1.txt": "A."}), "1.jpg, 1.png"),
        (lambda: packed("set", {"1.jpg": b"", "1.txt": ""}), "1.txt, line 1"),
        (lambda: packed("set", {"1.jpg": b"", "1.txt": b"caf\xe9"}), "1.txt.*UTF-8"),
        (lambda: packed("set", {"a/1.txt": "A cat.", "b/1.txt": "A dog."}), "same name as a/1"),
        (lambda: packed("set", {"1.jpg": b"", "all.csv": ""}), "holds all.csv, .* give that file"),
        (lambda: packed("set", {"data.arrow": b"", "state.json": {}}), "to_parquet"),
        (lambda: packed("set", {"metadata.csv": "", "metadata.jsonl": ""}), "several metadata"),
        (lambda: damaged(lambda whole: whole[:2048]), "cut short"),
        (lambda: damaged(lambda whole: whole * 2), "several archives"),
        (lambda: damaged(lambda whole: whole[:1024] + b"x" * 512 + whole[1536:]), "damaged"),
    ],
)
def test_a_doubtful_collection_is_refused_as_what_it_is(path, cause):
    with pytest.raises(InputError, match=cause):
        read(path())


def test_pictures_in_any_order_unpack_a_row_group_only_a_few_times(monkeypatch):
    rows = [{"id": n, "image": b"picture %d" % n} for n in range(40)]
    _, files = named_pictures(Path(parquet("0.parquet", rows, group_rows=4)), Problems())
    groups, unpack = [], packed_files.column_pictures
    monkeypatch.setattr(packed_files, "_blocks", packed_files._Blocks())
    monkeypatch.setattr(
        packed_files, "column_pictures", lambda *a: groups.append(a[2]) or unpack(*a)
    )
    assert [file.read_bytes() for file in files.values()] == [row["image"] for row in rows]
    assert groups == list(range(10))
    for n in random.Random(0).choices(range(40), k=200):
        assert files[str(n)].read_bytes() == rows[n]["image"]
    assert max(map(groups.count, groups)) == 5


def test_a_stored_address_never_gives_another_picture():
    _, files = named_pictures(Path(packed("0.tar", beside())), Problems())
    stored = packed_files.address(files["202"])
    assert packed_files.file_at(stored).read_bytes() == PICTURES[202]
    packed("0.tar", beside(images=[202, 101, 303, 404]))  # of the same size
    with pytest.raises(InputError, match="0.tar"):
        packed_files.file_at(stored).read_bytes()
    packed("0.tar", beside(images=[101]))
    assert packed_files.file_at(stored) is None


def test_a_backup_among_the_pictures_stays_closed_and_unread_formats_are_named(caplog):
    packed("set/backup.zip", beside())
    index, _ = named_pictures(Path(packed("set", beside() | {"5.HEIC": b""})), Problems())
    assert [*index.names["file_name"].values()] == [f"{image}.png" for image in CAPTIONS]
    assert "5.HEIC" in caplog.text


def test_avif_and_jfif_are_pictures_and_are_turned_upright():
    (exif := noise(0).getexif())[0x0112] = 6
    packed("set", {"2.jfif": picture(2, "JPEG"), "3.avif": picture(3, "AVIF")[:400]})
    noise(1).save("set/1.avif", exif=exif)
    _, files = named_pictures(Path("set"), Problems())
    assert [open_picture(files[key]).size for key in "12"] == [(48, 64), (64, 48)]
    assert upright_size(files["1"]) == (48, 64)
    with pytest.raises(InputError, match="not a readable picture"):
        open_picture(files["3"])


def workbook(sheets, merged=(), hidden=()):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
        sheet.sheet_state = "hidden" if name in hidden else "visible"
    for cells in merged:
        sheet.merge_cells(cells)
    book.save("captions.xlsx")
    return "captions.xlsx"


HEADER = ("Image ID", "Caption")
WORKBOOKS = {
    "plain": lambda: workbook({"a": [HEADER, *PAIRS]}),
    "no header": lambda: workbook({"a": PAIRS}),
    "title and margins": lambda: workbook(
        {"a": [["Ours"], [], *([None, *row] for row in [HEADER, *PAIRS]), [None] * 4 + ["done"]]}
    ),
    "a remark": lambda: workbook({"a": [HEADER, (*PAIRS[0], "check this"), *PAIRS[1:]]}),
    "merged ids": lambda: workbook({"a": [HEADER, *PAIRS]}, ["A2:A3", "A4:A5", "A6:A7", "A8:A9"]),
    "a column each": lambda: workbook(
        {"a": [("file", "caption 1", "caption 2"), *((i, *own) for i, own in CAPTIONS.items())]}
    ),
    "CSV in one column": lambda: workbook({"a": [[f"{i}|{c}"] for i, c in [HEADER, *PAIRS]]}),
    "other sheets": lambda: workbook(
        {"Notes": [["By", "us"]], "old": [HEADER, (1, "Old.")], "a": [HEADER, *PAIRS], "b": []},
        hidden=["old"],
    ),
}


@pytest.mark.parametrize("name", WORKBOOKS)
def test_a_workbook_is_read_as_its_table(name):
    assert texts(read(WORKBOOKS[name]())) == BY_ID


def test_sheets_bring_splits_and_other_inputs_take_workbooks():
    expected = {str(image): split for image, split in SPLITS.items()}
    sheets = {
        name.title(): [HEADER, *(pair for pair in PAIRS if SPLITS[pair[0]] == split)]
        for split, name in FOLDERS.items()
    }
    assert splits(read(workbook(sheets))) == expected
    path = Path(workbook({"a": [("image", "split"), *SPLITS.items()]}))
    assert read_split_lists(path, Problems()).splits == expected


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        ([HEADER, (1, "A dog."), (1.2345678901234567e18, "A cat.")], "sheet a, row 3.*rounded"),
        ([HEADER, (1, "A dog."), (None, "A cat.")], "row 3: the image id is missing"),
        ([("image", "english"), (1, "A dog.")], "caption_columns"),
        ([], "no visible sheet"),
    ],
)
def test_a_workbooks_fault_is_named_with_its_place(rows, cause):
    with pytest.raises(InputError, match=cause):
        read(workbook({"a": rows}))


def test_a_workbook_that_was_cut_short_is_called_one():
    path = Path(workbook({"a": [HEADER, *PAIRS]}))
    path.write_bytes(path.read_bytes()[:900])
    with pytest.raises(InputError, match="as a workbook"):
        read(path)


def chat(image, *answers):
    asked = {"from": "human", "value": "<image>\nWhat is shown?"}
    turns = [turn for text in answers for turn in (asked, {"from": "gpt", "value": text})]
    return {"image": f"{image}.jpg", "conversations": turns}


PUBLIC_ROWS = {
    "LLaVA": [chat(image, text) for image, text in PAIRS],
    "Visual Genome": [
        {"id": i, "regions": [{"phrase": text, "x": 1} for text in own]}
        for i, own in CAPTIONS.items()
    ],
    "RefCOCO": [
        {"ref_id": n, "image_id": i, "file_name": f"COCO_train2014_{i:012}_{n}.jpg"}
        | {"split": "testA", "sentences": [{"tokens": text.split(), "raw": text}]}
        for n, (i, text) in enumerate(PAIRS)
    ],
    "COCO's images repeated": {
        "images": [{"id": i, "file_name": f"{i}.jpg", "width": 9, "height": 9} for i, _ in PAIRS],
        "annotations": [{"image_id": i, "caption": text} for i, text in PAIRS],
    },
}


@pytest.mark.parametrize("name", PUBLIC_ROWS)
def test_the_rows_of_public_data_sets_are_read(name):
    assert texts(read(write("c.json", PUBLIC_ROWS[name]))) == BY_ID


def test_a_dialogue_and_an_image_with_two_sizes_are_refused():
    with pytest.raises(InputError, match="conversation with 2 answers"):
        read(write("c.json", [chat(1, "A dog.", "Brown.")]))
    images = [{"id": 101, "width": width, "height": 9} for width in (8, 9)]
    with pytest.raises(InputError, match="listed twice"):
        read(write("c.json", PUBLIC_ROWS["COCO's images repeated"] | {"images": images}))
