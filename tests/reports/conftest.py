import shutil

import pytest

from tests.conftest import call_main
from tests.support import on, read, write

HOSTILE = ["<script>alert(1)</script>", "=1+1", "50% & up", r"[x]|\input{y} $a_b$ *c*"]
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
    assert call_main("task=report", f"runs={root}", "logger=csv") == 0
    return root
