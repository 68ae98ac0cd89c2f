"""Supervision and partial scores are marked wherever a score is shown."""

import shutil
from pathlib import Path

import pytest
import torch

from groundtell.datamodules.corpus_module import CorpusModule
from tests.support import NO_JAVA, QUICK, on, read, write
from tests.tasks.report.folders import REPORT, column, copy_run, rows_of, score_captions

REASON = "trained on ground-truth boxes"


def text(path):
    return Path(path).read_text("utf-8")


def test_a_supervised_run_is_marked_everywhere(cli, quick_run):
    assert REASON in cli(*QUICK, "model=gvd_supervised", "evaluate_on=[test]", "out=strong")
    assert REASON in text("strong/report.html")
    assert REASON not in text(quick_run / "report.html")
    cli("task=export", "checkpoint=strong", "out=export")
    assert REASON in text("export/README.md")

    copy_run(quick_run, "weak")
    assert r"strong \[supervised\] |" in cli(*REPORT, "runs=[weak,strong]", "examples=0", "out=out")
    assert "strong {[}supervised{]} &" in text("out/report.tex")
    assert "<td>strong [supervised]</td>" in text("out/report.html")
    assert "weak [" not in text("out/report.html")
    assert {row["row"] for row in rows_of("out/misses.csv")} == {"strong [supervised]"}
    rows = column("out", "box_acc")
    assert REASON in rows["strong"]["remarks"] and rows["weak"]["remarks"] == ""


def test_a_part_of_a_split_is_marked_in_every_format(cli, corpus):
    said = write("said.json", [{"image_id": f"test{n}", "caption": "a circle"} for n in range(3)])
    given = f"predictions={said}", f"references={corpus}", "name=few", "out=few"
    cli("task=score", *given, "partial=true", *NO_JAVA)
    assert r"few \[partial\] |" in cli(*REPORT, "runs=few", "out=out")
    for kind in ("md", "tex", "html", "csv"):
        assert "only 3 of the test split" in text(f"out/report.{kind}")
        assert "Test split" not in text(f"out/report.{kind}")


def test_images_of_no_split_are_not_called_the_test_split(cli):
    score_captions(cli, "scored")
    assert "Test split" not in cli(*REPORT, "runs=scored", "out=out")
    assert column("out", "cider")["scored"]["split"] == "unknown"


def test_a_model_card_has_only_the_scores_of_its_own_weights(cli, quick_run):
    cider = read(quick_run / "metrics.json")["test/cider"]
    cli("task=export", f"checkpoint={quick_run}", "out=own")
    assert f"| {cider:.2f} | cider |" in text("own/README.md")

    shutil.copytree(quick_run, "run")
    checkpoint = torch.load("run/best.ckpt", weights_only=True)
    for value in checkpoint["state_dict"].values():
        if value.is_floating_point():
            value.mul_(1 + 1e-6)
    torch.save(checkpoint, "run/best.ckpt")
    cli("task=export", "checkpoint=run", "out=other")
    assert "| cider |" not in text("other/README.md")


class FewerImages(CorpusModule):
    def __init__(self, path, **loading):
        super().__init__(path, **loading)
        self.corpus.splits[self.corpus.images("test")[4:]] = -1


@pytest.mark.exhaustive
def test_a_datamodule_that_serves_part_of_a_split_is_marked(cli, corpus):
    own = f"data._target_={__name__}.FewerImages", "evaluate_on=[test]"
    assert "only 4 of the test split's 7 images" in cli(*on(corpus), *own, "out=run")
    assert "only 4 of the test split" in text("run/report.html")
