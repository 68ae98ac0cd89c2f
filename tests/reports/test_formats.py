"""A sweep's report in every format."""

import csv
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.reports.conftest import HOSTILE
from tests.support import read, write
from tests.tasks.report.folders import REPORT, copy_run


def test_text_stays_text_in_markdown_and_csv(report):
    from markdown_it import MarkdownIt

    tokens = MarkdownIt().enable("table").parse((report / "report.md").read_text())
    inline = [token.children for token in tokens if token.type == "inline"]
    texts = [parts[0].content for parts in inline if [p.type for p in parts] == ["text"]]
    assert set(HOSTILE) <= set(texts)
    assert not [part for parts in inline for part in parts if "html" in part.type]
    for name in ("report.csv", "captions.csv"):
        with (report / name).open(newline="", encoding="utf-8") as file:
            values = {value for row in csv.reader(file) for value in row}
        assert {HOSTILE[0], "'=1+1", HOSTILE[2]} <= values
        assert not [value for value in values if value.startswith("=")]


def test_text_stays_text_in_latex(report):
    source = (report / "report.tex").read_text()
    assert r"\textless{}script\textgreater{}" in source
    assert r"50\% \& up" in source
    assert r"\input" not in source
    assert not re.search(r"(?<!\\)%.", source.partition("\n")[2])


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="no LaTeX")
def test_the_latex_compiles(report):
    document = r"\documentclass{article}\usepackage{booktabs,graphicx}\begin{document}"
    (report / "paper.tex").write_text(document + r"\input{report}\end{document}")
    command = ["pdflatex", "-halt-on-error", "-interaction=nonstopmode", "paper"]
    result = subprocess.run(command, cwd=report, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout


def test_every_table_has_a_label_of_its_own(report):
    source = (report / "report.tex").read_text()
    labels = re.findall(r"\\label\{([a-z0-9:-]+)\}", source)
    assert len(set(labels)) == source.count(r"\begin{table*}") == 4
    assert labels[:2] == ["tab:mine-50-up", "tab:mine-50-up:differences"]


def test_text_is_escaped_in_the_page(report):
    page = (report / "report.html").read_text()
    assert page.count("<script>") == 1
    assert "&lt;script&gt;alert(1)" in page
    assert "://" not in page
    assert page.count("the boxes stand alone") == 1


@pytest.mark.exhaustive
def test_damaged_scores_count_as_a_failed_run(report, cli):
    shutil.copytree(report, "copy")
    Path("copy/cvae-seed1/metrics.json").write_text('{"test/cider": 1')
    assert "0 of 1 (1 failed)" in cli("task=report", "runs=copy", "logger=csv")


def test_each_runs_scores_are_of_the_first_tables_split(cli, quick_run):
    scores = read(quick_run / "metrics.json") | {"val/cider": 123.4}
    write(copy_run(quick_run, "runs/a") / "metrics.json", scores)
    table = {"title": "T", "columns": {"CIDEr": "cider"}, "split": "val"}
    sweep = {"rows": {"a": ""}, "tables": [table]}
    started = {"sweep": sweep, "rows": [{"name": "a", "folders": {1: "a"}}]}
    write("runs/sweeps.json", {"format": 3, "sweeps": {"mine": started}})
    cli(*REPORT, "runs=runs", "max_pictures=0")
    assert "123.4" in Path("runs/report.html").read_text("utf-8").partition('class="runs"')[2][:600]
