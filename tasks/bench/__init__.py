"""task=bench: speed beside the literal implementations and the official scorer."""

import logging
import platform
import tempfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, Literal, NamedTuple

import torch

from groundtell.acceleration import compile_kernels, has_bfloat16, keep_freed_memory, tune_gpu
from groundtell.bench.decoding import bench_decoding, literal_validation_seconds
from groundtell.bench.scoring import bench_scoring
from groundtell.bench.steps import StepTimer, bench_gvd_cvae, bench_transformer, bench_updown
from groundtell.bench.workload import Workload
from groundtell.datamodules.random_corpus import write_random_corpus
from groundtell.errors import InputError
from groundtell.metrics.text.java import ScorerUnavailable
from groundtell.networks.gvd_cvae import GvdCvae
from groundtell.networks.literal.recurrent import gvd_cvae_terms, updown_terms
from groundtell.networks.literal.transformer import transformer_terms
from groundtell.networks.transformer import Transformer
from groundtell.networks.updown import UpDown
from groundtell.settings import AutoSwitch, BeamSize, Count, NotNegative, PathText, Section
from groundtell.storage.files import write_json, write_text
from groundtell.tasks.bench.evaluation import bench_evaluation
from groundtell.tasks.bench.pictures import bench_pictures
from groundtell.tasks.bench.prepare import bench_prepare, bench_small_images
from groundtell.tasks.bench.runs import bench_epoch
from groundtell.tasks.settings import TaskSettings

log = logging.getLogger(__name__)


class _Measured(Section):
    workload: Workload
    sizes: dict[str, Count]


class _Bench(Section):
    parts: list[
        Literal["gvd_cvae", "updown", "transformer", "scoring", "prepare", "evaluation", "pictures"]
    ]
    measures: list[Literal["step", "epoch", "decoding"]]
    trace: bool
    device: Literal["auto", "cpu", "cuda"]
    repeats: Count
    scored_images: Count
    prepared_images: Count
    small_images: Count
    evaluated_images: Count
    checkpoint: PathText | None
    images: PathText | None
    epoch_seconds: NotNegative
    beam_size: BeamSize
    gvd_cvae: _Measured
    updown: _Measured
    transformer: _Measured
    evaluation: _Measured


class Settings(TaskSettings):
    out: PathText
    gpu_tuning: bool
    compile: AutoSwitch
    cuda_graphs: AutoSwitch
    baseline: PathText | None
    bench: _Bench


class _Family(NamedTuple):
    network: Any
    literal_terms: Any
    steps: Callable[[Workload, Mapping[str, Any], StepTimer], dict[str, float]]
    variants: dict[str, dict[str, Any]]  # by the name of their step: settings for an epoch


_FAMILIES = {
    "updown": _Family(UpDown, updown_terms, bench_updown, {"fast": {}}),
    "transformer": _Family(Transformer, transformer_terms, bench_transformer, {"fast": {}}),
    "gvd_cvae": _Family(
        GvdCvae, gvd_cvae_terms, bench_gvd_cvae, {"exact": {"estimator": "exact"}, "gumbel": {}}
    ),
}


def run(config: dict[str, Any]) -> None:
    bench, folder = config["bench"], Path(config["out"]).expanduser()
    if bench["device"] == "cuda" and not torch.cuda.is_available():
        raise InputError("bench.device=cuda, but torch finds no GPU. Use bench.device=cpu.")
    folder.mkdir(parents=True, exist_ok=True)
    on_cuda = bench["device"] != "cpu" and torch.cuda.is_available()
    compiled, graphs = (config.get(key, "auto") for key in ("compile", "cuda_graphs"))
    device = torch.device("cuda" if on_cuda else "cpu")
    tune_gpu(config["gpu_tuning"], device)
    tuned = on_cuda and config["gpu_tuning"]
    timer = StepTimer(
        device,
        bench["repeats"],
        bfloat16=tuned and has_bfloat16(),
        graphs=tuned if graphs == "auto" else graphs,
        traces=folder if bench["trace"] else None,
    )
    compile_kernels(tuned if compiled == "auto" else compiled)
    keep_freed_memory()
    torch.manual_seed(0)

    results: dict[str, float] = {}
    if "scoring" in bench["parts"]:
        log.info("Timing the caption scorers")
        try:
            results |= bench_scoring(bench["scored_images"])
        except ScorerUnavailable as reason:
            log.warning("speedup/scoring is missing: %s", reason)
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        if "pictures" in bench["parts"]:
            log.info("Timing task=caption")
            given = bench["checkpoint"], bench["images"], config["baseline"]
            results |= bench_pictures(Path(scratch), *given)
        if "prepare" in bench["parts"]:
            log.info("Timing task=prepare")
            workload = Workload(**bench["updown"]["workload"])
            results |= bench_prepare(Path(scratch), workload, bench["prepared_images"])
            small, baseline = bench["small_images"], config["baseline"]
            results |= bench_small_images(Path(scratch), workload, small, baseline)
        if "evaluation" in bench["parts"]:
            log.info("Measuring the memory of task=evaluate")
            own, images = bench["evaluation"], bench["evaluated_images"]
            workload = Workload(**own["workload"])
            results |= bench_evaluation(Path(scratch), workload, own["sizes"], images)
        for name in (name for name in _FAMILIES if name in bench["parts"]):
            log.info("Timing %s", name)
            results |= _measure(name, bench, timer, Path(scratch))
            results["matmul_tflops"] = timer.rate / 1e12

    cpu = f"{platform.machine()} CPU, {torch.get_num_threads()} threads"
    hardware = torch.cuda.get_device_name() if on_cuda else cpu
    setting = {"hardware": hardware, "torch": str(torch.__version__), "config": bench}
    setting["gpu_tuning"] = tuned
    write_json(folder / "bench.json", {**results, **setting}, indent=2)
    write_text(folder / "bench.txt", table := f"Random data on {hardware}\n{_table(results)}\n")
    print(f"{table}Saved: {folder / 'bench.json'}")


def _measure(name: str, bench: dict[str, Any], timer: StepTimer, scratch: Path) -> dict[str, float]:
    family, sizes, measures = _FAMILIES[name], bench[name]["sizes"], set(bench["measures"])
    workload = Workload(**bench[name]["workload"])
    found = family.steps(workload, sizes, timer) if {"step", "epoch"} & measures else {}
    network = family.network(workload.info(), **sizes)
    if "decoding" in measures:
        found |= bench_decoding(name, network, workload, timer, bench["beam_size"])
    if "epoch" not in measures:
        return found

    slowest = max(found[f"seconds/{name}/{variant}"] for variant in family.variants)
    batches = int(min(100, max(3, bench["epoch_seconds"] / slowest)))
    corpus = scratch / f"{name}.h5"
    write_random_corpus(corpus, workload, {"train": batches, "val": -(-batches // 10)})
    literal = found[f"captions_per_second/{name}/literal"]
    for variant, settings in family.variants.items():
        epoch, key = (
            bench_epoch(corpus, name, sizes | settings, workload, timer),
            f"{name}/{variant}",
        )
        found |= {
            f"captions_per_second/{key}_epoch": 1 / epoch["epoch"],
            f"peak_mb/{key}_epoch": epoch["peak_mb"],
            f"speedup/{key}_epoch": 1 / epoch["epoch"] / literal,
            f"overhead_percent/{key}_epoch": 100 * (epoch["epoch"] / epoch["bare"] - 1),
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
    rows = [key.partition("/")[2] for key in results if key.startswith(columns[0])]
    lines = [f"{'':<34}" + "".join(f"{column:>21}" for column in columns)] if rows else []
    for row in rows:
        values = (results.get(f"{column}/{row}") for column in columns)
        lines.append(
            f"{row:<34}" + "".join(" " * 21 if v is None else f"{v:21.1f}" for v in values)
        )
    rest = ((k, v) for k, v in results.items() if not k.startswith(columns))
    return "\n".join(
        [
            *(line.rstrip() for line in lines),
            *(f"{k:<45}{v:10.{5 if v >= 1000 else 3}g}" for k, v in rest),
        ]
    )
