"""From pictures to regions, captions and boxes."""

import io
from pathlib import Path

import h5py
import numpy as np
import pytest
import torch
from PIL import Image

import groundtell
from groundtell.acceleration.precision import round_linears, warn_if_emulated
from groundtell.data import pictures
from groundtell.data.info import CorpusInfo
from groundtell.data.pictures import open_picture
from groundtell.data.regions import ImageRegions
from groundtell.data.word_vectors import WordVectorFile
from groundtell.datamodules.corpus import Corpus
from groundtell.datamodules.readers.features.projection import read_projection
from groundtell.datamodules.readers.names import read_names
from groundtell.errors import InputError
from groundtell.extraction import OwlVitExtractor, RoiExtractor, queries
from groundtell.extraction.owlvit import suppress_overlaps
from groundtell.extraction.roi import roi_pool
from groundtell.reports.page import Example, write_report
from tests import formats
from tests.formats import BOXES, CAPTIONS, text
from tests.support import BRIEF, read, write

transformers = pytest.importorskip("transformers")


def saved(image, kind, **options):
    image.save(encoded := io.BytesIO(), kind, **options)
    return encoded.getvalue()


def test_any_mode_and_rotation_opens_as_a_viewer_shows_it():
    grey = np.full((32, 64), 255, np.uint8)
    grey[:16, :16] = 60
    upright, exif = Image.fromarray(grey), Image.Exif()
    exif[0x0112] = 6
    clear = Image.fromarray(
        np.dstack([np.full_like(grey, 60)] * 3 + [255 * (grey == 60).astype(np.uint8)])
    )
    for data in (
        saved(upright, "PNG"),
        saved(upright.convert("CMYK"), "JPEG"),
        saved(upright.convert("P"), "GIF"),
        saved(Image.fromarray(grey.astype(np.uint16) * 257), "PNG"),
        saved(clear, "PNG"),
        saved(upright.rotate(90, expand=True), "JPEG", exif=exif),
    ):
        np.testing.assert_allclose(np.asarray(open_picture(data)), np.dstack([grey] * 3), atol=4)


def test_an_oversized_picture_is_refused_before_it_is_decoded(monkeypatch):
    monkeypatch.setattr(pictures, "MAX_PIXELS", 99)
    with pytest.raises(InputError, match="Scale it down"):
        open_picture(saved(Image.new("L", (10, 10)), "PNG")[:45])


def test_roi_pooling_is_the_mean_over_the_boxs_pixels():
    grid = torch.randn(3, 4, 8, dtype=torch.float64)
    boxes = [[0, 0, 63, 47], [10, 5, 30, 25], [7, 7, 7, 7], [50, 40, 70, 60]]
    per_pixel = grid.repeat_interleave(12, 1).repeat_interleave(8, 2)
    expected = [per_pixel[:, y1 : y2 + 1, x1 : x2 + 1].mean((1, 2)) for x1, y1, x2, y2 in boxes]
    torch.testing.assert_close(
        roi_pool(grid, torch.tensor(boxes).double(), (64, 48)), torch.stack(expected)
    )


def test_suppression_keeps_the_best_of_overlapping_boxes():
    boxes = torch.tensor([[0, 0, 10, 10], [0, 0, 10, 7], [0, 0, 10, 4], [20, 20, 30, 30.0]])
    scores = torch.tensor([0.8, 0.9, 0.5, 0.1])
    assert suppress_overlaps(boxes, scores, 0.6, 9) == [1, 2, 3]
    assert suppress_overlaps(boxes, scores, 0.6, 2) == [1, 2]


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


def test_a_model_without_an_extractor_refuses_pictures(cli, album, quick_run):
    assert "cannot be computed from a picture" in cli.refuses(
        "task=caption", f"checkpoint={quick_run}", "images=album"
    )
    cli("task=prepare", "captions=captions.csv", f"features={formats.hdf5()}", "min_count=1")
    cli(*BRIEF, "data=corpus", "data.path=corpus.h5", "size=tiny", "out=run")
    assert "Name the extractor" in cli.refuses("task=caption", "checkpoint=run", "images=album")


def test_users_text_stays_text_in_the_report(tmp_path, quick_run):
    regions = ImageRegions(np.ones((1, 75)), np.float32([[1, 1, 9, 9]]))
    sentence = groundtell.load(quick_run).ground(regions, "<script> a dog")
    write_report(
        tmp_path, {"val/<b>": 1.0}, [Example('"><script>', sentence, [])], ["<script>"], False
    )
    page = (tmp_path / "report.html").read_text()
    assert page.count("&lt;script&gt;") == 3
    assert "<script>" not in page
    assert "<b>" not in page


def test_queries_that_share_their_first_tokens_embed_as_they_do_alone(monkeypatch):
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_attention_heads": 2}
    sizes["num_hidden_layers"] = 2
    config = transformers.OwlViTConfig(
        text_config=sizes | {"vocab_size": 10}, vision_config=sizes, projection_dim=8
    )
    network = transformers.OwlViTModel(config).eval()
    texts = [[8, 1, 2, 9], [8, 1, 2, 3, 9], [8, 2, 1, 9], [8, 1, 2, 9], [8, 9]]
    alone = torch.cat([network.text_model(torch.tensor([t])).pooler_output for t in texts])
    monkeypatch.setattr(queries, "_TEXTS_AT_ONCE", 4)
    together = queries.embed(network, texts, torch.device("cpu"))
    torch.testing.assert_close(together, network.text_projection(alone))


def test_query_vectors_are_remembered_until_the_queries_or_the_model_change(tmp_path, monkeypatch):
    monkeypatch.setattr(queries, "user_cache_path", lambda _: tmp_path / "cache")
    (weights := tmp_path / "model.safetensors").write_text("first")

    def vectors(*names):
        return queries.remembered(tmp_path, names, lambda: torch.randn(len(names), 3)).tolist()

    first = vectors("dog")
    assert vectors("dog") == first != vectors("cat")
    weights.write_text("another")
    assert (second := vectors("dog")) != first
    for entry in tmp_path.glob("cache/queries/*"):
        entry.write_bytes(entry.read_bytes()[:20])
    assert second != vectors("dog") == vectors("dog")
    monkeypatch.setattr(queries, "user_cache_path", lambda _: weights)  # it cannot be written
    assert len(vectors("dog")) == 1


@pytest.mark.parametrize(
    ("precision", "least", "most"),
    [("float32", 0, 1e-6), ("bfloat16", 1e-4, 1e-2), ("int8", 1e-3, 2e-2)],
)
def test_a_rounded_layer_stays_near_the_plain_one_for_large_and_small_tokens(
    precision, least, most
):
    network = torch.nn.Sequential(torch.nn.Linear(64, 32)).requires_grad_(False)
    tokens = torch.randn(2, 9, 64) * torch.logspace(0, 3, 9)[:, None]
    plain = network(tokens)
    round_linears(network, precision)
    assert least <= ((network(tokens) - plain).norm(dim=2) / plain.norm(dim=2)).max() < most


@pytest.mark.parametrize(
    ("precision", "lacking"), [("float32", False), ("bfloat16", True), ("int8", False)]
)
def test_a_format_that_the_processor_lacks_is_said(precision, lacking, monkeypatch, caplog):
    ice_lake = {"avx512_bf16": False, "avx512_vnni": True}
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: ice_lake, raising=False)
    warn_if_emulated(precision)
    assert ("far slower than float32" in caplog.text) == lacking


def pretrained(extractor, photographs):
    try:
        return extractor([open_picture(path) for path in photographs])
    except InputError as error:
        if "huggingface.co" not in str(error):
            raise
        pytest.skip("the model hub cannot be reached")


def test_owlvit_reproduces_the_stored_regions(shared, tmp_path, monkeypatch):
    monkeypatch.setattr(queries, "user_cache_path", lambda _: tmp_path)
    names, photographs = (
        read_names(shared / "detector_labels.txt"),
        sorted((shared / "photos").iterdir())[:2],
    )
    extractor = OwlVitExtractor(
        names, resolution=384, projection=read_projection(shared / "regions.h5")
    )
    with h5py.File(shared / "regions.h5") as file:
        for path, found in zip(photographs, pretrained(extractor, photographs), strict=True):
            row = list(file["image_ids"].asstr()[:]).index(path.stem)
            np.testing.assert_allclose(found.features, file["features"][row], atol=0.051)
            np.testing.assert_allclose(found.boxes, file["boxes"][row], atol=1)
            np.testing.assert_array_equal(found.labels, file["labels"][row])
    words = ["<end>", "<unk>", "the", "dog", "runs", "hat", "ukulele"]
    computed = extractor.word_vectors(CorpusInfo(words, [-1] * 7, ["dog", "hat"], [], 128, 128))
    stored = WordVectorFile(shared / "word_vectors.npz")(CorpusInfo(words, [], [], [], 128, 128))
    ours = computed.table(words)
    np.testing.assert_allclose(ours[[3, 5]], stored.table(words)[[3, 5]], atol=2e-4)
    assert (ours[2].any(), ours[6].any()) == (False, True)


def test_detr_finds_what_a_photograph_shows(shared):
    extractor = RoiExtractor()
    (found,) = pretrained(extractor, [shared / "photos" / "1718184338.jpg"])
    assert extractor.label_names()[found.labels[0]] == "person"
    assert found.scores[0] > 0.9
    assert found.features.shape[1] == len(found.overview) == 2048


def test_pictures_give_the_size_that_a_feature_file_lacks(cli, album):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.new("L", (70, 90)).save("album/101.JPG", exif=exif)
    cli(
        "task=prepare",
        "captions=captions.csv",
        f"features={formats.arrays()}",
        "images=album",
        "min_count=1",
    )
    assert Corpus("corpus.h5").regions(0).size == (90, 70)
