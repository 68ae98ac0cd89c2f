"""A checkpoint or an export whose content has changed is refused."""

import json
import shutil
from pathlib import Path

import h5py
import pytest

import groundtell
from groundtell.errors import InputError
from groundtell.provenance.record import digest
from groundtell.storage.migrations.digests import with_todays_digests
from groundtell.tasks.training.recording import content_digest
from tests.support import SCORED, on


def zero_the_middle(file):
    content = bytearray(Path(file).read_bytes())
    content[(middle := len(content) // 2) : middle + 256] = bytes(256)
    Path(file).write_bytes(content)


def test_a_checkpoint_with_zeroed_weights_is_neither_scored_nor_resumed(cli, quick_run):
    shutil.copytree(quick_run, "run")
    zero_the_middle("run/last.ckpt")
    assert "damaged" in cli.refuses("from_config=run", "out=run", "trainer.max_epochs=3")
    zero_the_middle("run/best.ckpt")
    assert "damaged" in cli.refuses("task=evaluate", "checkpoint=run")


def test_each_file_of_an_export_is_checked_by_its_content(cli, quick_run):
    cli("task=export", f"checkpoint={quick_run}", "out=shared")
    for file in Path("shared").glob("*.json"):
        file.write_text(json.dumps(json.loads(file.read_text()), indent=1), newline="\r\n")
    words = groundtell.load("shared").info.words
    edits = {
        "vocabulary.json": (f'"{words[2]}"', '"other"'),
        "config.json": ('"seed": 1', '"seed": 2'),
    }
    for name in (*edits, "model.safetensors"):
        file = Path(shutil.copytree("shared", f"with {name}"), name)
        if name in edits:
            file.write_text(file.read_text().replace(*edits[name]))
        else:
            zero_the_middle(file)
        with pytest.raises(InputError, match=f"{name}: is damaged or edited"):
            groundtell.load(file.parent)


def test_another_runs_checkpoint_is_not_scored_as_this_ones(cli, corpus):
    run = (*on(corpus), "model=butd", "evaluate_on=[]")
    cli(*run, "out=run")
    for key in ("seed", "optim.lr"):
        cli(*run, f"{key}=2", f"out={key}")
        shutil.copy(f"{key}/best.ckpt", "run")
        message = cli.refuses(*run, "out=run")
        assert "best.ckpt: is of another run" in message and f"{key} was 2" in message


def test_a_models_own_corpus_is_not_used_unasked_once_it_is_damaged(cli, corpus):
    cli(*on(shutil.copy(corpus, "corpus.h5")), "model=butd", "evaluate_on=[]", "out=run")
    with h5py.File(shutil.copy(corpus, "damaged.h5"), "r+") as file:
        file["regions/features"][-5:] = 0
    Path("damaged.h5").replace("corpus.h5")
    assert "was edited or damaged" in cli.refuses("task=evaluate", "checkpoint=run")
    cli("task=evaluate", "checkpoint=run", "data.path=corpus.h5", *SCORED)


def test_a_large_folder_is_known_by_its_content_and_still_fits_an_older_record(tmp_path):
    (tmp_path / "weights").write_text("1")
    before = content_digest(tmp_path)
    (tmp_path / "weights").write_text("2")
    now, config = {"folder": content_digest(tmp_path)}, {"folder": str(tmp_path)}
    assert with_todays_digests({"folder": before}, now, config) != now
    assert with_todays_digests({"folder": digest([{"weights": 1}, None])}, now, config) == now
