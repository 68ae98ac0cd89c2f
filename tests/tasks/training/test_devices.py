"""What a GPU would meet, as far as a machine without one can show it."""

import subprocess
import sys
from types import SimpleNamespace

import pytest
import torch
from pytorch_lightning import Callback
from torch._subclasses import FakeTensorMode
from torch.utils._python_dispatch import TorchDispatchMode

from groundtell.acceleration import GpuTuning
from groundtell.acceleration.devices import evaluation_batch_images
from groundtell.acceleration.kernels import tuned, without_tf32
from groundtell.acceleration.replay import ReplayedSteps
from groundtell.networks.layers.recurrence import lstm_step
from groundtell.objectives.objects import perceptual_loss
from groundtell.tasks.cli.composing import Composer
from groundtell.tasks.cli.validation import validated
from groundtell.tasks.training.trainers import precision_of
from tests.support import QUICK, ROOT, SCORED, TINY_CHECK, read


@pytest.mark.parametrize(
    "marks",
    ["not exhaustive", pytest.param("exhaustive", marks=pytest.mark.exhaustive)],
    ids=["networks", "options"],
)
def test_everything_runs_on_a_second_device(marks):
    command = [
        sys.executable,
        "-m",
        "pytest",
        "-n0",
        "-q",
        "-m",
        marks,
        "tests/on_second_device.py",
    ]
    result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr


def test_the_perceptual_loss_reads_no_value_back():
    vectors = torch.randn(6, 4, requires_grad=True)
    with torch.profiler.profile() as profile:
        perceptual_loss(vectors, torch.arange(6) % 3, torch.randn(6, 5)).backward()
    called = {event.name for event in profile.events()}
    assert "aten::mm" in called
    assert not called & {"aten::item", "aten::nonzero", "aten::is_nonzero"}


def test_autocast_leaves_the_fused_cells_state_in_float32(monkeypatch):
    monkeypatch.setattr(GpuTuning, "fused_lstm", True)
    monkeypatch.setattr(torch.cuda.amp.common, "amp_definitely_not_available", lambda: False)
    monkeypatch.setattr(torch.cuda, "is_bf16_supported", lambda *_, **__: True)

    class Cell(TorchDispatchMode):  # CUDA's kernel gives the type that reaches it
        def __torch_dispatch__(self, operation, _, args=(), kwargs=None):
            if operation is torch.ops.aten._thnn_fused_lstm_cell.default:
                return args[2].clone(), args[2].clone(), args[0].clone()
            return operation(*args, **kwargs or {})

    with FakeTensorMode(), Cell(), torch.autocast("cuda", torch.bfloat16):
        gates, cell = (torch.empty(2, 3, width, device="cuda") for width in (16, 4))
        assert torch.bmm(cell, torch.empty(2, 4, 1, device="cuda")).dtype == torch.bfloat16
        assert [part.dtype for part in lstm_step(gates, gates, cell)] == [torch.float32] * 2


class Arithmetic(Callback):
    """Notes the type of a product, and whether TF32 is allowed, in each kind of step."""

    seen = {}

    def setup(self, trainer, module, stage):
        def note(*_):
            tf32 = torch.backends.cuda.matmul.allow_tf32, torch.backends.cudnn.allow_tf32
            self.seen.setdefault(trainer.state.fn == "fit", set()).add(
                (torch.is_autocast_enabled("cpu"), *tf32)
            )

        if stage == "fit":
            module.network.embedding.register_forward_hook(note)


def test_a_run_trains_in_its_precision_and_is_scored_in_float32(cli):
    Arithmetic.seen.clear()
    run = (*QUICK, "size=tiny", "trainer.precision=bf16-mixed", "tf32=true", "evaluate_on=[val]")
    cli(*run, f"callbacks.seen._target_={__name__}.Arithmetic", "out=run")
    assert (True, True, True) in Arithmetic.seen[True]
    assert Arithmetic.seen[False] == {(False, False, False)}
    cli("task=evaluate", "checkpoint=run", *SCORED, "split=val", "out=again")
    ours, again = (read(f"{folder}/metrics.json") for folder in ("run", "again"))
    assert ours["val/perplexity"] == pytest.approx(again["val/perplexity"], rel=1e-6)


@pytest.mark.parametrize(
    ("given", "precision"),
    [
        ("", "bf16-mixed"),
        ("gpu_tuning=false", "32-true"),
        ("trainer.accelerator=cpu", "32-true"),
        ("trainer.precision=32", "32-true"),
        ("trainer.precision=32 tf32=true", "tf32"),
        ("trainer.precision=16", "16-mixed"),
    ],
)
def test_a_gpu_trains_in_bfloat16_by_default(given, precision, monkeypatch):
    settings = validated(Composer().compose(*given.split()))
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "is_bf16_supported", lambda **_: True)
    assert precision_of(settings) == precision


def test_evaluation_batches_follow_the_device(monkeypatch):
    assert evaluation_batch_images(torch.device("cpu")) == 16
    for gigabytes, images in {4: 16, 8: 32, 16: 64, 80: 128}.items():
        gpu = SimpleNamespace(total_memory=gigabytes * 2**30)
        monkeypatch.setattr(torch.cuda, "get_device_properties", lambda _, gpu=gpu: gpu)
        assert evaluation_batch_images(torch.device("cuda")) == images


def test_a_users_own_choice_of_tf32_comes_back():
    with tuned(tf32=True):
        with without_tf32():
            assert not torch.backends.cudnn.allow_tf32
        assert torch.backends.cudnn.allow_tf32 and torch.backends.cuda.matmul.allow_tf32


@pytest.mark.exhaustive
def test_the_check_turns_off_a_part_that_is_wrong(cli, monkeypatch):
    check = (*TINY_CHECK, "check.device=cpu", "check.parts=[bfloat16,tf32,cuda_graphs]")
    output = cli(*check, "check.models=[dpa,updown_perceptual]")
    assert all(f"{part}: agrees" in output for part in ("plain", "together"))
    assert "tf32: this device has none" in output
    steps = read("runs/check/check.json")["steps"]
    assert list(steps) == ["dpa, first", "dpa", "dpa, self_critical", "updown_perceptual"]
    plain, rounded = (steps["updown_perceptual"][part] for part in ("plain", "together"))
    assert plain["gradient_error"] < 1e-5 < rounded["gradient_error"]
    assert rounded["fault"] is None

    replay, first = ReplayedSteps.__call__, {}
    monkeypatch.setattr(  # a recording that keeps its first batch
        ReplayedSteps, "__call__", lambda self, b, w: replay(self, first.setdefault(self, b), w)
    )
    output = cli(*check, "check.models=[butd]")
    assert "together: not safe (butd: " in output
    settings = read("runs/check/check.json")["safe_settings"]
    assert settings == "gpu_tuning=false" or "cuda_graphs=false" in settings
    cli(*QUICK, *settings.split(), "trainer.fast_dev_run=true")


@pytest.mark.skipif(torch.cuda.is_available(), reason="there is a GPU")
def test_a_device_that_is_not_there_is_refused(cli, quick_run):
    assert "finds no CUDA GPU" in cli.refuses("task=check")
    assert "device=cuda cannot be used" in cli.refuses(
        "task=caption", f"checkpoint={quick_run}", "device=cuda"
    )
    assert "check.device=gpu cannot be used" in cli.refuses("task=check", "check.device=gpu")
