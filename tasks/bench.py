"""task=bench: speed beside the literal implementations and the official scorer."""

import logging
import platform
from pathlib import Path
from typing import Any

import torch

from groundtell.acceleration import compile_kernels, has_bfloat16, keep_freed_memory
from groundtell.bench.scoring import bench_scoring
from groundtell.bench.steps import StepTimer, Workload, bench_gvd_cvae, bench_updown
from groundtell.errors import InputError
from groundtell.files import write_json
from groundtell.metrics.java import ScorerUnavailable

log = logging.getLogger(__name__)


def run(config: dict[str, Any]) -> None:
    bench, path = config["bench"], Path(config["out"]).expanduser() / "bench.json"
    if bench["device"] == "cuda" and not torch.cuda.is_available():
        raise InputError("bench.device=cuda, but torch finds no GPU. Use bench.device=cpu.")
    path.parent.mkdir(parents=True, exist_ok=True)
    on_cuda = bench["device"] != "cpu" and torch.cuda.is_available()
    timer = StepTimer(
        torch.device("cuda" if on_cuda else "cpu"), bench["repeats"], on_cuda and has_bfloat16()
    )
    compile_kernels(on_cuda if config["compile"] == "auto" else config["compile"])
    keep_freed_memory()
    torch.manual_seed(0)

    results: dict[str, float] = {}
    if "scoring" in bench["parts"]:
        log.info("Timing the caption scorers")
        try:
            results |= bench_scoring(bench["scored_images"])
        except ScorerUnavailable as reason:
            log.warning("speedup/scoring is missing: %s", reason)
    for family, measure in (("updown", bench_updown), ("gvd_cvae", bench_gvd_cvae)):
        if family in bench["parts"]:
            log.info("Timing %s", family)
            results |= measure(Workload(**bench[family]["workload"]), bench[family]["sizes"], timer)

    cpu = f"{platform.machine()} CPU, {torch.get_num_threads()} threads"
    hardware = torch.cuda.get_device_name() if on_cuda else cpu
    setting = {"hardware": hardware, "torch": str(torch.__version__), "config": bench}
    write_json(path, {**results, **setting}, indent=2)
    print(f"Random data on {hardware}")
    for name, value in results.items():
        print(f"{name:<34}{value:>10.3g}")
    print(f"Saved: {path}")
