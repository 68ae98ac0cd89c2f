"""task=check: each model and each part of `gpu_tuning` on this GPU, against the CPU."""

import copy
import logging
import math
import tempfile
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from statistics import geometric_mean
from typing import Annotated, get_args

import torch
from annotated_types import MinLen

from groundtell.acceleration import has_bfloat16, keep_freed_memory
from groundtell.acceleration.devices import named_device
from groundtell.bench.steps import StepTimer
from groundtell.bench.workload import Workload
from groundtell.data.batch import Batch
from groundtell.datamodules.random_corpus import write_random_corpus
from groundtell.errors import InputError, examples
from groundtell.lightning_modules.trained import TrainedModule
from groundtell.reports.grids import plain
from groundtell.settings import Count, PathText, Section
from groundtell.settings.parts import build
from groundtell.storage.files import write_json, write_text
from groundtell.storage.outputs import claim
from groundtell.tasks import train
from groundtell.tasks.check.steps import Comparison, Part, Verdict
from groundtell.tasks.cli.composing import Composer
from groundtell.tasks.cli.validation import validated
from groundtell.tasks.settings import TaskSettings
from groundtell.tasks.training.stages import build_module

log = logging.getLogger(__name__)
PLAIN, TOGETHER = "plain", "together"
WRITES = ["check.json", "check.txt"]
Verdicts = dict[str, dict[str, Verdict]]  # by part, then by step


class _Check(Section):
    device: str
    """The first CUDA GPU, or a name such as cuda:1."""
    models: Annotated[list[str], MinLen(1)] | None
    """The models to try, such as [gvd_cvae,updown]; by default all."""
    parts: list[Part]
    """The fast paths to try, beside plain float32."""
    size: str
    """The size preset that the models are built at."""
    repeats: Count
    """How often each step is timed."""
    workload: Workload
    """The sizes of the made-up batch."""


class Settings(TaskSettings):
    out: PathText
    """The folder for the verdicts."""
    check: _Check
    """What is tried, and where."""


def run(settings: Settings) -> None:
    check, folder = settings.check, Path(settings.out).expanduser()
    device = named_device(check.device, "check.device")
    if check.device == "auto" and device.type == "cpu":
        raise InputError(
            "torch finds no CUDA GPU to check. Run this where one is, or name a device with "
            "check.device=."
        )
    if device.type == "cuda":
        torch.cuda.set_device(device := torch.device("cuda", device.index or 0))
    models = {name: _training(name, check) for name in check.models or Composer().options("model")}
    parts = [part for part in check.parts if _offers(device, part)]
    with claim(folder, "check", WRITES):
        timer = StepTimer(device, check.repeats, bfloat16=False)
        steps, verdicts = _compare(models, check.workload, parts, timer)
        safe = _as_arguments(_choose(steps, verdicts, timer))

        hardware = torch.cuda.get_device_name(device) if device.type == "cuda" else str(device)
        broken = _faults(verdicts[PLAIN])
        lines = [f"A step on {hardware}, torch {torch.__version__}, against the CPU's", ""]
        lines += [*_table(steps, verdicts), "", *_findings(verdicts, {*check.parts} - {*parts})]
        lines += [] if broken else ["", f"Safe here: {safe}"]
        write_text(folder / "check.txt", text := "\n".join(lines) + "\n")
        found = {
            "hardware": hardware,
            "torch": str(torch.__version__),
            "config": check.model_dump(),
            "safe_settings": None if broken else safe,
            "steps": _records(steps, verdicts),
        }
        write_json(folder / "check.json", found, indent=2)
    print(text, end="")
    if broken:
        raise InputError(
            f"Even the plain path fails on {hardware} ({examples(broken)}). Train those on the "
            f"CPU, and report {folder / 'check.json'}."
        )


def _compare(
    models: Mapping[str, train.Settings], workload: Workload, parts: list[Part], timer: StepTimer
) -> tuple[dict[str, Comparison], Verdicts]:
    """Each step on the CPU, and then on the device with each part alone."""
    keep_freed_memory()
    torch.manual_seed(0)
    steps: dict[str, Comparison] = {}
    verdicts: Verdicts = {part: {} for part in (PLAIN, *parts)}
    with tempfile.TemporaryDirectory() as scratch:
        write_random_corpus(corpus := Path(scratch, "random.h5"), workload, {"train": 1})
        for name, module, batch in _steps(models, corpus):
            log.info("Checking %s", name)
            steps[name] = Comparison(module, batch)
            for part, own in verdicts.items():
                own[name] = steps[name].on(timer, [part])
    return steps, verdicts


def _choose(steps: Mapping[str, Comparison], verdicts: Verdicts, timer: StepTimer) -> list[str]:
    """The parts that are right and faster. It adds their verdict when they are on together."""
    right = [part for part, own in verdicts.items() if part != PLAIN and not _faults(own)]
    chosen = [part for part in right if _speedup(verdicts, part) > 1]
    if len(chosen) > 1:
        verdicts[TOGETHER] = {name: step.on(timer, chosen) for name, step in steps.items()}
        if _faults(verdicts[TOGETHER]):
            return [max(chosen, key=lambda part: _speedup(verdicts, part))]
    return chosen


def _offers(device: torch.device, part: str) -> bool:
    if device.type == "cuda":
        return has_bfloat16() or part not in ("bfloat16", "tf32")  # they came with the same GPUs
    return part not in ("tf32", "fused_lstm")


def _training(model: str, check: _Check) -> train.Settings:
    """Without dropout, which no two devices draw alike, and with a self-critical stage."""
    composed = Composer().compose(
        *(f"model={model}", f"size={check.size}", "self_critical.epochs=1"),
        *("data=corpus", "data.path=random.h5", "data.resident=true"),
        f"data.batch_images={check.workload.images}",
        f"data.max_words={check.workload.max_words}",
    )
    if "dropout" in composed.config.model:
        composed.config.model.dropout = 0.0
    settings = validated(composed)
    assert isinstance(settings, train.Settings)
    return settings


def _steps(
    models: Mapping[str, train.Settings], corpus: Path
) -> Iterator[tuple[str, TrainedModule, Batch]]:
    """Each stage's module with a batch. The self-critical one comes once for each decoder."""
    sampled = set()
    for model, settings in models.items():
        data = build(settings.data | {"path": str(corpus)})
        for stage in settings.planned_stages:
            view = copy.copy(data)
            module: TrainedModule = build_module(settings.in_stage(stage), view)
            if stage.module:
                if (decoder := type(module.network).step) in sampled:
                    continue
                sampled.add(decoder)
                module = build(stage.module, module, view.training_sentences())
            module.attach(view)
            module.initialise(view)
            name = model if stage.name == "likelihood" else f"{model}, {stage.name}"
            yield name, module, next(iter(view.train_dataloader()))


def _faults(verdicts: Mapping[str, Verdict]) -> list[str]:
    return [f"{name}: {verdict.fault}" for name, verdict in verdicts.items() if verdict.fault]


def _speedup(verdicts: Verdicts, part: str) -> float:
    pairs = ((verdicts[PLAIN][name].seconds, v.seconds) for name, v in verdicts[part].items())
    return geometric_mean([untuned / own for untuned, own in pairs if untuned and own] or [1])


def _as_arguments(parts: Collection[str]) -> str:
    if not parts:
        return "gpu_tuning=false"
    off = [
        "trainer.precision=32" if p == "bfloat16" else f"{p}=false"
        for p in get_args(Part)
        if p not in parts
    ]
    return " ".join(["gpu_tuning=true", *off])


def _table(steps: Mapping[str, Comparison], verdicts: Verdicts) -> list[str]:
    rows = [["Milliseconds", "CPU", *verdicts]]
    for name, step in steps.items():
        own = (part[name] for part in verdicts.values())
        cells = ["FAILS" if v.fault else f"{1000 * (v.seconds or 0):.1f}" for v in own]
        rows.append([f"{name} *" if step.draws else name, f"{1000 * step.cpu_seconds:.1f}", *cells])
    lines = [plain(rows)]
    if any(step.draws for step in steps.values()):
        lines.append("* It draws samples, so only a gross fault in it can show.")
    return lines


def _findings(verdicts: Verdicts, absent: Collection[str]) -> Iterator[str]:
    for part, own in verdicts.items():
        if faults := _faults(own):
            yield f"{part}: not safe ({examples(faults, 2)})"
        elif part == PLAIN:
            yield f"{part}: agrees with the CPU"
        else:
            speed = f"{_speedup(verdicts, part):.2f} times the plain speed"
            yield f"{part}: agrees with the CPU, at {speed}"
    yield from (f"{part}: this device has none" for part in sorted(absent))


def _records(steps: Mapping[str, Comparison], verdicts: Verdicts) -> dict[str, object]:
    def as_json(verdict: Verdict) -> dict[str, object]:  # JSON has no NaN
        values = verdict._asdict().items()
        return {k: None if isinstance(v, float) and not math.isfinite(v) else v for k, v in values}

    return {
        name: {"cpu_seconds": step.cpu_seconds, "draws_samples": step.draws}
        | {part: as_json(own[name]) for part, own in verdicts.items()}
        for name, step in steps.items()
    }
