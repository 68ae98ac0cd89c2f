"""Sweeps, and their launchers."""

import csv
from pathlib import Path

import pytest

from groundtell.datamodules.demo.module import write_demo_corpus
from groundtell.reports.definition import read_record
from groundtell.tasks.multirun import launchers, sweep
from groundtell.tasks.multirun.sweep_plan import built_in
from tests.helpers import SABOTAGE
from tests.support import ROOT, on, read, run_process

FEW = [f"data.{split}_images=2" for split in ("train", "val", "test")]


def cells(folder):
    with Path(folder, "report.csv").open(newline="", encoding="utf-8") as file:
        return {(row["line"], row["column"]): row for row in csv.DictReader(file)}


@pytest.fixture
def planned(monkeypatch):
    """The configs of the jobs, which do not run."""
    configs = {}
    monkeypatch.setattr(launchers, "present_gpus", lambda: 0)  # so they stay in this process

    def note(job):
        configs[job.folder.name] = job.config

    monkeypatch.setattr(sweep, "run_in_multirun", note)
    return configs


@pytest.mark.exhaustive
def test_every_sweep_plans_its_rows_and_a_shared_name_is_one_run(cli, planned):
    trained = ",".join(name for name in built_in() if name != "pretrained")  # it fetches models
    cli("-m", f"sweep={trained}", "seed=1", "logger=csv", "size=small", *FEW, "out=all")
    record = read_record(Path("all"))
    rows = [row for started in record.sweeps.values() for row in started.sweep.rows.items()]
    assert len(set(rows)) == len(dict(rows)) == len(planned)
    betas = {
        row: [planned[f"{row}-seed1"][key] for key in ("beta_clip", "beta_rise_epochs")]
        for row in ("elbo", "anneal", "anneal_clip")
    }
    assert betas == {"elbo": [1, 0], "anneal": [1, 1], "anneal_clip": [0.2, 1]}
    assert cells("all")["Sub-GC (S)", "CIDEr"]["published"] == "61.9"
    assert all(started.sweep.seeds == [1, 2, 3, 4, 5] for started in record.sweeps.values())


def test_a_setting_reaches_the_rows_that_read_it(cli, planned, no_report):
    rows = "rows=soft_attention,one_sample,exact"
    cli("-m", "sweep=cvae_estimators", rows, "seed=7", "logger=csv", *FEW, "+beta_clip=0.3")
    betas = {name: config.get("beta_clip") for name, config in planned.items()}
    assert betas == {"soft_attention-seed7": None, "one_sample-seed7": 0.3, "exact-seed7": 0.3}


def test_a_row_is_asked_for_the_extra_scores_of_every_table_in_its_folder(cli, planned, no_report):
    def asked(name, rows, metric, *more):
        table = (
            f"{{title: T, columns: {{A: cider}}, lines: [{{label: L, metrics: {{A: {metric}}}}}]}}"
        )
        Path(f"{name}.yaml").write_text(f"rows: {rows}\ntables: [{table}]")
        planned.clear()
        cli("-m", f"sweep={name}.yaml", "seed=1", "logger=csv", *FEW, "out=both", *more)
        return {folder: config["extra_scores"] for folder, config in planned.items()}

    assert asked("first", "{a: model=butd}", "refined/box_acc") == {"a-seed1": ["refined"]}
    rows = "{a: model=butd, b: 'model=gvd extra_scores=[box_prior]'}"
    assert asked("second", rows, "favoured/cider") == {
        "a-seed1": ["refined", "favoured"],
        "b-seed1": ["box_prior", "favoured"],
    }
    assert asked("first", "{a: model=butd}", "mnno", "extra_scores=[]") == {"a-seed1": []}


def test_each_scenario_runs_on_its_own_corpus(cli, corpus, planned):
    write_demo_corpus(Path("other, é.h5"), {"train": 2, "val": 1})
    corpora = (f"corpora.cnn_ssd={corpus}", "corpora.ground_truth=other, é.h5")
    cli("-m", "sweep=updown_scores", "rows=both,one_hot", "seed=1", "logger=csv", *corpora)
    assert {name: config["data"]["path"] for name, config in planned.items()} == {
        "cnn_ssd-both-seed1": str(corpus),
        "ground_truth-both-seed1": "other, é.h5",
        "cnn_ssd-one_hot-seed1": str(corpus),
    }
    unrun = cells("runs/updown")["Bottom-Up+SSD: Up-Down", "CIDEr"]
    assert (unrun["runs"], unrun["published"]) == ("not run", "70.5")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("sweep=cvae_main", "Add -m"),
        ("-m sweep=cvae_man", "Did you mean sweep=cvae_main"),
        ("-m sweep=beta_clip rows=beta_02", "Did you mean beta_0.2"),
        ("-m sweep=beta_clip rows=beta_1 seed=1 beta_clp=1", "nearest valid key is beta_clip"),
        ("-m sweep=beta_clip rows=beta_1 seed=-1", "out of range"),
        ("-m sweep=beta_clip rows=beta_1 beta_clip=0.3", "the same run as row beta_0.1"),
        ("-m sweep=beta_clip rows=glob(*)", "lists no values"),
        ("-m sweep=beta_clip model=gvd", "rows set model="),
        ("-m sweep=beta_clip optim.lr=0.1,0.2", "several values"),
        ("-m sweep=beta_clip corpora.cnn_ssd=x.h5", "takes one corpus"),
        ("-m sweep=beta_clip rows=beta_1 seed=1 data=corpus data.path=x.h5", "x.h5: no such file"),
        ("-m sweep=mine.yaml", "mine.yaml: no such file"),
        ("task=report runs=.", "holds no run folders"),
        ("task=dashboard", "wandb login"),
    ],
)
def test_refused_before_any_work(arguments, message, cli):
    assert message in cli.refuses(*arguments.split())
    assert list(Path().iterdir()) == []


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("rows: {a: model=gvd\n", "line 2: not valid YAML"),
        ("rows: {a: model=gvd}\nseed: [1]", "at seed"),
        ("rows: {../a: model=gvd}", "at rows.../a"),
        ("rows: {a: model=gvd, a: model=dpa}", "a stands twice"),
        ("rows: {a: model=gvd modl.dropout=0}", "row a: Nothing reads modl.dropout"),
        ("rows: {a: model=gvd optim.lr=0}", "row a: optim.lr=0 is out of range"),
        ("rows: {a: model=gvd}\ngallery: [{label: x, row: b, alignment: y}]", "b is not among"),
    ],
)
def test_a_faulty_sweep_file_is_explained(text, message, cli):
    Path("mine.yaml").write_text(text)
    assert message in cli.refuses("-m", "sweep=mine.yaml")


def test_rows_that_could_not_be_compared_are_refused_before_they_train(cli):
    Path("mine.yaml").write_text("rows: {a: data.test_images=2, b: data.test_images=3}")
    assert "other images" in cli.refuses("-m", "sweep=mine.yaml", "seed=1", *FEW[:2])
    assert not Path("runs").exists()


@pytest.mark.exhaustive
def test_a_sweep_outlives_a_failure_then_finishes_only_what_is_left(cli, corpus, monkeypatch):
    run = ("-m", "sweep=cvae_objectives", "rows=elbo,soft_attention", *on(corpus), SABOTAGE)
    run += ("trainer.max_epochs=2", "evaluate_on=[val]", "out=my runs, é")
    with monkeypatch.context() as patch:
        patch.setenv("SABOTAGE", "NAN:5")
        patch.setenv("SABOTAGE_ONLY", "soft_attention-seed1")
        assert "1 of the runs failed (soft_attention-seed1)" in cli.refuses(*run, "seed=1,2")
    assert cells("my runs, é")["CE (λ = 0)", "Prior"]["runs"] == "1 of 2 (1 failed)"
    assert "not finite at step 5" in Path("my runs, é/report.html").read_text()

    output = cli(*run, "seed=1")
    assert (output.count("Finished already"), output.count("Resuming")) == (1, 1)
    found = cells("my runs, é")
    assert found["CE (λ = 0)", "Prior"]["runs"] == "2"
    scores = [read(f"my runs, é/elbo-seed{s}/metrics.json")["val/box_acc/prior"] for s in (1, 2)]
    assert float(found["ELBO (λ = 1, β = 1)", "Prior"]["mean"]) == pytest.approx(sum(scores) / 2)
    assert found["ELBO (λ = 1, β = 1)", "Prior"]["published_on_other_data"] == "True"
    assert found["Training-free: largest region", "Prior"]["mean"]

    before = Path("my runs, é/sweeps.json").read_bytes()
    assert "optim.lr was 0.003" in cli.refuses(*run, "seed=1,3", "optim.lr=0.1")
    assert Path("my runs, é/sweeps.json").read_bytes() == before


@pytest.mark.exhaustive
def test_joblib_runs_a_sweeps_jobs_side_by_side(corpus, tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONIOENCODING", "ascii")  # the printed table holds ± and ρ
    chosen = ("-m", "sweep=updown_structure", "rows=both", "seed=1,2", f"out={tmp_path}")
    result = run_process(*chosen, "hydra/launcher=joblib", "hydra.launcher.n_jobs=2", *on(corpus))
    assert result.returncode == 0, result.stderr
    assert cells(tmp_path)["'+ L_C + L_P (published: CNN+SSD)", "mNNO"]["runs"] == "2"


@pytest.mark.exhaustive
def test_submitit_requeues_a_job_that_is_preempted(corpus, tmp_path, monkeypatch):
    monkeypatch.setenv("SABOTAGE", "SIGUSR2:1")
    chosen = ("-m", "sweep=updown_structure", "rows=both", "seed=1", f"out={tmp_path}")
    result = run_process(*chosen, "hydra/launcher=submitit_local", *on(corpus), SABOTAGE, cwd=ROOT)
    assert result.returncode == 0, result.stderr
    log = "".join(path.read_text() for path in tmp_path.glob(".submitit/*/*.err"))
    assert "Saved after step 1" in log
    assert "Resuming" in log
    assert cells(tmp_path)["both", "Updates at the stop"]["mean"] == "2.0"
