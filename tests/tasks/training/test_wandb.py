"""What runs and sweeps leave for W&B, offline."""

import json
import re
from pathlib import Path

import pytest
import yaml
from wandb.sdk.launch.sweeps.utils import create_sweep_command_args

from groundtell.tasks import dashboard
from groundtell.tasks.training.loggers import start_wandb, wandb_identity
from tests.support import QUICK, ROOT, on, read
from tests.wandb_files import read_offline_run


def test_wandb_writes_into_its_folder_after_a_change_of_working_folder(tmp_path, monkeypatch):
    for name in ("first", "second"):
        (tmp_path / name / "runs").mkdir(parents=True)
        monkeypatch.chdir(tmp_path / name)
        start_wandb({"logger": {"mode": "offline", "group": name}}, Path("runs")).finish()
        assert read_offline_run("runs").group == name


@pytest.mark.exhaustive
def test_the_offline_files_hold_what_the_dashboard_reads(cli, corpus):
    Path("mine.yaml").write_text("rows: {a: losses=cluster_perceptual, b: model=gvd_cvae_plus}")
    settings = [a for a in on(corpus) if a != "logger=csv"]
    cli("-m", "sweep=mine.yaml", "seed=1", *settings, "callbacks.gallery.images=2", "out=runs")
    first, second, table = (read_offline_run(f"runs/{name}") for name in ("a-seed1", "b-seed1", ""))
    assert [(run.group, run.job_type) for run in (first, second, table)] == [
        ("mine", "a"),
        ("mine", "b"),
        ("mine", "table"),
    ]
    assert first.config["losses.terms.cluster.margin"] == 0.5
    assert first.summary["val/cider"] == read("runs/a-seed1/metrics.json")["val/cider"]

    panels = [p for section in dashboard.workspace("e", "p").sections for p in section.panels]
    assert len(panels) == 9
    for panel in panels:
        for key in panel.y:
            assert any({key, panel.x} <= row.keys() for row in first.history + second.history), key

    (rows,) = table.files.glob("media/table/table*.json")
    assert "Training-free: label match" in json.dumps(read(rows))
    (captions,) = map(json.loads, first.artifact_texts("captions.table"))
    (entry, _), (row, _) = read("runs/a-seed1/details/gallery_test.json"), captions["data"]
    word = next(word for word in entry["given"]["posterior"] if word["groundable"])
    box = row[captions["columns"].index("given")]["boxes"]["posterior"][0]
    assert box["box_caption"] == word["word"]
    padded_height = max(entry["size"][1], entry["size"][0] * 3 / 4)
    assert box["position"]["maxY"] == pytest.approx(word["box"][3] / padded_height)


def test_attempts_share_a_run_online_and_a_group_offline(tmp_path):
    first, again, offline = (
        wandb_identity(tmp_path, m, None) for m in ("online", "online", "offline")
    )
    assert first == again
    assert first["resume"] == "allow"
    assert offline == {"group": first["group"]}
    assert wandb_identity(tmp_path / "other", "online", None)["id"] != first["id"]


def test_a_wandb_agents_command_runs_as_the_docs_write_it(cli, corpus, monkeypatch):
    (text,) = re.findall(
        r"```yaml\n(method.*?)```", (ROOT / "docs/sweeps.md").read_text("utf-8"), re.S
    )
    search = yaml.safe_load(text)
    drawn = {
        name: {"value": s.get("min") or s["values"][0]} for name, s in search["parameters"].items()
    }
    given = create_sweep_command_args({"args": drawn})["args_no_hyphens"]
    program, *fixed, place = search["command"]
    assert (program, place) == ("groundtell", "${args_no_hyphens}")
    cli(*fixed, *given, *(a for a in on(corpus) if a != "logger=csv"), "out=run")
    summary = read_offline_run("run").summary
    assert summary[search["metric"]["name"]] == read("run/metrics.json")["val/cider"]
    assert "test/cider" not in summary
    media = read_offline_run("run").files / "media"
    assert len(list(media.glob("images/val/samples*"))) == 3
    assert all("box_data" in read(path) for path in media.glob("metadata/boxes2D/val/samples*"))
    monkeypatch.setenv("WANDB_SWEEP_ID", "abc")
    assert "id" not in wandb_identity(Path("run"), "online", None)


def test_a_tag_is_text_and_one_that_wandb_refuses_is_explained(cli):
    run = [a for a in QUICK if a != "logger=csv"] + ["evaluate_on=[]"]
    assert "1 to 64 characters" in cli.refuses(*run, f"logger.tags=[{'x' * 65}]")
    cli(*run, "logger.tags=[2024,a]", "out=run")
    assert sorted(read_offline_run("run").tags) == ["2024", "a"]
