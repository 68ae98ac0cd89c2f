"""A report as sweeps really end, in Chromium and LaTeX: with a failed run, a row of one seed,
published values, an outside system with boxes and one without."""

import shutil
import subprocess
from itertools import combinations
from pathlib import Path
from urllib.parse import unquote, urlsplit

import pytest
import yaml
from PIL import Image

from groundtell.datamodules.corpus import Corpus
from groundtell.reports.picture_page import PicturePage
from groundtell.storage.files import write_text
from groundtell.storage.run_folder import failure_file
from tests.conftest import call_main
from tests.reports.conftest import HOSTILE, visit
from tests.reports.random_results import sentence_of
from tests.support import NO_JAVA, on, read, write
from tests.tasks.report.folders import rows_of

IMAGE, WIDTHS = "test1", (1280, 360)
CROWDED = "A shirt and a shirt near a skateboarder with an umbrella"
COLUMNS = {"CIDEr": "cider", "BLEU-4": "bleu4", "Box acc.": "box_acc", "F1_all": "f1_all"}
COLUMNS |= {"F1_loc": "f1_loc", "Phrase R@1": "phrase/merged/recall1"}
# Each visible number of a table that is not wholly within its holder and the window.
CUT = """() => [...document.querySelectorAll(".table td")].filter((cell) => {
  const [range, holder] = [document.createRange(), cell.closest(".table").getBoundingClientRect()];
  range.selectNodeContents(cell);
  const { left, right, width } = range.getBoundingClientRect();
  return width && (left < holder.left || right > Math.min(holder.right, innerWidth) + 1);
}).map((cell) => cell.textContent)"""
DRAWN = "() => new Promise((done) => setTimeout(() => requestAnimationFrame(done), 100))"


def outside_answers(corpus):
    """It boxes every given phrase rightly, and crowds its own caption's boxes into a corner."""
    for image, references in corpus.references("test").items():
        nouns = [("A shirt", 0), ("a shirt", 12), ("a skateboarder", 25), ("an umbrella", 45)]
        boxed = [
            {"phrase": text, "start": start, "box": [0.9, at / 50, 1, 0.3]}
            for at, (text, start) in enumerate(nouns)
        ]
        yield {"image_id": image, "caption": CROWDED, "phrases": boxed}
        size = corpus.size(corpus.positions[image]) * 2
        for k, reference in enumerate(references):
            boxed = [
                {
                    "phrase": " ".join(reference.tokens[phrase.start : phrase.stop]),
                    "box": [v / side for v, side in zip(phrase.boxes[0], size, strict=True)],
                }
                for phrase in corpus.phrases()[image]
                if phrase.caption == k
            ]
            yield {"image_id": image, "caption": reference.text, "given": True, "phrases": boxed}


@pytest.fixture(scope="module")
def mixed(corpus, tmp_path_factory):
    root, run = tmp_path_factory.mktemp("mixed"), tmp_path_factory.mktemp("trained")
    assert call_main(*on(corpus), "trainer.max_epochs=6", "optim.lr=0.02", f"out={run}") == 0
    for name, seed in (("cvae", 1), ("cvae", 2), ("once", 1)):
        folder = shutil.copytree(run, root / f"{name}{seed}")
        config = yaml.safe_load((folder / "config.yaml").read_text("utf-8"))
        if name == "once":
            del config["model"]["decoder_evidence"]
        (folder / "config.yaml").write_text(
            yaml.safe_dump(config | {"seed": seed}, sort_keys=False)
        )
    scores = read(run / "metrics.json")
    write(root / "cvae2/metrics.json", scores | {"test/cider": scores["test/cider"] + 30})
    write_text(failure_file(root / "cvae0"), "The loss is NaN.")

    boxed = write(root / "said.json", [*outside_answers(Corpus(corpus))])
    for name, *given in (
        ("outside", f"predictions={boxed}", "box_format=xyxy", "box_scale=1"),
        ("words", f"predictions={run}/captions_test.json"),
    ):
        given += f"references={corpus}", f"name={name}", f"out={root / name}"
        assert call_main("task=score", *given, *NO_JAVA) == 0

    folders = {"cvae": {n: f"cvae{n}" for n in range(3)}, "once": {1: "once1"}}
    folders |= {name: {0: name} for name in ("outside", "words")}
    published = [56.1, 25.4, "27.7 ± 1.12", "5.42 ± 0.27", 15.3, None]
    lines = [
        {"label": r"$\beta$-CVAE", "latex": True, "row": "cvae", "published": published},
        *({"label": name, "row": name} for name in ("once", "outside", "words")),
        {"label": "Only published, α ≥ 1", "published": published},
        {"training_free": "all"},
    ]
    source = {"paper": "Its authors", "data": "Flickr30k", "preset": "flickr30k", "train_images": 9}
    table = {"title": "Scores", "columns": COLUMNS, "lines": lines, "source": source}
    sweep = {"rows": dict.fromkeys(folders, ""), "tables": [table]}
    rows = [{"name": name, "folders": own} for name, own in folders.items()]
    write(root / "sweeps.json", {"format": 3, "sweeps": {"mine": {"sweep": sweep, "rows": rows}}})
    chosen = f"image_ids=[{IMAGE}]", "miss=no_box", f"images={corpus}"
    assert call_main("task=report", f"runs={root}", *chosen, "logger=csv", "resamples=200") == 0
    return root


@pytest.fixture(scope="module", params=WIDTHS)
def page(request, opened, mixed):
    with opened(mixed, request.param) as page:
        yield page


def summary(page):
    page.click("nav a:first-child")
    page.evaluate("for (const fold of document.querySelectorAll('details')) fold.open = true")
    page.evaluate(DRAWN)


def corners(part):
    place = part.bounding_box()
    return place["x"], place["y"], place["x"] + place["width"], place["y"] + place["height"]


def boxes(panel, selector, width):
    """In the picture's own pixels."""
    left, top, right, _ = corners(panel.locator(".frame"))
    panel.locator(".box").evaluate_all("boxes => boxes.forEach((box) => box.style.margin = 0)")
    return [
        (value - start) * width / (right - left)
        for box in panel.locator(selector).all()
        for value, start in zip(corners(box), (left, top) * 2, strict=True)
    ]


def assert_labels_are_legible(panel):
    frame, labels = corners(panel.locator(".frame")), panel.locator(".label:visible").all()
    places = [*map(corners, labels)]
    for left, top, right, bottom in places:
        assert min(left - frame[0], top - frame[1], frame[2] - right, frame[3] - bottom) > -0.1
    for a, b in combinations(places, 2):
        assert min(a[2] - b[0], b[2] - a[0], a[3] - b[1], b[3] - a[1]) < 0.1
    return {label.inner_text(): label.evaluate("e => e.style.background") for label in labels}


def test_no_number_is_cut_and_the_table_tells_what_it_lacks(page):
    summary(page)
    assert page.evaluate(CUT) == []
    assert page.evaluate("document.documentElement.scrollWidth") == page.viewport_size["width"]
    assert page.locator(".scores.stacked").count() == (page.viewport_size["width"] == 360)
    text = page.inner_text("#summary")
    for part in ("2 of 3 (1 failed)", "The loss is NaN", "(pub. 5.42 ± 0.27)", "seeds (once)"):
        assert part in text
    assert page.locator(".scores tfoot tr:visible").count() == 3
    assert "model.decoder_evidence=" in page.locator(".about tr").nth(1).inner_text()
    assert page.inner_text(".unscored") == "Not scored on phrases: words."


def test_the_page_holds_its_files_and_leads_to_its_runs(page, mixed):
    summary(page)
    for name in ("report.tex", "report.csv", "runs.csv", f"figures/mine_{IMAGE}_generated.pdf"):
        link = page.locator(f"a[download='{Path(name).name}']")
        assert link.get_attribute("href").startswith("data:")
        with page.expect_download() as download:
            link.click()
        assert download.value.path().read_bytes() == (mixed / name).read_bytes()
    links = page.locator(".runs a").evaluate_all("links => links.map((link) => link.href)")
    assert Path(unquote(urlsplit(links[1]).path)) == mixed / "cvae2/report.html"
    ciders = [r["value"] for r in rows_of(mixed / "runs.csv") if r["metric"] == "test/cider"]
    assert f"{float(ciders[1]):.1f}" in page.locator(".runs tr").nth(3).inner_text()


def test_a_caption_has_the_boxes_that_were_scored_beside_the_ground_truth(page, mixed, corpus):
    corpus, scored = Corpus(corpus), read(mixed / "cvae1/grounding_test_generated.json")
    truths = 0
    for image, (entry,) in scored["results"].items():
        visit(page, image=image, show="cvae")
        panel, width = page.locator("#cards figure"), corpus.size(corpus.positions[image])[0]
        expected = dict.fromkeys(zip(entry["clss"], map(tuple, entry["bbox"]), strict=True))
        expected = [value for _, box in expected for value in box]
        assert boxes(panel, ".box:not(.truth)", width) == pytest.approx(expected, abs=1.5)
        words = (word for own in corpus.references("test")[image] for word in own.annotations)
        true = {(word.name, tuple(word.box)) for word in words if word.name in entry["clss"]}
        assert panel.locator(".truth").count() == len(true)
        truths += len(true)
    assert truths and panel.locator("figcaption").inner_text() == "cvae seed 1"
    assert "boxes scored by F1" in panel.inner_text()
    page.select_option("[name=boxes]", "best")
    assert "best boxes, not scored" in panel.inner_text()


def test_labels_are_legible_and_tell_two_shirts_apart(page):
    visit(page, image=IMAGE)
    page.evaluate(DRAWN)
    labels = assert_labels_are_legible(page.locator("#cards figure", has_text="outside"))
    assert [*labels] == ["shirt 1", "shirt 2", "skateboarder", "umbrella"]
    assert len({*labels.values()}) == 4


def test_a_row_without_boxes_has_no_misses_to_count(page):
    visit(page, row="words", miss="miss")
    assert page.inner_text("#count").startswith("words was not scored on phrases")


def test_the_view_outlasts_links_and_the_summary(page):
    def state():
        pressed = page.locator("#cards .card").first.locator("[aria-pressed=true]")
        fields = (page.input_value(f"[name={name}]") for name in ("row", "sort"))
        return *fields, pressed.get_attribute("data-place")

    visit(page, row="outside", sort="cider")
    page.locator("#cards .card").first.locator(".phrase[data-place='2']").click()
    page.reload()
    assert state() == ("outside", "cider", "2")
    page.click("nav a:first-child")
    page.click("nav a:last-child")
    assert state() == ("outside", "cider", "2")
    page.locator("#cards .card a").first.click()
    page.wait_for_function("document.querySelectorAll('#cards .card').length === 1")
    assert state() == ("outside", "cider", "2")


def test_a_count_of_a_classs_misses_leads_to_them(page, mixed):
    summary(page)
    link = page.locator(".misses a[href*='class='][href*='miss=']:not([href$='=hit'])").first
    name, count = link.locator("xpath=../../td[1]").inner_text(), int(link.inner_text())
    link.click()
    page.wait_for_selector("#explorer-view")
    assert page.input_value("[name=class]") == name and page.input_value("[name=miss]")
    assert 1 <= page.locator("#cards .card").count() <= count
    chosen = page.locator("#cards [aria-pressed=true]")
    assert chosen.count() == page.locator("#cards .miss[aria-pressed=true]").count() > 0


@pytest.mark.parametrize("width", WIDTHS)
def test_a_runs_tiles_give_the_difference_to_a_baseline_of_the_same_split(width, opened, quick_run):
    scores = read(quick_run / "metrics.json")
    rules = ("top_score", "largest", "label_match", "evidence")
    own, strongest = scores["test/box_acc"], max(scores[f"test/box_acc/{n}"] for n in rules)
    with opened(quick_run, width) as page:
        tile = page.locator(".tile", has_text="Box accuracy")
        assert tile.locator("b").inner_text() == f"{own:.1f}"
        values = tile.locator(".beside > :last-child").all_inner_texts()
        assert values[:2] == [f"{strongest:.1f}", f"{own - strongest:+.1f}".replace("-", "\u2212")]
        assert "Validation" not in tile.inner_text()
        summary(page)
        assert page.evaluate(CUT) == []
        # A panel has the boxes of its own alignment, and of nothing else.
        scene, (entry, _) = (
            page.locator(".scene").first,
            read(quick_run / "details/gallery_test.json"),
        )
        prior = scene.locator("figure", has=page.get_by_text("prior", exact=True))
        drawn = prior.locator(".chosen").evaluate_all("all => all.map((e) => e.x.baseVal.value)")
        assert drawn == pytest.approx([word["box"][0] for word in entry["given"]["prior"]])


@pytest.mark.parametrize("width", WIDTHS)
def test_the_page_of_captioned_pictures(width, opened, tmp_path):
    pictures, corner = PicturePage(HOSTILE[0], most=2), {1: (90, 0, 99, 9), 4: (80, 0, 99, 9)}
    for name in ("a.jpg", "a.jpg", HOSTILE[0], "left out"):
        sentence = sentence_of("", f"🐕 shirt and a shirt {HOSTILE[0]}", corner)
        pictures.add(name, sentence, Image.new("RGB", (100, 300)))
    pictures.write(tmp_path / "report.html")
    with opened(tmp_path, width) as page:
        page.evaluate(DRAWN)
        assert page.locator("figure .quiet").all_inner_texts() == ["a.jpg", "a.jpg", HOSTILE[0]]
        assert page.locator("figure b").all_inner_texts()[:2] == ["shirt1", "shirt2"]
        assert len(assert_labels_are_legible(page.locator("figure").first)) == 2
        crowded = """() => boxedCaption("", ["w0", "w8"].map((w) => [0, 0, w, 0, [0, 0, 1, 1]]),
          new Map(COLOURS.map((colour, n) => [`w${n} 1`, colour]))).outlines.map((o) => o.colour)"""
        assert len({*page.evaluate(crowded)}) == 2
        assert "1 more" in page.inner_text("main")


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="no LaTeX")
def test_the_tables_and_figures_compile(mixed):
    figures = sorted(mixed.glob("figures/*.pdf"))
    assert len(figures) >= 3 and not [path for path in figures if b"/Type3" in path.read_bytes()]
    (mixed / "paper.tex").write_text(
        r"\documentclass{article}\usepackage{booktabs,graphicx}\begin{document}\input{report}"
        + "".join(rf"\noindent\includegraphics[width=\linewidth]{{{path}}}\par" for path in figures)
        + r"\end{document}"
    )
    command = ["pdflatex", "-halt-on-error", "-interaction=nonstopmode", "paper"]
    result = subprocess.run(command, cwd=mixed, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout
