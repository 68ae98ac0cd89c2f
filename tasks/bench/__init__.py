"""task=bench: training, decoding and extraction here, beside literal implementations."""

import logging
import math
import platform
import tempfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, Literal, NamedTuple, Self

import torch
from pydantic import model_validator

from groundtell.acceleration import has_bfloat16, keep_freed_memory
from groundtell.acceleration.cpus import flush_subnormals
from groundtell.acceleration.kernels import allow_tf32
from groundtell.bench.decoding import bench_decoding, literal_validation_seconds
from groundtell.bench.steps import StepTimer, bench_gvd_cvae, bench_transformer, bench_updown
from groundtell.bench.workload import Workload
from groundtell.datamodules.random_corpus import write_random_corpus
from groundtell.errors import InputError
from groundtell.networks.gvd_cvae import GvdCvae
from groundtell.networks.literal.recurrent import gvd_cvae_terms, updown_terms
from groundtell.networks.literal.transformer import transformer_terms
from groundtell.networks.transformer import Transformer
from groundtell.networks.updown import UpDown
from groundtell.reports.grids import plain
from groundtell.settings import AutoSwitch, BeamSize, Count, NotNegative, PathText, Section
from groundtell.storage.files import existing, watched, write_json, write_text
from groundtell.storage.outputs import claim
from groundtell.tasks.bench.epochs import bench_epoch
from groundtell.tasks.bench.extraction import bench_extraction
from groundtell.tasks.settings import TaskSettings

log = logging.getLogger(__name__)


class _Measured(Section):
    workload: Workload
    """The sizes of the made-up batch."""
    sizes: dict[str, Count]
    """An argument of the network."""


class _Bench(Section):
    parts: list[Literal["gvd_cvae", "updown", "transformer", "extraction"]]
    """What to measure."""
    measures: list[Literal["step", "epoch", "decoding"]]
    """For each model family; epoch includes validation."""
    trace: bool
    """Saves a profiler trace of each fast step."""
    device: Literal["auto", "cpu", "cuda"]
    """Where the models run."""
    repeats: Count
    """How often each measurement is taken."""
    corpus: PathText | None
    """For the part `extraction`: one from pictures, with boxed phrases; else random models."""
    extracted_images: Count | None
    """The most pictures that it takes; by default 50, or 640 on a GPU."""
    epoch_seconds: NotNegative
    """An epoch has about so many seconds of steps, from 3 to 100 batches."""
    beam_size: BeamSize
    """Of the decoding that is timed."""
    gvd_cvae: _Measured
    updown: _Measured
    transformer: _Measured

    @model_validator(mode="after")
    def _can_run(self) -> Self:
        if self.device == "cuda" and not torch.cuda.is_available():
            raise InputError("bench.device=cuda, but torch finds no GPU. Use bench.device=cpu.")
        return self


class Settings(TaskSettings):
    out: PathText
    """The folder for the figures."""
    gpu_tuning: bool
    """On CUDA, false times the plain path, as in training."""
    compile: AutoSwitch
    """torch.compile for the small hot functions."""
    cuda_graphs: AutoSwitch
    """Replays recorded training and decoding steps."""
    bench: _Bench
    """What is measured, and on how much made-up data."""


class _Family(NamedTuple):
    network: Any
    literal_terms: Any
    steps: Callable[[Workload, Mapping[str, Any], StepTimer], dict[str, float]]
    variants: dict[str, dict[str, str]]  # by the name of their step: the network's settings


_FAMILIES = {
    "updown": _Family(UpDown, updown_terms, bench_updown, {"fast": {}}),
    "transformer": _Family(Transformer, transformer_terms, bench_transformer, {"fast": {}}),
    "gvd_cvae": _Family(
        GvdCvae, gvd_cvae_terms, bench_gvd_cvae, {"exact": {"estimator": "exact"}, "gumbel": {}}
    ),
}
WRITES = ["bench.json", "bench.txt"] + [
    f"trace_{family}_*.{suffix}" for family in _FAMILIES for suffix in ("json", "txt")
]


def run(settings: Settings) -> None:
    bench, folder = settings.bench, Path(settings.out).expanduser()
    on_cuda = bench.device != "cpu" and torch.cuda.is_available()
    device, tuned = torch.device("cuda" if on_cuda else "cpu"), on_cuda and settings.gpu_tuning
    switches = {"compile": settings.compile, "cuda_graphs": settings.cuda_graphs}
    parts = {part for part, on in switches.items() if (tuned if on == "auto" else on)}
    if tuned:
        parts |= {"fused_lstm", "bfloat16", "tf32"} if has_bfloat16() else {"fused_lstm"}
    timer = StepTimer(device, bench.repeats, parts, traces=folder if bench.trace else None)
    with claim(folder, "bench", WRITES, replaces=True) as output:
        allow_tf32(False)
        keep_freed_memory()
        flush_subnormals()
        torch.manual_seed(0)
        # Here, as the random corpora may not fit the temporary folder. They stay off the list.
        with (
            tempfile.TemporaryDirectory(dir=output.folder) as scratch,
            watched(Path(scratch), lambda *_: None),
        ):
            results = _measure_parts(settings, timer, Path(scratch))

        cpu = f"{platform.machine()} CPU, {torch.get_num_threads()} threads"
        hardware = torch.cuda.get_device_name() if on_cuda else cpu
        about = {"hardware": hardware, "torch": str(torch.__version__), "gpu_tuning": tuned}
        write_json(
            folder / "bench.json", results | about | {"config": bench.model_dump()}, indent=2
        )
        write_text(folder / "bench.txt", table := f"Measured on {hardware}\n{_table(results)}\n")
    print(f"{table}Saved: {folder / 'bench.json'}")


def _measure_parts(settings: Settings, timer: StepTimer, scratch: Path) -> dict[str, float]:
    bench, results = settings.bench, dict[str, float]()
    if "extraction" in bench.parts:
        corpus = existing(bench.corpus, "bench.corpus") if bench.corpus else None
        count = bench.extracted_images or (50 if timer.device.type == "cpu" else 640)
        log.info("Timing extraction")
        results |= bench_extraction(corpus, count, timer.device)
    for name in (name for name in _FAMILIES if name in bench.parts):
        log.info("Timing %s", name)
        results |= _measure_family(name, settings, timer, scratch)
        results["matmul_tflops"] = timer.rate / 1e12
    return results


def _measure_family(
    name: str, settings: Settings, timer: StepTimer, scratch: Path
) -> dict[str, float]:
    bench = settings.bench
    family, measures = _FAMILIES[name], set(bench.measures)
    measured: _Measured = getattr(bench, name)
    workload, sizes = measured.workload, measured.sizes
    found = family.steps(workload, sizes, timer) if {"step", "epoch"} & measures else {}
    network = family.network(workload.info(), **sizes)
    if "decoding" in measures:
        found |= bench_decoding(name, network, workload, timer, bench.beam_size)
    if "epoch" not in measures:
        return found

    slowest = max(found[f"seconds/{name}/{variant}"] for variant in family.variants)
    batches = int(min(100, max(3, bench.epoch_seconds / slowest)))
    corpus = scratch / f"{name}.h5"
    write_random_corpus(corpus, workload, {"train": batches, "val": math.ceil(batches / 10)})
    literal = found[f"captions_per_second/{name}/literal"]
    switches = {key: getattr(settings, key) for key in ("gpu_tuning", "compile", "cuda_graphs")}
    for variant, options in family.variants.items():
        key = f"{name}/{variant}"
        epoch = bench_epoch(corpus, name, sizes | options, workload, timer.device, switches)
        found |= {
            f"captions_per_second/{key}_epoch": 1 / epoch["epoch"],
            f"peak_mb/{key}_epoch": epoch["peak_mb"],
            f"speedup/{key}_epoch": 1 / epoch["epoch"] / literal,
            f"seconds/{key}_epoch": epoch["epoch"] * workload.images * workload.captions,
            f"recompilations/{key}_epoch": epoch["recompilations"],
        }
    slow = literal_validation_seconds(network, family.literal_terms, workload, timer)
    return found | {
        f"captions_per_second/{name}/validation_literal": 1 / slow,
        f"captions_per_second/{name}/validation": 1 / epoch["validation"],
        f"speedup/{name}_validation": slow / epoch["validation"],
    }


def _table(results: Mapping[str, float]) -> str:
    columns = ("captions_per_second", "peak_mb", "matmul_percent")

    def cell(key: str) -> str:
        return f"{results[key]:.1f}" if key in results else ""

    names = [key.partition("/")[2] for key in results if key.startswith(columns[0])]
    timed = [[name, *(cell(f"{column}/{name}") for column in columns)] for name in names]
    rest = [
        [key, f"{value:.0f}" if value >= 1000 else f"{value:.3g}"]
        for key, value in results.items()
        if not key.startswith(columns)
    ]
    return "\n\n".join(plain(rows) for rows in (timed and [["", *columns], *timed], rest) if rows)
