"""The wheel, used from a folder of the user's own."""

import csv
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from tests.support import ROOT, logged, read

# Each command has a process of its own, but they share the slow import of Lightning.
_FORKS = """
import json, os, runpy, sys, pytorch_lightning
statuses = []
for program, *arguments in json.loads(sys.argv[1]):
    if not os.fork():
        if program == "python":
            runpy.run_path(arguments[0], run_name="__main__")
        else:
            sys.argv = [program, *arguments]
            runpy.run_module(program, run_name="__main__")
        sys.exit()
    statuses.append(os.waitstatus_to_exitcode(os.wait()[1]))
print(statuses)
"""


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """The unpacked wheel. It is built from a copy, so that the checkout stays clean."""
    root = tmp_path_factory.mktemp("wheel")
    ignored = shutil.ignore_patterns(".*", "build", "runs", "wandb", "*.egg-info", "*.h5")
    shutil.copytree(ROOT, root / "source", symlinks=True, ignore=ignored)
    code = f"from setuptools import build_meta; build_meta.build_wheel({str(root)!r})"
    subprocess.run(
        [sys.executable, "-c", code], cwd=root / "source", check=True, capture_output=True
    )
    (wheel,) = root.glob("*.whl")
    zipfile.ZipFile(wheel).extractall(root / "site")
    return root / "site"


def groundtell_in(folder, site, *arguments):
    environment = {**os.environ, "PYTHONPATH": str(site), "OMP_NUM_THREADS": "1"}
    command = [sys.executable, *arguments]
    return subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)


def test_the_wheel_holds_every_module_config_and_template(installed):
    wanted = [
        Path(folder, name).relative_to(ROOT)
        for folder, _, names in os.walk(ROOT / "groundtell", followlinks=True)
        for name in names
        if not name.endswith(".pyc")
    ]
    assert Path("groundtell/conf/config.yaml") in wanted
    assert [path for path in wanted if not (installed / path).exists()] == []
    assert [path.name for path in installed.iterdir() if "dist-info" not in path.name] == [
        "groundtell"
    ]


@pytest.mark.exhaustive
def test_the_example_project_runs_as_its_readme_says_beside_folders_named_like_ours(
    installed, tmp_path
):
    project = shutil.copytree(ROOT / "examples/my_project", tmp_path / "project")
    for name in ("callbacks", "datamodules", "lightning_modules", "tasks"):
        (project / name).mkdir()
        (project / name / "__init__.py").write_text("raise RuntimeError('a folder of the user')")
    (block,) = re.findall(r"```bash\n(.*?)```", (project / "README.md").read_text("utf-8"), re.S)

    commands = [shlex.split(line) for line in block.replace("\\\n", "").splitlines()]
    # Figures take most of a small run's time, and the table needs no good models.
    plain = ["callbacks.structure.maps=false", "callbacks.gallery.images=0"]
    for command in commands:
        if "task=evaluate" in command or "--config-dir" in command:
            command += plain
        if "-m" in command:
            command += ["callbacks.gallery.curves=false", "trainer.limit_train_batches=1"]
    unasked = ["groundtell", "task=caption", "checkpoint=run"]
    # -P keeps the folder off the path, as the groundtell command does.
    result = groundtell_in(project, installed, "-P", "-c", _FORKS, json.dumps([*commands, unasked]))
    assert result.stdout.splitlines()[-1] == str([0] * len(commands) + [2]), result.stderr
    assert "imports=[mine.captioner]" in result.stderr.splitlines()[-1]
    scores = read(project / "run/metrics.json")
    assert scores["val/cider"] > 30
    assert read(project / "scored/metrics.json")["val/unsupported"] == scores["val/unsupported"]
    assert read(project / "captioned/captions.json")
    assert (project / "run/stages/likelihood/best.ckpt").is_file()
    assert logged(project / "run/stages/likelihood", "train/coverage")
    with (project / "table/report.csv").open(newline="", encoding="utf-8") as file:
        rows = [row for row in csv.DictReader(file) if row["metric"] == "unsupported"]
    assert [(row["line"], row["runs"]) for row in rows] == [
        ("with_coverage", "2"),
        ("without", "2"),
    ]
    assert "seeds alone" not in (project / "table/report.md").read_text("utf-8")


@pytest.mark.parametrize(
    ("arguments", "status"),
    [("--help", 0), ("beta_clp=1", 2), ("-m sweep=beta_clip optim.lr=0", 2)],
)
def test_help_and_config_errors_come_without_torch(arguments, status, installed, tmp_path):
    command = ("-X", "importtime", "-m", "groundtell", *arguments.split())
    result = groundtell_in(tmp_path, installed, *command)
    assert result.returncode == status
    assert re.search(r"\| +hydra$", result.stderr, re.M)
    assert not re.search(r"\| +torch$", result.stderr, re.M)
