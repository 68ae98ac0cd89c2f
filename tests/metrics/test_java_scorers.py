"""A Java that is missing, wrong, dying or hanging costs only its own scores."""

import io
import sys
import tempfile
import threading
import zipfile
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import psutil
import pytest

from groundtell.metrics.captions import ReferenceSet
from groundtell.metrics.text.java import ScorerUnavailable, jar_folder
from groundtell.metrics.text.spice_models import JARS, find_spice_models
from groundtell.metrics.text.suite import CaptionSuite
from tests.support import QUICK, needs_java, read

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="the stand-in Javas are scripts")
REFERENCES = ReferenceSet({1: ["a dog runs"], 2: ["a cat sits"]})
CAPTIONS = {"1": "a dog runs", "2": "a cat"}


def script(folder, body, version="11.0.2"):
    path = folder / "java"
    answer = f"""case "$*" in *-version*) echo 'openjdk version "{version}"' >&2; exit;; esac"""
    path.write_text(f"#!/bin/sh\n{answer}\n{body}\n")
    path.chmod(0o755)
    return str(path)


@pytest.fixture
def models(tmp_path):
    for name in JARS:
        (tmp_path / name).touch()
    return str(tmp_path)


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        ("echo 'java.lang.OutOfMemoryError: heap' >&2; exit 1", "OutOfMemoryError"),
        ("sleep 987.6 & wait", "no answer in 0.5 s"),
        ("yes nonsense | head -100", "Java failed"),
    ],
)
def test_a_broken_java_leaves_the_other_scores_and_nothing_else(
    body, reason, tmp_path, models, monkeypatch
):
    (scratch := tmp_path / "scratch").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))
    installed = sorted(jar_folder("").rglob("*.*[!c]"))
    suite = CaptionSuite(java=script(tmp_path, body), timeout=0.5, spice_models=models)
    results = suite.score(REFERENCES, CAPTIONS)
    assert results.overall["bleu1"] > 0.5
    assert [line.split()[0] for line in results.missing] == ["METEOR", "SPICE"]
    assert all(reason in line and "\n" not in line for line in results.missing)
    assert not list(scratch.iterdir())
    assert sorted(jar_folder("").rglob("*.*[!c]")) == installed
    assert not [
        p for p in psutil.process_iter(["cmdline"]) if p.info["cmdline"] == ["sleep", "987.6"]
    ]


def test_training_finishes_without_java(cli):
    output = cli(
        *QUICK,
        "scoring.meteor=final",
        "scoring.spice=final",
        "scorer=pycocoevalcap",
        "scoring.java=no such java",
        "out=run",
    )
    assert output.count("METEOR is missing: no Java") == output.count("SPICE is missing") == 1
    assert "come from scorer=groundtell" in output
    assert "test/cider" in read("run/metrics.json")
    assert "test/meteor" not in read("run/metrics.json")


@pytest.mark.parametrize(
    ("version", "reason"),
    [("17.0.1", "not 17"), ("1.7.0", "not 7"), ("1.8.0", "scoring.download=true to fetch")],
)
def test_spice_says_what_it_lacks(version, reason, tmp_path):
    suite = CaptionSuite(
        meteor="never", java=script(tmp_path, "", version), spice_models=str(tmp_path)
    )
    (line,) = suite.score(REFERENCES, CAPTIONS).missing
    assert reason in line


def test_spice_results_are_matched_by_id(tmp_path, models):
    answer = '[{"image_id":1,"scores":{"All":{"f":0.2}}},{"image_id":0,"scores":{"All":{"f":0.6}}}]'
    java = script(tmp_path, f"""while [ "$1" != -out ]; do shift; done; echo '{answer}' > "$2" """)
    results = CaptionSuite(meteor="never", java=java, spice_models=models).score(
        REFERENCES, CAPTIONS
    )
    assert results.per_image["spice"] == {"1": 0.6, "2": 0.2}
    assert results.overall["spice"] == pytest.approx(0.4)


def test_slow_scorers_wait_for_the_final_evaluation_unless_asked():
    results = CaptionSuite(meteor="always", java="no such java").score(
        REFERENCES, CAPTIONS, final=False
    )
    assert [line.split()[0] for line in results.missing] == ["METEOR"]


@needs_java
def test_the_official_scorer_can_be_chosen():
    official, ours = (
        CaptionSuite(scorer, "never", "never").score(REFERENCES, CAPTIONS)
        for scorer in ("pycocoevalcap", "groundtell")
    )
    assert not official.missing
    assert official.overall == pytest.approx(ours.overall, abs=1e-9)


def test_spice_models_are_fetched_into_the_chosen_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with zipfile.ZipFile(content := io.BytesIO(), "w") as archive:
        for name in JARS:
            archive.writestr(f"stanford-corenlp-full-2015-12-09/{name}", name)
    (tmp_path / "corenlp.zip").write_bytes(content.getvalue())
    with HTTPServer(
        ("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)
    ) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        address = f"http://127.0.0.1:{server.server_port}"
        with pytest.raises(ScorerUnavailable, match="could not be fetched"):
            find_spice_models(tmp_path / "jars", True, f"{address}/absent.zip")
        jars = find_spice_models(tmp_path / "jars", True, f"{address}/corenlp.zip")
        server.shutdown()
    assert [jar.read_text() for jar in jars] == list(JARS)
