"""The schedule of β."""

import pytest

from tests.support import (
    logged,
    on,
)


def test_beta_counts_optimiser_steps_across_accumulation_and_a_resume(cli, corpus):
    run = (
        *on(corpus),
        "+beta_clip=0.4",
        "evaluate_on=[]",
        "data.batch_images=6",
        "trainer.accumulate_grad_batches=2",
        "beta_rise_epochs=2",
        "out=run",
    )
    cli(*run)
    cli(*run, "trainer.max_epochs=3")
    assert logged("run", "train/beta") == pytest.approx(
        [0.4 * min(1, step / 6) for step in range(9)]
    )


@pytest.mark.exhaustive
def test_beta_is_steered_by_the_kl_of_its_words_and_resumes(cli, corpus):
    run = (
        *on(corpus),
        "data.batch_images=2",
        "beta_rise_steps=0",
        "evaluate_on=[]",
        "trainer.limit_val_batches=1",
    )
    for name, target in (("high", 50), ("low", 0.001)):
        cli(*run, f"beta_target_kl={target}", f"out={name}")
    high, low = logged("high", "train/beta"), logged("low", "train/beta")
    assert high[:10] == low[:10] == [pytest.approx(0.2)] * 10
    assert low[10] / high[10] == pytest.approx((50 / 0.001) ** 0.2, rel=1e-4)
    assert high[10] < 0.2 < low[10]
    cli(*run, "beta_target_kl=50", "trainer.max_epochs=2", "out=high")
    cli(*run, "beta_target_kl=50", "trainer.max_epochs=2", "out=whole")
    assert logged("high", "train/beta") == logged("whole", "train/beta")
