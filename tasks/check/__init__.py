"""task=check: each model and each part of `gpu_tuning` on this GPU, against the CPU."""

import copy
import logging
import math
import tempfile
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from statistics import geometric_mean
from typing import Annotated, Any

import hydra
import torch

from groundtell.acceleration import has_bfloat16, keep_freed_memory
from groundtell.acceleration.devices import named_device
from groundtell.bench.steps import StepTimer
from groundtell.bench.workload import Workload
from groundtell.datamodules.random_corpus import write_random_corpus
from groundtell.errors import InputError, examples
from groundtell.lightning_modules.trained import TrainedModule
from groundtell.settings import Count, PathText, Section
from groundtell.settings.parts import build
from groundtell.settings.ranges import Range
from groundtell.settings.stages import planned
from groundtell.storage.files import write_json, write_text
from groundtell.tasks.check.steps import Comparison, Part, Verdict
from groundtell.tasks.cli.arguments import groups, quoted
from groundtell.tasks.cli.validation import checked
from groundtell.tasks.settings import TaskSettings
from groundtell.tasks.training.stages import build_module

log = logging.getLogger(__name__)
PLAIN, TOGETHER = "plain", "together"
_NAMES = Range(
    "a list such as [gvd_cvae], or null", lambda v: v is None or bool(v) and isinstance(v, list)
)
Verdicts = dict[str, dict[str, Verdict]]  # by part, then by step


class _Check(Section):
    device: str
    models: Annotated[Any, _NAMES]
    parts: list[Part]
    size: str
    repeats: Count
    workload: Workload


class Settings(TaskSettings):
    out: PathText
    check: _Check


def run(config: dict[str, Any]) -> None:
    check, folder = config["check"], Path(config["out"]).expanduser()
    device = named_device(check["device"], "check.device")
    if check["device"] == "auto" and device.type == "cpu":
        raise InputError(
            "torch finds no CUDA GPU to check. Run this where one is, or name a device with "
            "check.device=."
        )
    if device.type == "cuda":
        torch.cuda.set_device(device := torch.device("cuda", device.index or 0))
    models = {model: _config(model, check) for model in check["models"] or groups()["model"]}
    parts = [part for part in check["parts"] if _offers(device, part)]
    folder.mkdir(parents=True, exist_ok=True)
    keep_freed_memory()
    torch.manual_seed(0)

    timer, steps = StepTimer(device, check["repeats"], bfloat16=False), dict[str, Comparison]()
    verdicts: Verdicts = {part: {} for part in (PLAIN, *parts)}
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        write_random_corpus(
            corpus := Path(scratch, "random.h5"), Workload(**check["workload"]), {"train": 1}
        )
        for name, module, batch in _steps(models, corpus):
            log.info("Checking %s", name)
            steps[name] = Comparison(module, batch)
            for part, own in verdicts.items():
                own[name] = steps[name].on(timer, [part])
    sound = [part for part in parts if not _faults(verdicts[part])]
    chosen = [part for part in sound if _speedup(verdicts, part) > 1]
    if len(chosen) > 1:
        verdicts[TOGETHER] = {name: step.on(timer, chosen) for name, step in steps.items()}
        if _faults(verdicts[TOGETHER]):
            chosen = [max(chosen, key=lambda part: _speedup(verdicts, part))]

    hardware = torch.cuda.get_device_name(device) if device.type == "cuda" else str(device)
    broken, settings = _faults(verdicts[PLAIN]), _settings(chosen)
    lines = [f"A step on {hardware}, torch {torch.__version__}, against the CPU's", ""]
    lines += [*_table(steps, verdicts), "", *_findings(verdicts, set(check["parts"]) - set(parts))]
    lines += [] if broken else ["", f"Safe here: {settings}"]
    write_text(folder / "check.txt", text := "\n".join(lines) + "\n")
    record = {"hardware": hardware, "torch": str(torch.__version__), "config": check}
    record |= {"safe_settings": None if broken else settings, "steps": _records(steps, verdicts)}
    write_json(folder / "check.json", record, indent=2)
    print(text, end="")
    if broken:
        raise InputError(
            f"Even the plain path fails on {hardware} ({examples(broken)}). Train those on the "
            f"CPU, and report {folder / 'check.json'}."
        )


def _offers(device: torch.device, part: str) -> bool:
    if device.type == "cuda":
        return has_bfloat16() or part not in ("bfloat16", "tf32")  # they came with the same GPUs
    return part not in ("tf32", "fused_lstm")


def _config(model: str, check: Mapping[str, Any]) -> dict[str, Any]:
    """Without dropout, which no two devices draw alike, and with a self-critical stage."""
    shape = check["workload"]
    overrides = [f"model={quoted(model)}", "data=corpus", f"size={quoted(check['size'])}"]
    overrides += ["data.path=random.h5", "data.resident=true", "self_critical.epochs=1"]
    overrides += [f"data.batch_images={shape['images']}", f"data.max_words={shape['max_words']}"]
    composed = hydra.compose("config", overrides)
    if "dropout" in composed.model:
        composed.model.dropout = 0.0
    return checked(composed, composed, [])


def _steps(
    models: Mapping[str, dict[str, Any]], corpus: Path
) -> Iterator[tuple[str, TrainedModule, Any]]:
    """Each stage's module with a batch. The self-critical one comes once for each decoder."""
    sampled = set()
    for model, config in models.items():
        data = build(config["data"] | {"path": str(corpus)})
        for stage in planned(config).values():
            view = copy.copy(data)
            module: TrainedModule = build_module(stage.config(config), view)
            if stage.module:
                if (decoder := type(module.network).step) in sampled:
                    continue
                sampled.add(decoder)
                module = build(stage.module, module, view.training_sentences())
            module.attach(view)
            module.survey(view)
            own = "" if stage.name == "likelihood" else f", {stage.name}"
            yield model + own, module, next(iter(view.train_dataloader()))


def _faults(verdicts: Mapping[str, Verdict]) -> list[str]:
    return [f"{name}: {verdict.fault}" for name, verdict in verdicts.items() if verdict.fault]


def _speedup(verdicts: Verdicts, part: str) -> float:
    pairs = ((verdicts[PLAIN][name].seconds, v.seconds) for name, v in verdicts[part].items())
    return geometric_mean([plain / own for plain, own in pairs if plain and own] or [1])


def _settings(parts: Collection[str]) -> str:
    if not parts:
        return "gpu_tuning=false"
    off = (f"{p}=false" for p in ("tf32", "fused_lstm", "compile", "cuda_graphs") if p not in parts)
    return " ".join(
        ["gpu_tuning=true", *["trainer.precision=32"] * ("bfloat16" not in parts), *off]
    )


def _table(steps: Mapping[str, Comparison], verdicts: Verdicts) -> list[str]:
    width = max(map(len, steps)) + 3
    lines = [f"{'Milliseconds':<{width}}" + "".join(f"{c:>13}" for c in ("CPU", *verdicts))]
    for name, step in steps.items():
        own = (part[name] for part in verdicts.values())
        cells = ["FAILS" if v.fault else f"{1000 * (v.seconds or 0):.1f}" for v in own]
        cells.insert(0, f"{1000 * step.cpu_seconds:.1f}")
        lines.append(f"{name + ' *' * step.draws:<{width}}" + "".join(f"{c:>13}" for c in cells))
    if any(step.draws for step in steps.values()):
        lines.append("* It draws samples, so only a gross fault in it can show.")
    return lines


def _findings(verdicts: Verdicts, absent: Collection[str]) -> Iterator[str]:
    for part, own in verdicts.items():
        if faults := _faults(own):
            yield f"{part}: not safe ({examples(faults, 2)})"
        else:
            pace = (
                ""
                if part == PLAIN
                else f", at {_speedup(verdicts, part):.2f} times the plain speed"
            )
            yield f"{part}: agrees with the CPU{pace}"
    yield from (f"{part}: this device has none" for part in sorted(absent))


def _records(steps: Mapping[str, Comparison], verdicts: Verdicts) -> dict[str, Any]:
    def plain(verdict: Verdict) -> dict[str, Any]:  # JSON has no NaN
        values = verdict._asdict().items()
        return {k: None if isinstance(v, float) and not math.isfinite(v) else v for k, v in values}

    return {
        name: {"cpu_seconds": step.cpu_seconds, "draws_samples": step.draws}
        | {part: plain(own[name]) for part, own in verdicts.items()}
        for name, step in steps.items()
    }
