"""A sweep's jobs that train nothing: rows of a system, and trained rows narrowed by `images=`."""

import logging
import shlex
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from omegaconf import OmegaConf

from groundtell.errors import InputError
from groundtell.needs import require_needs
from groundtell.reports.definition import SweepRow
from groundtell.settings import Node
from groundtell.settings.dotted import get, has, leaves, within
from groundtell.storage.run_folder import has_scores
from groundtell.tasks.cli.arguments import Argument
from groundtell.tasks.cli.composing import Composed
from groundtell.tasks.cli.interpolations import escaped, plain
from groundtell.tasks.cli.validation import validated
from groundtell.tasks.multirun.jobs import attempt
from groundtell.tasks.multirun.sweep_plan import OWN_KEYS, ExtraScores, PlannedRow
from groundtell.tasks.stored import stored_in

log = logging.getLogger(__name__)
_OF_EVALUATING = ("images", "split", "cache")  # of the command's keys; a system's are `system`
_OF_SCORING = ["scorer", "scoring", "extra_scores"]
_OF_SCORING += ["trainer.accelerator", "trainer.enable_progress_bar"]


def evaluates(row: str) -> bool:
    """Whether a row's arguments are those of task=evaluate."""
    words = [*map(Argument.of, shlex.split(row))]
    own = any(within(word.key, ["system", "checkpoint", "predictions"]) for word in words)
    return own or Argument("task", "evaluate") in words


def checkpoint_of(row: str) -> str | None:
    return next((w.text for w in map(Argument.of, shlex.split(row)) if w.key == "checkpoint"), None)


@dataclass
class Job:
    settings: Any  # task=evaluate's, whose module brings in torch
    folder: Path
    run: Path | None  # that which it scores, if the sweep trains it

    def __call__(self) -> bool:
        """Returns whether it did any work, and did not fail."""
        return attempt(self.folder, self._score_unless_finished)

    def _score_unless_finished(self) -> bool:
        from groundtell.tasks.evaluate import EvaluationPlan, Settings

        if self.run and not has_scores(self.run):
            raise InputError(f"{self.run.name} did not finish, so it was not scored.")
        evaluation = EvaluationPlan(Settings.validated(Settings.completed(self.settings.config)))
        is_there = has_scores(self.folder) and stored_in(self.folder)
        if is_there and not evaluation.differences(self.folder):
            log.info("Finished already: %s", self.folder)
            return False
        evaluation.run(self.folder, replaces_others=True)
        return True


class EvaluationPlanner:
    def __init__(self, command: Composed, root: Path, extras: ExtraScores) -> None:
        self.command, self.root, self.extras = command, root, extras
        self.config = plain(command.config, False, OWN_KEYS)
        self.jobs: dict[Path, Job] = {}
        self.read: set[str] = set()  # the command's keys that reach an evaluation
        self._checked: set[str] = set()

    @property
    def images(self) -> str | None:
        """What folders and tables call the pictures of `images=`."""
        given = self.config.get("images")
        return Path(str(given)).expanduser().resolve().name.partition(".")[0] if given else None

    def add(
        self,
        row: SweepRow,
        arguments: str,
        trained: PlannedRow | None = None,
        corpus: str | None = None,
    ) -> SweepRow:
        """`row` with the folders of its evaluations. Those of a `trained` row score each of its
        runs, and any other row has one, on the command's data or on `corpus`."""
        label = f"{row.scenario}-{row.name}" if row.scenario else row.name
        name, folders = f"{label}-on-{self.images or self.config.get('split', 'test')}", {}
        for job in trained.jobs if trained else [None]:
            composed = self.command.composer.compose("task=evaluate", *shlex.split(arguments))
            composed.require_single("Make each a row")
            base = job.config if job else plain(self.command.config, True, OWN_KEYS)
            data = base["data"] | ({"path": corpus} if corpus else {})
            if corpus and self.command.choices["data"] == "demo":
                data = {"path": corpus}
            for key, value in self._inherited(composed, base, data, bool(job)):
                self.read.add(key)
                if not within(key, composed.typed):
                    OmegaConf.update(
                        composed.config, key, escaped(value), merge=False, force_add=True
                    )
            self.extras.ask(row.name, composed.config)
            if job:  # by way of the seed, so that the evaluations are averaged as their runs are
                run = str(job.folder.resolve()).removesuffix(str(job.seed))
                OmegaConf.update(composed.config, "seed", job.seed, force_add=True)
                composed.config.checkpoint = escaped(run) + "${seed}"
            folder = self.root / (f"{name}-seed{job.seed}" if job else name)
            settings = validated(composed, reads_files=False)
            self.jobs[folder] = Job(settings, folder, job.folder if job else None)
            self._check(settings, data)
            folders[job.seed if job else 0] = folder.name
        synthetic = row.synthetic or "demo_seed" in data
        return row.model_copy(update={"folders": folders, "synthetic": synthetic})

    def _inherited(
        self, composed: Composed, base: Node, data: Node, is_trained: bool
    ) -> Iterator[tuple[str, Any]]:
        """What an evaluation takes from the command, and from its run's config `base`."""
        own = plain(composed.config, False)
        has_system = own["system"] or own["predictions"] or not (is_trained or own["checkpoint"])
        given = [*_OF_EVALUATING, *(["system"] if has_system else [])]
        others = [str(key) for key in self.command.config if key not in given]
        yield from leaves(plain(self.command.config, True, others))
        shared = [*_OF_SCORING, *(f"callbacks.{name}" for name in own["callbacks"])]
        shared += ["beam_size", "search"] if is_trained else []
        shared += ["metrics"] if is_trained and not has_system else []
        for name in (name for name in shared if has(base, name)):
            yield from leaves(get(base, name), name)
        if not is_trained and not own["checkpoint"]:
            yield "data", data
        elif data.get("path"):
            yield "data.path", data["path"]

    def _check(self, settings: Any, data: Node) -> None:
        """Refuses now what would otherwise fail only after all the training."""
        from groundtell.tasks.inference.checkpoints import data_without_model
        from groundtell.tasks.inference.subjects import Subject
        from groundtell.tasks.training.trainers import callbacks_of

        asked = repr([data, settings.images, settings.split, settings.system, settings.scoring])
        if asked not in self._checked:
            self._checked.add(asked)
            subject = Subject.of(settings, loaded := data_without_model(data))
            require_needs([subject, *callbacks_of(settings)], loaded)
