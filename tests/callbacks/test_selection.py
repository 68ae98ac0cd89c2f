"""The best checkpoint and early stopping."""

import pytest

from tests.support import (
    logged,
    on,
    read,
)


def test_early_stopping_keeps_the_best_and_stays_stopped(cli, corpus):
    run = (
        *on(corpus),
        "trainer.max_epochs=9",
        "monitor=val/perplexity",
        "monitor_mode=max",
        "patience=2",
        "evaluate_on=[val]",
        "out=run",
    )
    for _ in range(2):
        cli(*run)
        scores = read("run/metrics.json")
        assert (scores["train/updates_at_best"], scores["train/updates_at_stop"]) == (3, 9)
        assert scores["val/perplexity"] == pytest.approx(logged("run", "val/perplexity")[0])
