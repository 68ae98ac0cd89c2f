import gc
import logging
import os
import sys
import tempfile
from typing import NamedTuple

import pytest
import torch
from hypothesis import settings

from groundtell.datamodules.demo.module import write_demo_corpus
from groundtell.tasks.cli import main
from groundtell.tasks.multirun import launching
from tests.support import QUICK, SHARED

settings.register_profile("seeded", derandomize=True, max_examples=40, deadline=None, database=None)
settings.load_profile("seeded")

os.environ["WANDB_MODE"] = "offline"
os.environ["WANDB_ERROR_REPORTING"] = "false"
_WANDB_STAGING = tempfile.TemporaryDirectory()
os.environ["WANDB_DATA_DIR"] = os.environ["WANDB_CACHE_DIR"] = _WANDB_STAGING.name
# The tensors are tiny, and idle threads would spin on the other worker's core.
os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"
torch.set_num_threads(1)


class Result(NamedTuple):
    code: int
    output: str


def call_main(*arguments):
    """The real command line, in this process, which saves importing torch each time."""
    before, sys.argv = sys.argv, ["groundtell", *map(str, arguments)]
    logging.getLogger("groundtell").handlers.clear()  # they hold an earlier test's stderr
    root = logging.getLogger()
    level, handlers = root.level, [*root.handlers]  # Hydra's --info changes them
    try:
        main()
    except SystemExit as exit:
        return exit.code
    finally:
        sys.argv, root.handlers = before, handlers
        root.setLevel(level)
        logging.getLogger("groundtell").handlers.clear()
        logging.getLogger("groundtell").propagate = True
    return 0


class CommandLine:
    def __init__(self, capsys):
        self.capsys = capsys

    def _run(self, arguments):
        self.capsys.readouterr()
        code = call_main(*arguments)
        return Result(code, "".join(self.capsys.readouterr()))

    def __call__(self, *arguments):
        """The output of a command that must succeed."""
        result = self._run(arguments)
        assert result.code == 0, result.output[-3000:]
        return result.output

    def refuses(self, *arguments):
        """The message of a command that must fail cleanly."""
        result = self._run(arguments)
        assert result.code == 2, result.output[-3000:]
        assert "Traceback" not in result.output
        return result.output.rpartition("Error: ")[2]


@pytest.fixture
def cli(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return CommandLine(capsys)


@pytest.fixture
def no_report(monkeypatch):
    """A sweep's report takes longer than its tiny runs, and has tests of its own."""
    monkeypatch.setattr(launching, "write_report", lambda **_: None)


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture(scope="session")
def shared():
    if not SHARED.is_dir():
        pytest.skip("the Entities subset is not beside the checkout")
    return SHARED


@pytest.fixture(scope="session")
def corpus(tmp_path_factory):
    path = tmp_path_factory.mktemp("corpus") / "demo.h5"
    write_demo_corpus(path, {"train": 33, "val": 9, "test": 7})
    return path


@pytest.fixture(scope="session")
def quick_run(tmp_path_factory):
    """The folder of a briefly trained GVD-CVAE."""
    folder = tmp_path_factory.mktemp("quick") / "run"
    assert (
        call_main(
            *QUICK,
            "trainer.max_epochs=2",
            "extra_scores=[box_prior,refined,structure,posterior]",
            "callbacks.gallery.images=2",
            "callbacks.gallery.curves=true",
            f"out={folder}",
        )
        == 0
    )
    return folder


def pytest_collection_finish():
    """Each job of a multirun collects garbage, and would walk all that the libraries hold."""
    gc.freeze()


def pytest_collection_modifyitems(items):
    """Files that start other processes take longest. Run last, they would leave a core idle."""
    items.sort(key=lambda item: "subprocess" not in vars(item.module))
