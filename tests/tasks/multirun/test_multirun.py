"""A plain -m, over the values of some keys."""

from pathlib import Path

import pytest

from groundtell.tasks import train
from tests.support import config_of, on


@pytest.mark.parametrize(
    "swept",
    [
        "pointing.box_prior=false,true",
        pytest.param("gpu_tuning=choice(false,true)", marks=pytest.mark.exhaustive),
        pytest.param("trainer.limit_train_batches=1,1.0", marks=pytest.mark.exhaustive),
    ],
)
def test_jobs_that_differ_in_anything_have_folders_of_their_own(swept, cli, corpus):
    cli("-m", *on(corpus), "model=butd", "evaluate_on=[]", swept)
    assert len(list(Path("runs").glob("*/metrics.json"))) == 2
    assert (
        cli("-m", *on(corpus), "model=butd", "evaluate_on=[]", swept).count("Finished already") == 2
    )


def test_glob_and_info_work_as_in_hydra(cli, monkeypatch):
    reached = []
    monkeypatch.setattr(train, "run", lambda settings: reached.append(settings.folder))
    assert "Run 3 of 3, with about" in cli("-m", "model=glob(updown_*)", "+experiment=smoke")
    assert len(set(reached)) == 3
    assert "model/butd" in cli("--info", "defaults", "model=butd")
    assert "ButdModule" in cli("--info", "model=butd")


@pytest.mark.exhaustive
def test_each_job_has_a_folder_and_all_have_one_report(cli, corpus):
    cli(*on(corpus), "-m", "model=butd", "optim.lr=0.01,0.02", "evaluate_on=[val]", "out=jobs")
    assert [path.name for path in Path().iterdir()] == ["jobs"]
    rates = [config_of(path.parent)["optim"]["lr"] for path in Path("jobs").glob("*/config.yaml")]
    assert sorted(rates) == [0.01, 0.02]
    cli("task=report", "runs=jobs", "logger=csv", "out=report")
    table = Path("report/report.csv").read_text("utf-8")
    assert all(f"butd-corpus optim.lr={rate}" in table for rate in rates)
