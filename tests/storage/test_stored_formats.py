"""Files in format 1, as the first release wrote them from six demo images."""

import tarfile
from pathlib import Path

import pytest

import groundtell
from groundtell.datamodules.corpus import Corpus
from tests.support import on, read

SIZES = "model.hidden_size=4 model.embedding_size=3 model.attention_size=2"
RUNS = {
    "gvd_cvae-corpus-seed1-64dfab": "model=gvd_cvae model.appearance_size=4 model.location_size=2",
    "updown_cluster-corpus-seed1-306feb": "model=updown_cluster model.object_size=4",
}


@pytest.mark.parametrize("name", RUNS)
def test_a_stored_run_opens_scores_the_same_and_trains_on(name, cli):
    with tarfile.open(Path(__file__).parents[1] / "data/format_1.tar.xz") as archive:
        archive.extractall(filter="data")
    folder, corpus = Path("runs", name), Corpus("corpus.h5")
    stored, captions = read(folder / "metrics.json"), read(folder / "captions_val.json")
    caption = groundtell.load(folder, device="cpu").caption(
        corpus.regions(corpus.positions["val0"])
    )
    assert caption.text == captions[0]["caption"]
    assert "Rule: largest region" in cli("task=report", "runs=runs", "logger=csv", "out=report")

    later = ("eval_batch_images", "log_every")
    run = [a for a in on("corpus.h5") if not any(key in a for key in later)]
    run += f"{RUNS[name]} {SIZES}".split()
    assert "Resuming" in cli(*run)
    again = read(folder / "metrics.json")
    assert {key: again[key] for key in stored} == pytest.approx(stored, rel=1e-5, abs=1e-4)
    cli(*run, "trainer.max_epochs=2", f"out={folder}")
    assert read(folder / "metrics.json")["train/updates_at_stop"] == 2
