"""A command finds the models that it will need before it starts work."""

import shutil
from pathlib import Path
from types import SimpleNamespace

import h5py
import huggingface_hub
import numpy as np
import pytest
import transformers

from groundtell.errors import InputError
from groundtell.needs import require_needs
from groundtell.storage.files import write_text
from tests import formats, stand_ins
from tests.support import on

ENCODER = "google/owlvit-base-patch32"


def test_one_refusal_names_all_that_is_missing_once():
    def missing(name):
        raise InputError(f"{name} is missing.")

    first = SimpleNamespace(needs=lambda data: [lambda: missing(data), lambda: None])
    second = SimpleNamespace(needs=lambda data: [lambda: missing("Java"), lambda: missing(data)])
    with pytest.raises(InputError) as refusal:
        require_needs([first, None, second], "CLIP")
    assert str(refusal.value) == "CLIP is missing.\nJava is missing."


@pytest.mark.parametrize("many", [(), ("-m", "sweep=s.yaml")], ids=["run", "sweep"])
def test_nothing_trains_on_a_node_that_lacks_final_scorings_text_encoder(many, cli, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(Path("cache").absolute()))
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(Path("hub").absolute()))
    stand_ins.write_pretrained(transformers)
    cached = Path("hub", f"models--{ENCODER.replace('/', '--')}")
    shutil.move(ENCODER, cached / "snapshots" / (commit := "a" * 40))
    write_text(cached / "refs/main", commit)
    random, images = np.random.default_rng(0), len(formats.CAPTIONS)
    with h5py.File("own.h5", "w") as file:
        file["image_ids"], file["features"] = [*formats.CAPTIONS], random.random((images, 3, 8))
        file["boxes"] = np.tile([0, 0, 9, 9], (images, 3, 1))
        file["projection/mean"], file["projection/matrix"] = np.zeros(8), np.eye(8)
        file["logit_shifts"], file["logit_scales"] = random.random((2, images, 3))
    prepare = ("task=prepare", f"captions={formats.table()}", f"splits={formats.splits()}")
    cli(*prepare, "min_count=1", "features=own.h5", f"text_encoder={ENCODER}")

    shutil.rmtree("hub")
    Path("s.yaml").write_text("rows: {a: model=butd}")
    refusal = cli.refuses(*many, *on("corpus.h5"), "out=runs")
    assert "login node" in refusal and f"groundtell.fetch {ENCODER}" in refusal
    assert not Path("runs").exists()
