"""Brings a stored config, and a checkpoint's header, to today's format."""

import copy
import re
from collections.abc import Mapping
from typing import Any, get_args

from groundtell.metrics import built_in
from groundtell.metrics.score import find
from groundtell.provenance.record import UNKNOWN_PRECISION, VERSION
from groundtell.settings import Node
from groundtell.settings.dotted import get, has
from groundtell.settings.parts import locate
from groundtell.settings.training import monitors_in

_MOVED_CALLBACKS = {
    f"groundtell.callbacks.selection.{name}": f"groundtell.callbacks.resuming.{name}"
    for name in ("EpochSeeds", "FiniteWeights", "LastCheckpoint")
}
_MOVED_PRESETS = ".datamodules.readers.presets.", ".evaluation.readers.presets."
_JOINED_CALLBACKS = {
    "groundtell.callbacks.grounding.GroundingEvaluation",
    "groundtell.callbacks.phrases.PhraseEvaluation",
    "groundtell.callbacks.metrics.MetricEvaluation",
    "groundtell.callbacks.sentences.SentenceRecorder",
}
_PRECISIONS = {"auto": "32-true", "32": "32-true", "64": "64-true"}
_PRECISIONS |= {"16": "16-mixed", "bf16": "bf16-mixed"}
# Format 1 did not store which keys repeat another.
_REPEATS_IN_FORMAT_1 = {
    "callbacks.seeds.seed": "seed",
    "callbacks.early_stopping.patience": "patience",
    **{f"callbacks.{name}.monitor": "monitor" for name in ("early_stopping", "best")},
    **{f"callbacks.{name}.mode": "monitor_mode" for name in ("early_stopping", "best")},
    **{f"callbacks.captions.{name}": name for name in ("scorer", "scoring")},
    **{f"callbacks.beta.{name}": f"beta_{name}" for name in ("clip", "rise_epochs", "rise_steps")},
    "stages.0.epochs": "first_stage.epochs",
    "stages.0.changes.optimizer.lr": "first_stage.lr",
    "stages.2.epochs": "self_critical.epochs",
}


def config(stored: Mapping[str, Any]) -> Node:
    """A stored config in today's format. What its record did not hold is left unknown."""
    new = copy.deepcopy(dict(stored))
    known = new.get("provenance")
    if not known or known.get("format", VERSION) >= VERSION:
        return new
    if known["format"] < 3:
        new = _in_format_3(new)
    _join_scoring(new)
    if target := get(new, "preset._target_"):
        new["preset"]["_target_"] = target.replace(*_MOVED_PRESETS)
    code = known.get("code", {})
    known["code"] = {f"earlier_{kind}": code.get(kind) or {} for kind in ("weights", "scores")}
    if new.get("task") == "train":
        known["precision"] = _precision(new)
    return new


def _join_scoring(config: Node) -> None:
    """Up to format 3, five callbacks shared the scoring, and every extra score was computed."""
    if not (callbacks := config.get("callbacks")):
        return
    for name, node in [*callbacks.items()]:
        if node and node["_target_"] in _JOINED_CALLBACKS:
            del callbacks[name]
    config["extra_scores"] = [*get_args(built_in.ExtraScores)]
    repeated = dict.fromkeys(("structure", "posterior"), ["extra_scores"])
    repeated["captions"] = ["metrics", "extra_scores"]
    for name, keys in repeated.items():
        for key in (key for key in keys if key in config and callbacks.get(name)):
            callbacks[name][key] = config[key]
            links = config["provenance"].setdefault("interpolations", {})
            links[f"callbacks.{name}.{key}"] = f"${{{key}}}"


def _precision(config: Node) -> str:
    """What a run of format 3 trained in, as far as its settings tell."""
    name, tuned = str(get(config, "trainer.precision") or 32), config.get("gpu_tuning")
    wants_tf32 = tuned if config.get("tf32", "auto") == "auto" else config["tf32"]
    if get(config, "trainer.accelerator", "auto") in ("auto", "gpu", "cuda") and (
        (name == "auto" and tuned) or (name in ("auto", "32", "32-true") and wants_tf32)
    ):
        return UNKNOWN_PRECISION
    return _PRECISIONS.get(name, name)


def _in_format_3(new: Node) -> Node:
    known = new["provenance"]
    for node in filter(None, new.get("callbacks", {}).values()):
        node["_target_"] = _MOVED_CALLBACKS.get(node["_target_"], node["_target_"])
    if known["format"] == 1 and new.get("task") == "train":
        new = {"optimizer": {"_target_": "torch.optim.Adam"}, "stages": _stages(new)} | new
    repeats = known.pop("repeats", _REPEATS_IN_FORMAT_1).items()
    known["interpolations"] = {
        key: f"${{{source}}}"
        for key, source in repeats
        if has(new, key) and get(new, key) == get(new, source, ...)
    }
    known["inputs"] = {"corpus": known.pop("corpus_fingerprint")}
    kinds = ["loss"] if str(get(new, "model._target_")).endswith(".GvdSupervisedModule") else []
    steering = (find(name.partition("/")[2], built_in.ALL) for name in monitors_in(new))
    if any(score and "boxes" in score.needs for score in steering):
        kinds.append("selection")
    known["supervision"] = kinds or None
    known.setdefault("begun_in", known["format"])
    return new


def _stages(config: Node) -> list[Node]:
    """Format 1 had the standard stages, and did not list them."""
    first = {"in_first_stage": True, "optimizer": {"lr": get(config, "first_stage.lr")}}
    return [
        {
            "name": "first",
            "epochs": get(config, "first_stage.epochs", 0),
            "validates": False,
            "skipped_by_start_from": True,
            "changes": first,
        },
        {"name": "likelihood", "skipped_by_start_from": True},
        {
            "name": "self_critical",
            "epochs": get(config, "self_critical.epochs", 0),
            "module": {"_target_": "groundtell.lightning_modules.self_critical.SelfCriticalModule"},
            "changes": {"callbacks": {"beta": None}},
        },
    ]


def header(described: Mapping[str, Any]) -> Node:
    """What a checkpoint or an export says of itself, in today's format."""
    new = {**described, "config": config(described.get("config", {}))}
    if "network_class" not in new:  # format 1 has the class's short name alone
        short, module = new.get("network"), str(get(new, "config.model._target_", "groundtell."))
        named = getattr(locate(module, imports=False), "network_class", None)
        if named is not None and named.__name__ == short:
            new["network_class"] = f"{named.__module__}.{named.__qualname__}"
        else:
            file = "updown" if short == "UpDown" else re.sub(r"\B([A-Z])", r"_\1", str(short))
            ours = f"groundtell.networks.{file.lower()}.{short}"
            new["network_class"] = ours if locate(ours, imports=False) else f"__main__.{short}"
    return new
