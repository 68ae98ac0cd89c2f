"""A search whose trials fail, or which is cut short. A trial's score grows with its rate."""

import math
from pathlib import Path

import pytest
import yaml

from groundtell.errors import InputError
from groundtell.storage.files import write_json
from groundtell.tasks.multirun import jobs
from tests.support import on

SEARCH = ("-m", "hydra/sweeper=optuna", "optim.lr=tag(log,interval(1e-4,1e-1))", "out=search")


@pytest.fixture
def trials(monkeypatch, no_report):
    """The rates that were trained. What `mishaps` holds for a trial's number is raised in it."""

    class Trials(list):
        mishaps = {}

        def train(self, job):
            self.append(job.optim.lr)
            if mishap := self.mishaps.pop(len(self), None):
                raise mishap
            write_json(job.folder / "metrics.json", {"val/cider": math.log(job.optim.lr)})

    monkeypatch.setattr(jobs, "_train", (found := Trials()).train)
    monkeypatch.setattr(jobs, "is_finished", lambda job: (job.folder / "metrics.json").exists())
    return found


def best_rate():
    found = yaml.safe_load(Path("search/optimization_results.yaml").read_text())
    return found["best_params"]["optim.lr"]


def test_a_search_goes_on_after_a_kill_and_past_a_failed_trial(trials, cli, corpus):
    search = (*SEARCH, *on(corpus), "model=butd", "hydra.sweeper.n_trials=3")
    trials.mishaps |= {2: SystemExit(2), 4: InputError("It diverged.")}
    cli.refuses(*search)
    assert "1 of the runs failed" in cli.refuses(*search)
    first, killed, resumed, failed = trials
    assert killed == resumed and len({first, killed, failed}) == 3
    assert best_rate() == max(first, resumed)


@pytest.mark.parametrize(
    "storage", ["sqlite:///study.db", pytest.param("null", marks=pytest.mark.exhaustive)]
)
def test_a_search_without_any_score_says_so(storage, trials, cli, corpus):
    search = (*SEARCH, *on(corpus), "model=butd", "hydra.sweeper.n_trials=1")
    trials.mishaps |= {1: InputError("It diverged.")}
    assert "No trial gave val/cider" in cli.refuses(*search, f"hydra.sweeper.storage={storage}")
    assert "Run 1 of 1" in cli(*search, f"hydra.sweeper.storage={storage}")
    assert best_rate() == trials[-1]
