"""task=prepare, task=caption and task=ground on a folder of pictures."""

from pathlib import Path

import numpy as np
import pytest
import transformers
from PIL import Image

import groundtell
from groundtell.data.regions import ImageRegions
from groundtell.datamodules.corpus import Corpus
from groundtell.errors import InputError
from tests import formats
from tests.formats import BOXES, CAPTIONS, text
from tests.support import BRIEF, read, write


@pytest.fixture
def album(cli):
    """Arguments that pool given boxes from four pictures with a tiny, untrained CNN."""
    config = transformers.ResNetConfig(embedding_size=4, hidden_sizes=[8], depths=[1])
    transformers.ResNetModel(config).save_pretrained("cnn")
    for image in CAPTIONS:
        noise = np.random.default_rng(image).integers(0, 255, (48, 64, 3), np.uint8)
        Image.fromarray(noise).save(formats.folder("album") / f"{image}.JPG")
    found = [
        {"image_id": image, "category_id": 18, "bbox": [x1, y1, x2 - x1, y2 - y1]}
        for image in CAPTIONS
        for x1, y1, x2, y2 in BOXES[image].tolist()
    ]
    inputs = (
        f"captions={formats.table()}",
        f"splits={formats.splits()}",
        f"boxes={write('boxes.json', found)}",
    )
    return (
        "task=prepare",
        *inputs,
        "images=album",
        "min_count=1",
        "extractor=roi",
        "extractor.backbone=cnn",
        "extractor.resolution=32",
    )


def test_extraction_goes_on_where_it_stopped(cli, album):
    whole = Path("album/404.JPG").read_bytes()
    Path("album/404.JPG").write_bytes(whole[:700])
    assert "404.JPG: not a readable picture" in cli.refuses(*album, "batch_images=1")
    assert "404.JPG" in cli(*album, "skip_bad=true")
    kept = {path: path.stat().st_mtime_ns for path in Path("corpus.h5.cache").iterdir()}
    assert len(kept) == 3
    Path("album/404.JPG").write_bytes(whole)
    cli(*album)
    assert {path: path.stat().st_mtime_ns for path in kept} == kept
    np.testing.assert_array_equal(Corpus("corpus.h5").regions(3).boxes, BOXES[404])
    cli(*album, "extractor.resolution=64")
    assert len(list(Path("corpus.h5.cache").iterdir())) == 8


def test_the_checkpoint_applies_its_corpus_extractor_to_pictures(cli, album):
    cli(*album)
    cli(*BRIEF, "data=corpus", "data.path=corpus.h5", "size=tiny", "out=run")
    cli(
        "task=caption",
        "checkpoint=run/best.ckpt",
        "images=album/404.JPG",
        "boxes=boxes.json",
        "out=fresh",
    )
    cli("task=caption", "checkpoint=run/best.ckpt", "images=corpus.h5", "out=stored")
    (fresh,), (stored,) = read("fresh/captions.json"), read("stored/captions.json")
    assert fresh["caption"] == stored["caption"] == read("run/captions_test.json")[0]["caption"]
    assert [word["box"] for word in fresh["words"]] == [word["box"] for word in stored["words"]]
    cli("task=caption", "checkpoint=run", "images=.", "boxes=boxes.json", "out=fresh2")
    assert [entry["image_id"] for entry in read("fresh2/captions.json")] == list(CAPTIONS)
    assert Image.open(Path("fresh", fresh["picture"])).width == 520

    model = groundtell.load("run/best.ckpt")
    caption = model.caption("album/404.JPG", boxes=BOXES[404])
    assert caption.text == fresh["caption"]
    assert caption._repr_png_().startswith(b"\x89PNG")

    ground = (
        "task=ground",
        "checkpoint=run",
        "images=album/404.JPG",
        "boxes=boxes.json",
        "out=grounded",
    )
    text("lines.txt", "A zebra, and a dog.\r\n\r\nA hat\r\n")
    assert "outside the vocabulary and read as UNK: zebra" in cli(*ground, "sentences=lines.txt")
    first, second = read("grounded/groundings.json")
    assert [word["in_vocabulary"] for word in first["words"]] == [True, False, True, True, True]
    assert all(
        word["box"] in BOXES[404].tolist() and 0 < word["probability"] <= 1
        for word in first["words"]
    )
    assert first["picture"] != second["picture"]
    assert "3 images of captions.csv are not there" in cli(*ground, "sentences=captions.csv")

    text("fenced.json", '```json\n{"404": "a dog"}\n```')
    assert "code fences" in cli.refuses(*ground, "sentences=fenced.json")
    assert "Add boxes=" in cli.refuses("task=caption", "checkpoint=run", "images=album")
    assert "extractor has another" in cli.refuses(
        "task=caption", "checkpoint=run", "images=album", "extractor=roi"
    )
    assert "for OWL-ViT alone" in cli.refuses(
        *ground, "sentences=lines.txt", "extractor.precision=int8"
    )
    assert "no alignment grd" in cli.refuses(*ground, "sentences=lines.txt", "alignment=grd")
    with pytest.raises(InputError, match=r"\(9, 9\) wide, the model's \(8, 8\)"):
        model.caption(ImageRegions(np.ones((3, 9)), BOXES[404]))


def test_a_large_picture_is_decoded_once_and_drawn_as_from_its_whole_size(cli, album, monkeypatch):
    noise = np.random.default_rng(0).integers(0, 255, (900, 1300, 3), np.uint8)
    Image.fromarray(noise).save("album/404.JPG")
    cli(*album)
    cli(*BRIEF, "data=corpus", "data.path=corpus.h5", "size=tiny", "out=run")
    opened, plain_open = [], Image.open
    monkeypatch.setattr(Image, "open", lambda file: opened.append(file) or plain_open(file))
    cli("task=caption", "checkpoint=run", "images=album", "boxes=boxes.json", "out=out")
    assert len(opened) == len(CAPTIONS)

    entries = read("out/captions.json")
    corpus = Corpus("corpus.h5")
    seen = [int(corpus.ids[at]) for at in corpus.images("train")]
    assert [entry["image_id"] for entry in entries if entry.get("trained_on")] == seen
    assert entries[-1]["size"] == [1300, 900]
    whole = groundtell.load("run").caption("album/404.JPG", boxes=BOXES[404]).draw()
    np.testing.assert_array_equal(Image.open(Path("out", entries[-1]["picture"])), whole)


@pytest.mark.exhaustive
def test_a_model_without_an_extractor_refuses_pictures(cli, album, quick_run):
    assert "cannot be computed from a picture" in cli.refuses(
        "task=caption", f"checkpoint={quick_run}", "images=album"
    )
    cli("task=prepare", "captions=captions.csv", f"features={formats.hdf5()}", "min_count=1")
    cli(*BRIEF, "data=corpus", "data.path=corpus.h5", "size=tiny", "out=run")
    assert "Name the extractor" in cli.refuses("task=caption", "checkpoint=run", "images=album")


def test_replaced_weights_are_not_served_from_the_cache(cli, album):
    cli(*album)
    before = Corpus("corpus.h5")
    transformers.ResNetModel(transformers.ResNetConfig.from_pretrained("cnn")).save_pretrained(
        "cnn"
    )
    cli(*album)
    assert Corpus("corpus.h5").fingerprint != before.fingerprint
    assert before.supervision == ["regions"]


def test_caption_and_ground_replace_only_their_own_files(cli, quick_run):
    caption = ("task=caption", f"checkpoint={quick_run}", "out=out")
    for name in ("captions.json", "drawn/test0.png"):
        formats.folder("out/drawn")
        text(f"out/{name}", "mine")
        assert name in cli.refuses(*caption)
        assert Path("out", name).read_text() == "mine"
        Path("out", name).rename(f"out/drawn/my_{Path(name).name}")
    cli(*caption)
    cli(*caption, "draw=false")
    assert sorted(path.name for path in Path("out/drawn").iterdir()) == [
        "my_captions.json", "my_test0.png",
    ]  # fmt: skip
    write("out/groundings.json", [{"image_id": "test0", "caption": "a dog"}])
    ground = ("task=ground", *caption[1:], "sentences=out/groundings.json")
    assert "groundings.json" in cli.refuses(*ground)
