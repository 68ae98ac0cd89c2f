"""From a picture to its regions."""

from pathlib import Path

import h5py
import numpy as np
import pytest
import torch

from groundtell.acceleration.precision import quantise_linears, warn_if_emulated
from groundtell.data.info import CorpusInfo
from groundtell.data.pictures import open_picture
from groundtell.data.word_vectors import WordVectorFile
from groundtell.datamodules.corpus import Corpus
from groundtell.datamodules.readers.features.projection import read_projection
from groundtell.datamodules.readers.names import read_names
from groundtell.errors import InputError
from groundtell.extraction import OwlVitExtractor, RoiExtractor, text_encoder
from groundtell.extraction.owlvit import suppress_overlaps
from groundtell.extraction.roi import roi_pool
from tests import formats
from tests.formats import CAPTIONS, text
from tests.support import write

transformers = pytest.importorskip("transformers")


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


@pytest.mark.parametrize(
    ("precision", "least", "most"),
    [("float32", 0, 1e-6), ("bfloat16", 1e-4, 1e-2), ("int8", 1e-3, 2e-2)],
)
def test_a_quantised_layer_stays_near_the_plain_one_for_large_and_small_tokens(
    precision, least, most
):
    network = torch.nn.Sequential(torch.nn.Linear(64, 32)).requires_grad_(False)
    tokens = torch.randn(2, 9, 64) * torch.logspace(0, 3, 9)[:, None]
    plain = network(tokens)
    quantise_linears(network, precision)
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


@pytest.mark.exhaustive
def test_owlvit_reproduces_the_stored_regions(shared, tmp_path, monkeypatch):
    monkeypatch.setattr(text_encoder, "user_cache_path", lambda _: tmp_path)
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
    computed = extractor.text_encoder.word_vectors(
        CorpusInfo(words, [-1] * 7, ["dog", "hat"], [], 128, 128)
    )
    stored = WordVectorFile(shared / "word_vectors.npz")(CorpusInfo(words, [], [], [], 128, 128))
    ours = computed.table(words)
    np.testing.assert_allclose(ours[[3, 5]], stored.table(words)[[3, 5]], atol=2e-4)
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
        text_config=sizes | {"vocab_size": len(tokens)},
        vision_config=sizes | {"image_size": 64},
        projection_dim=8,
    )
    transformers.OwlViTForObjectDetection(config).save_pretrained("owl")
    write("owl/vocab.json", {token: number for number, token in enumerate(tokens)})
    text("owl/merges.txt", "#version: 0.2\n")
    for image in CAPTIONS:
        formats.noise(image).save(formats.folder("album") / f"{image}.png")
    return "task=prepare", f"captions={formats.table()}", "min_count=1", "extractor.model=owl"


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
