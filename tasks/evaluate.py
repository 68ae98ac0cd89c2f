"""task=evaluate: scores a checkpoint on any split of any matching corpus."""

import logging
from pathlib import Path
from typing import Any

from pytorch_lightning.utilities import rank_zero_only

from groundtell.acceleration.kernels import allow_tf32
from groundtell.errors import InputError, examples
from groundtell.lightning_modules.evaluated import EvaluatedModule
from groundtell.metrics.per_image import ImageMetric
from groundtell.settings import Incidental, PathText, Split
from groundtell.settings.identity import digest
from groundtell.settings.parts import locate
from groundtell.settings.training import Decoding
from groundtell.storage.checkpoint import Trained
from groundtell.storage.run_folder import (
    provenance,
    refuse_training_folder,
    stored_config,
    write_config,
)
from groundtell.tasks.inference.checkpoints import data_for, trained_for
from groundtell.tasks.settings import EnsembleSettings, EvaluationSettings
from groundtell.tasks.training.final import evaluate_and_report
from groundtell.tasks.training.run_folder import identity
from groundtell.tasks.training.trainers import make_trainer

log = logging.getLogger(__name__)


class Settings(EvaluationSettings, EnsembleSettings):
    split: Split | None
    out: Incidental[PathText | None]


PARTS = [Settings, Decoding]


def run(config: dict[str, Any]) -> None:
    checkpoint, split = Path(config["checkpoint"]).expanduser(), config["split"] or "test"
    trained = trained_for(config)
    _inherit(config, trained)
    data = data_for(trained, config["data"])
    data.require(split)
    config["provenance"] = config.get("provenance", {}) | provenance(data.corpus.fingerprint)
    beside = checkpoint if checkpoint.is_dir() else checkpoint.parent
    folder = Path(config["out"] or beside / f"evaluate-{split}-beam{config['beam_size']}")
    folder = folder.expanduser().resolve()
    refuse_training_folder(folder)
    if differences := _differences(stored_config(folder), config):
        if config["out"]:
            raise InputError(
                f"{folder}: holds other scores ({examples(differences)}). Choose another out=."
            )
        folder = folder.with_name(f"{folder.name}-{digest(_essence(config))}")
    search = config["beam_size"], data.max_words, config["pointing"], config["rare_bonus"]
    module = EvaluatedModule(trained.network, *search, trained.info, Decoding.of(config).search)
    trainer = make_trainer(config, folder)
    allow_tf32(False)
    evaluate_and_report(trainer, module, data, [split], trained_by=trained.config)
    if rank_zero_only.rank == 0:  # type: ignore[attr-defined]
        write_config(folder, config)


def _inherit(config: dict[str, Any], trained: Trained) -> None:
    """What the config leaves open is the checkpoint's."""
    stored = trained.config
    path = Path(config["checkpoint"]).expanduser().resolve()
    config["checkpoint"] = str(path / "best.ckpt" if (path / "best.ckpt").is_file() else path)
    if others := config.get("ensemble"):
        config["ensemble"] = [str(Path(other).expanduser().resolve()) for other in others]
    for name, value in config.setdefault("pointing", {}).items():
        config["pointing"][name] = (
            stored.get("pointing", {}).get(name, False) if value is None else value
        )
    if config.get("rare_bonus") is None:
        config["rare_bonus"] = stored.get("rare_bonus", 0.0)
    for name, node in stored.get("metrics", {}).items():
        kind = locate(node["_target_"], imports=False) if node else None
        if isinstance(kind, type) and issubclass(kind, ImageMetric):
            config.setdefault("metrics", {}).setdefault(name, node)
        elif node:
            log.warning("No %s: add imports= with the module of %s.", name, node["_target_"])
    if node := config["callbacks"].get("metrics"):
        node["metrics"] = config.get("metrics", {})


def _essence(config: dict[str, Any]) -> dict[str, Any]:
    """Stored evaluations of format 1 name their checkpoint as it was typed."""
    own, checkpoint = identity(config, imports=False), Path(config.get("checkpoint", ""))
    if config["provenance"]["format"] == 1:
        checkpoint = Path(checkpoint.name if checkpoint.suffix else "best.ckpt")
    named = {
        "checkpoint": str(checkpoint),
        "the corpus": config["provenance"]["corpus_fingerprint"],
    }
    return own.run | own.scoring | named


def _differences(stored: dict[str, Any] | None, config: dict[str, Any]) -> list[str]:
    if stored is None:
        return []
    then, now = _essence(stored), _essence(config)
    if Path(then["checkpoint"]).parts == Path(now["checkpoint"]).parts[-1:]:
        then["checkpoint"] = now["checkpoint"]
    return [
        f"{k} was {then.get(k)}, is {now.get(k)}" for k in then | now if then.get(k) != now.get(k)
    ]
