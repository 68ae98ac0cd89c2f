"""From a picture to its regions."""

from pathlib import Path

import h5py
import numpy as np
import pytest
import torch
import torch.nn.functional as F
import transformers

from groundtell.acceleration.precision import Int8Linear, has_int8
from groundtell.data.info import CorpusInfo
from groundtell.data.pictures import open_picture
from groundtell.data.word_vectors import WordVectorFile
from groundtell.datamodules.corpus import Corpus
from groundtell.datamodules.prepare.words import default_queries
from groundtell.datamodules.readers.features.projection import read_projection
from groundtell.datamodules.readers.names import read_names
from groundtell.errors import InputError
from groundtell.extraction import (
    OwlVitExtractor,
    RoiExtractor,
    TextEncoder,
    from_recipe,
    text_encoder,
)
from groundtell.extraction.extractor import pixels, unit_corners
from groundtell.extraction.owlvit import CLIP_DEVIATION, CLIP_MEAN, suppress_in_batch
from groundtell.extraction.projection import principal_projection, projector
from groundtell.extraction.roi import roi_pool
from groundtell.tasks.bench.extraction import _by_regions, _by_transformers
from tests import formats
from tests.formats import CAPTIONS, text
from tests.support import BRIEF, write


def test_roi_pooling_is_the_mean_over_the_boxs_pixels():
    grid = torch.randn(3, 4, 8, dtype=torch.float64)
    boxes = [[0, 0, 63, 47], [10, 5, 30, 25], [7, 7, 7, 7], [50, 40, 70, 60]]
    per_pixel = grid.repeat_interleave(12, 1).repeat_interleave(8, 2)
    expected = [per_pixel[:, y1 : y2 + 1, x1 : x2 + 1].mean((1, 2)) for x1, y1, x2, y2 in boxes]
    torch.testing.assert_close(
        roi_pool(grid, torch.tensor(boxes).double(), (64, 48)), torch.stack(expected)
    )


def suppressed_plainly(boxes, scores, most_iou, count):
    def area(x1, y1, x2, y2):
        return max(x2 - x1, 0) * max(y2 - y1, 0)

    def overlap(a, b):
        shared = area(*map(max, a[:2], b[:2]), *map(min, a[2:], b[2:]))
        return shared > most_iou * (area(*a) + area(*b) - shared)

    kept = []
    for at in sorted(range(len(boxes)), key=lambda at: -scores[at]):
        if not any(overlap(boxes[at], boxes[other]) for other in kept):
            kept.append(at)
    return kept[:count]


@pytest.mark.parametrize(("most_iou", "count"), [(0.0, 40), (0.25, 12), (0.5, 99), (1.0, 99)])
def test_a_batchs_suppression_equals_the_plain_one_with_ties_and_empty_boxes(most_iou, count):
    boxes = torch.randint(6, (5, 30, 2, 2)).sort(2).values.flatten(2).float()
    scores = torch.randint(9, (5, 30)).float()
    indices, counts = suppress_in_batch(boxes, scores, most_iou, count)
    for b in range(5):
        expected = suppressed_plainly(boxes[b].tolist(), scores[b].tolist(), most_iou, count)
        assert indices[b, : counts[b]].tolist() == expected


def test_queries_that_share_their_first_tokens_embed_as_they_do_alone(monkeypatch):
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_attention_heads": 2}
    sizes["num_hidden_layers"] = 2
    config = transformers.OwlViTConfig(
        text_config=sizes | {"vocab_size": 10}, vision_config=sizes, projection_dim=8
    )
    network = transformers.OwlViTModel(config).eval()
    texts = [[8, 1, 2, 9], [8, 1, 2, 3, 9], [8, 2, 1, 9], [8, 1, 2, 9], [8, 9]]
    alone = torch.cat([network.text_model(torch.tensor([t])).pooler_output for t in texts])
    monkeypatch.setattr(text_encoder, "_TEXTS_AT_ONCE", 4)
    together = text_encoder.embed_tokens(network, texts, torch.device("cpu"))
    torch.testing.assert_close(together, network.text_projection(alone))


def test_query_vectors_are_remembered_until_the_queries_or_the_model_change(tmp_path, monkeypatch):
    monkeypatch.setattr(text_encoder, "user_cache_path", lambda _: tmp_path / "cache")
    (weights := tmp_path / "model.safetensors").write_text("first")

    def vectors(*names):
        return text_encoder.remembered(tmp_path, names, lambda: torch.randn(len(names), 3)).tolist()

    first = vectors("dog")
    assert vectors("dog") == first != vectors("cat")
    weights.write_text("another")
    assert (second := vectors("dog")) != first
    for entry in tmp_path.glob("cache/queries/*"):
        entry.write_bytes(entry.read_bytes()[:20])
    assert second != vectors("dog") == vectors("dog")
    monkeypatch.setattr(text_encoder, "user_cache_path", lambda _: weights)  # it cannot be written
    assert len(vectors("dog")) == 1


@pytest.mark.skipif(not has_int8(torch.device("cpu")), reason="this processor has no int8")
@pytest.mark.parametrize("bias", [True, False])
def test_the_int8_layer_equals_rounding_by_hand_for_large_small_and_even_tokens(bias):
    def rounded(values, least, step):
        return least + step * ((values - least) / step).round()

    layer = torch.nn.Linear(256, 96, bias).requires_grad_(False)
    layer.weight[0] = 1  # with a token that is mostly at its top, the most that a sum can reach
    tokens = torch.randint(256, (2, 40, 256)) + torch.rand(2, 40, 256) / 2
    tokens[0, 0], tokens[..., 0], tokens[..., 1] = 255, 0, 255
    tokens = (tokens - 100) * torch.logspace(-3, 1, 40)[:, None]
    least, most = tokens.aminmax(dim=2, keepdim=True)
    weight = rounded(layer.weight, 0, layer.weight.abs().amax(1, keepdim=True) / 64)
    expected = F.linear(rounded(tokens, least, (most - least) / 255), weight, layer.bias)
    found = Int8Linear(layer)(tokens)
    assert ((found - expected).norm(dim=2) / expected.norm(dim=2)).max() < 2e-3
    even = torch.full((1, 256), 3.0)
    torch.testing.assert_close(Int8Linear(layer)(even), F.linear(even, weight, layer.bias))


@pytest.mark.parametrize(
    ("text", "asked"),
    [
        ("dog", "a dog"),
        ("one", "a one"),
        ("red  Shirt", "a red shirt"),
        ("A red shirt", "a red shirt"),
        ("the dog", "the dog"),
        ("two dogs", "two dogs"),
        ("3 dogs", "3 dogs"),
    ],
)
def test_a_prompt_has_one_determiner(text, asked):
    assert text_encoder.prompt(text) == f"a photo of {asked}"


def test_a_projection_keeps_the_widest_directions_or_with_few_regions_all():
    rows = np.random.default_rng(0).normal(size=(400, 4)) * [1, 30, 0.1, 5] + [1, 2, 3, 4]
    project = projector(principal_projection(np.split(rows, 8), 2))
    left, spreads, _ = np.linalg.svd(rows - rows.mean(0), full_matrices=False)
    np.testing.assert_allclose(abs(project(rows)), abs(10 * left * spreads)[:, :2], atol=2e-3)
    few = projector(principal_projection([rows[:3]], 2))
    np.testing.assert_allclose(few(rows), 10 * (rows - rows[:3].mean(0)), atol=1e-3)
    assert principal_projection([], 2) is None


def test_default_queries_add_each_noun_of_the_captions_once():
    captions = ["a red kayak floats near two kayaks", "a white okapi in a red tutu", "two goats"]
    found = default_queries(map(str.split, captions), ["tutu,gown", "dogs"])
    assert found[:2] == ["tutu,gown", "dogs"]
    assert set(found[2:]) - set(default_queries([], [])) == {"kayak", "okapi", "goats"}


def pretrained(extractor, photographs):
    try:
        return extractor([open_picture(path) for path in photographs])
    except InputError as error:
        if "huggingface.co" not in str(error):
            raise
        pytest.skip("the model hub cannot be reached")


@pytest.mark.exhaustive
def test_owlvit_reproduces_the_stored_regions(shared, tmp_path, monkeypatch):
    monkeypatch.setattr(text_encoder, "user_cache_path", lambda _: tmp_path)
    names = read_names(shared / "detector_labels.txt")
    validation = (shared / "splits" / "val.txt").read_text().split()
    photographs = [p for p in sorted((shared / "dev_photos").iterdir()) if p.stem in validation][:2]
    projection = read_projection(shared / "regions_768.h5")
    extractor = from_recipe({"kind": "owlvit", "queries": names, "projection": projection})
    with h5py.File(shared / "regions_768.h5") as file:
        for path, found in zip(photographs, pretrained(extractor, photographs), strict=True):
            row = list(file["image_ids"].asstr()[:]).index(path.stem)
            np.testing.assert_allclose(found.features, file["features"][row], atol=0.051)
            np.testing.assert_allclose(found.boxes, file["boxes"][row], atol=1)
            np.testing.assert_array_equal(found.labels, file["labels"][row])
    words = ["<end>", "<unk>", "the", "dog", "runs", "hat", "ukulele"]
    computed = extractor.text_encoder.word_vectors(
        CorpusInfo(words, [-1] * 7, ["dog", "hat"], [], 128, 128)
    )
    stored = WordVectorFile(shared / "word_vectors.npz")(CorpusInfo(words, [], [], [], 128, 128))
    ours = computed.table(words)
    np.testing.assert_allclose(ours[[3, 5]], stored.table(words)[[3, 5]], atol=2e-4)
    dog = [vectors.offsets[vectors.names.index("dog")] for vectors in (computed, stored)]
    assert dog[0] == pytest.approx(dog[1], abs=1e-5)
    assert (ours[2].any(), ours[6].any()) == (False, True)


@pytest.mark.exhaustive
def test_detr_finds_what_a_photograph_shows(shared):
    extractor = RoiExtractor()
    (found,) = pretrained(extractor, [shared / "photos" / "1718184338.jpg"])
    assert extractor.label_names()[found.labels[0]] == "person"
    assert found.scores[0] > 0.9
    assert found.features.shape[1] == len(found.overview) == 2048


@pytest.fixture
def owlvit(cli, monkeypatch):
    """Arguments that extract four pictures with a tiny, untrained OWL-ViT."""
    monkeypatch.setattr(text_encoder, "user_cache_path", lambda _: Path("queries"))
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_attention_heads": 2}
    sizes["num_hidden_layers"] = 1
    letters = [letter + end for letter in "abcdefghijklmnopqrstuvwxyz" for end in ("", "</w>")]
    tokens = [*letters, "<|startoftext|>", "<|endoftext|>"]
    config = transformers.OwlViTConfig(
        text_config=sizes | {"vocab_size": len(tokens), "max_position_embeddings": 32},
        vision_config=sizes | {"image_size": 64},
        projection_dim=8,
    )
    detector = transformers.OwlViTForObjectDetection(config)
    with torch.no_grad():
        for weight in detector.parameters():
            weight.normal_(std=0.3 if weight.ndim < 4 else 0.02)
    detector.save_pretrained("owl")
    write("owl/vocab.json", {token: number for number, token in enumerate(tokens)})
    text("owl/merges.txt", "#version: 0.2\n")
    for image in CAPTIONS:
        formats.noise(image).save(formats.folder("album") / f"{image}.png")
    inputs = f"captions={formats.table()}", "min_count=1"
    return "task=prepare", *inputs, "extractor.model=owl", "extractor.image_encoder=null"


def test_an_owlvit_without_its_tokeniser_is_refused(cli, owlvit):
    extracting = (*owlvit, "images=album", "extractor.resolution=64")
    cli(*extracting)
    vectors = Corpus("corpus.h5").word_vectors().vectors
    assert len(np.unique(vectors, axis=0)) == len(vectors) > 1
    for name in ("vocab.json", "merges.txt"):
        Path("owl", name).unlink()
    assert "lacks its tokeniser's files" in cli.refuses(*extracting)
    assert "lacks its tokeniser's files" in cli.refuses(*owlvit, f"features={formats.hdf5()}")


def test_an_extractor_that_an_experiment_file_names_acts_as_a_typed_one(cli, owlvit):
    features = formats.collection({n: np.random.default_rng(n).random((3, 8)) for n in CAPTIONS})
    stored = (*owlvit[:3], f"features={features['features']}")
    cli(*stored, "extractor.precision=int8")
    assert Corpus("corpus.h5").info.extractor == {}
    cli(*stored, "extractor.model=owl", "extractor.resolution=64", "out=typed.h5")
    named = "# @package _global_\nextractor: {model: owl, resolution: 64}\n"
    text(formats.folder("mine/experiment") / "named.yaml", named)
    cli(*stored, "--config-dir=mine", "experiment=named")
    assert Corpus("corpus.h5").info.extractor["resolution"] == 64
    assert Corpus("corpus.h5").fingerprint == Corpus("typed.h5").fingerprint


def logits(regions, vectors, offsets):
    shifts, scales = regions.logit_terms.T[..., None]
    return (regions.features @ np.asarray(vectors).T + np.asarray(offsets) + shifts) * scales


@pytest.mark.parametrize(
    ("precision", "error"), [("float32", 1e-5), ("int8", 0.03), ("bfloat16", 0.03)]
)
def test_regions_and_phrases_give_the_detectors_own_logits(owlvit, precision, error):
    rotation = np.linalg.qr(np.random.default_rng(0).normal(size=(8, 8)))[0]
    projection = {"mean": [0.1] * 8, "matrix": (10 * rotation).tolist()}
    extractor = OwlVitExtractor(["dog", "hat,cap"], "owl", 64, 4, 1.0, projection, precision)
    picture = open_picture(Path("album/404.png"))
    asked = [f"a photo of {text}" for text in ("a dog", "a hat", "two dogs")]
    with torch.no_grad():
        own = transformers.OwlViTForObjectDetection.from_pretrained("owl")(
            pixel_values=pixels([picture], 64, CLIP_MEAN, CLIP_DEVIATION),
            **transformers.AutoTokenizer.from_pretrained("owl")(
                asked, padding=True, return_tensors="pt"
            ),
        )
    (found,), patches = extractor([picture]), extractor.patches([picture])
    order = torch.cdist(torch.tensor(found.logit_terms), patches.logit_terms[0]).argmin(1)
    expected = own.logits[0, order]
    ours = logits(found, *extractor.text_encoder(["dog", "a hat", "two dogs"]))
    np.testing.assert_allclose(ours, expected, atol=error)
    np.testing.assert_allclose(found.scores, expected[:, :2].amax(1).sigmoid(), atol=error)
    torch.testing.assert_close(patches.corners, unit_corners(own.pred_boxes), atol=error, rtol=0)
    assert (np.diff(found.scores) <= 0).all()


def test_kept_texts_need_no_model_in_a_later_run(owlvit):
    first, later = TextEncoder("owl"), TextEncoder("owl")
    texts = ["two dogs", "hat", "a hat"]
    torch.testing.assert_close(first(texts, keep=True), later(texts, keep=True))
    torch.testing.assert_close(later(["hat"])[0][0], first(texts)[0][2])
    assert "_network" not in vars(later)
    assert later([])[0].shape == (0, 8)


def test_only_training_images_shape_the_queries_and_the_projection(cli, owlvit):
    rows = {1: "a kayak", 2: "a tutu", 3: "a goat", 4: "a lute", 5: "a yak"}
    for image, seed in zip(rows, (1, 2, 3, 4, 4), strict=True):  # 5 is a copy of a test picture
        formats.noise(seed).save(formats.folder("five") / f"{image}.png")
    text("five.csv", "image,caption\n" + "".join(f"{i},{line}\n" for i, line in rows.items()))
    for split, images in {"train": "1\n2\n5", "val": "3", "test": "4"}.items():
        text(formats.folder("lists") / f"{split}.txt", images)
    inputs = "captions=five.csv", "images=five", "splits=lists", "extractor.resolution=64"
    cli(owlvit[0], *inputs, *owlvit[2:])
    corpus = Corpus("corpus.h5")
    assert {"kayak", "tutu", "goat", "lute", "yak"} & {*corpus.info.label_names} == {
        "kayak",
        "tutu",
    }
    training = np.concatenate([corpus.regions(image).features for image in corpus.images("train")])
    assert abs(training.mean(0)).max() < 0.01 < training.std()
    fresh = from_recipe(corpus.info.extractor)([open_picture(Path("five/3.png"))])[0].completed()
    np.testing.assert_array_equal(fresh.features, corpus.regions(2).features)
    np.testing.assert_array_equal(fresh.logit_terms, corpus.regions(2).logit_terms)
    vectors, offsets = TextEncoder.of(corpus.info)((stored := corpus.word_vectors()).names)
    np.testing.assert_allclose(np.c_[vectors, offsets], np.c_[stored[2:]], atol=1e-6)
    assert corpus.info.has_logits
    assert "projection" not in corpus.info.text_encoder


def test_a_model_reads_other_pictures_that_were_prepared_like_its_own(cli, owlvit):
    cli(*owlvit, "images=album", f"splits={formats.splits()}", "extractor.resolution=64")
    cli(*BRIEF, "data=corpus", "data.path=corpus.h5", "size=tiny", "out=run")
    formats.noise(9).save(formats.folder("new") / "9.png")
    text("new.csv", "image,caption,split\n9,a dog,test\n")
    other = "task=prepare", "captions=new.csv", "images=new", "out=new.h5"
    evaluate = "task=evaluate", "checkpoint=run", "data=corpus", "data.path=new.h5", "out=scored"
    cli(*other, *owlvit[3:], "extractor.resolution=64")
    assert Corpus("new.h5").info.extractor["projection"] is None
    assert "extractor.like=" in cli.refuses(*evaluate)
    cli(*other, "extractor.like=run")
    assert Corpus("new.h5").info.extractor == Corpus("corpus.h5").info.extractor
    cli(*evaluate)
    assert "no key directions" in cli.refuses(
        *other, "extractor.like=run", "extractor.directions=2"
    )


def test_a_recipe_without_a_precision_stays_in_float32():
    stored = {"kind": "owlvit", "queries": ["dog"], "model": "owl", "resolution": 768}
    stored |= {"regions": 36, "nms_iou": 0.6, "projection": None}
    assert from_recipe(stored).precision == "float32"
    assert from_recipe(stored).recipe() == stored
    assert from_recipe(OwlVitExtractor([]).recipe()).precision == "auto"


def test_a_feature_file_brings_logit_terms_and_a_text_encoder_its_vectors(cli, owlvit):
    def prepare(run, *more, **changes):
        Path("own.h5").unlink(missing_ok=True)  # a refusal's traceback may hold it open
        with h5py.File("own.h5", "w") as file:
            file.update({name: v for name, v in (parts | changes).items() if v is not None})
        return run(*owlvit[:3], "features=own.h5", *more)

    random = np.random.default_rng(0)
    shifts, scales = random.random((2, 4, 3), np.float32)
    parts = {"image_ids": [*CAPTIONS], "features": random.random((4, 3, 5)), "num_boxes": [2] * 4}
    parts |= {"logit_shifts": shifts, "logit_scales": scales[..., None]}
    parts |= {"projection/mean": np.full(8, 0.1), "projection/matrix": 10 * np.eye(8, 5)}
    prepare(cli, "text_encoder=owl")
    corpus, units = Corpus("corpus.h5"), TextEncoder("owl")(["dog"])[0]
    np.testing.assert_array_equal(corpus.regions(1).logit_terms, np.c_[shifts[1], scales[1]][:2])
    vectors, offsets = TextEncoder.of(corpus.info)(["dog"])
    torch.testing.assert_close((vectors, offsets), (units[:, :5] / 10, units.sum(1) / 10))

    prepare(cli, "text_encoder=owl", logit_shifts=None, logit_scales=None)
    corpus = Corpus("corpus.h5")
    assert (corpus.info.has_logits, corpus.info.text_encoder) == (False, {})
    assert corpus.word_vectors().offsets is None
    for said, changes in {
        "logit_shifts alone": {"logit_scales": None},
        "is negative": {"logit_scales": -scales},
        "one plain number": {"logit_shifts": np.ones((4, 3, 2))},
        "NaN": {"logit_shifts": shifts * np.nan},
        "has no projection": {"projection/mean": None, "projection/matrix": None},
        "4 wide": {"projection/matrix": np.eye(8, 4)},
    }.items():
        assert said in prepare(cli.refuses, "text_encoder=owl", **changes)


@pytest.mark.exhaustive
def test_the_benchmarks_two_detectors_find_the_same_boxes(owlvit):
    extractor = OwlVitExtractor(["dog"], "owl", 64, nms_iou=1.0, precision="float32")
    asked = {Path("album/404.png"): ["two dogs", "hat", "a cat", "hat"]}
    ours, theirs = ([*make(extractor)(asked)] for make in (_by_regions, _by_transformers))
    np.testing.assert_array_equal(ours, theirs)
