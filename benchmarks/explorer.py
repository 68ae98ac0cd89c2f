"""Times how soon a report's page opens, and answers a choice in its explorer."""

import shutil
import statistics
import time
from importlib.util import find_spec
from pathlib import Path

# From an event's arrival until the browser has drawn the frame after it.
_STOPWATCH = """() => {
  for (const kind of ["click", "input"]) addEventListener(kind, ({ timeStamp }) => {
    window.answered = new Promise((done) => setTimeout(() =>
      requestAnimationFrame(() => setTimeout(() => done(performance.now() - timeStamp)))));
  }, true);
}"""


def time_clicks(report: Path) -> dict[str, float]:
    """It opens the explorer, and takes the last and then the first option of each menu."""
    browser = shutil.which("chromium") or shutil.which("chromium-browser")
    if not (browser and find_spec("playwright")):
        print("The explorer is not timed: it needs Chromium and `pip install playwright`.")
        return {}
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=browser).new_page()
        page.set_default_timeout(300_000)
        start = time.perf_counter()
        page.goto(report.as_uri())
        opening = time.perf_counter() - start
        page.evaluate(_STOPWATCH)
        page.locator("nav").get_by_text("Explorer").first.click()
        waits = [page.evaluate("answered")]
        for menu in page.locator("select:visible:enabled").element_handles():
            options = menu.query_selector_all("option:enabled")
            for option in (options[-1], options[0]):
                menu.select_option(element=option)
                waits.append(page.evaluate("answered"))
    return {
        "open_seconds/explorer": opening,
        "click_ms/explorer/median": statistics.median(waits),
        "click_ms/explorer/slowest": max(waits),
    }
