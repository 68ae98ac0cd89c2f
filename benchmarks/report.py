"""The benchmark of task=report: its memory on many images, and how soon its page answers."""

import io
import logging
import shutil
import statistics
import time
from importlib.util import find_spec
from pathlib import Path

import numpy as np
from PIL import Image

from groundtell.tasks.bench.measured import run_measured
from groundtell.tasks.bench.stored_results import SIZE, write_random_results

log = logging.getLogger(__name__)
_ROWS, _PICTURES = ("first", "second"), 1000
_REMEDY = "Lower bench.reported_images, or leave report out of bench.parts."
# Each acts on what those before it have left, so the filters are taken off again.
_CHOICES = [
    *(("sort", key) for key in ("cider", "iou", "length", "difference:cider", "difference:iou")),
    *[("order", "highest"), ("row", "second"), ("miss", "part"), ("class", "thing0"), ("miss", "")],
    *[("class", ""), ("differ", "boxes"), ("differ", "captions"), ("differ", "")],
    *[("caption", "repeating"), ("caption", ""), ("among", "references"), ("picture", "yes")],
]
# From an event's arrival until the browser has drawn the frame after it.
_STOPWATCH = """() => {
  for (const kind of ["click", "input"]) addEventListener(kind, ({ timeStamp }) => {
    window.answered = new Promise((done) => setTimeout(() =>
      requestAnimationFrame(() => setTimeout(() => done(performance.now() - timeStamp)))));
  }, true);
}"""


def bench_report(folder: Path, reported_images: int, explored_images: int) -> dict[str, float]:
    """Each report has two rows, and is written by a process of its own."""
    _write_pictures(folder / "pictures", min(_PICTURES, max(reported_images, explored_images)))
    megabytes, seconds = _report(reported := folder / "reported", reported_images)
    found = {
        "images/report": reported_images,
        "process_mb/report": megabytes,
        "cpu_seconds/report": seconds,
        "page_mb/report": (reported / "report.html").stat().st_size / 1e6,
    }
    browser = shutil.which("chromium") or shutil.which("chromium-browser")
    if not (browser and find_spec("playwright")):
        log.warning("click_ms/explorer is missing: it needs Chromium and `pip install playwright`.")
        return found
    if explored_images != reported_images:
        _report(reported := folder / "explored", explored_images)
    return found | {"images/explorer": explored_images} | _clicks(reported, browser)


def _write_pictures(folder: Path, count: int) -> None:
    """Blurred noise, which a JPEG holds in about as many bytes as a photograph."""
    folder.mkdir()
    for number in range(1, count + 1):
        noise = np.random.default_rng(number).integers(256, size=(60, 80, 3), dtype=np.uint8)
        Image.fromarray(noise).resize(SIZE).save(encoded := io.BytesIO(), "JPEG")
        (folder / f"{number}.jpg").write_bytes(encoded.getvalue())


def _report(folder: Path, images: int) -> tuple[float, float]:
    for seed, row in enumerate(_ROWS, 1):
        write_random_results(folder / row, images, seed)
    arguments = [f"runs=[{','.join(_ROWS)}]", "pictures=../pictures", "logger=csv", "out=."]
    return run_measured(folder, ["task=report", *arguments], _REMEDY)


def _clicks(folder: Path, browser: str) -> dict[str, float]:
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        page, waits = playwright.chromium.launch(executable_path=browser).new_page(), []
        page.set_default_timeout(0)  # a slow page is a result, and no failure
        start = time.perf_counter()
        page.goto((folder / "report.html").as_uri())
        opening = time.perf_counter() - start
        page.evaluate(_STOPWATCH)
        for target in ("nav a:last-child", ".card:visible .phrase", "[data-step='1']"):
            page.locator(target).first.click()
            waits.append(page.evaluate("answered"))
        for name, value in _CHOICES:
            page.select_option(f"[name={name}]", value)
            waits.append(page.evaluate("answered"))
        page.fill("[name=word]", "red thing1")
        waits.append(page.evaluate("answered"))
    return {
        "open_seconds/explorer": opening,
        "click_ms/explorer/median": statistics.median(waits),
        "click_ms/explorer/slowest": max(waits),
    }
