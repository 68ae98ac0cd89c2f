"""Times what follows a run's last epoch, beside another checkout's."""

import time
from pathlib import Path
from statistics import median

from groundtell.tasks.bench.commands import OWN_CHECKOUT, run_python
from groundtell.tasks.cli.arguments import quoted

_RUN = ("model=gvd_cvae", "trainer.max_epochs=1", "trainer.accelerator=cpu", "logger=csv")
_REMEDY = "Give a checkout of groundtell as baseline=, and a bench.corpus that it can open."


def bench_final_scoring(
    folder: Path, corpus: Path | None, repeats: int, baseline: Path | None
) -> dict[str, float]:
    """Seconds from a run's last checkpoint to its exit: both splits' scores, and the report. The
    checkouts take turns, on the demo set unless there is a corpus."""
    data = ["data=corpus", f"data.path={quoted(str(corpus.resolve()))}"] if corpus else []
    checkouts = {"": OWN_CHECKOUT} | ({"_baseline": baseline} if baseline else {})
    seconds: dict[str, list[float]] = {end: [] for end in checkouts}
    for turn in range(repeats):
        for end, checkout in checkouts.items():
            out = f"final{end}{turn}"
            command = ["-m", "groundtell", *_RUN, *data, "scoring.spice=never", f"out={out}"]
            run_python(checkout, folder, command, _REMEDY)
            saved = max(path.stat().st_mtime for path in (folder / out).glob("*.ckpt"))
            seconds[end].append(time.time() - saved)
    found = {f"seconds/final_scoring{end}": median(own) for end, own in seconds.items()}
    if baseline:
        found["speedup/final_scoring"] = median(seconds["_baseline"]) / median(seconds[""])
    return found
