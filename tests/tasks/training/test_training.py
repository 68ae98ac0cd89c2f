"""Whole runs, through the command line."""

import shutil
from pathlib import Path

import h5py
import numpy as np
import pytest
import torch
import yaml
from filelock import FileLock

from groundtell.callbacks.posterior import PosteriorHealth
from groundtell.datamodules.corpus import Corpus
from groundtell.reports.figures import read_history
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
    page = (quick_run / "report.html").read_text()
    gallery, misses = page.split("<h2>Hits and misses")
    assert gallery.count("data:image/jpeg") == 2 * 4
    assert misses.count("data:image/jpeg") == 2
    assert page.count("data:image/png") == 1
    assert "synthetic" in page
    assert "://" not in page


@pytest.mark.parametrize("override", ["+beta_clip=0.4", "beta_clip=0.4"])
def test_beta_counts_optimiser_steps_across_accumulation_and_a_resume(override, cli, corpus):
    run = (
        *on(corpus),
        override,
        "data.batch_images=6",
        "trainer.accumulate_grad_batches=2",
        "beta_rise_epochs=2",
        "out=run",
    )
    cli(*run)
    cli(*run, "trainer.max_epochs=3")
    assert logged("run", "train/beta") == pytest.approx(
        [0.4 * min(1, step / 6) for step in range(9)]
    )


@pytest.mark.parametrize(
    ("row", "term_weights"),
    [
        ("model.elbo_weight=0", {"cross_entropy": 1}),
        (
            "model=gvd_cvae_literal model.elbo_weight=1 beta_clip=1 beta_rise_steps=0",
            {"reconstruction": 1, "kl": 1},
        ),
        (
            "model=gvd_cvae_literal beta_clip=0.2 beta_rise_steps=4",
            {"cross_entropy": 0.5, "reconstruction": 0.5, "kl": 0.05},
        ),
        (
            "beta_clip=0.2 beta_rise_steps=4",
            {"cross_entropy": 0.5, "reconstruction": 0.5, "kl": 0.05, "other_kl": 0.5},
        ),
        ("model=gvd_cvae_marginal", {"cross_entropy": 0.5, "marginal_nll": 0.5}),
        (
            "losses=cluster_perceptual losses.terms.cluster.weight=3 "
            "model=gvd_cvae_literal model.estimator=exact beta_rise_steps=0",
            {"cross_entropy": 0.5, "reconstruction": 0.5, "kl": 0.1, "cluster": 3, "perceptual": 1},
        ),
    ],
)
def test_each_objective_weighs_its_terms(row, term_weights, cli, corpus):
    cli(*on(corpus), *row.split(), "optim.lr=0.05", "out=run")
    third = {
        name[6:]: steps.get(3)
        for name, steps in read_history(Path("run")).items()
        if name.startswith("train/")
    }
    assert third.keys() - {"loss", "beta", "lr"} == term_weights.keys()
    assert third["loss"] == pytest.approx(
        sum(third[n] * w for n, w in term_weights.items()), rel=1e-6
    )


@pytest.mark.parametrize("model", ["gvd_cvae", "updown_cluster_perceptual"])
@pytest.mark.parametrize("precision", ["bf16-mixed", "64"])
def test_other_precisions_train_and_score_alike(model, precision, cli, corpus):
    run = (*on(corpus), f"model={model}", "model.dropout=0", "trainer.num_sanity_val_steps=1")
    cli(*run, "out=plain")
    cli(*run, f"trainer.precision={precision}", "out=other")
    plain, other = read("plain/metrics.json"), read("other/metrics.json")
    assert other["val/perplexity"] == pytest.approx(plain["val/perplexity"], rel=0.02)
    assert logged("other", "val/box_acc/top_score") == [
        pytest.approx(plain["val/box_acc/top_score"])
    ]


@pytest.mark.parametrize("model", ["losses=cluster_perceptual", "model=gvd_cvae_plus"])
def test_annotated_boxes_do_not_reach_training(model, cli, corpus):
    with h5py.File(shutil.copy(corpus, "moved.h5"), "r+") as file:
        file["annotations/boxes"][:] = file["annotations/boxes"][:][::-1]
    for name, path in (("true", corpus), ("moved", "moved.h5")):
        cli(*on(path), model, "trainer.max_epochs=2", f"out={name}")
    assert_same_weights("true", "moved")
    torch.testing.assert_close(
        weights("true/best.ckpt"), weights("moved/best.ckpt"), rtol=0, atol=0
    )
    assert (
        read("true/metrics.json")["val/box_acc/ceiling"]
        > read("moved/metrics.json")["val/box_acc/ceiling"]
    )


def test_streaming_with_workers_trains_as_the_resident_corpus_does(cli, corpus):
    cli(*on(corpus), "trainer.max_epochs=2", "out=resident")
    streamed = (*on(corpus), "data.resident=false", "data.workers=2", "out=streamed")
    cli(*streamed)
    cli(*streamed, "trainer.max_epochs=2")
    assert_same_weights("resident", "streamed")


def test_early_stopping_keeps_the_best_and_stays_stopped(cli, corpus):
    run = (
        *on(corpus),
        "trainer.max_epochs=9",
        "monitor=val/perplexity",
        "monitor_mode=max",
        "patience=2",
        "out=run",
    )
    for _ in range(2):
        cli(*run)
        scores = read("run/metrics.json")
        assert (scores["train/updates_at_best"], scores["train/updates_at_stop"]) == (3, 9)
        assert scores["val/perplexity"] == pytest.approx(logged("run", "val/perplexity")[0])


def test_another_runs_folder_is_refused_and_left_alone(cli, corpus):
    cli(*on(corpus), "out=run")
    before = {path: path.read_bytes() for path in Path("run").glob("[a-z]*.*")}
    assert "seed was 1, is 2" in cli.refuses(*on(corpus), "seed=2", "out=run")
    with FileLock("run/.lock"):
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


def test_supervision_needs_annotated_training_boxes_and_learns_from_them(cli, corpus):
    with h5py.File(shutil.copy(corpus, "bare.h5"), "r+") as file:
        in_test = Corpus(corpus).images("test")[0]
        file["annotations/captions"][:] = file["images/caption_offsets"][in_test]
    assert "no annotated boxes" in cli.refuses(*on("bare.h5"), "model=gvd_supervised")
    for weight in (0, 1):
        run = ("model=gvd_supervised", f"model.box_weight={weight}", "trainer.max_epochs=12")
        cli(*on(corpus), *run, "trainer.check_val_every_n_epoch=12", f"out=run{weight}")
    weak, supervised = (read(f"run{w}/metrics.json")["val/box_acc/grd"] for w in (0, 1))
    assert supervised > weak + 15


def test_a_collapsed_posterior_is_reported(cli, corpus):
    elbo = ("model=gvd_cvae_literal", "model.elbo_weight=1", "beta_clip=1", "beta_rise_steps=0")
    output = cli(*on(corpus), *elbo)
    assert "collapsed onto the prior" in output


@pytest.mark.parametrize(("share", "warns"), [(0.9, True), (0.2, True), (-1.5, False)])
def test_a_posterior_that_codes_the_word_is_reported(share, warns):
    assert (
        "code for the word" in str(PosteriorHealth().diagnose({"kl": 1.2, "code_share": share}))
    ) == warns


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


def test_the_encoder_can_start_from_a_detectors_weights(cli, corpus):
    shapes = {"fc7_w": (64, 75), "fc7_b": (64,), "cls_score_w": (15, 64), "cls_score_b": (15,)}
    arrays = {name: torch.randn(shape) for name, shape in shapes.items()}
    np.savez("detector.npz", **arrays)
    run = (*on(corpus), "model.detector_weights=detector.npz")
    cli(*run, "out=run")
    trained = weights("run/last.ckpt")
    # Three steps of Adam at a tenth of 3e-3.
    for ours, theirs in (("appearance.0.weight", "fc7_w"), ("classes.weight", "cls_score_w")):
        assert 0 < (trained[f"network.encoder.{ours}"] - arrays[theirs]).abs().max() < 1e-3
    assert "fc7_w of shape (8, 75)" in cli.refuses(*run, "model.appearance_size=8")
