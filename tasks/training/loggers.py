"""The CSV log, and W&B without a prompt or a hang."""

import logging
import os
import secrets
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any, Literal

from pytorch_lightning import Trainer
from pytorch_lightning.loggers import CSVLogger, Logger, WandbLogger
from pytorch_lightning.utilities import rank_zero_only

from groundtell.callbacks.gallery import Gallery
from groundtell.callbacks.samples import boxed_image
from groundtell.errors import InputError
from groundtell.settings import Node, Section
from groundtell.settings.dotted import leaves, within
from groundtell.settings.parts import build
from groundtell.settings.ranges import Range
from groundtell.storage.files import read_text, write_text
from groundtell.tasks.training.settings import Settings

log = logging.getLogger(__name__)
WANDB_PATIENCE_SECONDS = 20
STEP = "trainer/global_step"
_staging: str | None = None  # the WANDB_DATA_DIR that this module last set
_TAGS = Range(
    "a list of tags of 1 to 64 characters each, as W&B asks",
    lambda tags: all(0 < len(tag) <= 64 for tag in _tags(tags)),
)


def _tags(given: Any) -> list[str]:
    """YAML reads a tag such as 2024 as a number."""
    return [*map(str, given if isinstance(given, list) else [] if given is None else [given])]


class WandbSettings(Section):
    name: str | None
    """Of the W&B run; by default the run folder's."""
    project: str
    """The W&B project."""
    entity: str | None
    """Its user or team; by default the logged-in user's."""
    group: str | None
    """By default a sweep's name, or one group for the attempts at this run."""
    job_type: str | None
    """By default a sweep's row."""
    tags: Annotated[Any, _TAGS]
    """A list of tags for the run."""
    mode: Literal["auto", "online", "offline", "disabled"]
    """auto is online if you are logged in, and else offline."""


def _flat(config: Node) -> Node:
    lengthy = ["provenance.interpolations", "provenance.code"]
    return {key: value for key, value in leaves(config) if not within(key, lengthy)}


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


def wandb_identity(folder: Path, mode: str, group: str | None) -> Node:
    """Online, every attempt resumes one W&B run. Offline runs cannot resume, and share a group."""
    path = folder / "wandb_id"
    if not path.is_file():
        write_text(path, secrets.token_hex(6))
    run_id = read_text(path).strip()
    in_sweep = "WANDB_SWEEP_ID" in os.environ  # whose agent names the run
    same_run = {"id": run_id, "resume": "allow"} if mode == "online" and not in_sweep else {}
    return {"group": group or f"{folder.name}-{run_id}", **same_run}


def _keep_out_of_home(folder: Path) -> None:
    """W&B stages tables and pictures under HOME, which a cluster's nodes may be unable to write.
    They go beside its other files instead, unless the user has chosen a place."""
    from wandb.env import get_cache_dir

    global _staging
    if os.environ.get("WANDB_DATA_DIR") in (None, _staging):
        os.environ["WANDB_DATA_DIR"] = _staging = str(folder.absolute() / "wandb")
    try:
        (logs := get_cache_dir() / "logs").mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=logs).close()
    except OSError:  # its service would log to the console
        os.environ["WANDB_CACHE_DIR"] = str(folder.absolute() / "wandb")


def start_wandb(config: Node, folder: Path, resumes: bool = True) -> Any:
    import wandb  # slow to import, and logger=csv does without it

    _keep_out_of_home(folder)
    options = dict(config["logger"])
    mode = wandb_mode(options.pop("mode"))
    settings = wandb.Settings(
        silent=True,
        console="off",
        init_timeout=WANDB_PATIENCE_SECONDS,
        finish_timeout=6 * WANDB_PATIENCE_SECONDS,
    )
    for key in ("name", "project", "entity", "group", "job_type"):
        options[key] = None if options.get(key) is None else str(options[key])
    options["tags"] = _tags(options.get("tags")) or None
    if resumes:
        options |= wandb_identity(folder, mode, options["group"])
    options |= {"name": options["name"] or folder.name, "settings": settings}
    options["dir"] = folder.absolute()  # W&B's service keeps the working folder of its first run
    try:
        run = wandb.init(**options, config=_flat(config), mode=mode, allow_val_change=True)
    except (wandb.Error, ValueError) as error:  # the latter for a setting from its environment
        if mode != "online" or isinstance(error, ValueError):
            log.warning("W&B did not start (%s). The CSV log is still written.", error)
            return None
        log.warning("W&B cannot be reached (%s).", str(error).splitlines()[0])
        wandb.teardown()
        return start_wandb(
            {**config, "logger": {**config["logger"], "mode": "offline"}}, folder, resumes
        )
    if run.offline:
        log.info("W&B is offline. To upload: wandb login, then wandb sync %s", Path(run.dir).parent)
    elif run.url:
        log.info("W&B: %s", run.url)
    return run


def other_logger(config: Node, folder: Path) -> Logger:
    try:
        logger: Logger = build(config["logger"], save_dir=folder)
    except ModuleNotFoundError as error:  # Lightning's own loggers look for their package
        raise InputError(
            f"{str(error).splitlines()[0]} Install it, or choose logger=csv."
        ) from None
    logger.log_hyperparams(_flat(config))
    return logger


@contextmanager
def open_loggers(settings: Settings, config: Node) -> Iterator[list[Logger]]:
    """Each attempt at a run gets a new logs/version_N, so that none overwrites another."""
    folder = settings.folder.resolve()
    loggers: list[Logger] = [CSVLogger(folder, name="logs")]
    run = None
    if "_target_" in settings.logger:
        loggers.append(other_logger(config, folder))
    elif settings.logger and rank_zero_only.rank == 0:  # type: ignore[attr-defined]
        run = start_wandb(config, folder)
    if run is not None:
        run.define_metric("*", step_metric=STEP)
        if settings.monitor.startswith("val/"):  # its best is the summary, until the final scores
            best = settings.monitored().direction
            run.define_metric(settings.monitor, step_metric=STEP, summary=best)
        loggers.append(WandbLogger(experiment=run, save_dir=folder))
    exit_code = 1
    try:
        yield loggers
        exit_code = 0
    finally:
        if run is not None:
            run.finish(exit_code)  # or a multirun's next job would log into it


def stage_loggers(main: list[Logger], trainer: Trainer, stage: str) -> list[Logger]:
    """An earlier stage has a CSV log of its own, and its name before its keys in W&B."""
    folder, runs = trainer.default_root_dir, [lg for lg in main if isinstance(lg, WandbLogger)]
    prefixed = (WandbLogger(experiment=r.experiment, save_dir=folder, prefix=stage) for r in runs)
    return [CSVLogger(folder, name="logs"), *prefixed]


def log_examples(trainer: Trainer) -> None:
    """The gallery as a W&B table, with a layer of boxes for each alignment."""
    galleries = [c for c in trainer.callbacks if isinstance(c, Gallery)]  # type: ignore[attr-defined]
    examples = [example for gallery in galleries for example in gallery.examples]
    for logger in (lg for lg in trainer.loggers if isinstance(lg, WandbLogger) and examples):
        sentences = (s for example in examples for s in (example.generated, *example.given))
        words = sorted({word.word for sentence in sentences for word in sentence.words})
        rows = [
            [
                example.title,
                boxed_image({"generated": example.generated}, words),
                example.generated.text,
                boxed_image(
                    {s.alignment: s for s in example.given} or {"given": example.generated}, words
                ),
                example.given[0].text if example.given else "",
            ]
            for example in examples
        ]
        logger.log_table("captions", ["image", "generated", "caption", "given", "reference"], rows)


def log_final_scores(loggers: list[Logger], scores: Mapping[str, float], step: int) -> None:
    """Test scores join the history. The best checkpoint's validation scores are in it already."""
    for logger in loggers:
        logger.log_metrics({k: v for k, v in scores.items() if k.startswith("test/")}, step)
        logger.save()
        if isinstance(logger, WandbLogger):
            logger.experiment.summary.update(dict(scores))
