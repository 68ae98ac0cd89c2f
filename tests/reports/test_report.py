"""A sweep's statistics, and its report in every format."""

import csv
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

from groundtell.datamodules.corpus import Corpus
from groundtell.metrics.captions import ReferenceSet
from groundtell.metrics.grounding import BoxAccuracy, GroundingF1
from groundtell.reports.bootstrap import Bootstrap, interval
from groundtell.reports.runs import Run
from tests.conftest import call_main
from tests.support import on, read, write

HOSTILE = ["<script>alert(1)</script>", "=1+1", "50% & up", r"[x]|\input{y} $a_b$ *c*"]
BROWSER = shutil.which("chromium") or shutil.which("chromium-browser")


@pytest.fixture(scope="module")
def report(corpus, tmp_path_factory):
    """A sweep whose labels and captions are hostile, and whose last image has no picture."""
    root = tmp_path_factory.mktemp("report")
    lines = [{"label": HOSTILE[0], "row": "soft"}, {"label": HOSTILE[1], "row": "cvae"}]
    sweep = {
        "rows": {"soft": "model=soft_attention", "cvae": "model=gvd_cvae"},
        "tables": [{"title": HOSTILE[2], "columns": {HOSTILE[3]: "box_acc"}, "lines": lines}],
        "gallery": [
            {"label": label, "row": row, "alignment": label}
            for row, label in (("soft", "attention"), ("cvae", "prior"), ("cvae", "posterior"))
        ],
    }
    run = (*on(corpus), "callbacks.gallery.images=4", "trainer.max_epochs=6", "optim.lr=0.02")
    path = write(root / "mine.yaml", sweep)
    assert call_main("-m", f"sweep={path}", "seed=1", *run, f"out={root}") == 0
    for path in root.glob("*/details/gallery_test.json"):
        entries = read(path)
        for entry, text in zip(entries, HOSTILE, strict=True):
            entry["reference"] = entry["generated"][0]["word"] = text
        entries[-1]["picture"] = None
        write(path, entries)
    assert call_main("task=report", f"runs={root}", "logger=csv") == 0
    return root


def test_a_resample_scores_as_the_metrics_do_on_the_drawn_images(report, corpus):
    run, references = Run(report / "cvae-seed1", 1), Corpus(corpus).references("test")
    bootstrap, ids = Bootstrap(100), list(references)
    drawn = [
        image
        for image, n in zip(ids, bootstrap.counts(ids)[:, 3], strict=True)
        for _ in range(int(n))
    ]
    assert len(set(drawn)) < len(drawn) == 7
    copies = dict(enumerate(references[image] for image in drawn))
    expected = {}
    for metric, name in ((BoxAccuracy(copies), "posterior"), (GroundingF1(copies), "generated")):
        submitted = read(run.folder / f"grounding_test_{name}.json")["results"]
        metric.update(list(copies), [submitted[image] for image in drawn])
        expected |= {key: 100 * float(value) for key, value in metric.compute().items()}
    captions = {e["image_id"]: e["caption"] for e in read(run.folder / "captions_test.json")}
    texts = ReferenceSet({i: [c.text for c in own] for i, own in copies.items()})
    expected |= {k: 100 * v for k, v in texts.score([captions[i] for i in drawn]).overall.items()}
    for key in ("box_acc", "f1_all", "f1_loc", "bleu2", "rouge_l"):
        assert expected[key] > 0
        assert bootstrap._resampled(run, "test", key)[3] == pytest.approx(expected[key])


def runs_with(root, cider):
    """Run folders from per-image scores [seeds, images]."""
    for seed, scores in enumerate(cider):
        (root / str(seed) / "details").mkdir(parents=True)
        write(root / str(seed) / "metrics.json", {"test/cider": scores.mean()})
        write(root / str(seed) / "details/per_image_test.json", {"cider": dict(enumerate(scores))})
    return [Run(root / str(seed), seed) for seed in range(len(cider))]


def test_pairing_cancels_what_rows_share_and_keeps_what_they_do_not(tmp_path):
    random, bootstrap = np.random.default_rng(0), Bootstrap()
    base = random.normal(50, 30, 400) + random.normal(0, 3, (5, 1))
    by_image, by_seed = random.normal(1, 4, 400), np.array([[-2.0], [-1], [0], [1], [2]])
    draws = {
        name: bootstrap.draws(
            runs_with(tmp_path / name, base + gain), "test", "cider", "test/cider"
        )
        for name, gain in (("base", 0), ("same", 2), ("images", by_image), ("seeds", by_seed))
    }
    assert interval(draws["same"] - draws["base"]) == pytest.approx((2, 2))
    for name, gain in (("images", by_image), ("seeds", by_seed)):
        reach = stats.t.ppf(0.975, len(gain) - 1) * gain.std(ddof=1) / len(gain) ** 0.5
        found = np.array(interval(draws[name] - draws["base"])) - gain.mean()
        assert found == pytest.approx([-reach, reach], rel=0.15)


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


def test_damaged_scores_count_as_a_failed_run(report, cli):
    shutil.copytree(report, "copy")
    Path("copy/cvae-seed1/metrics.json").write_text('{"test/cider": 1')
    assert "0 of 1 (1 failed)" in cli("task=report", "runs=copy", "logger=csv")
