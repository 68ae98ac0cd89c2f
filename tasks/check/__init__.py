"""task=check: each model's training step on this GPU, as a run takes it, against the CPU's."""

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
from hydra.core.hydra_config import HydraConfig

from groundtell.acceleration import has_bfloat16, keep_freed_memory
from groundtell.acceleration.devices import named_device
from groundtell.acceleration.kernels import worth_compiling
from groundtell.bench.steps import Part, StepTimer
from groundtell.bench.workload import Workload
from groundtell.data.batch import Batch
from groundtell.datamodules.random_corpus import write_random_corpus
from groundtell.errors import InputError, examples
from groundtell.lightning_modules.captioner import CaptionerModule
from groundtell.networks.layers.attention import Attention
from groundtell.reports.grids import plain
from groundtell.settings import Count, PathText, Section
from groundtell.settings.parts import build
from groundtell.storage.files import write_json, write_text
from groundtell.storage.outputs import claim
from groundtell.tasks import train
from groundtell.tasks.check.steps import Comparison, Verdict
from groundtell.tasks.cli.composing import Composer
from groundtell.tasks.cli.validation import validated
from groundtell.tasks.settings import TaskSettings
from groundtell.tasks.training.stages import build_module

log = logging.getLogger(__name__)
PLAIN, TOGETHER = "plain", "together"
_QUERY_GAIN = 30
WRITES = ["check.json", "check.txt"]
Verdicts = dict[str, dict[str, Verdict]]  # by what was on, then by step


class _CheckSettings(Section):
    device: str
    """The first CUDA GPU, or a name such as cuda:1."""
    models: Annotated[list[str], MinLen(1)] | None
    """The models to try, such as [gvd_cvae,updown]; by default all of groundtell's."""
    parts: list[Part]
    """The fast paths to try together, beside plain float32."""
    size: str
    """The size preset that the models are built at."""
    repeats: Count
    """How often each step is timed."""
    workload: Workload
    """The sizes of the made-up batch."""


class Settings(TaskSettings):
    out: PathText
    """The folder for the verdicts."""
    check: _CheckSettings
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
    sources = HydraConfig.get().runtime.config_sources  # a user's models are in --config-dir
    composer = Composer(next((s.path for s in sources if s.provider == "command-line"), None))
    names = check.models or Composer().options("model")
    models = {name: _training(composer, name, check) for name in names}
    parts = [part for part in check.parts if _offers(device, part)]
    with claim(folder, "check", WRITES):
        timer = StepTimer(device, check.repeats)
        steps, verdicts = _compare(models, check.workload, parts, timer)
        safe = _as_arguments(_choose(steps, verdicts, parts, timer))

        hardware = torch.cuda.get_device_name(device) if device.type == "cuda" else str(device)
        broken = _faults(verdicts[PLAIN])
        lines = [f"A step on {hardware}, torch {torch.__version__}, against the CPU's", ""]
        lines += [*_table(steps, verdicts), "", *_findings(verdicts, {*check.parts} - {*parts})]
        lines += _advice_on_replays(steps, timer) if "cuda_graphs" in parts else []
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
    """Each step on the CPU, and then on the device plainly and with all parts."""
    keep_freed_memory()
    torch.manual_seed(0)
    steps: dict[str, Comparison] = {}
    verdicts: Verdicts = {PLAIN: {}, TOGETHER: {}} if parts else {PLAIN: {}}
    with tempfile.TemporaryDirectory() as scratch:
        write_random_corpus(corpus := Path(scratch, "random.h5"), workload, {"train": 1})
        for name, module, batch in _steps(models, corpus):
            log.info("Checking %s", name)
            torch.compiler.reset()  # a function is compiled for only so many widths
            steps[name] = Comparison(module, batch)
            for setting, own in verdicts.items():
                own[name] = _as_in_a_run(steps[name], timer, [] if setting == PLAIN else parts)
    return steps, verdicts


def _as_in_a_run(step: Comparison, timer: StepTimer, parts: Collection[str]) -> Verdict:
    module = step.module
    unused = {"cuda_graphs": module.undeclared_parts(), "compile": not worth_compiling(module)}
    return step.on(timer, [part for part in parts if not unused.get(part)])


def _choose(
    steps: Mapping[str, Comparison], verdicts: Verdicts, parts: list[Part], timer: StepTimer
) -> list[Part]:
    """All parts if they are right and faster, or else all but one that spoils the result. It adds
    the verdicts of its further trials. Timed alone, a part would show only launches."""
    if not parts or _faults(verdicts[PLAIN]):
        return []
    if not (failed := [name for name, verdict in verdicts[TOGETHER].items() if verdict.fault]):
        return parts if _speedup(verdicts, TOGETHER) > 1 else []
    for part in parts:
        rest = [other for other in parts if other != part]
        if rest and not any(_as_in_a_run(steps[name], timer, rest).fault for name in failed):
            trial = f"without {part}"
            verdicts[trial] = {
                name: _as_in_a_run(step, timer, rest) for name, step in steps.items()
            }
            if not _faults(verdicts[trial]) and _speedup(verdicts, trial) > 1:
                return rest
    return []


def _advice_on_replays(steps: Mapping[str, Comparison], timer: StepTimer) -> Iterator[str]:
    """For each step with a part that has not said `replayable`, whether it may."""
    for name, step in steps.items():
        silent = ", ".join(part.__name__ for part in step.module.undeclared_parts())
        if silent and not step.module.obstacle_to_replay():
            if fault := step.on(timer, ["cuda_graphs"]).fault:
                yield f"{name}: {silent} must not say `replayable` ({fault})"
            else:
                yield f"{name}: can be recorded, so give {silent} `replayable = True`"


def _offers(device: torch.device, part: str) -> bool:
    if device.type == "cuda":
        return has_bfloat16() or part not in ("bfloat16", "tf32")  # they came with the same GPUs
    return part not in ("tf32", "fused_lstm")


def _training(composer: Composer, model: str, check: _CheckSettings) -> train.Settings:
    """Without dropout, which no two devices draw alike, and with a self-critical stage."""
    composed = composer.compose(
        *(f"model={model}", f"size={check.size}", "self_critical.epochs=1"),
        *("data=corpus", "data.path=random.h5", "data.resident=true"),
        f"data.batch_images={check.workload.images}",
        f"data.max_words={check.workload.max_words}",
    )
    for key in [key for key in composed.config.model if key in ("dropout", "region_dropout")]:
        composed.config.model[key] = 0.0
    settings = validated(composed)
    assert isinstance(settings, train.Settings)
    return settings


def _steps(
    models: Mapping[str, train.Settings], corpus: Path
) -> Iterator[tuple[str, CaptionerModule, Batch]]:
    """Each stage's module with a batch. The self-critical one comes once for each decoder."""
    sampled = set()
    for model, settings in models.items():
        data = build(settings.data | {"path": str(corpus)})
        for stage in settings.planned_stages:
            view = copy.copy(data)
            module: CaptionerModule = build_module(settings.in_stage(stage), view)
            if stage.module:
                if (decoder := type(module.network).step) in sampled:
                    continue
                sampled.add(decoder)
                module = build(stage.module, module, view.training_sentences())
            module.attach(view)
            module.initialise(view)
            _vary_attention(module.network)
            name = model if stage.name == "likelihood" else f"{model}, {stage.name}"
            yield name, module, next(iter(view.train_dataloader()))


@torch.no_grad()
def _vary_attention(network: torch.nn.Module) -> None:
    """Makes each word attend in its own way, as after training. Untrained, all words attend alike
    to within rounding, where the gradient of a distance between two, such as DPA's, is noise."""
    for part in network.modules():
        if isinstance(part, Attention):
            part.query.weight.mul_(_QUERY_GAIN)


def _faults(verdicts: Mapping[str, Verdict]) -> list[str]:
    return [f"{name}: {verdict.fault}" for name, verdict in verdicts.items() if verdict.fault]


def _speedup(verdicts: Verdicts, part: str) -> float:
    pairs = ((verdicts[PLAIN][name].seconds, v.seconds) for name, v in verdicts[part].items())
    return geometric_mean([untuned / own for untuned, own in pairs if untuned and own] or [1])


def _as_arguments(parts: Collection[str]) -> str:
    if not parts:
        return "gpu_tuning=false"
    off = [f"{part}=false" for part in get_args(Part) if part not in {*parts, "bfloat16"}]
    if "bfloat16" not in parts:
        off.append("trainer.precision=32 tf32=true" if "tf32" in parts else "trainer.precision=32")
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
