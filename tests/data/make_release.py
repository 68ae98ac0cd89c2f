"""Stores what a release writes, for tests/storage/test_migrations.py.

Run it with that release's checkout on PYTHONPATH: `python make_release.py release_N.tar.xz`.
"""

import json
import os
import shutil
import sys
import tarfile
import tempfile
from pathlib import Path

import torch
import transformers

from groundtell.datamodules.demo.module import write_demo_corpus
from tests import stand_ins
from tests.conftest import call_main
from tests.support import NO_JAVA, ROOT, on, read

# A user's module. Runs record its digest, so it goes into the archive with them.
STOPPER = """
import os
import signal

from pytorch_lightning import Callback


class Stop(Callback):
    def on_train_batch_start(self, trainer, *_):
        step, _, folder = os.environ.get("STOP_IN", "").partition(":")
        if step == str(trainer.global_step + 1) and folder in trainer.default_root_dir:
            os.kill(os.getpid(), signal.SIGTERM)
"""
SIZES = "hidden_size=4 embedding_size=3 attention_size=2 appearance_size=4 location_size=2"
TRAIN = [*on("corpus.h5"), *(f"model.{size}" for size in SIZES.split())]
TRAIN += ["data.batch_images=2", "trainer.max_epochs=2", "callbacks.stop._target_=stopper.Stop"]
FIGURES = ["callbacks.gallery.images=1", "callbacks.gallery.curves=true"]
SWEEP = ["-m", "sweep=cvae_estimators", "rows=soft_attention,exact,marginal", "seed=1"]

# An epoch has three steps. Each name has its arguments, and the step and folder to stop in.
TRAININGS = {
    "finished": (["model=gvd_cvae", *FIGURES], None, ""),
    "unfinished": (["model=gvd_cvae", "seed=2"], 5, ""),
    "last_stage": (["model=dpa", "first_stage.epochs=1", "out=last_stage"], 5, ""),
    "early_stage": (["model=gvd", "self_critical.epochs=1", "out=early_stage"], 5, ""),
    "sweep": ([*SWEEP, "out=sweep"], 5, "exact"),
    "multirun": (["-m", "model=gvd", "seed=1,2", "out=multirun"], None, ""),
}


def other_tasks(run):
    model, corpus = f"checkpoint={run}", "data.path=corpus.h5"
    score = ["task=score", "references=corpus.h5", *NO_JAVA]
    return {
        "evaluation": ["task=evaluate", model, corpus, "split=val", "beam_size=2", *NO_JAVA],
        "export": ["task=export", model],
        "scored": [*score, f"predictions={run}/captions_val.json"],
        "scored_boxes": [*score, f"predictions={run}/grounding_val_prior.json"],
        "captioned": ["task=caption", model, "images=corpus.h5"],
        "grounded": ["task=ground", model, "images=corpus.h5", "sentences=sentences.json"],
        "report": ["task=report", f"runs=[{run},scored]", "split=val", "logger=csv", "examples=1"],
    }


def with_pictures():
    """The commands on a corpus that task=prepare made from the stand-in pictures."""
    files = "captions=captions.csv annotations=boxes.csv splits=splits features=regions.h5"
    prepare = ["task=prepare", *files.split(), "classes=classes.txt", "min_count=1"]
    evaluate = ["task=evaluate", "data=corpus", "data.path=photos.h5", "images=photos", *NO_JAVA]
    own, pretrained = "system._target_=own_system.Knowing", "system.max_tokens=4"
    score = ["task=score", "references=photos.h5", "partial=true", *NO_JAVA]
    return {
        "photos.h5": [*prepare, "images=photos"],
        "on_photos": [*on("photos.h5"), "model=updown", *(f"model.{s}" for s in SIZES.split()[:3])],
        "own_evaluation": [*evaluate, own],
        "pretrained_evaluation": [*evaluate, "system=pretrained", pretrained],
        "mixed_evaluation": [*evaluate, "checkpoint=on_photos", "system=pretrained"],
        "own_captioned": ["task=caption", "images=held_out", own, "draw=false"],
        "own_scored": [*score, "predictions=own_captioned/captions.json"],
    }


def add_results_on_pictures(note):
    """The stand-in models and files that no stored result needs stay out of the archive."""
    before = {*os.listdir()}
    torch.manual_seed(0)
    stand_ins.write_data()
    stand_ins.write_pretrained(transformers)
    inputs = {"photos", "captions.csv", "boxes.csv", "splits", "regions.h5", "classes.txt"}
    unneeded = {*os.listdir()} - before - inputs
    shutil.copy(ROOT / "tests/systems/own_system.py", ".")
    Path("held_out").mkdir()
    for image in stand_ins.HELD_OUT:
        shutil.copy(f"photos/{image}.jpg", "held_out")
    for name, arguments in with_pictures().items():
        note(name, [*arguments, f"out={name}"])
    for path in map(Path, unneeded):
        shutil.rmtree(path) if path.is_dir() else path.unlink()


def scores():
    return {str(path.parent): read(path) for path in Path().rglob("metrics.json")}


def make():
    write_demo_corpus(Path("corpus.h5"), {"train": 6, "val": 3, "test": 2})
    Path("sentences.json").write_text(json.dumps([{"image_id": "val0", "caption": "a dog"}]))
    Path("stopper.py").write_text(STOPPER)
    commands = {}

    def note(name, arguments):
        before = scores()
        assert call_main(*arguments) == 0, name
        new = {folder: found for folder, found in scores().items() if folder not in before}
        commands[name] = {"arguments": arguments, "scores": new}
        return [*new]

    for name, (arguments, step, only) in TRAININGS.items():
        folders = note(name, TRAIN + arguments)
        if step:
            for folder in [name] if Path(name).exists() else folders:
                shutil.rmtree(folder)
            os.environ["STOP_IN"] = f"{step}:{only}"
            assert call_main(*TRAIN, *arguments) == 143, name
            del os.environ["STOP_IN"]
    (run,) = commands["finished"]["scores"]
    for name, arguments in other_tasks(run).items():
        note(name, [*arguments, f"out={name}"])
    add_results_on_pictures(note)
    Path("unbroken.json").write_text(json.dumps(commands))


if __name__ == "__main__":
    target = Path(sys.argv[1]).absolute()
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        sys.dont_write_bytecode = True
        make()
        with tarfile.open(target, "w:xz", preset=9) as archive:
            for path in sorted(Path().iterdir()):
                archive.add(path)
