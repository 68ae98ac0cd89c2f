"""Times what follows a run's last epoch, beside another checkout's."""

import time
from pathlib import Path

from groundtell.tasks.bench.commands import in_turns, run_python
from groundtell.tasks.cli.arguments import quoted

_RUN = ("model=gvd_cvae", "trainer.max_epochs=1", "trainer.accelerator=cpu", "logger=csv")
_REMEDY = "Give a checkout of groundtell as baseline=, and a bench.corpus that it can open."


def bench_final_scoring(
    folder: Path, corpus: Path | None, repeats: int, baseline: Path | None
) -> dict[str, float]:
    """Seconds from a run's last checkpoint to its exit: both splits' scores, and the report. The
    checkouts take turns, on the demo set unless there is a corpus."""
    data = ["data=corpus", f"data.path={quoted(str(corpus.resolve()))}"] if corpus else []

    def timed(checkout: Path, name: str, turn: int) -> float:
        out = f"{name}{turn}"  # a finished run would not be trained again
        command = ["-m", "groundtell", *_RUN, *data, "scoring.spice=never", f"out={out}"]
        run_python(checkout, folder, command, _REMEDY)
        return time.time() - max(path.stat().st_mtime for path in (folder / out).glob("*.ckpt"))

    return in_turns("final_scoring", timed, repeats, baseline)
