"""task=train: fits a model, then scores its best checkpoint."""

import logging
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import torch
from pytorch_lightning.utilities import rank_zero_only

from groundtell.acceleration import compile_kernels
from groundtell.checkpoint import read_checkpoint
from groundtell.tasks.final import evaluate_and_report
from groundtell.tasks.loggers import log_final_scores, open_loggers
from groundtell.tasks.run_folder import claimed, provenance
from groundtell.tasks.trainers import build, make_trainer

log = logging.getLogger(__name__)


def run(config: dict[str, Any]) -> None:
    folder = Path(config["out"]).expanduser().resolve()
    trainer = make_trainer(config, folder)
    data = build(config["data"], seed=config["seed"])
    data.require("train")
    data.require("val")
    if "path" in config["data"]:  # so that task=evaluate finds the corpus from anywhere
        config["data"]["path"] = str(data.corpus.path.resolve())
    config["provenance"] = provenance(data.corpus.fingerprint)
    torch.manual_seed(config["seed"])
    module = build(config["model"], data.info, config)
    if module.network.needs_labels or module.object_terms is not None:
        data.require_labels("model.one_hot" if module.network.needs_labels else "each object loss")
    on_cuda = trainer.strategy.root_device.type == "cuda"
    compile_kernels(on_cuda if config["compile"] == "auto" else config["compile"])

    with ExitStack() as stack:
        if rank_zero_only.rank == 0:  # type: ignore[attr-defined]
            stack.enter_context(claimed(folder, config))
        trainer.loggers = stack.enter_context(open_loggers(config, folder))
        last, best = folder / "last.ckpt", folder / "best.ckpt"
        log.info("%s %s", "Resuming" if last.exists() else "Training into", folder)
        trainer.fit(module, datamodule=data, ckpt_path=last if last.exists() else None)
        trainer.strategy.barrier()
        if config["trainer"].get("fast_dev_run"):  # saves nothing
            return
        chosen = read_checkpoint(best if best.exists() else last)
        module.load_state_dict(chosen["state_dict"])
        updates = {
            "train/updates_at_best": chosen["global_step"],
            "train/updates_at_stop": trainer.global_step,
        }
        splits = [split for split in ("val", "test") if data.has(split)]
        scores = evaluate_and_report(trainer, module, data, splits, updates)
        if trainer.is_global_zero:
            log_final_scores(trainer.loggers, scores, trainer.global_step)
