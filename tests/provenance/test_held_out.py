"""A model is never scored as held out on an image that it trained on, and supervision shows."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch
from pytorch_lightning import Trainer

from groundtell.datamodules.corpus import Corpus
from groundtell.datamodules.corpus_module import CorpusModule
from groundtell.datamodules.demo.module import write_demo_corpus
from groundtell.errors import InputError
from groundtell.lightning_modules.gvd_cvae import GvdCvaeModule
from groundtell.provenance.origin import checked_origin, write_origin
from groundtell.tasks.training.lineage import origin_of
from tests.support import SCORED, config_of, on, read


def reshuffled(cli, corpus, rename=str, noise=0.0, test="train", also_train=None):
    """Prepares `other.h5`, whose test images are those of the corpus's `test` split."""
    source, images, random = Corpus(corpus), [], np.random.default_rng(0)
    Path("features").mkdir()
    for split, own in (
        (test, "test"),
        ("val", "train"),
        *[(also_train, "train")] * bool(also_train),
    ):
        for name, captions in source.references(split).items():
            texts = [{"raw": caption.text} for caption in captions]
            images.append({"filename": f"{rename(name)}.jpg", "split": own, "sentences": texts})
            regions = source.regions(source.positions[name])
            features = regions.features + noise * random.normal(size=regions.features.shape)
            np.savez(f"features/{rename(name)}.npz", features=features, boxes=regions.boxes)
    Path("captions.json").write_text(json.dumps({"images": images}))
    cli(
        "task=prepare", "captions=captions.json", "features=features", "min_count=1", "out=other.h5"
    )


@pytest.mark.parametrize(
    "changes",
    [{}, {"rename": "copy_of_{}".format}, {"noise": 0.05}],
    ids=["same", "renamed", "noisy"],
)
def test_training_images_are_not_scored_as_test_images(changes, cli, quick_run, corpus):
    reshuffled(cli, corpus, **changes)
    cli("task=export", f"checkpoint={quick_run}", "out=shared")
    for checkpoint in (quick_run, "shared"):
        run = ("task=evaluate", f"checkpoint={checkpoint}", "data.path=other.h5", "out=scored")
        assert "33 of its 33 test images" in cli.refuses(*run)
    assert not Path("scored").exists()


def test_unrelated_images_that_share_their_names_are_scored(cli, quick_run):
    write_demo_corpus(Path("unrelated.h5"), {"train": 3, "val": 2}, seed=7)
    reshuffled(cli, "unrelated.h5")
    cli("task=evaluate", f"checkpoint={quick_run}", "data.path=other.h5", *SCORED, "out=scored")
    assert len(read("scored/captions_test.json")) == 3


def test_what_an_ancestor_trained_on_is_not_held_out_either(cli, quick_run, corpus):
    reshuffled(cli, corpus)
    message = cli.refuses(*on("other.h5"), f"start_from={quick_run}", "out=tuned")
    assert "33 of its 33 test images" in message
    assert not Path("tuned").exists()
    cli(*on("other.h5"), f"start_from={quick_run}", "evaluate_on=[]", "out=tuned")
    assert config_of("tuned")["provenance"]["trained_on"] == 40 + 9
    assert "33 of its 33 test images" in cli.refuses("task=evaluate", "checkpoint=tuned")


def test_a_users_own_trainer_is_refused_them_too(cli, quick_run, corpus):
    reshuffled(cli, corpus)
    module = GvdCvaeModule.load_from_checkpoint(quick_run / "best.ckpt")
    with pytest.raises(InputError, match="33 of its 33 test images"):
        Trainer(accelerator="cpu", logger=False).test(module, CorpusModule("other.h5"))


@pytest.mark.exhaustive
def test_an_older_checkpoint_is_known_by_its_corpus_and_its_start(cli, corpus):
    write_demo_corpus(Path("second.h5"), {"train": 3, "val": 2}, seed=7)
    run = ("model=butd", "evaluate_on=[]")
    cli(*on(corpus), *run, "out=first")
    cli(*on("second.h5"), *run, "start_from=first", "out=second")
    for folder in ("first", "second"):
        stored = torch.load(f"{folder}/best.ckpt", weights_only=True)
        del stored["groundtell"]["trained_on"]
        del stored["groundtell"]["config"]["provenance"]["trained_on"]
        torch.save(stored, f"{folder}/best.ckpt")
    reshuffled(cli, corpus)
    assert "33 of its 33" in cli.refuses("task=evaluate", "checkpoint=second", "data.path=other.h5")


def test_the_training_split_may_be_scored_as_what_it_is(cli, quick_run):
    cli("task=evaluate", f"checkpoint={quick_run}", "split=train", *SCORED, "out=scored")
    assert "train/cider" in read("scored/metrics.json")


def test_supervision_is_handed_down_to_the_model_card(cli, corpus, quick_run):
    assert config_of(quick_run)["provenance"]["supervision"] == []
    run = (*on(corpus), "evaluate_on=[]")
    cli(*run, "model=gvd_supervised", "model.self_attention=false", "out=supervised")
    cli(
        *run,
        "model=gvd",
        "start_from=supervised",
        "callbacks.best.monitor=val/box_acc",
        "out=tuned",
    )
    assert config_of("tuned")["provenance"]["supervision"] == ["loss", "selection"]
    cli("task=export", "checkpoint=tuned", "out=shared")
    assert "trained on ground" in Path("shared/README.md").read_text("utf-8")


def test_predictions_carry_their_models_training_images(cli, quick_run, corpus):
    write_origin(file := Path("captions.json"), origin_of([str(quick_run)]))
    source = Corpus(corpus)
    texts = {
        split: {i: [c.text for c in own] for i, own in source.references(split).items()}
        for split in ("train", "test")
    }
    for references in (source, texts["train"]):
        with pytest.raises(InputError, match="trained on 33 of the 33 images"):
            checked_origin(file, references, [*texts["train"]], None)
    assert checked_origin(file, source, [*texts["train"]], "train")["trained_on"] == 40
    assert checked_origin(file, texts["test"], [*texts["test"]], "test")["supervision"] == []
    assert checked_origin(Path("anyones.json"), source, [*texts["train"]], None) == {}
