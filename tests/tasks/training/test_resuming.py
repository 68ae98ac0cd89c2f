"""Signals, kills, divergence and damaged checkpoints."""

import signal
from pathlib import Path

import pytest
import torch

from groundtell.datamodules.demo.module import write_demo_corpus
from groundtell.storage.run_folder import has_scores
from tests.conftest import call_main
from tests.helpers import SABOTAGE
from tests.support import assert_same_weights, logged, on, read, run_process

SELF_CRITICAL = "model=butd self_critical.epochs=3 self_critical.lr=0.003"


def step_of(checkpoint):
    return torch.load(checkpoint, weights_only=True)["global_step"]


# With these, every kind of state and every random draw that a model has is resumed.
OTHERS = "updown_cluster_perceptual gvd_supervised cyclical dpa pos_scan"
OTHERS += " gvd_cvae_plus sub_gc latent_transformer"


@pytest.mark.parametrize(
    "model",
    [
        "model=gvd_cvae_literal",
        SELF_CRITICAL,
        *(pytest.param(f"model={name}", marks=pytest.mark.exhaustive) for name in OTHERS.split()),
    ],
)
def test_every_model_resumes_mid_epoch_to_the_result_of_an_unbroken_run(
    model, cli, corpus, monkeypatch
):
    """An epoch has three steps. The signal comes in the second epoch of the last stage."""
    run = (*on(corpus), *model.split(), "trainer.max_epochs=3", SABOTAGE)
    run += ("data.eval_batch_images=9", "evaluate_on=[val]")
    cli(*run, "out=whole")
    with monkeypatch.context() as patch:
        patch.setenv("SABOTAGE", "SIGTERM:5")
        patch.setenv("SABOTAGE_ONLY", "broken")
        assert call_main(*run, "out=broken") == 143
    assert step_of("broken/last.ckpt") == 5
    assert not has_scores(Path("broken"))
    Path("broken").rename("moved")
    assert "Resuming" in cli(*run, "out=moved")
    assert_same_weights("whole", "moved")
    assert read("whole/metrics.json") == read("moved/metrics.json")
    assert logged("whole", "val/cider") == logged("moved", "val/cider")
    if model != SELF_CRITICAL:
        assert logged("whole", "val/perplexity")[-1] < logged("whole", "val/perplexity")[0]


@pytest.mark.exhaustive
def test_kill_9_and_ctrl_c_lose_nothing_with_workers_and_accumulation(cli, corpus, monkeypatch):
    run = [*on(corpus), SABOTAGE, "trainer.max_epochs=3", "data.batch_images=5"]
    run += ["trainer.accumulate_grad_batches=2", "callbacks.last.every_minutes=0"]
    run += ["optim.decay_unit=step", "optim.decay_every=2", "beta_rise_epochs=3"]
    cli(*run, "out=whole")
    run += ["data.resident=false", "data.workers=1", "out=broken"]
    monkeypatch.setenv("SABOTAGE", "SIGKILL:7")
    assert run_process(*run, capture_output=False).returncode == -signal.SIGKILL
    assert step_of("broken/last.ckpt") == 6
    monkeypatch.setenv("SABOTAGE", "SIGINT:10")
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
    assert call_main(*run) == 130
    assert step_of("broken/last.ckpt") == 10
    monkeypatch.delenv("SABOTAGE")
    cli(*run)
    assert_same_weights("whole", "broken")
    assert read("whole/metrics.json") == read("broken/metrics.json")


@pytest.mark.exhaustive
def test_sigterm_to_every_process_of_a_streamed_run_still_saves(corpus, tmp_path, monkeypatch):
    monkeypatch.setenv("SABOTAGE", "GROUP:2")
    run = [a for a in on(corpus) if a != "logger=csv"]  # W&B has a process too
    run += [SABOTAGE, "data.resident=false", "data.workers=2", f"out={tmp_path}"]
    result = run_process(*run, start_new_session=True)
    assert (result.returncode, "Traceback" in result.stderr) == (143, False), result.stderr
    assert step_of(tmp_path / "last.ckpt") == 2


def test_a_loss_that_is_not_finite_is_named_and_the_last_checkpoint_stays(cli, corpus, monkeypatch):
    monkeypatch.setenv("SABOTAGE", "NAN:5")
    message = cli.refuses(*on(corpus), SABOTAGE, "trainer.max_epochs=3", "out=run")
    assert "cross_entropy is not finite at step 5" in message
    assert step_of("run/last.ckpt") == 3


def test_a_checkpoint_that_does_not_fit_is_explained(cli, corpus, quick_run):
    write_demo_corpus(Path("few.h5"), {"train": 1, "val": 2})
    start = f"start_from={quick_run}"
    assert "does not fit" in cli.refuses(*on("few.h5"), start, "model.hidden_size=8")
    cli(*on(corpus), "out=run")
    assert "holds a GvdCvae" in cli.refuses(*on(corpus), "model=butd", "start_from=run")
    Path("run/last.ckpt").write_bytes(Path("run/last.ckpt").read_bytes()[:999])
    assert "last.ckpt: not a groundtell checkpoint" in cli.refuses(*on(corpus), "out=run")
    stored = torch.load("run/best.ckpt", weights_only=True)
    stored["groundtell"]["corpus"]["words"].reverse()
    torch.save(stored, "run/last.ckpt")
    assert "another vocabulary" in cli.refuses(*on(corpus), "out=run")


@pytest.mark.exhaustive
def test_a_self_critical_stage_from_a_checkpoint_equals_one_in_the_same_run(cli, corpus):
    run = (*on(corpus), "model=pos_scan", "label_smoothing=0.1")
    run += ("scheduled_sampling.most=0.5", "scheduled_sampling.every=1", "trainer.max_epochs=2")
    cli(*run, "self_critical.epochs=1", "out=whole")
    cli(*run, "self_critical.epochs=1", "start_from=whole/stages/likelihood", "out=apart")
    assert_same_weights("whole", "apart")
    first, last = (
        torch.load(f"whole/{path}last.ckpt", weights_only=True)["state_dict"]
        for path in ("stages/first/", "")
    )
    changed = {key.split(".")[1] for key in last if not torch.equal(first[key], last[key])}
    assert "classifier" in changed
    assert "matcher" not in changed
    assert "max_epochs was 2" in cli.refuses(
        *run, "self_critical.epochs=1", "trainer.max_epochs=3", "out=whole"
    )
