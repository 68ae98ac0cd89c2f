"""The benchmark of a final evaluation: how its memory grows with the number of images."""

import os
import subprocess
import sys
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

import groundtell
from groundtell.bench.workload import Workload
from groundtell.datamodules.corpus import Corpus
from groundtell.datamodules.random_corpus import write_random_corpus
from groundtell.errors import InputError
from groundtell.networks.gvd_cvae import GvdCvae
from groundtell.storage import checkpoint

_GROWTH, _TRAINING_IMAGES = 10, 100
_MEASURED = """
import time
from groundtell.bench.measuring import process_peak_megabytes
from groundtell.tasks.cli import main
main()
print(process_peak_megabytes(), time.process_time())
"""
_ARGUMENTS = (
    "task=evaluate",
    "checkpoint=random.ckpt",
    "data.resident=false",
    "data.workers=0",
    "trainer.accelerator=cpu",
    "scoring.meteor=never",
    "scoring.spice=never",
)


def bench_evaluation(
    folder: Path, workload: Workload, sizes: Mapping[str, Any], images: int
) -> dict[str, float]:
    """All of task=evaluate on `images` and on ten times as many, each in a process of its own."""
    found: dict[str, float] = {}
    for name, count in {"small": images, "large": _GROWTH * images}.items():
        _write_inputs(folder, workload, sizes, count)
        megabytes, seconds = _evaluate(
            folder, f"out={name}", f"data.eval_batch_images={workload.images}"
        )
        found |= {
            f"images/evaluation/{name}": count,
            f"process_mb/evaluation/{name}": megabytes,
            f"cpu_seconds/evaluation/{name}": seconds,
        }
    growth = found["process_mb/evaluation/large"] - found["process_mb/evaluation/small"]
    return found | {"growth_mb/evaluation": growth}


def _write_inputs(folder: Path, workload: Workload, sizes: Mapping[str, Any], images: int) -> None:
    """A corpus, and an untrained network for it."""
    corpus, splits = folder / "evaluated.h5", {"train": _TRAINING_IMAGES, "test": images}
    write_random_corpus(corpus, replace(workload, images=1), splits)
    torch.manual_seed(0)
    network = GvdCvae(info := Corpus(corpus).info, **sizes)
    config = {"data": {"path": corpus.name, "max_words": workload.max_words}}
    stored = {
        checkpoint.KEY: checkpoint.header(network, dict(sizes), info, config),
        "state_dict": network.state_dict(prefix="network."),
    }
    torch.save(stored, folder / "random.ckpt")


def _evaluate(folder: Path, *arguments: str) -> tuple[float, float]:
    """The process's peak megabytes and its CPU seconds."""
    paths = [
        str(Path(groundtell.__file__).parents[1]),
        *os.environ.get("PYTHONPATH", "").split(os.pathsep),
    ]
    done = subprocess.run(
        [sys.executable, "-c", _MEASURED, *_ARGUMENTS, *arguments],
        cwd=folder,
        env=os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, paths))},
        capture_output=True,
        text=True,
    )
    if done.returncode:
        raise InputError(
            f"The benchmark's task=evaluate failed ({done.stderr.strip()[-400:]}). Lower "
            "bench.evaluated_images, or leave evaluation out of bench.parts."
        )
    megabytes, seconds = map(float, done.stdout.split()[-2:])
    return megabytes, seconds
