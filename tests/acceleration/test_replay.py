"""Recorded steps, and the paths that only a GPU takes. Those skip without one."""

import os
import re
import socket
import subprocess
import sys
from functools import partial
from pathlib import Path

import pytest
import torch
from pytorch_lightning.callbacks import LambdaCallback

from groundtell.acceleration import GpuTuning
from groundtell.acceleration.linear import Linear
from groundtell.acceleration.replay import Replays
from groundtell.datamodules.corpus_module import CorpusModule
from groundtell.networks import gvd_cvae
from groundtell.networks.updown import UpDown
from groundtell.reports.curves import read_history
from tests.modules import STEADY, trained
from tests.support import (
    MODELS,
    QUICK,
    RIVALS,
    ROOT,
    TINY_CHECK,
    means,
    network,
    random_regions,
    sentences,
    weights,
)

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA GPU")
devices = pytest.mark.parametrize("device", ["cpu", pytest.param("gpu", marks=needs_gpu)])
CASES = [
    *(pytest.param("gpu", model, marks=needs_gpu) for model in MODELS),
    ("cpu", "gvd_cvae"),
    pytest.param("cpu", "gvd_supervised", marks=pytest.mark.exhaustive),
]


@pytest.mark.parametrize(("device", "model"), CASES)
def test_replayed_steps_train_as_plain_ones_do(device, model, cli):
    """With a rising β, and a last batch of another size."""
    run = [*QUICK, f"model={model}", f"trainer.accelerator={device}", "trainer.precision=32"]
    run += ["model.dropout=0", "trainer.max_epochs=2"]
    run += ["data.batch_images=12", "evaluate_on=[]"]
    if "transformer" in model:  # padding would change its draws
        run.append("model.region_dropout=0")
    if model == "gvd_cvae":
        run.append("model.estimator=exact")
    cli(*run, "cuda_graphs=false", "out=plain")
    output = cli(*run, "cuda_graphs=true", "out=replayed")
    assert "could not be recorded" not in output
    steps, recordings = map(int, re.findall(r"Replayed (\d+) steps from (\d+)", output)[0])
    assert steps > recordings > 0
    plain, replayed = (read_history(Path(name))["train/loss"] for name in ("plain", "replayed"))
    assert replayed == pytest.approx(plain, rel=1e-5 if device == "cpu" else 2e-3)
    assert len(plain) == 8
    if device == "cpu":
        torch.testing.assert_close(
            weights("replayed/last.ckpt"), weights("plain/last.ckpt"), rtol=0, atol=2e-4
        )


def assert_same(first, second):
    torch.testing.assert_close(first, second, rtol=0, atol=2e-5, check_device=False)


@devices
@pytest.mark.parametrize(("accumulated", "updates"), [(1, 8), (2, 1)])
def test_a_replayed_update_clips_and_follows_the_schedule(device, accumulated, updates, corpus):
    optim = {"lr": 3e-3, "decay": 0.7, "decay_unit": "step"}
    options = {"accelerator": device, "accumulate_grad_batches": accumulated}
    found, kept = [], []
    keep = LambdaCallback(on_train_epoch_end=lambda _, module: kept.append(module.replayed))
    for graphs in (False, True):
        data = CorpusModule(corpus, batch_images=4, max_words=5)
        config = STEADY | {"optim": optim, "cuda_graphs": graphs}
        found.append(
            trained("butd", data, config, gradient_clip_val=0.05, callbacks=keep, **options)
        )
    assert (kept[1].replays.replayed, kept[1].replays.updated) == (9, updates)
    assert_same(*(module.state_dict() for module, _ in found))
    plain, replayed = (trainer.optimizers[0].state_dict() for _, trainer in found)
    assert replayed["param_groups"] == plain["param_groups"]
    torch.testing.assert_close(replayed["state"], plain["state"], rtol=1e-2, atol=1e-6)


@devices
def test_weights_that_are_cast_together_give_autocasts_gradients(device):
    """The layer's weight is also used outside a product, and changes between the steps."""
    kind = {"gpu": "cuda"}.get(device, device)
    layer, inputs = Linear(8, 8).to(kind), torch.randn(4, 8, device=kind)
    replays = Replays(layer.parameters())

    def step(given):
        return layer(given[0]).float().square().sum() + layer.weight.square().sum(), {}

    for _ in range(3):
        found = []
        for run in (step, partial(replays, step)):
            layer.zero_grad()
            with torch.autocast(kind, torch.bfloat16):
                loss, _ = run([inputs])
            (4 * loss).backward()
            found.append([loss.detach(), layer.weight.grad.clone(), layer.bias.grad.clone()])
            del loss  # whose nodes, of another stream, would break a recording
        torch.testing.assert_close(*found)
        layer.weight.data.mul_(1.5)


_DRIVER = """
import sys, torch
from pytorch_lightning.callbacks import LambdaCallback
from pytorch_lightning.strategies import DDPStrategy
from groundtell.datamodules.corpus_module import CorpusModule
from tests.modules import STEADY, trained
corpus, folder, device, *names = sys.argv[1:]
torch.backends.cudnn.allow_tf32 = False
seen, reduce = {}, torch.distributed.all_reduce
def counted(*given, **options):
    seen["exchanges"] += 1
    return reduce(*given, **options)
torch.distributed.all_reduce = counted
note = LambdaCallback(
    on_train_start=lambda *_: seen.update(exchanges=0),
    on_train_epoch_end=lambda _, module: seen.update(replayed=module.replayed.replays.replayed),
)
for name in names:
    seen["exchanges"] = 0
    options = {"accelerator": device, "devices": 1, "num_nodes": 2, "callbacks": note}
    options["strategy"] = DDPStrategy(process_group_backend="gloo")
    data = CorpusModule(corpus, batch_images=8, max_words=8)
    module, trainer = trained(name, data, STEADY | {"cuda_graphs": True}, **options)
    torch.save([module.state_dict(), seen], f"{folder}/{name}.{trainer.global_rank}.pt")
"""


@devices
def test_two_processes_with_replayed_steps_reach_the_weights_of_one(device, corpus, tmp_path):
    """33 images: the last batch leaves one process without any. Words are counted on the host, and
    only what a device alone can count is exchanged."""
    exchanges = {"transformer": 0, "dpa": 0, "gvd_cvae": 0, "gvd": 5}
    with socket.create_server(("127.0.0.1", 0)) as free:
        place = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free.getsockname()[1])}
    command = [sys.executable, "-c", _DRIVER, corpus, tmp_path, device, *exchanges]
    shared = {**os.environ, **place, "LOCAL_RANK": "0"}
    nodes = [subprocess.Popen(command, cwd=ROOT, env=shared | {"NODE_RANK": n}) for n in "01"]
    try:
        assert [node.wait(300) for node in nodes] == [0, 0]
    finally:
        for node in nodes:
            node.kill()
    for name, count in exchanges.items():
        alone, _ = trained(name, CorpusModule(corpus, batch_images=8, max_words=8), STEADY)
        for rank in range(2):
            together, seen = torch.load(tmp_path / f"{name}.{rank}.pt", weights_only=True)
            assert seen == {"exchanges": count, "replayed": 5}
            assert_same(alone.state_dict(), together)


class Silent(UpDown):
    """A user's network, which has not said `replayable`."""


def test_a_network_that_has_not_said_replayable_is_told_how_to(cli, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", [*sys.path])
    (tmp_path / "conf/model").mkdir(parents=True)
    own = f"# @package _global_\ndefaults: [updown, _self_]\nmodel: {{_target_: {__name__}.Silent}}"
    (tmp_path / "conf/model/mine.yaml").write_text(own)
    run = ("--config-dir", "conf", *QUICK, "model=mine", "trainer.fast_dev_run=true")
    (line,) = (line for line in cli(*run, "cuda_graphs=true").splitlines() if "replayable" in line)
    assert "Silent" in line and "task=check check.models=[mine]" in line
    check = ("check.models=[mine]", "check.device=cpu", "check.parts=[cuda_graphs]")
    assert "give Silent `replayable = True`" in cli("--config-dir", "conf", *TINY_CHECK, *check)


@needs_gpu
@pytest.mark.parametrize("model", ["gvd_cvae", "gvd_supervised", "pos_scan", "dpa", "cyclical"])
def test_every_stage_is_recorded_in_bfloat16(model, cli):
    run = (*QUICK, f"model={model}", "trainer.accelerator=gpu", "self_critical.epochs=1")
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
