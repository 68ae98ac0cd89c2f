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

from groundtell.datamodules.demo.module import write_demo_corpus
from tests.conftest import call_main
from tests.support import NO_JAVA, on, read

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
    Path("unbroken.json").write_text(json.dumps(commands))
    for path in Path().rglob("*"):
        if path.suffix in (".png", ".jpg", ".pdf", ".svg", ".html"):
            path.write_bytes(path.read_bytes()[:1000])  # whole, they would fill the archive


if __name__ == "__main__":
    target = Path(sys.argv[1]).absolute()
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        sys.dont_write_bytecode = True
        make()
        with tarfile.open(target, "w:xz", preset=9) as archive:
            for path in sorted(Path().iterdir()):
                archive.add(path)
