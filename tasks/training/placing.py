"""Which folder a run gets. The same command gets the same one, and so resumes."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import chain, count
from pathlib import Path

from groundtell.errors import InputError
from groundtell.provenance.record import VERSION, Record, digest
from groundtell.settings import Decides, Node
from groundtell.settings.dotted import get, within
from groundtell.settings.identity import Identity
from groundtell.tasks.cli.composing import Composed
from groundtell.tasks.stored import stored_in
from groundtell.tasks.training.reuse import StoredRun, begun_run
from groundtell.tasks.training.settings import Settings


def placed(settings: Settings, composed: Composed, swept: Sequence[str] | None = None) -> Settings:
    """A copy of the settings with the run's folder as `out`. In a multirun, which has its `swept`
    keys, the folder lies inside `out`."""
    from groundtell.tasks.training.recording import planned_record  # brings in torch

    if settings.out and swept is None:
        return settings
    root = Path(settings.out or "runs").expanduser()
    record, swept = planned_record(settings), swept or ()
    name = _default_name(settings, record, composed, swept)
    runs = [
        run
        for run in _candidates(root, name, settings, record)
        if _swept_values(settings.identity, swept) == _swept_values(run.stored.identity, swept)
        and not run.differences(growing=False)
        and (run.stored.record.precision == record.precision or _took_any_precision(run))
    ]
    runs.sort(
        key=lambda r: (bool(r.changed_modules), r.stored.record.precision != record.precision)
    )
    if current := next((run for run in runs if not run.why_stale), None):
        return settings.at(current.folder)
    names = chain([name], (f"{name}-{number}" for number in count(2)))
    return settings.at(next(root / name for name in names if not begun_run(root / name)))


def _default_name(
    settings: Settings, record: Record, composed: Composed, swept: Sequence[str]
) -> str:
    """The name of a new run's folder. It depends on each `swept` key, whatever that decides."""
    choices = {**composed.choices, **record.chosen}
    groups = {key: choices.get(key) for key in swept if key not in ("model", "data")}
    weights = settings.identity.weights | {"data.path": None} | record.inputs
    known = digest([weights, _swept_values(settings.identity, swept), groups])
    model, data = (Path(choices.get(group) or "stored").name for group in ("model", "data"))
    return f"{model}-{data}-seed{settings.seed}-{known[:6]}"


def _swept_values(identity: Identity, swept: Sequence[str]) -> Node:
    others = identity.scoring | identity.settings[Decides.NOTHING]
    return {key: value for key, value in others.items() if within(key, swept)}


def _took_any_precision(run: StoredRun) -> bool:
    """Whether its command left the precision open, as by default, and so may be this one."""
    config = run.stored.config
    by_default = config.get("gpu_tuning") or run.stored.record.begun_in < VERSION
    return bool(by_default) and get(config, "trainer.precision") == "auto"


def _candidates(root: Path, name: str, settings: Settings, record: Record) -> Iterator[StoredRun]:
    """The stored runs of this seed that could be this one. Some have another name: an earlier
    release gave it, or a file that they started from is gone."""
    paths = (settings.identity.paths & settings.identity.weights.keys()) - {"data.path"}
    name_is_sure, is_recent = paths <= record.inputs.keys(), f"begun_in: {VERSION}".encode()
    for path in sorted(root.glob(f"*-seed{settings.seed}-??????*/config.yaml")):
        is_named = path.parent.name.startswith(name)
        if name_is_sure and not is_named and is_recent in path.read_bytes():
            continue  # parsing hundreds would take seconds
        with suppress(InputError):  # not one of ours
            if (stored := stored_in(path.parent)) and stored.config["task"] == "train":
                yield StoredRun(path.parent, stored, settings, record)
