"""The benchmark of task=prepare: on features of a paper's size, and on many small images."""

import contextlib
import io
import json
import time
from dataclasses import replace
from pathlib import Path

import h5py
import numpy as np
import torch

from groundtell.bench.measuring import peak_megabytes
from groundtell.bench.workload import Workload
from groundtell.datamodules.corpus import Corpus
from groundtell.datamodules.random_corpus import write_random_downloads
from groundtell.tasks import prepare
from groundtell.tasks.bench.commands import run_python

_SMALL = {"regions": 4, "feature_size": 8}
# Another checkout's task=prepare, timed as ours is: without its imports.
_TIMED = """
import time
import groundtell.tasks.prepare
from groundtell.tasks.cli import main
start = time.process_time()
main()
print(time.process_time() - start)
"""


def _settings(captions: Path, features: Path, out: Path) -> prepare.Settings:
    return prepare.Settings(
        captions=str(captions), features=str(features), out=str(out), min_count=1
    )


def bench_prepare(folder: Path, workload: Workload, images: int) -> dict[str, float]:
    """Beside a plain copy, which splits at spaces and checks nothing."""
    captions, features = write_random_downloads(folder, workload, images)
    settings = _settings(captions, features, folder / "prepared.h5")
    with peak_megabytes(torch.device("cpu")) as peak, contextlib.redirect_stdout(io.StringIO()):
        start = time.perf_counter()
        prepare.run(settings)
        seconds, megabytes = time.perf_counter() - start, peak()

    start, ids = time.perf_counter(), dict[str, int]()
    entries = json.loads(captions.read_text())["annotations"]
    with h5py.File(features) as source, h5py.File(folder / "copy.h5", "w") as copy:
        copy["words"] = [ids.setdefault(w, len(ids)) for e in entries for w in e["caption"].split()]
        stored = copy.create_dataset("features", source["features"].shape, np.float16)
        for image in range(images):
            stored[image] = source["features"][image].astype(np.float16)
    plain = time.perf_counter() - start
    return {
        "captions_per_second/prepare/copy": len(entries) / plain,
        "captions_per_second/prepare/task": len(entries) / seconds,
        "peak_mb/prepare/task": megabytes,
        "speedup/prepare": plain / seconds,
    }


def bench_small_images(
    folder: Path, workload: Workload, images: int, baseline: Path | None
) -> dict[str, float]:
    """CPU seconds where the cost per image is all there is, beside those of another checkout."""
    captions, features = write_random_downloads(folder, replace(workload, **_SMALL), images)
    settings = _settings(captions, features, folder / "small.h5")
    start = time.process_time()
    with contextlib.redirect_stdout(io.StringIO()):
        prepare.run(settings)
    seconds = time.process_time() - start
    found = {"cpu_seconds/prepare/small": seconds}
    if baseline is None:
        return found

    names = [f"captions={captions.name}", f"features={features.name}", "out=baseline.h5"]
    command = ["-c", _TIMED, "task=prepare", "min_count=1", *names]
    printed = run_python(baseline, folder, command, "Give a checkout of groundtell as baseline=.")
    slow = float(printed.split()[-1])
    same = Corpus(folder / "baseline.h5").fingerprint == Corpus(folder / "small.h5").fingerprint
    return found | {
        "cpu_seconds/prepare/small_baseline": slow,
        "speedup/prepare_small": slow / seconds,
        "same_corpus/prepare_small": float(same),
    }
