"""task=bench: speed beside the literal implementations and the official scorer."""

import logging
import math
import platform
import tempfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple, Self

import torch
from annotated_types import Ge
from pydantic import model_validator

from groundtell.acceleration import compile_kernels, has_bfloat16, keep_freed_memory, tune_gpu
from groundtell.acceleration.cpus import flush_subnormals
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
from groundtell.reports.grids import plain
from groundtell.settings import AutoSwitch, BeamSize, Count, NotNegative, PathText, Section
from groundtell.storage.files import existing, watched, write_json, write_text
from groundtell.storage.outputs import claim
from groundtell.tasks.bench.evaluation import bench_evaluation
from groundtell.tasks.bench.extraction import bench_extraction
from groundtell.tasks.bench.final import bench_final_scoring
from groundtell.tasks.bench.pictures import bench_pictures
from groundtell.tasks.bench.prepare import bench_prepare, bench_small_images
from groundtell.tasks.bench.pretrained import bench_pretrained
from groundtell.tasks.bench.report import bench_report
from groundtell.tasks.bench.runs import bench_epoch
from groundtell.tasks.bench.score import bench_score_command
from groundtell.tasks.settings import TaskSettings

log = logging.getLogger(__name__)


class _Measured(Section):
    workload: Workload
    """The sizes of the made-up batch."""
    sizes: dict[str, Count]
    """An argument of the network."""


class _Bench(Section):
    parts: list[
        Literal[
            "gvd_cvae",
            "updown",
            "transformer",
            "scoring",
            "score",
            "final",
            "prepare",
            "evaluation",
            "report",
            "pictures",
            "extraction",
            "pretrained",
        ]
    ]
    """What to measure. The last three need files; they, score and final are no default."""
    measures: list[Literal["step", "epoch", "decoding"]]
    """For each model family; epoch includes validation."""
    trace: bool
    """Saves a profiler trace of each fast step."""
    device: Literal["auto", "cpu", "cuda"]
    """Where the models run."""
    repeats: Count
    """How often each measurement is taken."""
    scored_images: Count
    """Images whose captions are scored."""
    prepared_images: Count
    """Images that task=prepare reads."""
    small_images: Count
    """Images that are prepared with 4 regions of 8 features each."""
    evaluated_images: Count
    """task=evaluate runs on so many, and on ten times as many."""
    reported_images: Count
    """Images of the report whose memory is measured."""
    explored_images: Annotated[int, Ge(20)]
    """Images of the report whose explorer is timed."""
    captioned_images: Count
    """Pictures that the pretrained system is timed on."""
    checkpoint: PathText | None
    """For the part `pictures`: the model that captions them."""
    images: PathText | None
    """For the parts `pictures` and `pretrained`: a folder of pictures."""
    corpus: PathText | None
    """For the part `extraction`, one from pictures with boxed phrases; for `final`, any."""
    extracted_images: Count
    """The most pictures that the part `extraction` takes."""
    epoch_seconds: NotNegative
    """An epoch has about so many seconds of steps, from 3 to 100 batches."""
    beam_size: BeamSize
    """Of the decoding that is timed."""
    gvd_cvae: _Measured
    updown: _Measured
    transformer: _Measured
    evaluation: _Measured

    @model_validator(mode="after")
    def _can_run(self) -> Self:
        if self.device == "cuda" and not torch.cuda.is_available():
            raise InputError("bench.device=cuda, but torch finds no GPU. Use bench.device=cpu.")
        if "pictures" in self.parts and not (self.checkpoint and self.images):
            raise InputError("The part `pictures` needs bench.checkpoint= and bench.images=.")
        if "extraction" in self.parts and not self.corpus:
            raise InputError("The part `extraction` needs bench.corpus=.")
        if "pretrained" in self.parts and not self.images:
            raise InputError("The part `pretrained` needs bench.images=.")
        return self


class Settings(TaskSettings):
    out: PathText
    """The folder for the figures."""
    gpu_tuning: bool
    """On CUDA, turns on the fast paths that are at auto, as in training."""
    compile: AutoSwitch
    """torch.compile for the small hot functions."""
    cuda_graphs: AutoSwitch
    """Replays recorded training steps."""
    baseline: PathText | None
    """Another checkout, whose whole commands are timed too."""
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
    timer = StepTimer(
        device,
        bench.repeats,
        bfloat16=tuned and has_bfloat16(),
        graphs=tuned if settings.cuda_graphs == "auto" else settings.cuda_graphs,
        traces=folder if bench.trace else None,
    )
    with claim(folder, "bench", WRITES, replaces=True) as output:
        tune_gpu(settings.gpu_tuning, device)
        compile_kernels(tuned if settings.compile == "auto" else settings.compile)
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
    bench, results, baseline = settings.bench, dict[str, float](), None
    if settings.baseline:
        baseline = existing(Path(settings.baseline, "groundtell"), "baseline").parent
    if "pictures" in bench.parts:  # first, as its paths may be wrong
        checkpoint = existing(str(bench.checkpoint), "bench.checkpoint")
        images = existing(str(bench.images), "bench.images")
        log.info("Timing task=caption")
        results |= bench_pictures(scratch, checkpoint, images, baseline)
    if "extraction" in bench.parts:
        corpus = existing(str(bench.corpus), "bench.corpus")
        log.info("Timing extraction")
        results |= bench_extraction(corpus, bench.extracted_images, timer.device)
    if "pretrained" in bench.parts:
        log.info("Timing the pretrained system")
        images = existing(str(bench.images), "bench.images")
        results |= bench_pretrained(images, bench.captioned_images, timer.device, bench.repeats)
    if "scoring" in bench.parts:
        log.info("Timing the caption scorers")
        try:
            results |= bench_scoring(bench.scored_images)
        except ScorerUnavailable as reason:
            log.warning("speedup/scoring is missing: %s", reason)
    if "score" in bench.parts:
        log.info("Timing task=score")
        results |= bench_score_command(scratch, bench.scored_images, bench.repeats, baseline)
    if "final" in bench.parts:
        log.info("Timing a run's final scoring")
        given = existing(bench.corpus, "bench.corpus") if bench.corpus else None
        results |= bench_final_scoring(scratch, given, bench.repeats, baseline)
    if "prepare" in bench.parts:
        log.info("Timing task=prepare")
        results |= bench_prepare(scratch, bench.updown.workload, bench.prepared_images)
        results |= bench_small_images(scratch, bench.updown.workload, bench.small_images, baseline)
    if "evaluation" in bench.parts:
        log.info("Measuring the memory of task=evaluate")
        own = bench.evaluation
        results |= bench_evaluation(scratch, own.workload, own.sizes, bench.evaluated_images)
    if "report" in bench.parts:
        log.info("Measuring task=report and its explorer")
        results |= bench_report(scratch, bench.reported_images, bench.explored_images)
    for name in (name for name in _FAMILIES if name in bench.parts):
        log.info("Timing %s", name)
        results |= _measure_family(name, bench, timer, scratch)
        results["matmul_tflops"] = timer.rate / 1e12
    return results


def _measure_family(name: str, bench: _Bench, timer: StepTimer, scratch: Path) -> dict[str, float]:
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
    for variant, settings in family.variants.items():
        key = f"{name}/{variant}"
        epoch = bench_epoch(corpus, name, sizes | settings, workload, timer)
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
