"""A run on a cluster's node."""

import os
import re

from tests.support import on, run_process
from tests.wandb_files import read_offline_run


def test_a_run_finishes_where_nothing_can_be_written_under_home(corpus, tmp_path):
    (home := tmp_path / "home").touch()  # even root can make nothing below a file
    elsewhere = ("WANDB_DATA_DIR", "WANDB_CACHE_DIR", "XDG_", "MPLCONFIGDIR", "HF_HOME")
    variables = {key: value for key, value in os.environ.items() if not key.startswith(elsewhere)}
    run = [a for a in on(corpus) if a != "logger=csv"] + ["model=butd", "evaluate_on=[val]"]
    run += ["callbacks.gallery.images=2", f"out={tmp_path / 'run'}"]
    result = run_process(*run, env=variables | {"HOME": str(home)})
    assert result.returncode == 0 and not re.search("Traceback|INFO", result.stderr), result.stderr
    assert not (tmp_path / "run/.unfinished").exists()
    assert read_offline_run(tmp_path / "run").artifact_texts("captions.table")
