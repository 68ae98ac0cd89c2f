"""Brings a stored config, and a checkpoint's header, to today's format."""

import copy
import re
from collections.abc import Collection, Mapping
from typing import Any

from groundtell.metrics import built_in
from groundtell.metrics.score import find
from groundtell.provenance.record import VERSION
from groundtell.settings import Node
from groundtell.settings.dotted import get, has, within
from groundtell.settings.parts import locate
from groundtell.settings.training import monitors_in

_MOVED_CALLBACKS = {
    f"groundtell.callbacks.selection.{name}": f"groundtell.callbacks.resuming.{name}"
    for name in ("EpochSeeds", "FiniteWeights", "LastCheckpoint")
}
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
# By model, the keys that had other defaults in format 1.
_CHANGED_SINCE_FORMAT_1 = {
    "gvd_cvae": """model.estimator model.samples model.temperature model.decoder_evidence
        model.posterior_evidence model.clipped_words model.latent_words model.predict_by
        model.quick_dropout beta_clip beta_rise_epochs trainer.max_epochs""",
    "gvd_cvae_plus": """model.decoder_evidence model.quick_dropout model.prior_share
        model.prototypes rare_bonus stages self_critical.epochs self_critical.lr
        self_critical.class_reward self_critical.rare_bonus""",
    "gvd": "model.class_evidence",
    "gvd_supervised": "model.class_evidence",
    "dpa": "model.prophet_trains",
}
_CHANGED_SINCE = {1: _CHANGED_SINCE_FORMAT_1, 2: {"gvd_cvae_plus": "rare_bonus"}}


def config(stored: Mapping[str, Any]) -> Node:
    """A stored config in today's format. What its record did not hold is left unknown."""
    new = copy.deepcopy(dict(stored))
    known = new.get("provenance")
    if not known or known.get("format", VERSION) >= VERSION:
        return new
    for node in filter(None, new.get("callbacks", {}).values()):
        node["_target_"] = _MOVED_CALLBACKS.get(node["_target_"], node["_target_"])
    if known["format"] == 1 and new.get("task") == "train":
        new = {"optimizer": {"_target_": "torch.optim.Adam"}, "stages": _stages(new)} | new
    if known["format"] == 1 and "callbacks" in new:  # it adds scores and changes none
        new["callbacks"].setdefault(
            "phrases", {"_target_": "groundtell.callbacks.phrases.PhraseEvaluation"}
        )
    repeats = known.pop("repeats", _REPEATS_IN_FORMAT_1).items()
    known["interpolations"] = {
        key: f"${{{source}}}"
        for key, source in repeats
        if has(new, key) and get(new, key) == get(new, source, ...)
    }
    known["inputs"] = {"corpus": known.pop("corpus_fingerprint")}
    known["code"] = {kind: own or None for kind, own in known.get("code", {}).items()}  # a user's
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


def has_other_defaults(model: str | None, begun_in: int) -> bool:
    return model in _CHANGED_SINCE.get(begun_in, ())


def as_begun(wanted: Node, stored: Node, given: Collection[str]) -> Node:
    """`wanted`, with the values of an older run where the model's defaults have changed since and
    the user has not `given` one."""
    new, record = copy.deepcopy(wanted), stored["provenance"]
    changed = _CHANGED_SINCE[record["begun_in"]][get(wanted, "provenance.chosen.model")].split()
    for key in (keys := [key for key in changed if not within(key, given)]):
        above, _, name = key.rpartition(".")
        node = new[above] if above else new
        if has(stored, key):
            node[name] = get(stored, key)
        else:
            node.pop(name, None)
    links = {k: v for k, v in new["provenance"]["interpolations"].items() if not within(k, keys)}
    links |= {k: v for k, v in record["interpolations"].items() if within(k, keys)}
    new["provenance"] |= {"interpolations": links, "begun_in": record["begun_in"]}
    return new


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
