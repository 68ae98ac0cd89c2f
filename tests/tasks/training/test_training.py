"""Whole runs, through the command line."""

import shutil
from pathlib import Path

import h5py
import pytest
import torch
import yaml

from groundtell.datamodules.corpus import Corpus
from groundtell.storage.outputs import claim
from tests.support import (
    QUICK,
    assert_same_weights,
    logged,
    on,
    read,
    run_process,
    weights,
)


def test_a_run_folder_holds_what_the_docs_promise(quick_run):
    names = """config.yaml metrics.json best.ckpt last.ckpt captions_val.json captions_test.json
        grounding_test_generated.json grounding_val_posterior.json report.html"""
    assert {path.name for path in quick_run.iterdir()} >= set(names.split())
    keys = """bleu1 bleu4 rouge_l cider perplexity box_acc f1_all f1_loc mnno rho_vis c_inter
        c_intra mnno/original kl posterior_gap box_acc/prior box_acc/posterior box_acc/largest
        box_acc/exact_posterior box_acc/top_score box_acc/label_match box_acc/ceiling"""
    promised = {f"{split}/{key}" for split in ("val", "test") for key in keys.split()}
    assert read(quick_run / "metrics.json").keys() >= promised
    assert read(quick_run / "metrics.json")["train/updates_at_stop"] == 6
    assert yaml.safe_load((quick_run / "config.yaml").read_text())["provenance"]["libraries"][
        "torch"
    ]


@pytest.mark.parametrize(
    ("model", "precision"),
    [
        ("gvd_cvae", "bf16-mixed"),
        pytest.param("gvd_cvae", "64", marks=pytest.mark.exhaustive),
        pytest.param("updown_cluster_perceptual", "bf16-mixed", marks=pytest.mark.exhaustive),
    ],
)
def test_other_precisions_train_and_score_alike(model, precision, cli, corpus):
    run = (*on(corpus), f"model={model}", "model.dropout=0", "trainer.num_sanity_val_steps=1")
    run += ("evaluate_on=[val]", "data.max_words=8")
    cli(*run, "out=plain")
    cli(*run, f"trainer.precision={precision}", "out=other")
    plain, other = read("plain/metrics.json"), read("other/metrics.json")
    assert other["val/perplexity"] == pytest.approx(plain["val/perplexity"], rel=0.02)
    assert logged("other", "val/box_acc/top_score") == [
        pytest.approx(plain["val/box_acc/top_score"])
    ]


@pytest.mark.parametrize(
    "model",
    [
        "losses=cluster_perceptual",
        pytest.param("model=gvd_cvae_plus", marks=pytest.mark.exhaustive),
    ],
)
def test_ground_truth_boxes_do_not_reach_training(model, cli, corpus):
    with h5py.File(shutil.copy(corpus, "moved.h5"), "r+") as file:
        file["annotations/boxes"][:] = file["annotations/boxes"][:][::-1]
    for name, path in (("true", corpus), ("moved", "moved.h5")):
        cli(*on(path), model, "trainer.max_epochs=2", "evaluate_on=[val]", f"out={name}")
    assert_same_weights("true", "moved")
    torch.testing.assert_close(
        weights("true/best.ckpt"), weights("moved/best.ckpt"), rtol=0, atol=0
    )
    assert (
        read("true/metrics.json")["val/box_acc/ceiling"]
        > read("moved/metrics.json")["val/box_acc/ceiling"]
    )


@pytest.mark.exhaustive
def test_streaming_with_workers_trains_as_the_resident_corpus_does(cli, corpus):
    cli(*on(corpus), "trainer.max_epochs=2", "evaluate_on=[]", "out=resident")
    streamed = (
        *on(corpus),
        "data.resident=false",
        "data.workers=2",
        "evaluate_on=[]",
        "out=streamed",
    )
    cli(*streamed)
    cli(*streamed, "trainer.max_epochs=2")
    assert_same_weights("resident", "streamed")


def test_another_runs_folder_is_refused_and_left_alone(cli, corpus):
    cli(*on(corpus), "evaluate_on=[]", "out=run")
    before = {path: path.read_bytes() for path in Path("run").glob("[a-z]*.*")}
    assert "seed was 1, is 2" in cli.refuses(*on(corpus), "seed=2", "out=run")
    with claim(Path("run"), "train", []):
        assert "using it now" in cli.refuses(*on(corpus), "out=run")
    assert {path: path.read_bytes() for path in before} == before


def test_a_loss_that_is_not_finite_stops_the_run(cli, corpus):
    assert "not finite" in cli.refuses(*on(corpus), "optim.lr=1e30", "out=run")
    assert not list(Path("run").glob("*.ckpt"))


@pytest.mark.parametrize("model", ["updown_cluster", "one_hot", "gvd_cvae_plus"])
def test_a_model_that_needs_labels_refuses_a_corpus_without(model, cli, corpus):
    with h5py.File(shutil.copy(corpus, "bare.h5"), "r+") as file:
        file["regions/labels"][:] = -1
    assert "detections=" in cli.refuses(*on("bare.h5"), f"model={model}")


def test_supervision_needs_ground_truth_boxes_in_the_training_split(cli, corpus):
    with h5py.File(shutil.copy(corpus, "bare.h5"), "r+") as file:
        in_test = Corpus(corpus).images("test")[0]
        file["annotations/captions"][:] = file["images/caption_offsets"][in_test]
    assert "no annotated boxes" in cli.refuses(*on("bare.h5"), "model=gvd_supervised")


@pytest.mark.exhaustive
def test_supervision_learns_from_the_boxes(cli, corpus):
    for weight in (0, 1):
        run = ("model=gvd_supervised", f"model.box_weight={weight}", "trainer.max_epochs=12")
        cli(
            *on(corpus),
            *run,
            "trainer.check_val_every_n_epoch=12",
            "evaluate_on=[val]",
            f"out=run{weight}",
        )
    weak, supervised = (read(f"run{w}/metrics.json")["val/box_acc/grd"] for w in (0, 1))
    assert supervised > weak + 15


@pytest.mark.exhaustive
def test_wandb_goes_offline_without_a_login(tmp_path):
    home = {
        "HOME": str(tmp_path),
        "PATH": "",
        "OMP_NUM_THREADS": "1",
        "WANDB_ERROR_REPORTING": "false",
    }
    arguments = [argument for argument in QUICK if argument != "logger=csv"]
    result = run_process(*arguments, "out=run", cwd=tmp_path, env=home, input="")
    assert result.returncode == 0, result.stderr
    (stream,) = tmp_path.glob("run/wandb/offline-run-*/*.wandb")
    assert all(key in stream.read_bytes() for key in (b"train/beta", b"val/cider", b"test/box_acc"))
    assert logged(tmp_path / "run", "train/kl")
