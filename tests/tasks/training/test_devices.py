"""What a GPU would meet, as far as a machine without one can show it."""

import subprocess
import sys

import pytest
import torch
from torch._subclasses import FakeTensorMode
from torch.utils._python_dispatch import TorchDispatchMode

from groundtell.acceleration import GpuTuning
from groundtell.acceleration.kernels import without_tf32
from groundtell.acceleration.replay import ReplayedSteps
from groundtell.networks.layers.recurrence import lstm_step
from groundtell.objectives.objects import perceptual_loss
from tests.support import QUICK, ROOT, TINY_CHECK, read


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


def test_products_and_cudnn_take_tf32_together(cli):
    def allowed():
        return torch.backends.cuda.matmul.allow_tf32, torch.backends.cudnn.allow_tf32

    run = (*QUICK, "trainer.fast_dev_run=true")
    cli(*run, "gpu_tuning=true")
    assert allowed() == (True, True)
    with without_tf32():
        assert allowed() == (False, False)
    assert allowed() == (True, True)
    cli(*run, "gpu_tuning=true", "tf32=false")
    assert allowed() == (False, False)


@pytest.mark.exhaustive
def test_the_check_turns_off_a_part_that_is_wrong(cli, monkeypatch):
    check = (*TINY_CHECK, "check.device=cpu", "check.parts=[bfloat16,tf32,cuda_graphs]")
    output = cli(*check, "check.models=[dpa,updown_perceptual]")
    assert all(f"{part}: agrees" in output for part in ("plain", "cuda_graphs"))
    assert "tf32: this device has none" in output
    steps = read("runs/check/check.json")["steps"]
    assert list(steps) == ["dpa, first", "dpa", "dpa, self_critical", "updown_perceptual"]
    plain, rounded = (steps["updown_perceptual"][part] for part in ("plain", "bfloat16"))
    assert plain["gradient_error"] < 1e-5 < rounded["gradient_error"]
    assert rounded["fault"] is None

    replay, first = ReplayedSteps.__call__, {}
    monkeypatch.setattr(  # a recording that keeps its first batch
        ReplayedSteps, "__call__", lambda self, b, w: replay(self, first.setdefault(self, b), w)
    )
    output = cli(*check, "check.models=[butd]")
    assert "cuda_graphs: not safe (butd: " in output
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
