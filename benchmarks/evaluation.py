"""The benchmark of a final evaluation: how its memory grows with the number of images."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import torch

from groundtell.bench.workload import Workload
from groundtell.datamodules.corpus import Corpus
from groundtell.datamodules.random_corpus import write_random_corpus
from groundtell.networks.gvd_cvae import GvdCvae
from groundtell.storage import checkpoint
from groundtell.tasks.bench.measured import run_measured

_GROWTH, _TRAINING_IMAGES = 10, 100
_ARGUMENTS = (
    "task=evaluate",
    "checkpoint=random.ckpt",
    "data.resident=false",
    "data.workers=0",
    "trainer.accelerator=cpu",
    "scoring.meteor=never",
    "scoring.spice=never",
)
_REMEDY = "Lower bench.evaluated_images, or leave evaluation out of bench.parts."


def bench_evaluation(
    folder: Path, workload: Workload, sizes: Mapping[str, int], images: int
) -> dict[str, float]:
    """All of task=evaluate on `images` and on ten times as many, each in a process of its own."""
    found: dict[str, float] = {}
    for name, count in {"small": images, "large": _GROWTH * images}.items():
        _write_inputs(folder, workload, sizes, count)
        own = [f"out={name}", f"data.eval_batch_images={workload.images}"]
        megabytes, seconds = run_measured(folder, [*_ARGUMENTS, *own], _REMEDY)
        found |= {
            f"images/evaluation/{name}": count,
            f"process_mb/evaluation/{name}": megabytes,
            f"cpu_seconds/evaluation/{name}": seconds,
        }
    growth = found["process_mb/evaluation/large"] - found["process_mb/evaluation/small"]
    return found | {"growth_mb/evaluation": growth}


def _write_inputs(folder: Path, workload: Workload, sizes: Mapping[str, int], images: int) -> None:
    """A corpus, and an untrained network for it."""
    corpus, splits = folder / "evaluated.h5", {"train": _TRAINING_IMAGES, "test": images}
    write_random_corpus(corpus, replace(workload, images=1), splits)
    torch.manual_seed(0)
    network = GvdCvae(info := Corpus(corpus).info, **sizes)  # type: ignore[arg-type]
    config = {"data": {"path": corpus.name, "max_words": workload.max_words}}
    stored = {
        checkpoint.KEY: checkpoint.header(network, dict(sizes), info, config),
        "state_dict": network.state_dict(prefix="network."),
    }
    torch.save(stored, folder / "random.ckpt")
