"""A Java that is missing, wrong, dying or hanging costs only its own scores."""

import io
import platform
import sys
import tempfile
import threading
import zipfile
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import psutil
import pytest

from groundtell.metrics.captions import ReferenceSet
from groundtell.metrics.text import jars, java, spice
from groundtell.metrics.text.java import ScorerUnavailable, jar_folder
from groundtell.metrics.text.spice import JARS, find_spice_models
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


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setattr(spice, "user_cache_path", lambda name: tmp_path / name)
    return tmp_path / "groundtell" / "spice" / "parses.zip"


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
    monkeypatch.setattr(jars, "write_needed_paraphrases", lambda *_: None)  # it takes seconds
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
        "scoring.java=no such java",
        "out=run",
    )
    assert output.count("METEOR is missing: no Java") == output.count("SPICE is missing") == 1
    assert "test/cider" in read("run/metrics.json")
    assert "test/meteor" not in read("run/metrics.json")


def test_the_official_scorer_without_java_is_refused_before_any_work(cli, quick_run, tmp_path):
    keys = "scorer=pycocoevalcap", "scoring.java=no such java", "out=refused"
    for command in (QUICK, ("task=evaluate", f"checkpoint={quick_run}")):
        assert "scorer=pycocoevalcap gave no scores: no Java" in cli.refuses(*command, *keys)
        assert not (tmp_path / "refused").exists()


@pytest.mark.parametrize(
    ("version", "reason"),
    [
        ("17.0.1", "not 17. Install one with `conda create"),
        ("1.7.0", "not 7"),
        ("1.8.0", "scoring.download=true to fetch"),
    ],
)
def test_spice_says_what_it_lacks(version, reason, tmp_path):
    suite = CaptionSuite(
        meteor="never", java=script(tmp_path, "", version), spice_models=str(tmp_path)
    )
    (line,) = suite.score(REFERENCES, CAPTIONS).missing
    assert reason in line


def test_spice_results_are_matched_by_id(tmp_path, models):
    answer = '[{"image_id":1,"scores":{"All":{"f":0.2}}},{"image_id":0,"scores":{"All":{"f":0.6}}}]'
    program = script(
        tmp_path, f"""while [ "$1" != -out ]; do shift; done; echo '{answer}' > "$2" """
    )
    results = CaptionSuite(meteor="never", java=program, spice_models=models).score(
        REFERENCES, CAPTIONS
    )
    assert results.per_image["spice"] == {"1": 0.6, "2": 0.2}
    assert results.overall["spice"] == pytest.approx(0.4)


@pytest.mark.skipif(platform.machine() != "x86_64", reason="the jar has no cache elsewhere")
def test_spice_keeps_the_parses_of_runs_that_end_well(tmp_path, models, cache):
    def runs_so_far(end=""):
        """This Java adds a line to its cache, and scores the number of lines."""
        body = f"""while [ "$1" != -cache ]; do shift; done; echo parse >> "$2/data.mdb"; {end}
        printf '[{{"image_id":0,"scores":{{"All":{{"f":%s}}}}}}]' $(wc -l < "$2/data.mdb") > "$4"
        """
        suite = CaptionSuite(meteor="never", java=script(tmp_path, body), spice_models=models)
        return suite.score(REFERENCES, {"1": "a dog"}).overall.get("spice")

    assert [runs_so_far(), runs_so_far("exit 1"), runs_so_far()] == [1, None, 2]
    cache.write_bytes(cache.read_bytes().replace(b"parse", b"wrong"))
    assert [runs_so_far(), runs_so_far()] == [1, 2]


@pytest.mark.skipif(platform.machine() != "x86_64", reason="the jar has no cache elsewhere")
def test_spice_runs_side_by_side_never_share_a_database(tmp_path):
    with spice.cache_option(first := tmp_path / "first"):
        (first / "data.mdb").write_text("first")
        with spice.cache_option(second := tmp_path / "second"):
            assert not list(second.iterdir())
            (second / "data.mdb").write_text("second")
    with spice.cache_option(third := tmp_path / "third"):
        assert (third / "data.mdb").read_text() == "first"


def test_the_default_timeout_grows_with_the_sentences(tmp_path, models, monkeypatch):
    monkeypatch.setattr(java, "_LEAST_SECONDS", 0.3)
    monkeypatch.setattr(java, "_SECONDS_PER_SENTENCE", 0.05)
    suite = CaptionSuite(meteor="never", java=script(tmp_path, "sleep 60"), spice_models=models)
    assert "no answer in 0.5 s" in suite.score(REFERENCES, CAPTIONS).missing[0]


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
        found = find_spice_models(tmp_path / "jars", True, f"{address}/corenlp.zip")
        server.shutdown()
    assert [jar.read_text() for jar in found] == list(JARS)
