"""The pages in Chromium: each view of the explorer against the stored files, read plainly."""

import json
import re
from collections import Counter
from statistics import fmean
from urllib.parse import urlencode

import pytest
from PIL import Image

from groundtell.datamodules.corpus import Corpus
from groundtell.evaluation.result import Result
from groundtell.metrics.phrases import overlap
from tests.conftest import call_main
from tests.reports.conftest import HOSTILE, visit
from tests.reports.random_results import write_random_results
from tests.support import read

IMAGES, PICTURED, ROWS = [str(n) for n in range(1, 31)], ["7", "20"], ("one", "<i>two&")
REPEATING = "a red thing0 and a red thing0"
EVERY_PAGE = """() => {
  const [next, found] = [document.querySelector("[data-step='1']"), []];
  for (;; next.click()) {
    found.push(...[...document.querySelectorAll("#cards .card")].map((card) => card.dataset.image));
    if (next.disabled) return found;
  }
}"""


class Stored:
    def __init__(self, folder):
        def lines(name):
            rows = map(json.loads, (folder / "details" / name).read_text().splitlines())
            return {row[0]: row for row in rows}

        sentences, judged = lines("sentences_test.jsonl"), lines("phrases_test.jsonl")
        self.cider = read(folder / "details/per_image_test.json")["cider"]
        self.caption = {image: row[3] for image, row in sentences.items()}
        self.references = {image: " ; ".join(row[2]) for image, row in judged.items()}
        self.outcomes = {image: [(p[1], p[3]) for p in row[3]] for image, row in judged.items()}
        self.hits = {i: [kind == "hit" for _, kind in own] for i, own in self.outcomes.items()}
        self.iou = {
            image: fmean(overlap(box, phrase[4][0]) for phrase, _, box, _ in row[3])
            for image, row in judged.items()
        }


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    root = tmp_path_factory.mktemp("explored")
    for seed, (row, texts) in enumerate(zip(ROWS, (["A dog."], ["a dog"]), strict=True), 1):
        write_random_results(root / row, IMAGES, seed, [*texts, REPEATING])
    (root / "pictures").mkdir()
    for image in PICTURED:
        Image.new("RGB", (50, 40)).save(root / f"pictures/{image}.png")
    runs, pictures = f"runs=[{root / ROWS[0]},{root / ROWS[1]}]", f"images={root}/pictures"
    assert call_main("task=report", runs, pictures, "logger=csv", f"out={root}") == 0
    return root


@pytest.fixture(scope="module")
def stored(folder):
    return [Stored(folder / row) for row in ROWS]


@pytest.fixture(scope="module")
def page(opened, folder):
    with opened(folder) as page:
        yield page


def shown(page, **view):
    """Set through the controls."""
    visit(page)
    for name, value in view.items():
        choose = page.fill if name in ("word", "image") else page.select_option
        choose(f"[name={name}]", value)
    return page.evaluate(EVERY_PAGE)


def test_images_with_a_picture_come_first(page):
    assert shown(page) == PICTURED + [image for image in IMAGES if image not in PICTURED]
    assert shown(page, picture="yes") == PICTURED
    assert page.locator("#cards img").count() == len(PICTURED) * len(ROWS)


@pytest.mark.parametrize("measure", ["cider", "iou"])
def test_each_sort_follows_the_stored_scores(measure, page, stored):
    ours, theirs = (getattr(row, measure) for row in stored)
    assert shown(page, sort=measure) == sorted(IMAGES, key=ours.get)
    highest = shown(page, row=ROWS[1], sort=measure, order="highest")
    assert highest == sorted(IMAGES, key=theirs.get, reverse=True)
    gains = shown(page, sort=f"difference:{measure}")
    assert gains == sorted(IMAGES, key=lambda image: ours[image] - theirs[image])


def test_the_shortest_captions_come_first(page):
    assert shown(page, sort="length")[:2] == ["1", "2"]


def has(text, words):
    return f" {words} " in f" {text} "


def only_hits(row, other, image):
    return (True, False) in zip(row.hits[image], other.hits[image], strict=True)


WORDS = "red thing1"  # which thing10 and its like must not match
FILTERS = [
    ({"word": "Red  thing1"}, lambda a, b, i: has(a.caption[i], WORDS)),
    ({"word": WORDS, "among": "references"}, lambda a, b, i: has(a.references[i], WORDS)),
    (
        {"word": WORDS, "among": "missing", "row": ROWS[1]},
        lambda a, b, i: has(b.references[i], WORDS) and not has(b.caption[i], WORDS),
    ),
    (
        {"word": WORDS, "among": "extra"},
        lambda a, b, i: has(a.caption[i], WORDS) and not has(a.references[i], WORDS),
    ),
    ({"class": "thing2"}, lambda a, b, i: "thing2" in dict(a.outcomes[i])),
    ({"miss": "part"}, lambda a, b, i: "part" in (kind for _, kind in a.outcomes[i])),
    ({"miss": "part", "class": "thing0"}, lambda a, b, i: ("thing0", "part") in a.outcomes[i]),
    (
        {"miss": "miss", "class": "thing1", "row": ROWS[1]},
        lambda a, b, i: any(name == "thing1" and kind != "hit" for name, kind in b.outcomes[i]),
    ),
    ({"differ": "row"}, only_hits),
    ({"differ": "other"}, lambda a, b, i: only_hits(b, a, i)),
    (
        {"differ": "boxes", "class": "thing0"},
        lambda a, b, i: any(
            name == "thing0" and ours != theirs
            for (name, _), ours, theirs in zip(a.outcomes[i], a.hits[i], b.hits[i], strict=True)
        ),
    ),
    ({"differ": "captions"}, lambda a, b, i: i not in ("1", "2")),
    (
        {"caption": "repeating"},
        lambda a, b, i: (
            max(Counter(re.findall(r"a \w+ \w+", a.caption[i] + " a b c")).values()) > 1
        ),
    ),
    ({"image": "2"}, lambda a, b, i: i == "2"),
]


@pytest.mark.parametrize(("view", "fits"), FILTERS, ids=[urlencode(view) for view, _ in FILTERS])
def test_each_filter_gives_the_images_that_the_files_say(view, fits, page, stored):
    expected = [image for image in IMAGES if fits(*stored, image)]
    assert 0 < len(expected) < len(IMAGES)
    assert sorted(shown(page, **view), key=int) == expected


def test_the_address_is_a_link_to_the_view(page, stored):
    found = shown(page, row=ROWS[1], sort="iou", miss="part")
    page.evaluate("location.hash = location.hash.replace(/&page=.*/, '')")
    page.reload()
    assert page.input_value("[name=row]") == ROWS[1]
    assert page.evaluate(EVERY_PAGE) == found
    assert (
        page.locator("#cards .card figure:last-child .verdict")
        .first.inner_text()
        .startswith("a part")
    )
    page.click("nav a:first-child")
    page.click(".misses > summary")
    page.click(".misses a[href$='row=one&miss=plural']")
    page.wait_for_selector("#explorer-view")
    plural = [i for i in IMAGES if "plural" in (kind for _, kind in stored[0].outcomes[i])]
    assert sorted(page.evaluate(EVERY_PAGE), key=int) == plural


def test_a_phrase_shows_each_rows_box_where_it_was_stored(page, folder):
    visit(page, image="7")
    page.locator("#cards li").nth(1).locator(".phrase").last.click()
    for row, panel in zip(ROWS, page.locator("#cards .frame").all(), strict=True):
        lines = (folder / row / "details/phrases_test.jsonl").read_text().splitlines()
        phrase, _, box, _ = json.loads(lines[6])[3][5]
        frame, drawn = panel.bounding_box(), panel.locator(".box").all()
        for true, place in zip((box, phrase[4][0]), (b.bounding_box() for b in drawn), strict=True):
            x, y, scale = place["x"] - frame["x"], place["y"] - frame["y"], 500 / frame["width"]
            corners = [scale * v for v in (x, y, x + place["width"], y + place["height"])]
            assert corners == pytest.approx([max(0, v) for v in true], abs=1.5)


def test_users_text_stays_text_at_a_phones_width(opened, report):
    with opened(report, width=360) as page:
        assert page.locator(".scores td:first-child").all_text_contents()[:2] == HOSTILE[:2]
        assert page.locator(".reference").all_text_contents() == HOSTILE
        page.evaluate("for (const fold of document.querySelectorAll('details')) fold.open = true")
        assert page.evaluate("document.documentElement.scrollWidth") == 360
        scene = page.locator(".scene").first
        scene.locator("button[data-word='3']").click()
        lit = scene.locator("rect.chosen:visible").all()
        corners = [[float(box.get_attribute(side)) for side in "xy"] for box in lit]

        visit(page, row=HOSTILE[0], word=HOSTILE[0], sort="__proto__")
        assert page.locator("#cards .said").all_text_contents() == [HOSTILE[0]] * 2
        visit(page)
        assert page.locator("#cards .said").all_text_contents()[:8:2] == HOSTILE
        assert page.evaluate("document.documentElement.scrollWidth") == 360
    given = [
        read(report / f"{n}-seed1/details/gallery_test.json")[0]["given"] for n in ("soft", "cvae")
    ]
    words = given[0]["attention"], given[1]["prior"], given[1]["posterior"]
    assert corners == [sentence[3]["box"][:2] for sentence in words]


def test_a_runs_page_opens_with_its_scores_and_captions(opened, quick_run):
    said = [entry["caption"] for entry in read(quick_run / "captions_test.json")]
    with opened(quick_run) as page:
        headings = page.locator("h2").all_text_contents()
        assert headings == ["Scores on the test split", "Pictures", "Curves", "More"]
        assert [re.sub(r"\d", "", t) for t in page.locator(".said").all_text_contents()] == said
        assert page.locator("#first-images img").count() == len(said)
        assert "box_acc" not in page.inner_text("body") and "gvd_cvae" in page.inner_text("dl")


def test_the_captions_that_training_has_are_found(opened, report, corpus):
    trained = {c.text for own in Corpus(corpus).references("train").values() for c in own}
    sentences = Result.load(report / "soft-seed1").details("test").sentences
    copied = [sentence.image for sentence in sentences if sentence.text in trained]
    with opened(report) as page:
        assert shown(page, caption="copied") == copied != []
