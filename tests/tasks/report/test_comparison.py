"""task=report on a list of runs and scored folders, and its error analysis."""

import re
import shutil
from pathlib import Path

import pytest

from groundtell.datamodules.corpus import Corpus
from groundtell.datamodules.demo.module import write_demo_corpus
from groundtell.metrics.boxes.misses import OUTCOMES
from groundtell.reports.text_formats import latex_maths
from tests.conftest import call_main
from tests.support import NO_JAVA, read, write
from tests.tasks.report.folders import rows_of

NAME = "<i>$a_b$ F1_all"
RECALL = "phrase/merged/recall1"


@pytest.fixture(scope="module")
def compared(quick_run, tmp_path_factory):
    """The run, beside a system that knows the ground truth and one that repeats its captions."""
    root = tmp_path_factory.mktemp("compared")
    write_demo_corpus(root / "demo.h5", {"train": 1, "test": 7})
    corpus = Corpus(root / "demo.h5")
    true = [
        {"image_id": name, "sentence_id": k, "boxes": [p.boxes for p in own if p.caption == k]}
        for name, own in corpus.phrases().items()
        for k in range(5 * name.startswith("test"))
    ]
    for file, name, out in (
        (write(root / "true.json", true), NAME, "truth, é"),
        (quick_run / "captions_test.json", "same", "same"),
        (write(root / "few.json", true[:10]), "few", "few"),
    ):
        given = f"predictions={file}", f"references={root}/demo.h5", f"name={name}", *NO_JAVA
        assert call_main("task=score", *given, f"partial={name == 'few'}", f"out={root / out}") == 0
    runs = f'runs=[{quick_run}, "{root}/truth, é",{root}/same]'
    assert call_main("task=report", runs, "logger=csv", f"out={root}/report") == 0
    return root


def test_rows_are_paired_and_only_a_clear_best_is_bold(compared, quick_run):
    cells = {(r["line"], r["metric"]): r for r in rows_of(compared / "report/report.csv")}
    same, truth = cells["same", "cider"], cells[NAME, RECALL]
    assert float(same["low"]) < float(same["high"])
    assert [float(same[f"difference{end}"]) for end in ("_low", "", "_high")] == pytest.approx(
        [0] * 3
    )
    recall = read(quick_run / "metrics.json")[f"test/{RECALL}"]
    assert 0 < float(truth["difference_low"]) < 100 - recall < float(truth["difference_high"])
    assert cells["Training-free: largest region", f"{RECALL}/largest"]["mean"]

    latex = (compared / "report/report.tex").read_text("utf-8")
    assert r"\textbf{100.0}" in latex and rf"\textbf{{{recall:.1f}}}" not in latex
    assert r"& F1$_{\mathrm{all}}$ &" in latex
    assert r"\$a\_b\$ F1\_all &" in latex


def test_our_labels_become_maths():
    assert latex_maths("ELBO (λ = 1, β = 0.2)") == r"ELBO ($\lambda = 1$, $\beta = 0.2$)"
    assert latex_maths("ρ_vis (β: 0 → 1)") == r"$\rho_{\mathrm{vis}}$ ($\beta\colon 0 \to 1$)"


def test_rows_of_other_images_are_refused(cli, compared, quick_run):
    message = cli.refuses("task=report", f"runs=[{quick_run},{compared}/few]", "logger=csv")
    assert "other images" in message and "2 against 7" in message
    assert "no folder of a run" in cli.refuses("task=report", f"runs=[{quick_run},.]", "logger=csv")
    assert not Path("runs").exists()


def test_misses_are_counted_by_class_and_figures_come_in_three_formats(compared):
    rows = [row for row in rows_of(compared / "report/misses.csv") if row["row"] == "run"]
    (overall,) = (row for row in rows if row["by"] == "all")
    for kind in OUTCOMES:
        assert sum(int(row[kind]) for row in rows if row["by"] == "class") == int(overall[kind])
    for name in ("curves_comparison", "misses_comparison"):
        for kind, start in (("png", b"\x89PNG"), ("pdf", b"%PDF"), ("svg", b"<?xml")):
            assert (compared / f"report/figures/{name}.{kind}").read_bytes().startswith(start)


@pytest.mark.exhaustive
def test_sentences_are_chosen_by_image_or_by_kind(cli, compared, quick_run):
    shutil.copytree(quick_run, "run", ignore=shutil.ignore_patterns("logs"))
    command = ("task=report", "runs=run", f"images={compared}/demo.h5", "logger=csv")
    cli(*command, "miss=wrong_object", "examples=1", f"columns=[{RECALL}]", "out=kind")
    page = Path("kind/report.html").read_text("utf-8")
    assert page.count('class="chosen-figure"') == 1
    assert len(list(Path("kind/figures").glob("comparison_test*.pdf"))) == 1
    cli(*command, "image_ids=[test5]", "miss=no_box", "out=none")
    assert [path.name for path in Path("none/figures").glob("comparison_*.svg")] == [
        "comparison_test5_generated.svg"
    ]
    assert "test9" in cli.refuses(*command, "image_ids=[test5,test9]")
    assert "image_ids=" in cli.refuses("task=report", "runs=run", "images=[test5]")
    assert "Did you mean cider" in cli.refuses(*command, "columns=[cidr]")


def test_another_systems_captions_and_disagreements_are_reported(compared, quick_run):
    said = read(quick_run / "captions_test.json")[0]
    lines = [[*row.values()] for row in rows_of(compared / "report/captions.csv")]
    assert [said["image_id"], "same", said["caption"]] in lines
    ours, same, _ = rows_of(compared / "report/caption_statistics.csv")
    assert ours | {"row": "same", "copied": same["copied"]} == same and ours["copied"] != ""

    page = (compared / "report/report.html").read_text("utf-8")
    agreement = re.search('class="agreement".*?</table>', page, re.S)[0]
    ours, true = (r for r in rows_of(compared / "report/misses.csv") if r["by"] == "all")
    missed = int(true["hit"]) - int(ours["hit"])
    assert [*map(int, re.findall(r">(\d+)<", agreement))] == [int(ours["hit"]), 0, missed, 0]
