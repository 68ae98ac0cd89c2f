"""Curves, and scores against a setting."""

from pathlib import Path

import numpy as np
import pytest

from groundtell.evaluation.result import Result
from groundtell.reports.curves import run_curves
from groundtell.reports.figures import Panels, SavedFigure
from tests.support import read, write
from tests.tasks.report.folders import REPORT, column, copy_run


def test_every_loss_term_is_drawn_and_no_legend_covers_a_curve(tmp_path):
    logs = {
        ".": "train/loss,train/mine,train/tiny,val/box_acc/grd,val/box_acc/evidence\n0,9,8,.01,1,2",
        "stages/first": "train/early\n0,3",
    }
    for folder, text in logs.items():
        (tmp_path / folder / "logs/version_0").mkdir(parents=True)
        (tmp_path / folder / "logs/version_0/metrics.csv").write_text(f"step,{text}\n")
    figure = run_curves(Result.load(tmp_path), False).figure
    figure.draw_without_rendering()
    styles = {line.get_ydata()[0]: line.get_linestyle() for a in figure.axes for line in a.lines}
    assert styles == {**dict.fromkeys([9, 8, 0.01, 1, 3], "-"), 2: "--"}
    legends = [legend for cell in figure.subfigs for legend in cell.legends]
    assert "baseline: evidence" in [text.get_text() for text in legends[-1].texts]
    assert not any(
        legend.get_window_extent().overlaps(axes.bbox) for legend in legends for axes in figure.axes
    )


def test_losses_are_smoothed_and_the_validation_loss_is_shown(tmp_path):
    noisy = 50 - np.arange(300) / 10 + np.random.default_rng(0).normal(0, 3, 300)
    lines = [f"{step},{loss},{np.e**2},60" for step, loss in enumerate(noisy)]
    (path := tmp_path / "logs/version_0/metrics.csv").parent.mkdir(parents=True)
    path.write_text("\n".join(["step,train/loss,val/perplexity,val/box_acc/prior", *lines, ""]))
    training, validation, accuracy = run_curves(Result.load(tmp_path), False).figure.axes
    drawn = training.lines[0].get_ydata()[10:-10]
    assert np.std(drawn + np.arange(10, 290) / 10) < 1
    assert validation.lines[0].get_ydata() == pytest.approx([2] * 300)
    assert "single words" in accuracy.get_title()


def test_a_swept_setting_is_plotted_and_rows_keep_the_files_order(cli, quick_run, monkeypatch):
    drawn, scores, rates = {}, read(quick_run / "metrics.json"), {"c": 0.3, "a": 0.1, "b": 0.2}
    monkeypatch.setattr(
        Panels, "save", lambda self, _, name: drawn.update({name: self}) or SavedFigure(name, [])
    )
    for name, rate in rates.items():
        copy_run(
            quick_run, f"runs/{name}", edit=lambda config, lr=rate: config["optim"].update(lr=lr)
        )
        write(f"runs/{name}/metrics.json", scores | {"test/box_acc": 100 * rate})
    begun = [{"name": name, "folders": {1: name}} for name in rates]
    sweep = {"sweep": {"rows": dict.fromkeys(sorted(rates), "")}, "rows": begun, "begun_in": 1}
    write("runs/sweeps.json", {"format": 2, "sweeps": {"mine": sweep}})

    cli(*REPORT, "runs=runs", "columns=[box_acc]", "max_pictures=0")
    cells = column("runs", "box_acc")
    assert [*cells] == ["a", "b", "c"]
    assert "<code>optim.lr=0.3</code> </td>" in Path("runs/report.html").read_text("utf-8")
    (axes,) = drawn["against_mine_optim_lr"].figure.axes
    means, *bars, baseline, _ = axes.lines
    assert means.get_xydata().tolist() == [[0.1, 10], [0.2, 20], [0.3, 30]]
    for bar, cell in zip(bars, cells.values(), strict=True):
        assert bar.get_ydata() == pytest.approx([float(cell["low"]), float(cell["high"])])
    assert baseline.get_ydata()[0] == max(
        value
        for key, value in scores.items()
        if key.startswith("test/box_acc/")
        and key.endswith(("top_score", "largest", "label_match", "evidence"))
    )
    assert "optim.lr?" in cli.refuses(*REPORT, "runs=runs", "against=optim.rl")
