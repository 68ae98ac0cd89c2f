"""The CSV log, and W&B without a prompt or a hang."""

import logging
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from pytorch_lightning.loggers import CSVLogger, Logger, WandbLogger
from pytorch_lightning.utilities import rank_zero_only

from groundtell.tasks.checks import flatten

log = logging.getLogger(__name__)
WANDB_PATIENCE_SECONDS = 20


def wandb_mode(wanted: str) -> Any:
    import wandb

    mode = os.environ.get("WANDB_MODE", "online") if wanted == "auto" else wanted
    if mode != "online":
        return mode
    try:
        logged_in = wandb.login(prompt=False, verify=False)
    except wandb.Error:
        logged_in = False
    return "online" if logged_in else "offline"


def _start_wandb(config: Mapping[str, Any], folder: Path) -> Any:
    import wandb  # slow to import, and logger=csv does without it

    options = dict(config["logger"])
    mode = wandb_mode(options.pop("mode"))
    settings = wandb.Settings(
        silent=True,
        console="off",
        init_timeout=WANDB_PATIENCE_SECONDS,
        finish_timeout=6 * WANDB_PATIENCE_SECONDS,
    )
    for key in ("name", "project", "entity", "group"):
        options[key] = None if options[key] is None else str(options[key])
    options |= {"name": options["name"] or folder.name, "dir": folder, "settings": settings}
    try:
        run = wandb.init(**options, config=dict(flatten(config)), mode=mode)
    except wandb.Error as error:
        if mode != "online":
            log.warning("W&B did not start (%s). The CSV log is still written.", error)
            return None
        log.warning("W&B cannot be reached (%s).", str(error).splitlines()[0])
        wandb.teardown()
        return _start_wandb({**config, "logger": {**config["logger"], "mode": "offline"}}, folder)
    if run.offline:
        log.info("W&B is offline. To upload: wandb login, then wandb sync %s", Path(run.dir).parent)
    elif run.url:
        log.info("W&B: %s", run.url)
    return run


@contextmanager
def open_loggers(config: Mapping[str, Any], folder: Path) -> Iterator[list[Logger]]:
    """Each attempt at a run gets a new logs/version_N, so that none overwrites another."""
    loggers: list[Logger] = [CSVLogger(folder, name="logs")]
    run = None
    if config["logger"] and rank_zero_only.rank == 0:  # type: ignore[attr-defined]
        run = _start_wandb(config, folder)
    if run is not None:
        run.define_metric("*", step_metric="trainer/global_step")
        loggers.append(WandbLogger(experiment=run, save_dir=folder))
    exit_code = 1
    try:
        yield loggers
        exit_code = 0
    finally:
        if run is not None:
            run.finish(exit_code)  # or a multirun's next job would log into it


def log_final_scores(loggers: list[Logger], scores: Mapping[str, float], step: int) -> None:
    """Test scores join the history. The best checkpoint's validation scores are in it already."""
    for logger in loggers:
        logger.log_metrics({k: v for k, v in scores.items() if k.startswith("test/")}, step)
        logger.save()
        if isinstance(logger, WandbLogger):
            logger.experiment.summary.update(dict(scores))
