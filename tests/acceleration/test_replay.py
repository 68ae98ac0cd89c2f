"""Recorded steps, and the paths that only a GPU takes. Those skip without one."""

import re
from pathlib import Path

import pytest
import torch

from groundtell.acceleration import GpuTuning
from groundtell.acceleration.replay import Replays
from groundtell.networks import gvd_cvae
from groundtell.reports.figures import read_history
from tests.support import (
    MODELS,
    QUICK,
    RIVALS,
    means,
    network,
    random_regions,
    sentences,
    weights,
)

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA GPU")
CASES = [
    *(pytest.param("gpu", model, marks=needs_gpu) for model in MODELS),
    ("cpu", "gvd_cvae"),
    pytest.param("cpu", "gvd_supervised", marks=pytest.mark.exhaustive),
]


@pytest.mark.parametrize(("device", "model"), CASES)
def test_replayed_steps_train_as_plain_ones_do(device, model, cli):
    """With a rising β, accumulation, and a last batch of another size."""
    run = [*QUICK, f"model={model}", f"trainer.accelerator={device}", "trainer.precision=32"]
    run += ["model.dropout=0", "trainer.max_epochs=2", "trainer.accumulate_grad_batches=2"]
    run += ["data.batch_images=12", "evaluate_on=[]"]
    if "transformer" in model:  # padding would change its draws
        run.append("model.region_dropout=0")
    if model == "gvd_cvae":
        run.append("model.estimator=exact")
    cli(*run, "cuda_graphs=false", "out=plain")
    output = cli(*run, "cuda_graphs=true", "gpu_tuning=true", "tf32=false", "out=replayed")
    assert "could not be recorded" not in output
    steps, recordings = map(int, re.findall(r"Replayed (\d+) steps from (\d+)", output)[0])
    assert steps > recordings > 0
    plain, replayed = (read_history(Path(name))["train/loss"] for name in ("plain", "replayed"))
    assert replayed == pytest.approx(plain, rel=1e-5 if device == "cpu" else 2e-3)
    assert len(plain) == 4
    if device == "cpu":
        torch.testing.assert_close(
            weights("replayed/last.ckpt"), weights("plain/last.ckpt"), rtol=0, atol=2e-4
        )


@needs_gpu
@pytest.mark.parametrize("model", ["gvd_cvae", "gvd_supervised", "pos_scan", "dpa", "cyclical"])
def test_every_stage_is_recorded_in_bfloat16(model, cli):
    run = (*QUICK, f"model={model}", "trainer.accelerator=gpu", "self_critical.epochs=1")
    run += ("gpu_tuning=true",)
    output = cli(*run, "out=run")
    assert "could not be recorded" not in output
    assert len(re.findall("Replayed [1-9]", output)) == output.count("Stage: ")
    assert read_history(Path("run"))["train/reward"]


@needs_gpu
def test_a_step_that_cannot_be_recorded_leaves_the_gpu_usable():
    weight = torch.ones(3, device="cuda", requires_grad=True)

    def step(_):
        if torch.cuda.is_current_stream_capturing():
            float(weight.sum())
        return (weight * torch.rand_like(weight)).sum(), {}

    with pytest.raises(RuntimeError):
        Replays([weight])(step, [])
    torch.cuda.empty_cache()
    assert 0 < float(step(())[0]) < 3


@needs_gpu
@pytest.mark.parametrize("name", ["exact", "updown", "plus", "transformer", "latent_elbo", *RIVALS])
def test_a_gpu_gives_the_values_and_gradients_of_the_cpu(name, monkeypatch):
    monkeypatch.setattr(gvd_cvae, "OWN_LOOP_WIDTH", 1)
    monkeypatch.setattr(GpuTuning, "fused_lstm", True)
    model, regions, found = network(name), random_regions(), []
    for device in map(torch.device, ("cpu", "cuda")):
        terms = model.to(device).loss_terms(
            model.encode(regions.to(device)), sentences().to(device)
        )
        loss = sum(means(terms).values())
        gradients = torch.autograd.grad(loss, list(model.parameters()), materialize_grads=True)
        found.append([part.cpu() for part in (loss, *gradients)])
    torch.testing.assert_close(*found)
