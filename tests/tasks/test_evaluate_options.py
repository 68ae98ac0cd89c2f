"""task=evaluate gives a run's scores again, or others under other options."""

from pathlib import Path

import pytest

from tests.support import SCORED, read


def test_evaluate_repeats_a_runs_scores_and_takes_any_split_and_beam(cli, quick_run):
    evaluate = (
        "task=evaluate",
        *SCORED,
        f"checkpoint={quick_run}/best.ckpt",
        "data.eval_batch_images=4",
    )
    cli(*evaluate, "extra_scores=[box_prior,refined,structure,posterior]", "out=again")
    run = read(quick_run / "metrics.json")
    assert read("again/metrics.json") == pytest.approx(
        {k: v for k, v in run.items() if k.startswith("test/")}
    )
    cli(
        *evaluate,
        "split=train",
        "beam_size=3",
        "data=demo",
        "data.train_images=5",
        "data.val_images=1",
        "data.test_images=1",
        "out=beam",
    )
    assert len(read("beam/captions_train.json")) == 5
    assert "train/box_acc" in read("beam/metrics.json")
    assert "Choose another out=" in cli.refuses(*evaluate, f"out={quick_run}")


def test_a_damaged_checkpoint_is_refused(cli, quick_run):
    Path("cut.ckpt").write_bytes((quick_run / "best.ckpt").read_bytes()[:5000])
    assert "cut.ckpt: not a groundtell checkpoint" in cli.refuses(
        "task=evaluate", "checkpoint=cut.ckpt"
    )


def test_further_decoding_runs_in_the_trainers_precision(cli, quick_run):
    options = "trainer.precision=bf16-mixed", "extra_scores=[favoured]"
    cli("task=evaluate", f"checkpoint={quick_run}", *SCORED, *options, "out=mixed")
    assert read("mixed/metrics.json")["test/favoured/cider"] >= 0
