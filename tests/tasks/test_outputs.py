"""Whatever `out=` holds, no task changes a file that it did not write."""

import contextlib
import multiprocessing
import os
import re
import shutil
import sys
from pathlib import Path
from random import Random

import pytest
import yaml

from groundtell.datamodules.demo.module import write_demo_corpus
from tests import formats
from tests.conftest import call_main
from tests.support import NO_JAVA, TINY_CHECK, on, write

TRAIN = (*on("{inputs}/corpus.h5"), "model=butd", "evaluate_on=[val]")
MODEL = "checkpoint={inputs}/train"
WORKLOAD = ("images=2", "regions=4", "feature_size=8", "vocabulary=30")
COMMANDS = {
    "train": TRAIN,
    "evaluate": ("task=evaluate", MODEL, "callbacks.structure.maps=false", *NO_JAVA),
    "export": ("task=export", MODEL),
    "caption": ("task=caption", MODEL),
    "ground": ("task=ground", MODEL, "sentences={inputs}/sentences.json"),
    "score": (
        "task=score",
        "predictions={inputs}/train/captions_val.json",
        "references={inputs}/corpus.h5",
        *NO_JAVA,
    ),
    "report": ("task=report", "runs=[{inputs}/score]", "logger=csv", "resamples=100"),
    "prepare": (
        "task=prepare",
        "captions={inputs}/captions.csv",
        "features={inputs}/features.h5",
        "splits={inputs}/splits",
        "min_count=1",
    ),
    "check": (*TINY_CHECK, "check.device=cpu", "check.models=[updown]", "check.parts=[]"),
    "bench": (
        *("task=bench", "size=tiny", "bench.parts=[updown]", "bench.measures=[step]"),
        *("bench.repeats=1", "bench.trace=true"),
        *(f"bench.updown.workload.{size}" for size in WORKLOAD),
    ),
    "multirun": ("-m", *TRAIN, "seed=1"),
    "sweep": ("-m", "sweep={inputs}/table.yaml", *(a for a in TRAIN if a != "model=butd")),
}
SLOW = {"check", "bench", "multirun", "sweep"}
TASKS = [pytest.param(t, marks=pytest.mark.exhaustive) if t in SLOW else t for t in COMMANDS]

UNRELATED = ["notes.txt", "paper/table.tex", ".hidden", "captions_mine.json", "figures/mine.png"]
UNRELATED += ["details/mine.json", "drawn.txt", "mine.ckpt", ".notes.txt.1.partial"]
# Beside the names that the commands above write, those of other settings and earlier releases.
TEMPTING = [".lock", ".unfinished", "wandb_id", "wandb/debug.log", "captions.csv", "README.md"]
TEMPTING += ["metrics.json", "config.yaml", "model.safetensors", "multirun.yaml", "sweeps.json"]
TEMPTING += ["failures/a-seed1.txt", "figures/curves.png", "logs/version_0/metrics.csv"]
TEMPTING += ["optimization_results.yaml", "per_class.json", "details/trials_test.npz"]
TEMPTING += ["stages/likelihood/best.ckpt", "evaluations/1/metrics.json", "corpus.h5.cache/a.npz"]
# A sweep writes its report as task=report does, so each may replace the other's.
SHARE_FILES = {"report", "sweep", "multirun"}


def command(task, inputs, out):
    out = f"{out}/corpus.h5" if task == "prepare" else out
    return [*(argument.format(inputs=inputs) for argument in COMMANDS[task]), f"out={out}"]


def contents(folder):
    """Everything in it but groundtell's lists and locks."""

    def content(path):
        return os.readlink(path) if path.is_symlink() else path.is_file() and path.read_bytes()

    paths = (path for path in sorted(Path(folder).rglob("*")) if ".groundtell" not in path.parts)
    return {path.relative_to(folder).as_posix(): content(path) for path in paths}


def files_in(folder):
    return [name for name, content in contents(folder).items() if isinstance(content, bytes)]


class Outputs:
    """The inputs, and each task's output of them, made when it is first needed."""

    def __init__(self, inputs):
        self.inputs = inputs
        write_demo_corpus(inputs / "corpus.h5", {"train": 4, "val": 2, "test": 2})
        write(inputs / "sentences.json", [{"image_id": "test0", "caption": "a dog"}])
        (inputs / "table.yaml").write_text("seeds: [1]\nrows: {a: model=butd}")
        with contextlib.chdir(inputs):
            formats.table(), formats.hdf5(), formats.splits()
        self["train"], self["score"]

    def __getitem__(self, task):
        if not (folder := self.inputs / task).exists():
            assert call_main(*command(task, self.inputs, folder)) == 0
        return folder


@pytest.fixture(scope="module")
def outputs(tmp_path_factory):
    return Outputs(tmp_path_factory.mktemp("inputs"))


def put(name, kind):
    """Puts something of the user's at `name` in out/, unless something is there already."""
    path, target = Path("out", name), Path("elsewhere", name.replace("/", "_")).absolute()
    if kind.endswith("for its folder") and "/" in name:
        path = path.parent
    with contextlib.suppress(FileExistsError, NotADirectoryError):
        path.parent.mkdir(parents=True, exist_ok=True)
        if kind == "folder":
            path.mkdir()
            (path / "inside.txt").write_text("mine")
        elif kind == "link for its folder":
            target.mkdir()
            (target / Path(name).name).write_text("mine")
            path.symlink_to(target)
        elif kind == "broken link":
            path.symlink_to(target)
        elif kind == "link":
            path.symlink_to(target)
            target.write_text("mine")
        else:
            with path.open("x") as file:
                file.write({"file": "mine", "json": '{"mine": 1}'}.get(kind, ""))


KINDS = ["file", "json", "empty file", "folder", "link", "broken link"]
KINDS += ["file for its folder", "link for its folder"]


def try_command(cli, arguments, replaceable=()):
    """Runs it, and asserts that it changed nothing but `replaceable`, or nothing at all."""
    before = contents(".")
    code, output = cli._run(arguments)
    after = contents(".")
    assert code in (0, 2) and "Traceback" not in output, output
    if code == 2:
        # A plain multirun refuses job by job, and records that job as failed.
        if "of the runs failed" not in output or any("sweep=" in a for a in arguments):
            assert after == before, f"It was refused only after some work: {output}"
        assert re.search(r"\bout\b", output.rpartition("Error: ")[2]), "It names no place."
    changed = [name for name in before if after.get(name) != before[name]]
    assert [name for name in changed if name.removeprefix("out/") not in replaceable] == []
    return code


@contextlib.contextmanager
def fresh_folder(name):
    Path(name, "elsewhere").mkdir(parents=True)
    with contextlib.chdir(name):
        yield


@pytest.mark.parametrize("task", TASKS)
def test_unrelated_files_neither_stop_a_task_nor_are_changed(task, cli, outputs):
    for name in UNRELATED:
        put(name, "file")
    assert try_command(cli, command(task, outputs.inputs, "out")) == 0
    assert set(files_in("out")) == {*UNRELATED, *files_in(outputs[task])}


@pytest.mark.parametrize("task", TASKS)
def test_any_folder_of_other_files_is_unchanged(task, cli, outputs):
    """FOLDERS=100 in the environment tries that many for each task."""
    written = files_in(outputs[task])
    others = [t for t in COMMANDS if t != task and t not in SLOW and {t, task} - SHARE_FILES]
    for seed in range(int(os.environ.get("FOLDERS", 2 if task in SLOW else 5))):
        random, replaceable = Random(f"{task} {seed}"), []
        is_harmless = seed % 5 == 0  # so that refusing everything does not pass
        with fresh_folder(f"seed{seed}"):
            start = random.choice(["nothing", "nothing", "another task's", "its own"])
            if is_harmless or start == "its own":
                shutil.copytree(outputs[task], "out")
                replaceable = [*contents("out")]
                # Checkpoints, corpora and configs are known by their names alone.
                texts = [n for n in written if not re.search(r"\.(ckpt|h5)$|config.yaml", n)]
                if texts and not is_harmless:
                    replaceable.remove(edited := random.choice(texts))
                    with Path("out", edited).open("ab") as file:
                        file.write(b"\n")
            elif start == "another task's":
                shutil.copytree(outputs[random.choice(others)], "out")
            for _ in range(random.randint(start == "nothing", 3)):
                names = random.choice([written, written, TEMPTING, UNRELATED])
                put(random.choice(UNRELATED if is_harmless else names), random.choice(KINDS))
            status = try_command(cli, command(task, outputs.inputs, "out"), replaceable)
            assert status == 0 or not is_harmless


@pytest.mark.exhaustive
@pytest.mark.parametrize("task", COMMANDS)
def test_a_users_file_under_any_name_that_a_task_writes_is_unchanged(task, cli, outputs):
    # Each file at the top, and one of each folder.
    names = {name.partition("/")[0]: name for name in files_in(outputs[task])}
    for number, name in enumerate(names.values()):
        with fresh_folder(str(number)):
            put(name, "json")
            try_command(cli, command(task, outputs.inputs, "out"))


@pytest.mark.parametrize("task", TASKS)
def test_a_file_as_the_folder_is_refused(task, cli, outputs):
    Path("out").write_text("mine")
    assert try_command(cli, command(task, outputs.inputs, "out")) == 2


@pytest.mark.filterwarnings("ignore:.*use of fork:DeprecationWarning")
def test_of_two_evaluations_at_once_one_is_refused_and_the_others_scores_stay(cli, outputs):
    forks, arguments = (
        multiprocessing.get_context("fork"),
        command("evaluate", outputs.inputs, "out"),
    )
    together = forks.Barrier(2)

    def evaluate(beams):
        together.wait()
        sys.exit(call_main(*arguments, f"beam_size={beams}"))

    processes = {beams: forks.Process(target=evaluate, args=[beams]) for beams in (2, 3)}
    for process in processes.values():
        process.start()
    for process in processes.values():
        process.join()
    by_status = {process.exitcode: beams for beams, process in processes.items()}
    assert by_status.keys() == {0, 2}
    assert yaml.safe_load(Path("out/config.yaml").read_text())["beam_size"] == by_status[0]
    cli(*command("evaluate", outputs.inputs, "alone"), f"beam_size={by_status[0]}")
    assert Path("out/metrics.json").read_text() == Path("alone/metrics.json").read_text()
