"""A sweep's report in every format."""

import csv
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.reports.conftest import BROWSER, HOSTILE
from tests.support import read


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


def test_text_is_escaped_in_the_page(report):
    page = (report / "report.html").read_text()
    assert page.count("<script>") == 1
    assert "&lt;script&gt;alert(1)" in page
    assert "://" not in page
    assert page.count("the boxes stand alone") == 1


@pytest.mark.skipif(not BROWSER, reason="no Chromium")
def test_the_page_works_in_a_browser(report):
    from playwright.sync_api import sync_playwright

    address, events = (report / "report.html").as_uri(), []
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=BROWSER).new_page()
        for kind in ("console", "pageerror", "dialog"):
            page.on(kind, lambda event: events.append(event))
        page.on("request", lambda request: events.append(request.url))
        page.goto(address)
        assert page.locator(".reference").all_text_contents() == HOSTILE
        scene = page.locator(".scene").first
        scene.locator("button[data-word=given3]").click()
        shown = scene.locator("rect.chosen:visible")
        corners = [[float(box.get_attribute(side)) for side in "xy"] for box in shown.all()]
    given = [
        read(report / f"{n}-seed1/details/gallery_test.json")[0]["given"] for n in ("soft", "cvae")
    ]
    words = given[0]["attention"], given[1]["prior"], given[1]["posterior"]
    assert corners == [sentence[3]["box"][:2] for sentence in words]
    assert events == [address]


@pytest.mark.exhaustive
def test_damaged_scores_count_as_a_failed_run(report, cli):
    shutil.copytree(report, "copy")
    Path("copy/cvae-seed1/metrics.json").write_text('{"test/cider": 1')
    assert "0 of 1 (1 failed)" in cli("task=report", "runs=copy", "logger=csv")
