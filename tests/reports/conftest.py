import shutil
from contextlib import contextmanager
from urllib.parse import urlencode

import pytest

from groundtell.evaluation.details import Details
from tests.conftest import call_main
from tests.reports.random_results import sentence_of
from tests.support import on, read, write

HOSTILE = ["</script><script>alert(1)</script>", "=1+1", "50% & up", r"[x]|\input{y} $a_b$ *c*"]
BROWSER = shutil.which("chromium") or shutil.which("chromium-browser")


@pytest.fixture(scope="session")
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
        details = Details("test", path.parent.parent)
        details.sentences = [*details.sentences]
        for at, text in enumerate(HOSTILE):
            details.sentences[at] = sentence_of(
                details.sentences[at].image, text, {0: (1, 1, 9, 9)}
            )
        details.save(details.folder)
    assert call_main("task=report", f"runs={root}", "logger=csv") == 0
    return root


def visit(page, **view):
    """Opens a view of the explorer by its address."""
    address = f"#explorer?{urlencode(view)}"
    wait = "new Promise((done) => addEventListener('hashchange', done))"
    page.evaluate(f"(to) => location.hash === to || (location.hash = to, {wait})", address)


@pytest.fixture(scope="module")
def opened():
    """Opens a folder's report in Chromium. It may fetch, log and raise nothing."""
    if not BROWSER:
        pytest.skip("no Chromium")
    from playwright.sync_api import sync_playwright

    @contextmanager
    def opening(folder, width=1280):
        address, events = (folder / "report.html").as_uri(), []
        page = browser.new_page(viewport={"width": width, "height": 800})
        page.set_default_timeout(20_000)
        for kind in ("console", "pageerror", "dialog"):
            page.on(kind, lambda event: events.append(event))
        page.on("request", lambda request: events.append(request.url.partition("#")[0]))
        page.goto(address)
        yield page
        page.close()
        assert set(events) == {address}

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=BROWSER)
        yield opening
