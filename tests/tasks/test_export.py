"""task=export."""

import shutil
from pathlib import Path

import pytest
import torch

import groundtell
from tests.support import SCORED, read, weights


def test_an_export_is_small_whole_and_of_no_machine(cli, quick_run):
    cli("task=export", f"checkpoint={quick_run}", "out=shared")
    stored = torch.load(quick_run / "best.ckpt", weights_only=True)
    assert "optimizer_states" not in stored
    assert (quick_run / "last.ckpt").stat().st_size > 2 * (quick_run / "best.ckpt").stat().st_size
    exported = groundtell.load("shared").network.state_dict()
    assert all(torch.equal(exported[k[8:]], v) for k, v in weights(quick_run / "best.ckpt").items())
    scores = read(quick_run / "metrics.json")
    assert f"{scores['test/box_acc']:.2f}" in Path("shared/README.md").read_text("utf-8").replace(
        "\\", ""
    )
    assert str(quick_run) not in Path("shared/config.json").read_text()
    cli("task=evaluate", "checkpoint=shared", *SCORED, "out=scored")
    assert read("scored/metrics.json")["test/cider"] == scores["test/cider"]

    cli("task=export", f"checkpoint={quick_run}/last.ckpt", "out=last")
    assert "No scores" in Path("last/README.md").read_text("utf-8")
    Path("shared/model.safetensors").write_bytes(b"cut")
    assert "is damaged" in cli.refuses("task=caption", "checkpoint=shared")
    Path("last/config.json").unlink()
    assert "lacks config.json" in cli.refuses("task=caption", "checkpoint=last")


@pytest.mark.parametrize("name", ["model.safetensors", "config.json", "README.md"])
def test_another_models_files_stay(name, cli, quick_run):
    Path("theirs").mkdir()
    for file in {name, "model.safetensors"}:
        Path("theirs", file).write_text("{}")
    assert "not written by" in cli.refuses("task=export", f"checkpoint={quick_run}", "out=theirs")
    assert {path.read_text() for path in Path("theirs").iterdir()} == {"{}"}


def test_an_export_keeps_its_scores_when_it_is_exported_or_written_again(cli, quick_run):
    cli("task=export", f"checkpoint={quick_run}", "out=shared")
    card = Path("shared/README.md").read_text("utf-8")
    shutil.copy(quick_run / "best.ckpt", "alone.ckpt")
    for checkpoint, out in (("shared", "shared"), ("shared", "copy"), ("alone.ckpt", "shared")):
        cli("task=export", f"checkpoint={checkpoint}", f"out={out}")
        assert Path(out, "README.md").read_text("utf-8") == card
