"""Fine-tuning on another corpus, and corpora that lack something."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch

import groundtell
from groundtell.datamodules.corpus import Corpus
from groundtell.datamodules.demo.module import write_demo_corpus
from groundtell.networks.gvd_cvae import GvdCvae
from groundtell.networks.updown import UpDown
from groundtell.storage.transfer import transfer
from tests.support import INFO, on, read, write

OTHER = replace(
    INFO,
    words=["<end>", "<unk>", "cat", "okapi", "a"],
    word_classes=[-1, -1, 1, 0, -1],
    classes=["okapi", "cat", "yak"],
    label_names=["zebra", "dog"],
)


def test_shared_words_and_classes_keep_their_weights():
    # Widths that equal the vocabularies' sizes must not be taken for them.
    settings = {"hidden_size": 7, "embedding_size": 5, "attention_size": 4, "decoder_evidence": 1}
    settings |= {"appearance_size": 5, "location_size": 3}
    old, new = GvdCvae(INFO, **settings), GvdCvae(OTHER, **settings)
    old.evidence.vectors[4], new.evidence.vectors[2:] = 1, 2
    start = {name: values.clone() for name, values in new.state_dict().items()}
    transfer(before := old.state_dict(), INFO, new, settings, OTHER)
    after = new.state_dict()
    for name in ("embedding.weight", "state_classifier.bias", "region_classifier.weight"):
        assert torch.equal(after[name][[0, 1, 2, 4]], before[name][[0, 1, 4, 2]])
        torch.testing.assert_close(after[name][3], before[name][3:].mean(0))
    assert torch.equal(
        after["encoder.classes.weight"][[0, 2]], before["encoder.classes.weight"][[0, 2]]
    )
    assert torch.equal(after["encoder.classes.weight"][1], start["encoder.classes.weight"][1])
    columns = [*range(9), 10]  # appearance, location, the background, and "cat"
    assert torch.equal(
        after["encoder.encoding.weight"][:, columns], before["encoder.encoding.weight"][:, columns]
    )
    assert torch.equal(after["language_lstm.weight_hh_l0"], before["language_lstm.weight_hh_l0"])
    assert new.evidence.vectors[2:, 0].tolist() == [1, 2, 0]


def test_shared_labels_keep_their_weights():
    settings = {"hidden_size": 4, "object_size": 4, "one_hot": True}
    old, new = UpDown(INFO, **settings), UpDown(OTHER, **settings)
    transfer(old.state_dict(), INFO, new, settings, OTHER)
    assert torch.equal(new.projection[0].weight, old.projection[0].weight[:, [0, 4, 1]])


@pytest.mark.parametrize("val", [0, 1])
def test_fine_tuning_with_too_little_to_validate_on_keeps_the_last_weights(val, cli, quick_run):
    write_demo_corpus(Path("few.h5"), {"train": 2, "val": val, "test": 2}, seed=3)
    run = (
        *on("few.h5"),
        f"start_from={quick_run}",
        "optim.lr=1e-6",
        "trainer.max_epochs=3",
        "out=run",
    )
    output = cli(*run)
    assert "keep their weights" in output
    assert "The last weights are kept" in output
    scores = read("run/metrics.json")
    assert (scores["train/updates_at_best"], "test/cider" in scores) == (3, True)
    assert "val/cider" not in scores
    old, new = groundtell.load(quick_run), groundtell.load("run")
    assert new.info.words != old.info.words
    rows = [model.network.embedding.weight[model.info.words.index("a")] for model in (old, new)]
    torch.testing.assert_close(*rows, atol=1e-4, rtol=0)


@pytest.mark.parametrize(("bare", "model"), [(7, "gvd_cvae"), (3, "updown")])
def test_test_images_without_captions_are_captioned_and_not_scored(bare, model, cli, corpus):
    source, images = Corpus(corpus), []
    Path("features").mkdir()
    for split in ("train", "val", "test"):
        for place, (name, captions) in enumerate(source.references(split).items()):
            texts = [] if split == "test" and place < bare else [{"raw": c.text} for c in captions]
            images.append({"filename": f"{name}.jpg", "split": split, "sentences": texts})
            np.save(f"features/{name}.npy", source.regions(source.positions[name]).features)
    write("captions.json", {"images": images})
    cli("task=prepare", "captions=captions.json", "features=features", "out=own.h5")
    output = cli(*on("own.h5"), f"model={model}", "callbacks.gallery.images=7", "out=run")
    assert f"{bare} test images have no reference" in output
    assert len(read("run/captions_test.json")) == 7
    assert ("test/cider" in read("run/metrics.json")) == (bare < 7)
    cli("task=caption", "checkpoint=run", "draw=false", "out=captioned")
    assert len(read("captioned/captions.json")) == 7
