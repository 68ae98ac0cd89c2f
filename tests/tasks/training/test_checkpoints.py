"""Which checkpoint is the best, and that none is lost."""

import os
import resource
import shutil
import signal
from pathlib import Path

import pytest
from pytorch_lightning import Callback

from groundtell.datamodules.demo.module import write_demo_corpus
from groundtell.storage.run_folder import has_scores
from tests.support import logged, on, read


def files(folder):
    kept = (p for p in Path(folder).iterdir() if p.is_file())
    return {path.name: path.read_bytes() for path in kept}


def test_best_ckpt_outlives_last_ckpt(cli, corpus):
    run = (*on(corpus), "monitor=val/perplexity", "trainer.max_epochs=3", "out=run")
    cli(*run)
    Path("run/last.ckpt").unlink()
    before = files("run")
    assert "start_from=" in cli.refuses(*run, "trainer.max_epochs=4")
    assert files("run") == before
    assert "nothing trains" in cli(*run)
    assert [files("run")[name] == before[name] for name in ("best.ckpt", "metrics.json")] == [
        True
    ] * 2
    Path("run/metrics.json").unlink()  # as after a kill: it trains anew, from worse epochs
    written = Path("run/best.ckpt").stat().st_mtime_ns
    cli(*run)
    assert Path("run/best.ckpt").stat().st_mtime_ns == written


def test_a_missing_best_ckpt_is_not_replaced_by_the_last_in_silence(cli, corpus):
    cli(*on(corpus), "out=run")
    Path("run/best.ckpt").unlink()
    before = files("run")
    assert "best.ckpt: is missing" in cli.refuses(*on(corpus), "trainer.max_epochs=2", "out=run")
    assert files("run") == before
    assert has_scores(Path("run"))
    Path("run/config.yaml").unlink()
    assert "no config.yaml" in cli.refuses(*on(corpus), "optim.lr=0.1", "out=run")


class Replacing(Callback):
    def __init__(self, how):
        self.how = how

    def on_train_epoch_end(self, trainer, pl_module):
        if Path("other.h5").exists():
            {"moved": os.replace, "copied": shutil.copyfile}[self.how]("other.h5", "corpus.h5")


@pytest.mark.exhaustive
@pytest.mark.parametrize(("how", "workers"), [("moved", 1), ("copied", 0)])
def test_a_streamed_corpus_that_is_replaced_is_not_trained_on(how, workers, cli, corpus):
    shutil.copy(corpus, "corpus.h5")
    write_demo_corpus(Path("other.h5"), {"train": 33, "val": 9, "test": 7}, seed=1)
    run = (
        *on("corpus.h5"),
        "data.resident=false",
        f"data.workers={workers}",
        "trainer.max_epochs=2",
    )
    swap = f"callbacks.swap={{_target_:{__name__}.Replacing,how:{how}}}"
    assert "replaced by another corpus" in cli.refuses(*run, swap, "out=run")
    assert len(logged("run", "train/loss")) == 3


def test_final_scores_are_of_whole_splits(cli, corpus):
    limits = ("trainer.limit_val_batches=1", "trainer.limit_test_batches=1")
    cli(*on(corpus), *limits, "out=run")
    assert [len(read(f"run/captions_{split}.json")) for split in ("val", "test")] == [9, 7]


@pytest.mark.parametrize(
    ("setting", "updates"),
    [
        ("trainer.check_val_every_n_epoch=2", 9),
        ("trainer.max_steps=5", 5),
        ("trainer.val_check_interval=2", 9),
    ],
)
def test_the_last_updates_are_validated(setting, updates, cli, corpus):
    cli(*on(corpus), "trainer.max_epochs=3", "monitor=val/perplexity", setting, "out=run")
    scores = read("run/metrics.json")
    assert scores["train/updates_at_best"] == scores["train/updates_at_stop"] == updates


def test_overfit_batches_repeats_the_same_batch(cli, corpus):
    run = ("trainer.overfit_batches=1", "trainer.max_epochs=3", "model.dropout=0", "optim.lr=1e-9")
    cli(*on(corpus), "model=butd", *run, "out=run")
    losses = logged("run", "train/loss")
    assert losses == [pytest.approx(losses[0], rel=1e-6)] * 3


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("trainer.val_check_interval=100", "val_check_interval"),
        ("trainer.limit_val_batches=0.1", "limit_val_batches"),
        ("model.hidden_size=4000000000", "Out of memory"),
    ],
)
def test_a_refusal_leaves_nothing(setting, message, cli, corpus):
    assert message in cli.refuses(*on(corpus), setting, "out=run")
    assert list(Path().iterdir()) == []


def test_a_full_disk_keeps_the_checkpoints(cli, corpus):
    cli(*on(corpus), "out=run")
    before, limits = files("run"), resource.getrlimit(resource.RLIMIT_FSIZE)
    handler = signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (200_000, limits[1]))
    try:
        message = cli.refuses(*on(corpus), "trainer.max_epochs=2", "out=run")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)
    assert "Free some space" in message
    assert files("run") == before


@pytest.mark.parametrize("jobs", ["seed=1,2", "sweep=beta_clip rows=beta_1 seed=1"])
def test_a_sweep_folder_that_cannot_be_written_is_explained(jobs, cli):
    Path("a file").touch()
    assert "a file" in cli.refuses("-m", *jobs.split(), "out=a file/runs")
