"""The commands and Python examples of the README and docs/ run, and the names they show exist.

A page is followed from top to bottom in a folder of tiny files that have the names it uses. Each
command gets further arguments that make it small, and keeps its own.
"""

import contextlib
import pkgutil
import re
import runpy
import shlex
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path
from string import Template

import pytest
import transformers
import yaml
from markdown_it import MarkdownIt

import groundtell
import groundtell.settings
from tests import stand_ins
from tests.conftest import call_main
from tests.support import BRIEF, NO_JAVA, ROOT, TINY_CHECK, run_process

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
PLACEHOLDERS = {"sweep=NAME": "sweep=cvae_main", "task=NAME": "task=caption"}
# What cannot be had here, and the refusal that a command then ends with.
OUT_OF_REACH = {"task=dashboard": "wandb login", "hydra/launcher=submitit_slurm": "sbatch"}

TRAIN = [*BRIEF, "size=tiny"]
WORKLOAD = ("images=2", "regions=4", "feature_size=8", "vocabulary=30")
SMALL = {
    "train": TRAIN,
    "evaluate": [*NO_JAVA, "callbacks.structure.maps=false", "callbacks.gallery.images=0"],
    "score": NO_JAVA,
    "report": ["logger=csv", "resamples=100"],
    "check": [*TINY_CHECK, "check.device=cpu", "check.models=[updown]", "check.parts=[bfloat16]"],
    "bench": ["size=tiny", "bench.parts=[updown]", "bench.measures=[step]", "bench.repeats=1"]
    + [f"bench.updown.workload.{size}" for size in WORKLOAD],
}
SMALL_DEMO = ["data.train_images=8", "data.val_images=3", "data.test_images=3"]

PREPARE = ["task=prepare", "captions=captions.csv", "annotations=boxes.csv", "splits=splits"]
PREPARE += ["images=photos", "classes=classes.txt", "min_count=1"]
# What a page takes for granted, with the command that makes it.
RESULTS = {
    "corpus.h5": [*PREPARE, "extractor.resolution=96"],
    "run": [*TRAIN, "data=corpus", "data.path=corpus.h5"],
    "from_features.h5": [*PREPARE, "features=regions.h5"],
    "run_on_features": [*TRAIN, "data=corpus", "data.path=from_features.h5"],
}
COPIES = dict.fromkeys(["run1", "run2", "run3"], "run")
COPIES |= dict.fromkeys(["mine.h5", "other.h5"], "corpus.h5")


def examples(page):
    """Each code block and inline command as its language, its text and the prose before it."""
    prose = ""
    for token in MarkdownIt().parse(page.read_text("utf-8")):
        if token.type == "fence":
            yield token.info, token.content, prose
        elif token.type == "inline":
            prose = token.content
            spans = (child.content for child in token.children if child.type == "code_inline")
            yield from (("bash", s, "") for s in spans if re.match(r"(groundtell|pip) \S", s))


def shell_commands(block):
    variables = {}
    for line in re.split(r"\n| && ", block.replace("\\\n", " ")):
        line = Template(line).safe_substitute(variables)
        words = shlex.split(line, comments=True)
        if len(words) == 1 and re.match(r"[A-Z]+=", words[0]):
            variables.update([words[0].split("=", 1)])
        elif words:
            yield line, words


def keys_of(arguments):
    return dict(a.lstrip("+").split("=", 1) for a in arguments if "=" in a)


def few_trials(text):
    return re.sub(r"(n_trials(?:=|: ))\d+", r"\g<1>2", text)


def shrunk(arguments):
    arguments = [PLACEHOLDERS.get(argument, argument) for argument in arguments]
    given = keys_of(arguments)
    if "extractor.projection" in given:  # this one is about a model without an extractor
        arguments = [a.replace("checkpoint=run", "checkpoint=run_on_features") for a in arguments]
    if "--help" in arguments or "from_config" in given:
        return arguments
    task = given.get("task", "train")
    added = [*SMALL.get(task, ())]
    if task == "train" and given.get("data", "demo") == "demo":
        added += SMALL_DEMO
    if not given.get("sweep", ".yaml").endswith(".yaml"):
        files = (ROOT / f"sweeps/{name}.yaml" for name in given["sweep"].split(","))
        first_rows = {next(iter(yaml.safe_load(file.read_text("utf-8"))["rows"])) for file in files}
        added += ["seed=1", f"rows={','.join(sorted(first_rows))}"]
    return [*map(few_trials, arguments), *(a for a in added if a.partition("=")[0] not in given)]


class Reader:
    """Follows a page in the current folder. `shared` keeps the results that pages assume."""

    def __init__(self, cli, monkeypatch, shared):
        self.cli, self.monkeypatch, self.shared = cli, monkeypatch, shared
        self.variables = {"groundtell": groundtell, **vars(groundtell.settings)}
        self.unused_sweeps = set()

    def make(self, name):
        if not (self.shared / name).exists():
            for needed in RESULTS.keys() & keys_of(RESULTS[name]).values():
                self.make(needed)
            with contextlib.chdir(self.shared):
                assert call_main(*RESULTS[name], f"out={name}") == 0
        return self.shared / name

    def provide(self, text):
        for name in re.findall(r"[\w.]+", re.sub(r"\bout=\S+", "", text)):
            if (original := COPIES.get(name, name)) in RESULTS and not Path(name).exists():
                made = self.make(original)
                (shutil.copytree if made.is_dir() else shutil.copy)(made, name)

    def groundtell(self, arguments):
        arguments = shrunk(arguments)
        self.provide(" ".join(arguments))
        self.unused_sweeps.discard(keys_of(arguments).get("sweep"))
        for argument in OUT_OF_REACH.keys() & arguments:
            with self.monkeypatch.context() as patch:
                patch.setenv("PATH", "")  # where there is a SLURM, no test may submit to it
                assert OUT_OF_REACH[argument] in self.cli.refuses(*arguments)
            return
        if "trainer.devices" in keys_of(arguments):  # Lightning starts the program again
            done = run_process(*arguments)
            assert done.returncode == 0, done.stderr
        else:
            self.cli(*arguments)

    def bash(self, block):
        for line, (program, *arguments) in shell_commands(block):
            match [Path(program).name, *arguments]:
                case ["groundtell", *arguments] | ["python", "run.py", *arguments]:
                    self.groundtell(arguments)
                case ["python", script, *arguments] if script.endswith(".py"):
                    self.provide(" ".join(arguments))
                    self.monkeypatch.setattr(sys, "argv", [script, *arguments])
                    runpy.run_path(str(ROOT / script), run_name="__main__")
                case ["pip", "install", *_]:
                    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
                    for extras in re.findall(r"\[(.*?)\]", line):
                        assert {*extras.split(",")} <= project["optional-dependencies"].keys()
                case ["jq", *_]:
                    if not shutil.which("jq"):
                        pytest.skip("the rest of the page needs jq")
                    subprocess.run(["bash", "-c", line], check=True)
                case ["python3" | "pytest" | "apt-get" | "slurm" | "run" | "ruff" | "mypy", *_]:
                    # These set up a machine or run these tests, so only their files are checked.
                    for path in re.findall(r"(?:tests|\.ci)/[\w/.]*", line):
                        assert (ROOT / path).exists()
                case _:
                    pytest.fail(f"Say here how to try this command: {line}")

    def python(self, block):
        self.provide(" ".join(re.findall(r'"(.*?)"', block)))
        exec(block, self.variables)

    def follow(self, page):
        found = list(examples(page))
        for language, block, prose in found:  # first, as the prose may give the command before it
            if language == "yaml" and (names := re.findall(r"[\w/]+\.yaml", prose)):
                Path(names[-1]).parent.mkdir(parents=True, exist_ok=True)
                Path(names[-1]).write_text(few_trials(block), "utf-8")
                if "rows" in yaml.safe_load(block):
                    self.unused_sweeps.add(names[-1])
        for language, block, _ in found:
            if language == "bash":
                self.bash(block)
            elif language == "python":
                self.python(block)
        for name in sorted(self.unused_sweeps):
            self.groundtell(["-m", f"sweep={name}", "seed=1"])


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    """One with the stand-in files alone, and a copy of it for the results that pages share."""
    root = tmp_path_factory.mktemp("docs")
    (root / "files").mkdir()
    with contextlib.chdir(root / "files"):
        stand_ins.write_data()
        stand_ins.write_pretrained(transformers)
    return root / "files", shutil.copytree(root / "files", root / "shared")


def has_code(page):
    return any(language in ("bash", "python") for language, *_ in examples(page))


@pytest.mark.parametrize(
    "page",
    [
        pytest.param(p, id=p.stem, marks=() if p.stem == "README" else pytest.mark.exhaustive)
        for p in filter(has_code, PAGES)
    ],
)
def test_a_pages_commands_and_examples_run(page, cli, folders, monkeypatch):
    files, shared = folders
    shutil.copytree(files, ".", dirs_exist_ok=True)
    monkeypatch.setenv("XDG_CACHE_HOME", str(shared / "cache"))
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.setattr(sys, "path", [*sys.path])  # --config-dir adds to it
    Reader(cli, monkeypatch, shared).follow(page)


def test_every_dotted_name_imports():
    text = "\n".join(page.read_text("utf-8") for page in PAGES)
    names = set(re.findall(r"(?<![\w/.])groundtell(?:\.\w+)+", text))
    assert "groundtell.load" in names
    for name in sorted(names):
        pkgutil.resolve_name(name)


def test_every_class_and_file_that_is_named_exists():
    text = "\n".join(page.read_text("utf-8") for page in PAGES)
    folders = "groundtell|callbacks|datamodules|lightning_modules|tasks|tests|examples|sweeps"
    paths = re.findall(rf"`((?:{folders})/[\w/.]*)`", text)
    assert [path for path in paths if "NAME" not in path and not (ROOT / path).exists()] == []
    source = "\n".join(
        file.read_text("utf-8")
        for part in folders.split("|")
        for file in ROOT.glob(f"{part}/**/*.py")
    )
    classes = set(re.findall(r"`([A-Z][a-z]\w*)[`.(\[]", text))
    assert "StepwiseCaptioner" in classes
    assert classes - set(re.findall(r"\w+", source)) == set()
