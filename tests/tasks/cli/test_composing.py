"""Groups, stages and stored configs."""

import pytest
import torch

from tests.support import assert_same_weights, logged, on


def test_a_stored_config_repeats_its_run_and_takes_overrides(cli, corpus):
    run = (
        *on(corpus),
        "model=gvd_cvae_literal",
        "model.samples=2",
        "optimizer=adamw",
        "beta_rise_steps=0",
    )
    cli(*run, "out=run")
    cli("from_config=run/config.yaml", "out=again")
    assert_same_weights("run", "again")
    cli("from_config=run/config.yaml", "seed=2", "beta_clip=0.5", "optimizer=sgd", "out=changed")
    cli(*run, "seed=2", "beta_clip=0.5", "optimizer=sgd", "out=direct")
    assert_same_weights("changed", "direct")
    assert "max_epochs: 1" in cli("from_config=run", "+experiment=smoke", "--cfg", "job")
    assert "has its own model" in cli.refuses("from_config=run", "model=butd")
    for flags in ("--config-dir run", "-cp run -cn config", "--config-name=run/config.yaml"):
        assert "from_config=run/config.yaml" in cli.refuses(*flags.split())


def test_the_optimiser_the_schedule_and_the_logger_are_groups(cli, corpus):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    groups = (
        "optimizer=adamw",
        "optimizer.betas=[0.8,0.9]",
        "scheduler=cosine",
        "logger=tensorboard",
    )
    cli(*on(corpus), *groups, "trainer.max_epochs=2", "out=run")
    (group,) = torch.load("run/last.ckpt", weights_only=True)["optimizer_states"][0]["param_groups"]
    assert (group["weight_decay"], list(group["betas"])) == (0.01, [0.8, 0.9])
    assert sorted(set(logged("run", "train/lr"))) == pytest.approx([1.5e-3, 3e-3])
    assert EventAccumulator("run/tensorboard/version_0").Reload().Scalars("val/cider")
    assert "takes the step decay's place" in cli.refuses("scheduler=cosine", "optim.decay=0.5")


def test_a_stage_changes_nothing_that_another_holds(cli, corpus):
    stages = "[{name:a,epochs:1,changes:{optim:{lr:0.1},data:{batch_images:33}}},{name:b}]"
    cli(*on(corpus), f"stages={stages}", "out=run")
    assert logged("run/stages/a", "train/lr") == [pytest.approx(0.1)]
    assert logged("run", "train/lr") == [pytest.approx(3e-3)]
    assert (len(logged("run/stages/a", "train/loss")), len(logged("run", "train/loss"))) == (1, 3)
