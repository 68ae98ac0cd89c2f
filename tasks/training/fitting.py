"""A run from its first step to its scores, in a folder that it holds meanwhile."""

import logging
import shutil
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from pytorch_lightning.utilities import rank_zero_only

from groundtell.data.info import SPLITS
from groundtell.datamodules.corpus_module import CorpusModule
from groundtell.errors import InputError
from groundtell.needs import require_needs
from groundtell.provenance.code import checkout, project_checkout
from groundtell.provenance.record import Record, digest, record_in
from groundtell.settings import Node
from groundtell.settings.parts import build
from groundtell.storage.files import write_bytes, write_text
from groundtell.storage.outputs import Output, claim
from groundtell.storage.run_folder import UNFINISHED, has_scores, write_config
from groundtell.tasks.cli.console import transcribed
from groundtell.tasks.training import final
from groundtell.tasks.training.code_checks import code_checks
from groundtell.tasks.training.loggers import log_examples, log_final_scores, open_loggers
from groundtell.tasks.training.recording import full_record
from groundtell.tasks.training.reuse import CHECKPOINTS, StoredRun, require_current, set_aside
from groundtell.tasks.training.settings import Settings
from groundtell.tasks.training.stages import Stages

log = logging.getLogger(__name__)
DIFFS = "details/code.diff", "details/project.diff"
SCORES = final.writes(SPLITS)
_LOGS = "logs/version_*/.folder"  # never written: it keeps files out of the CSV log's way


def writes(splits: Collection[str]) -> list[str]:
    """All that a run which is scored on `splits` may write."""
    of_training = ["config.yaml", UNFINISHED, "wandb_id", *DIFFS, _LOGS, *CHECKPOINTS]
    return [*of_training, *final.writes(splits)]


def train(settings: Settings) -> None:
    folder, is_new = settings.folder.resolve(), not settings.folder.exists()
    with transcribed() as transcript, ExitStack() as stack:
        is_first = rank_zero_only.rank == 0  # type: ignore[attr-defined]
        names = writes(settings.evaluate_on)
        output = stack.enter_context(claim(folder, "train", names)) if is_first else None
        data = build(settings.data, seed=settings.seed)
        data.require("train")
        begun = StoredRun.of(settings, data)
        require_current([begun] if begun else [])
        stored = begun if begun and not begun.why_stale else None
        record = stored.continued_record() if stored else _new_record(settings, data)
        stages = Stages(settings, data, record, resumes=stored is not None)
        if stages.only_scores and stored and stored.differences(growing=False):
            raise InputError(
                f"{settings.folder}: has no last.ckpt to go on from, and its best.ckpt stays. "
                f"Restore it, or train on with start_from={folder / 'best.ckpt'} and another out=."
            )
        require_needs(stages.callbacks, data)
        trainer, module = stages.trainer, stages.first_module()

        if output:
            if begun and not stored:
                set_aside(output, writes(SPLITS))
            elif stored and has_scores(folder):
                _keep_other_scores(output, stored)
            stack.enter_context(_unfinished(output, stages.config, is_new))
            transcript.save_in(folder)
        trainer.loggers = stack.enter_context(open_loggers(settings, stages.config))
        log.info("%s %s", "Resuming" if stages.begun else "Training into", folder)
        if stored and record.precision != stored.record.precision:
            log.info("It goes on in its own precision, %s.", record.precision)
        trained, figures = stages.fit(module)
        if settings.trainer.get("fast_dev_run"):  # saves nothing
            return
        if output:
            output.remove(*output.own_files(SCORES))
        splits = [split for split in settings.evaluate_on if data.has(split)]
        scores = final.evaluate_and_report(
            trainer, trained, data, splits, figures, record=stages.record
        )
        if trainer.is_global_zero:
            log_examples(trainer)
            log_final_scores(trainer.loggers, scores, trainer.global_step)


def _new_record(settings: Settings, data: CorpusModule) -> Record:
    record = full_record(settings, data)
    code = record.code.model_copy(update={"checks": code_checks(settings, data)})
    return record.model_copy(update={"code": code})


def _keep_other_scores(output: Output, run: StoredRun) -> None:
    """Copies a run's scores aside, unless scoring it again is known to give the same."""
    then = run.stored.record
    if then.code.earlier_scores is None and run.is_scored_alike():
        return
    name = digest([run.stored.identity.scoring, then.code, then.conditions])
    copy = output.folder / "evaluations" / name[:6]
    for path in output.own_files(["config.yaml", *SCORES]):
        write_bytes(copy / path.relative_to(output.folder), path.read_bytes())
    log.info("The earlier scores are kept in %s.", copy)


@contextmanager
def _unfinished(output: Output, config: Node, is_new: bool) -> Iterator[None]:
    """Marks the folder as this run's and as unfinished. A refusal before any result undoes that."""
    folder = output.folder
    mark, file = folder / UNFINISHED, folder / "config.yaml"
    results, was_marked = _results(folder), mark.exists()
    before = file.exists() and file.read_bytes()
    try:
        write_text(mark, "")
        write_config(folder, config)
        if not results:
            ours, project = checkout().diff, project_checkout(record_in(config).modules).diff
            for name, diff in zip(DIFFS, (ours, project if project != ours else ""), strict=True):
                if diff:
                    write_text(folder / name, diff)
        yield
        output.remove(mark)
    except Exception:
        if _results(folder) == results:
            if not was_marked:
                output.remove(mark)
            if before and before != file.read_bytes():
                write_bytes(file, before)
            if is_new and not any(folder.glob("**/metrics.csv")):
                output.remove(*output.own_files(output.names))
                for made in ("logs", "wandb", "details"):  # the folder is new, so no one else's
                    shutil.rmtree(folder / made, ignore_errors=True)
        raise


def _results(folder: Path) -> set[tuple[Path, int]]:
    paths = (path for pattern in (*CHECKPOINTS, "metrics.json") for path in folder.glob(pattern))
    return {(path, path.stat().st_mtime_ns) for path in paths}
