"""The second encoder: against transformers called plainly, and through the commands."""

import shutil
from pathlib import Path

import h5py
import numpy as np
import pytest
import torch
import torch.nn.functional as F
import transformers
from PIL import Image

import groundtell
from groundtell.data.info import CorpusInfo
from groundtell.data.pictures import open_picture
from groundtell.datamodules.corpus import Corpus
from groundtell.errors import InputError
from groundtell.extraction import ImageEncoder, TextEncoder, from_recipe
from groundtell.extraction.image_encoder import IMAGE_ENCODER
from tests import stand_ins
from tests.support import BRIEF, read

OWL = "google/owlvit-base-patch32"
TEXT = "task=prepare", "captions=captions.csv", "splits=splits", "min_count=1"
PREPARE = *TEXT, "images=photos", "extractor.resolution=96", "extractor.directions=3"
TRAIN = *BRIEF, "data=corpus", "data.path=corpus.h5", "size=tiny", "evaluate_on=[]", "out=run"
CAPTION = "task=caption", "checkpoint=run", "draw=false"
LAYERS = {"hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 2}
LAYERS |= {"num_hidden_layers": 2}


@pytest.fixture(scope="module")
def written(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder := tmp_path_factory.mktemp("encoder"))
        torch.manual_seed(0)
        stand_ins.write_data()
        stand_ins.write_pretrained(transformers)
    return folder


@pytest.fixture(autouse=True)
def files(cli, written, monkeypatch):
    shutil.copytree(written, ".", dirs_exist_ok=True)
    monkeypatch.setenv("XDG_CACHE_HOME", str(Path("cache").resolve()))


def siglip(naflex):
    """Its patches do not fill the square, as those of SigLIP's largest models do not."""
    text = LAYERS | {"vocab_size": 64, "max_position_embeddings": 32}
    if naflex:
        vision = LAYERS | {"num_patches": 16, "patch_size": 8}
        network = transformers.Siglip2Model(
            transformers.Siglip2Config(text_config=text, vision_config=vision)
        )
        processor = transformers.Siglip2ImageProcessorPil(patch_size=8, max_num_patches=16)
    else:
        vision = LAYERS | {"image_size": 36, "patch_size": 8}
        network = transformers.SiglipModel(
            transformers.SiglipConfig(text_config=text, vision_config=vision)
        )
        processor = transformers.SiglipImageProcessorPil(size={"height": 36, "width": 36})
    tokenizer = transformers.AutoTokenizer.from_pretrained(IMAGE_ENCODER)
    for part in (network, processor, tokenizer):
        part.save_pretrained("siglip")
    tokenizer = transformers.AutoTokenizer.from_pretrained("siglip")
    return network.eval().requires_grad_(False), processor, tokenizer


@pytest.mark.parametrize(
    ("precision", "error"), [("float32", 1e-4), ("int8", 0.05), ("bfloat16", 0.02)]
)
@pytest.mark.parametrize("naflex", [False, True])
def test_pictures_boxes_and_words_embed_as_in_transformers(naflex, precision, error):
    network, processor, tokenizer = siglip(naflex)
    encoder = ImageEncoder("siglip", precision).to("cpu")
    photo = Image.open("photos/42.jpg")
    pictures = [photo.resize(size) for size in ((90, 50), (30, 70))]
    inputs = processor(pictures, return_tensors="pt")
    outputs = network.get_image_features(**inputs)
    grids = inputs["spatial_shapes"].tolist() if naflex else [(4, 4)] * 2
    cells = [(1 / columns, 1 / rows) if naflex else (8 / 36, 8 / 36) for rows, columns in grids]
    # The second row's first patch, and half of the one beside it.
    boxes = torch.tensor([[[0, down, 1.5 * across, 2 * down]] for across, down in cells])
    wholes, regions = encoder([*map(encoder.resizer(), pictures)], boxes)
    torch.testing.assert_close(wholes, F.normalize(outputs.pooler_output), atol=error, rtol=0)
    for b, (_, columns) in enumerate(grids):
        states = outputs.last_hidden_state[b, [columns, columns, columns + 1]]
        expected = F.normalize(network.vision_model.head(states[None]))
        torch.testing.assert_close(regions[b], expected, atol=error, rtol=0)

    info = CorpusInfo(["<end>", "<unk>", "the", "dog", "hat"], [-1] * 5, [], [], 8, 8)
    prompts = ["a photo of a dog.", "a photo of a hat."]
    tokens = tokenizer(prompts, padding="max_length", max_length=32, return_tensors="pt")
    expected = F.normalize(network.get_text_features(tokens.input_ids).pooler_output)
    assert (words := encoder.word_vectors(info)).names == ["dog", "hat"]
    np.testing.assert_allclose(words.vectors, expected, atol=error)
    later = ImageEncoder("siglip", precision).to("cpu")
    np.testing.assert_array_equal(later.word_vectors(info).vectors, words.vectors)
    assert "_text_tower" not in vars(later)


def test_another_kind_of_model_is_refused():
    with pytest.raises(InputError, match="is no SigLIP"):
        ImageEncoder(OWL).load()


def assert_extracts_its_corpus(extractor, path="corpus.h5"):
    corpus = Corpus(path)
    fresh = extractor([open_picture(Path("photos/42.jpg"))])[0].completed()
    stored = corpus.regions(corpus.positions[next(i for i in corpus.ids if "42" in i)])
    for name in ("features", "overview", "boxes"):
        np.testing.assert_allclose(getattr(fresh, name), getattr(stored, name), atol=2e-3)


def test_pictures_get_both_encoders_unless_told_otherwise(cli):
    cli(*PREPARE)
    info = (corpus := Corpus("corpus.h5")).info
    assert (info.feature_size, info.overview_size) == (6, 8)
    assert info.image_encoder["model"] == info.extractor["image_encoder"] == IMAGE_ENCODER
    assert "dog" in corpus.global_word_vectors().names
    training = np.concatenate([corpus.regions(image).features for image in corpus.images("train")])
    assert abs(training.mean(0)).max() < 0.01 < training.std(0).min()
    assert_extracts_its_corpus(from_recipe(info.extractor))
    for vectors in (corpus.word_vectors().vectors, TextEncoder.of(info)(["dog"])[0].numpy()):
        assert vectors[:, :3].all() and vectors.shape[1] == 6 and not vectors[:, 3:].any()

    cli(*PREPARE, "extractor.image_encoder=null", "out=alone.h5")
    alone = Corpus("alone.h5")
    assert not (alone.info.image_encoder or {"image_encoder"} & alone.info.extractor.keys())
    np.testing.assert_allclose(
        alone.regions(0).features, corpus.regions(0).features[:, :3], atol=0.02
    )
    for like, other in ((corpus, "null"), (alone, IMAGE_ENCODER)):
        again = *TEXT, "images=photos", f"extractor.like={like.path}"
        cli(*again, "out=same.h5")
        assert Corpus("same.h5").info.extractor == like.info.extractor
        cli(*again, f"extractor.image_encoder={other}", "out=other.h5")
        assert (Corpus("other.h5").info.feature_size == 3) == (other == "null")

    cli(*TRAIN)
    assert_extracts_its_corpus(groundtell.load("run").extractor)
    cli(*CAPTION, "images=dog.jpg", "extractor.resolution=96")
    refused = cli.refuses(*CAPTION, "images=dog.jpg", "extractor.image_encoder=null")
    assert "another image_encoder" in refused


def test_a_model_of_a_file_with_both_encoders_features_reads_pictures(cli):
    cli(*PREPARE, "out=extracted.h5")
    extracted = Corpus("extracted.h5")
    recipe, images = extracted.info.extractor, [*map(extracted.regions, range(len(extracted.ids)))]
    np.savez("second.npz", **recipe["image_projection"])
    with h5py.File("joined.h5", "w") as file:
        file["image_ids"], file["label_names"] = extracted.ids, extracted.info.label_names
        file["image_sizes"] = [image.size for image in images]
        file["num_boxes"] = counts = [len(image.features) for image in images]
        for name in ("features", "boxes", "labels", "scores"):
            rows = [getattr(image, name) for image in images]
            file[name] = [np.resize(row, (max(counts), *row.shape[1:])) for row in rows]
        file["logit_shifts"] = file["logit_scales"] = np.ones(file["scores"].shape)
        file["global_features"] = [image.overview for image in images]
        file["projection/mean"] = recipe["projection"]["mean"]
        file["projection/matrix"] = np.pad(recipe["projection"]["matrix"], ((0, 0), (0, 3)))
    stored = *TEXT, "features=joined.h5", f"text_encoder={OWL}", f"image_encoder={IMAGE_ENCODER}"
    named = "extractor.resolution=96", "extractor.projection=joined.h5"
    cli(*stored)
    cli(*TRAIN)
    np.savez("first.npz", **recipe["projection"])
    for keys in (named, ["extractor=owlvit"], ["extractor.projection=first.npz"]):
        assert "extractor.image_projection=" in cli.refuses(*CAPTION, "images=photos", *keys)
    named += ("extractor.image_projection=second.npz",)
    assert "trained on the features of" in cli.refuses(
        *CAPTION, "images=photos", *named, "extractor.image_encoder=google/another"
    )
    cli(*CAPTION, "images=photos", *named, "out=read")
    cli(*CAPTION, "images=corpus.h5", "split=null", "out=stored")
    assert len(read("read/captions.json")) == len(images)
    assert {c["caption"] for c in read("read/captions.json")} == {
        c["caption"] for c in read("stored/captions.json")
    }

    with h5py.File("joined.h5", "a") as file:
        file.update({f"image_projection/{k}": v for k, v in recipe["image_projection"].items()})
    cli(*stored, named[0], f"extractor.model={OWL}", "out=named.h5")
    assert_extracts_its_corpus(from_recipe(Corpus("named.h5").info.extractor), "named.h5")


@pytest.mark.exhaustive
def test_siglip_reproduces_the_stored_features_and_words(shared):
    """The stored features are of small JPEG copies, which SigLIP tells from their originals."""
    shutil.rmtree("google")
    photo = open_picture(path := min((shared / "photos").iterdir()))
    encoder = ImageEncoder().to("cpu")
    photo.resize((224, 224), Image.Resampling.BILINEAR).save("copy.jpg", quality=85)
    with h5py.File(shared / "regions_768.h5") as owl, h5py.File(shared / "siglip.h5") as stored:
        row = [*owl["image_ids"].asstr()].index(path.stem)
        boxes = torch.tensor(np.float32(owl["boxes"][row] / (np.tile(photo.size, 2) - 1)))
        (whole,), (regions,) = encoder([encoder.resizer()(Image.open("copy.jpg"))], boxes[None])
        assert whole.numpy() @ stored["global_features"][row] > 0.97
        features = (regions.numpy() - stored["projection/mean"]) @ stored["projection/matrix"]
        tenths = torch.tensor(stored["tenths"][row]).float()
        assert F.cosine_similarity(torch.tensor(features), tenths).mean() > 0.94
    words = np.load(shared / "siglip_words.npz")
    dog = encoder.word_vectors(CorpusInfo(["<end>", "<unk>", "dog"], [-1] * 3, [], [], 8, 8))
    assert dog.vectors[0] @ words["vectors"][words["words"] == "dog"][0] > 0.998
