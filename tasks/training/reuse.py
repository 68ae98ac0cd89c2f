"""Whether the run that a folder holds is the one that a command asks for, or is stale."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, Any

from groundtell.errors import InputError, examples
from groundtell.provenance import rules
from groundtell.provenance.record import UNKNOWN_PRECISION, Record
from groundtell.storage.migrations.digests import changed_since, with_todays_digests
from groundtell.storage.outputs import Output, claim
from groundtell.storage.run_folder import has_scores, write_config
from groundtell.tasks.stored import Stored, stored_in
from groundtell.tasks.training.settings import Settings

if TYPE_CHECKING:
    from groundtell.datamodules.corpus_module import CorpusModule

log = logging.getLogger(__name__)
CHECKPOINTS = [f"{folder}{name}.ckpt" for folder in ("", "stages/*/") for name in ("best", "last")]
STALE = "stale"
_KEPT_WITH_A_RUN = ("logs", "wandb", "tensorboard", "evaluations")


def begun_run(folder: Path) -> Stored | None:
    """The run whose results are in `folder`."""
    has_weights = any(any(folder.glob(pattern)) for pattern in CHECKPOINTS)
    if not (has_weights or has_scores(folder)):
        return None
    if (stored := stored_in(folder)) is None and has_weights:
        raise InputError(
            f"{folder}: has checkpoints, but no config.yaml that says whose they are. Restore it, "
            "or choose another out=."
        )
    return stored if stored and stored.config["task"] == "train" else None


@dataclass
class StoredRun:
    """The run in `folder`, beside the `settings` that a command has for it and their `record`."""

    folder: Path
    stored: Stored
    settings: Settings
    record: Record
    data: "CorpusModule | None" = None

    def __post_init__(self) -> None:
        if (then := self.stored.record).code.weights is None:
            inputs = with_todays_digests(then.inputs, self.record.inputs, self.settings.config)
            self.stored = self.stored._replace(record=then.model_copy(update={"inputs": inputs}))

    @classmethod
    def of(cls, settings: Settings, data: "CorpusModule | None" = None) -> "StoredRun | None":
        from groundtell.tasks.training.recording import full_record  # brings in torch

        stored = begun_run(settings.folder)
        return stored and cls(settings.folder, stored, settings, full_record(settings, data), data)

    def differences(self, growing: bool = True) -> list[str]:
        """What differs in its settings, inputs and precision. `growing` lets it train longer."""
        then, now, settings = self.stored.record, self.record, self.settings
        by_content = {"data.path", *rules.known_inputs(then, now)}
        reasons = settings.identity.differences(self.stored.identity, by_content, growing)
        reasons += (f"{part} changed" for part in rules.changed_inputs(then, now))
        was_tuned = then.precision == UNKNOWN_PRECISION and (
            settings.gpu_tuning or settings.tf32 is True
        )
        if not (settings.leaves_precision_open or was_tuned):
            reasons += rules.changed_precision(then, now)
        return reasons

    @cached_property
    def changed_modules(self) -> list[str]:
        """The weights' modules that have changed; of an earlier release's run, the user's alone."""
        then = self.stored.record.code
        if then.weights is None:
            changed = changed_since(then.earlier_weights or {})
            return [module for module in changed if module in (self.record.code.weights or ())]
        return rules.differing(then.weights, self.record.code.weights or {})

    @cached_property
    def why_stale(self) -> list[str]:
        """What keeps it from going on. Changed code does not, if it passes `same_code`'s check."""
        changed = f"the code of {examples(self.changed_modules)} changed"
        if differences := self.differences():
            return differences + [changed] * bool(self.changed_modules)
        if not self.changed_modules:
            is_older = self.stored.record.code.weights is None
            return self._changed_answers() if is_older else []
        if not self.settings.same_code:
            return [changed]
        then = self.stored.record.code.checks
        if not (then and self._checks):
            return [f"{changed}, and same_code=true cannot check this run's losses"]
        if names := rules.changed_checks(then, self._checks):
            return [f"{changed}, and so did its {examples(names)}"]
        if names := rules.idle_checks(then):
            why = f"its {names[0]} is 0 on the batch that same_code=true checks"
            return [f"{changed}, and {why}"]
        return self._changed_answers()

    @property
    def may_be_same_code(self) -> bool:
        """Whether `same_code=true` is still to be tried."""
        if not (checks := self.stored.record.code.checks) or rules.idle_checks(checks):
            return False
        return not (self.settings.same_code or self.differences())

    @cached_property
    def _checks(self) -> dict[str, float] | None:
        from groundtell.tasks.training.code_checks import code_checks
        from groundtell.tasks.training.recording import data_of

        return code_checks(self.settings, self.data or data_of(self.settings))

    def _changed_answers(self) -> list[str]:
        """Whether its trained weights mean something else to today's code."""
        from groundtell.storage.checkpoint import OtherCode, load_trained

        files = (file for pattern in CHECKPOINTS for file in sorted(self.folder.glob(pattern)))
        try:  # a first stage's network answers otherwise than when it is loaded
            if file := next((file for file in files if file.parent.name != "first"), None):
                load_trained(file)
        except OtherCode:
            return ["its checkpoint gives other word probabilities under today's code"]
        return []

    @cached_property
    def updated_record(self) -> Record:
        """Its own record, with today's digests of the code that it is found to share."""
        then, now = self.stored.record, self.record.code
        if then.code.weights == now.weights:
            return then
        code: dict[str, Any] = {"weights": now.weights, "checks": self._checks}
        code["sources"] = then.code.sources | now.sources
        if then.code.scores is None:
            earlier = then.code.earlier_scores or {}
            code["scores"] = (now.scores or {}) | {m: earlier[m] for m in changed_since(earlier)}
        waived = sorted({*then.same_code, *self.changed_modules})
        return then.model_copy(
            update={"code": then.code.model_copy(update=code), "same_code": waived}
        )

    def continued_record(self) -> Record:
        """The record with which it goes on. Its inputs stay those that it began with: a file that
        has appeared since is one that it wrote. An earlier release may not have listed them."""
        then, now = self.updated_record, self.record
        scores = {"scores": now.code.scores, "earlier_scores": None}
        inherited = {name: getattr(then, name) for name in ("begun_in", "precision", "same_code")}
        inputs = then.inputs | (now.inputs if self.stored.record.code.weights is None else {})
        inherited |= {"code": then.code.model_copy(update=scores), "inputs": inputs}
        return now.model_copy(update=inherited)

    def is_scored_alike(self) -> bool:
        ignored = {key for split in self.record.conditions.values() for key in split}
        if {*self.settings.extra_scores} <= {*self.stored.config.get("extra_scores", ())}:
            ignored.add("extra_scores")
        then, now = (
            {key: value for key, value in identity.scoring.items() if key not in ignored}
            for identity in (self.stored.identity, self.settings.identity)
        )
        return then == now and not rules.why_scored_otherwise(self.updated_record, self.record)

    def save_record(self) -> None:
        """Stores `updated_record`, so that the next change of the code is told from today's."""
        from groundtell.tasks.training.fitting import writes

        if (record := self.updated_record) != self.stored.record:
            config = self.stored.config
            with claim(self.folder, "train", writes(config.get("evaluate_on", ())), wait=True):
                write_config(self.folder, config | {"provenance": record.in_todays_format()})


def require_current(runs: Sequence[StoredRun]) -> None:
    """Refuses the stale runs, all at once, unless they are to be trained again."""
    stale = [run for run in runs if run.why_stale and not run.settings.retrain]
    if not stale:
        return
    ways = ["add retrain=true to train again and keep the old results in stale/"]
    if any(run.may_be_same_code for run in stale):
        ways.append("add same_code=true if the change alters no result")
    lines = [f"{run.folder}: holds another run ({examples(run.why_stale)})." for run in stale]
    if other := next((run.folder for run in stale if run.differences()), None):
        ways.append(f"go on with a stored run by from_config={other} out={other}")
    remedy = f"Choose another out=, or {', or '.join(ways)}."
    raise InputError((" " if len(lines) == 1 else "\n").join([*lines, remedy]))


def is_finished(settings: Settings) -> bool:
    """Whether running it would only repeat the scores in its folder."""
    if not has_scores(settings.folder) or (run := StoredRun.of(settings)) is None:
        return False
    require_current([run])
    if run.why_stale or run.differences(growing=False) or not run.is_scored_alike():
        return False
    run.save_record()
    return True


def review(jobs: Sequence[Settings], others: Mapping[Path, Settings] = {}) -> None:
    """Checks a sweep's stored runs before anything trains. `others` has each stored run of a seed
    that is not among the jobs, with a job of its row."""
    runs = {job.folder: run for job in jobs if (run := StoredRun.of(job))}
    unplanned = [*_unplanned(others)]
    require_current([*runs.values(), *unplanned])
    for run in unplanned:
        seed, stale = run.settings.seed, run.why_stale
        if why := stale or rules.why_not_averaged(run.updated_record, run.continued_record()):
            raise InputError(
                f"{run.folder}: is out of date ({examples(why)}), and cannot be averaged with the "
                f"other seeds. Add {seed} to seed=, or choose another out=."
            )
    current = [run for run in (*runs.values(), *unplanned) if not run.why_stale]
    _require_one_precision(jobs, {run.folder: run.stored.record for run in current})
    for run in current:
        run.save_record()


def _unplanned(others: Mapping[Path, Settings]) -> Iterator[StoredRun]:
    """The stored runs of other seeds, each beside the job that its row would have for it."""
    from groundtell.tasks.cli.interpolations import changed

    for folder, job in others.items():
        if stored := begun_run(folder):
            config = changed(job.config, {"seed": stored.config["seed"], "out": str(folder)})
            yield from filter(None, [StoredRun.of(Settings.validated(config))])


def _require_one_precision(jobs: Sequence[Settings], stored: Mapping[Path, Record]) -> None:
    """Refuses a new seed whose precision would differ from that of its row's stored runs."""
    from groundtell.tasks.training.trainers import precision_of

    def row(folder: Path) -> Path:
        return folder.with_name(folder.name.rpartition("-seed")[0] or folder.name)

    for job in (job for job in jobs if job.folder not in stored):
        for folder in (folder for folder in stored if row(folder) == row(job.folder)):
            if (then := stored[folder].precision) not in (None, now := precision_of(job)):
                keys = {"tf32": "trainer.precision=32 tf32=true", UNKNOWN_PRECISION: None}
                key = keys.get(str(then), f"trainer.precision={then}")
                raise InputError(
                    f"{folder}: its precision is {then}, and that of {job.folder.name} would be "
                    f"{now}, so they cannot be averaged. Choose another out="
                    + (f", or add {key}." if key else ".")
                )


def set_aside(output: Output, files: Sequence[str]) -> None:
    """Moves a stale run's own `files` and its logs into a new folder inside its own."""
    folder = output.folder
    places = (folder / STALE / str(number) for number in count(1))
    place = next(place for place in places if not (place / "config.yaml").exists())
    paths = [*(folder / name for name in _KEPT_WITH_A_RUN), *output.own_files(files)]
    # The run stays known as stale until the last of these has gone, if this is interrupted.
    for path in sorted(
        paths, key=lambda path: (path.name == "config.yaml", path.suffix == ".ckpt")
    ):
        if path.exists():
            (moved := place / path.relative_to(folder)).parent.mkdir(parents=True, exist_ok=True)
            path.rename(moved)
    log.info("The stale run is kept in %s.", place)
