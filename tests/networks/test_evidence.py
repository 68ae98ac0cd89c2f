"""Word evidence: its sources, its way into a checkpoint, and what it mends."""

import shutil
from pathlib import Path

import h5py
import numpy as np
import pytest
import torch
import torch.nn.functional as F

import groundtell
from groundtell.data.regions import ImageRegions
from groundtell.data.word_vectors import WordVectorFile, WordVectors
from groundtell.datamodules.corpus import Corpus
from groundtell.datamodules.prepare.builder import CorpusBuilder
from groundtell.datamodules.records import (
    Caption,
    CaptionSet,
    FeatureRow,
    FeatureSet,
    Mention,
    Problems,
)
from groundtell.errors import InputError
from groundtell.networks.evidence import WordEvidence
from groundtell.networks.gvd import Gvd
from tests.support import INFO, network, on, random_regions, read, sentences

SIZES = {"hidden_size": 8, "embedding_size": 5, "attention_size": 4, "dropout": 0.0}
SIZES |= {"appearance_size": 7, "location_size": 3}


def fitted(regions, vectors=None):
    return WordEvidence(INFO).fit(lambda: [regions], vectors)


@pytest.mark.parametrize("source", ["vectors", "labels"])
def test_evidence_equals_its_equation_and_has_a_spread_of_one(source):
    regions = random_regions((9, 4, 7))
    real, labels = regions.features[regions.mask], regions.labels[regions.mask]
    centred, given = real - real.mean(0), None
    if source == "vectors":
        given = WordVectors("a test", ["cat", "dog", "zebra"], 50 * torch.randn(3, 6).numpy())
        w = {3: torch.tensor(given.vectors[1]), 4: torch.tensor(given.vectors[0])}
    else:
        named = {3: 0, 4: 1, 6: 2}  # dog, cat, and the last word of "traffic light"
        w = {y: F.normalize(centred[labels == label].mean(0), dim=0) for y, label in named.items()}
    expected = torch.stack([centred @ w.get(y, torch.zeros(6)) for y in range(7)], 1)
    expected /= expected[:, list(w)].square().mean().sqrt()
    evidence = fitted(regions, given)
    torch.testing.assert_close(evidence(regions.features)[regions.mask], expected)
    own = evidence.of_words(regions.features, torch.full((3, 1, 1), 4))[:, 0, 0]
    torch.testing.assert_close(own[regions.mask], expected[:, 4])


def test_a_classifier_gives_each_named_word_its_row_less_the_mean(tmp_path):
    rows, fc7 = np.random.default_rng(0).normal(size=(2, 5, 6))
    np.savez(tmp_path / "a.npz", cls_score_w=rows[:, :5], fc7_w=fc7)
    table = WordVectorFile(tmp_path / "a.npz")(INFO).table(INFO.words)
    product = rows[1:, :5] @ fc7
    np.testing.assert_allclose(table[3:5], (product - product.mean(0))[:2], atol=1e-5)
    assert not table[:3].any()


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"names": ["dog"]}, "Save the arrays words and vectors"),
        ({"words": ["dog"], "vectors": np.ones((1, 5))}, "5 wide, and the region features 6"),
        ({"words": ["dog"], "vectors": np.ones((2, 6))}, "must be 2 strings"),
        ({"words": ["dog"], "vectors": np.full((1, 6), np.nan)}, "finite"),
        ({"words": ["dog", "Dog"], "vectors": np.eye(2, 6)}, "two vectors"),
        ({"words": ["okapi"], "vectors": np.ones((1, 6))}, "no word of the captions"),
        ({"cls_score_w": np.ones((9, 6))}, "9 rows"),
    ],
)
def test_a_file_of_vectors_that_does_not_fit_is_explained(arrays, message, tmp_path):
    np.savez(tmp_path / "v.npz", **arrays)
    with pytest.raises(InputError, match=f"v.npz: .*{message}"):
        WordVectorFile(tmp_path / "v.npz")(INFO)


def test_beta_is_for_class_words_that_have_evidence():
    model, words = network("evidence"), torch.arange(7)
    assert words[model.can_ground(words)].tolist() == [3, 4]
    model.evidence.vectors[4] = 0
    assert words[model.can_ground(words)].tolist() == [3]
    model.evidence.vectors.zero_()
    assert words[model.can_ground(words)].tolist() == [3, 4]


def test_the_elbo_alone_reconstructs_every_word_from_q():
    model = network("evidence_elbo")
    images = model.encode(random_regions())
    expected = model.posterior_diagnostics(images, sentences())["reconstruction"].sum()
    torch.testing.assert_close(model.loss_terms(images, sentences())["reconstruction"], expected)


def test_grds_classes_start_from_the_evidence():
    regions, with_it, without = (
        random_regions(),
        Gvd(INFO, class_evidence=2.0, **SIZES),
        Gvd(INFO, **SIZES),
    )
    without.load_state_dict(with_it.state_dict(), strict=False)
    with_it.take_evidence(evidence := fitted(regions))
    gain = with_it.encode(regions).class_logits - without.encode(regions).class_logits
    torch.testing.assert_close(gain, 2 * evidence(regions.features)[..., [0, 3, 4]])


def write_cluttered_corpus(path, classes=24, regions=12, width=24):
    """A caption names one region among many, and the others give q a code to choose from."""
    random = np.random.default_rng(0)
    names, looks = (
        [f"thing{chr(97 + c)}" for c in range(classes)],
        random.normal(size=(classes, width)),
    )
    boxes = np.array([[10 * i, 0, 10 * i + 8, 8] for i in range(regions)], np.float32)
    captions, rows, splits = CaptionSet("test", classes=names), [], {}
    for number in range(400):
        shown = random.choice(classes, regions, replace=False)
        features = looks[shown] + 0.7 * random.normal(size=(regions, width))
        splits[name := f"image{number}"] = "train" if number < 340 else "val"
        for place in random.choice(regions, 5):
            filler = [f"word{chr(97 + w)}" for w in random.choice(12, 4)]
            text = " ".join([*filler, names[shown[place]]])
            captions.image(name).captions.append(Caption(text, [Mention(4, tuple(boxes[place]))]))
        rows.append(
            FeatureRow.ready(name, name, ImageRegions(features, boxes, size=(10 * regions, 10)))
        )
    vectors = WordVectors(
        "a test", names, (looks + 0.7 * random.normal(size=looks.shape)).astype("f4")
    )
    options = {"show_progress": False, "word_vectors": lambda _: vectors}
    CorpusBuilder(
        captions, FeatureSet("test", rows), Problems(), lambda _: splits, **options
    ).build(path)


@pytest.mark.exhaustive
def test_the_printed_recipe_falls_into_a_code_and_the_mended_one_grounds(cli):
    write_cluttered_corpus(Path("corpus.h5"))
    run = (*on("corpus.h5"), "+beta_clip=0.2", "optim.lr=0.01", "trainer.max_epochs=6")
    run += ("trainer.check_val_every_n_epoch=6", "trainer.log_every_n_steps=50")
    assert "code for the word" in cli(
        *run, "model=gvd_cvae_literal", "model.samples=2", "out=literal"
    )
    assert "code for the word" not in cli(*run, "model=gvd_cvae", "out=mended")
    literal, mended = read("literal/metrics.json"), read("mended/metrics.json")
    assert literal["val/kl"] > 2 * mended["val/kl"]
    assert literal["val/box_acc"] < 30 < 80 < mended["val/box_acc"]
    assert literal["val/box_acc/evidence"] == mended["val/box_acc/evidence"] > 80

    corpus, model = Corpus("corpus.h5"), groundtell.load("mended", device="cpu")
    image, references = next(iter(corpus.references("val").items()))
    regions = corpus.regions(corpus.positions[image])
    Path("corpus.h5").rename("elsewhere.h5")  # the checkpoint alone holds the evidence
    found = [model.ground(regions, caption.text).words[4].box for caption in references]
    assert sum(box == c.annotations[0].box for box, c in zip(found, references, strict=True)) >= 4


def test_without_a_source_a_run_says_so_before_it_trains(cli, corpus):
    with h5py.File(shutil.copy(corpus, "bare.h5"), "r+") as file:
        file["regions/labels"][:] = -1
    output = cli(*on("bare.h5"), "evaluate_on=[val]", "out=run")
    assert 0 < output.index("word_vectors=") < output.index("Training into")
    assert "val/box_acc/evidence" not in read("run/metrics.json")
