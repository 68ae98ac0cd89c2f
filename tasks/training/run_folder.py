"""Which folder is a run's, and whether the run that is stored there is the same one."""

import logging
from collections.abc import Sequence
from pathlib import Path

from groundtell.errors import InputError, examples
from groundtell.provenance import rules
from groundtell.provenance.record import Record, digest, record_in
from groundtell.settings import Decides, Node
from groundtell.settings.dotted import get, within
from groundtell.settings.identity import Identity
from groundtell.storage import migrations
from groundtell.storage.outputs import claim
from groundtell.storage.run_folder import stored_config, write_config
from groundtell.storage.run_state import has_scores
from groundtell.tasks.cli.composing import Composed
from groundtell.tasks.cli.interpolations import changed
from groundtell.tasks.stored import Stored, stored_in
from groundtell.tasks.training.settings import Settings

log = logging.getLogger(__name__)
CHECKPOINTS = [f"{folder}{name}.ckpt" for folder in ("", "stages/*/") for name in ("best", "last")]


def placed(settings: Settings, composed: Composed, swept: Sequence[str] | None = None) -> Settings:
    """With the run's folder as `out`. In a multirun, which has its `swept` keys, the folder lies
    inside `out`. The same command gets the same folder, and so resumes."""
    from groundtell.storage.checkpoint import KEY, read_checkpoint  # these bring in torch
    from groundtell.tasks.training.recording import planned_record

    root = Path(settings.out or "runs").expanduser()
    if settings.start_from and Path(settings.start_from).expanduser().exists():
        settings = as_begun(settings, read_checkpoint(settings.start_from)[KEY]["config"], composed)
    if settings.out and swept is None:
        return as_begun(settings, stored_config(root), composed).at(root)
    record = planned_record(settings)
    folder = root / _default_name(settings, record, composed, swept or ())
    # An earlier release named it otherwise, and so does a change that same_code=true waives.
    others = (
        [] if folder.exists() else sorted(root.glob(f"*-seed{settings.seed}-??????/config.yaml"))
    )
    for path in others:
        if (stored := _if_named_otherwise(path, settings, record)) is None:
            continue
        own = as_begun(settings, stored.config, composed)
        alike = _swept(own.identity, swept or ()) == _swept(stored.identity, swept or ())
        if alike and not why_another_run(stored, own, record, growing=False):
            return own.at(path.parent)
    return settings.at(folder)


def _default_name(
    settings: Settings, record: Record, composed: Composed, swept: Sequence[str]
) -> str:
    """Jobs of a multirun differ in a `swept` key, whatever it decides."""
    choices = {**composed.choices, **record.chosen}
    groups = {key: choices.get(key) for key in swept if key not in ("model", "data")}
    weights = settings.identity.weights | {"data.path": None} | record.inputs
    known = digest([weights, record.code.weights, _swept(settings.identity, swept), groups])
    model, data = (Path(choices.get(group) or "stored").name for group in ("model", "data"))
    return f"{model}-{data}-seed{settings.seed}-{known[:6]}"


def _swept(identity: Identity, swept: Sequence[str]) -> Node:
    others = identity.scoring | identity.settings[Decides.NOTHING]
    return {key: value for key, value in others.items() if within(key, swept)}


def _if_named_otherwise(path: Path, settings: Settings, record: Record) -> Stored | None:
    """The run there, unless today's name for this one would have found it."""
    named = settings.identity.paths & settings.identity.weights.keys()
    all_known = named - {"data.path"} <= record.inputs.keys() and not settings.same_code
    if all_known and f"begun_in: {record.format}".encode() in path.read_bytes():
        return None  # without parsing, as a folder may hold hundreds
    try:
        stored = stored_in(path.parent)
    except InputError:  # not one of ours
        return None
    return stored if stored and stored.config["task"] == "train" else None


def as_begun(settings: Settings, stored: Node | None, composed: Composed) -> Settings:
    """A run goes on with its stored values where its model's defaults have changed since."""
    model, begun_in = (
        get(settings.config, "provenance.chosen.model"),
        record_in(stored or {}).begun_in,
    )
    if stored is None or not migrations.has_other_defaults(model, begun_in):
        return settings
    if any(get(stored, key) != get(settings.config, key) for key in ("model._target_", "task")):
        return settings
    return Settings.validated(
        changed(migrations.as_begun(settings.config, stored, composed.given), {})
    )


def why_another_run(stored: Stored, settings: Settings, record: Record, growing: bool) -> list[str]:
    """What keeps `stored` from being reused, and `growing` lets it be given longer to train."""
    by_content = {"data.path", *rules.known_inputs(stored.record, record)}
    return [
        *settings.identity.differences(stored.identity, by_content, growing),
        *(f"{part} changed" for part in rules.changed_inputs(stored.record, record)),
        *(f"{part} changed" for part in _changed_code(stored, settings, record)),
    ]


def _changed_code(stored: Stored, settings: Settings, record: Record) -> list[str]:
    return [] if settings.same_code else rules.changed_code(stored.record, record, "weights")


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


def refuse_other_run(stored: Stored | None, settings: Settings, record: Record) -> None:
    """A folder with results goes on only with the same settings, inputs and code."""
    if stored and (differences := why_another_run(stored, settings, record, growing=True)):
        only_code = len(differences) == len(_changed_code(stored, settings, record))
        folder, remedy = settings.folder, "add same_code=true if the change alters no result"
        if not only_code:
            remedy = f"go on with that one by from_config={folder} out={folder}"
        raise InputError(
            f"{folder}: holds another run ({examples(differences)}). Choose another out=, or "
            f"{remedy}."
        )


def is_scored_alike(stored: Stored, settings: Settings, record: Record) -> bool:
    if settings.same_code:
        record = record.model_copy(update={"code": stored.record.code})
    by_content = {key for split in record.conditions.values() for key in split}
    then, now = (
        {k: v for k, v in own.scoring.items() if k not in by_content}
        for own in (stored.identity, settings.identity)
    )
    return then == now and not rules.why_scored_otherwise(stored.record, record)


def is_finished(settings: Settings) -> bool:
    """Whether running it would only repeat the scores in its folder."""
    from groundtell.tasks.training.recording import full_record

    if not has_scores(settings.folder) or (stored := begun_run(settings.folder)) is None:
        return False
    refuse_other_run(stored, settings, record := full_record(settings))
    if why_another_run(stored, settings, record, growing=False) or not is_scored_alike(
        stored, settings, record
    ):
        return False
    if settings.same_code:
        take_as_same_code(settings.folder, stored, record)
    return True


def take_as_same_code(folder: Path, stored: Stored, record: Record) -> None:
    """Notes the user's word that today's code gives a stored run's results."""
    if stored.record.knows_code and stored.record.code != record.code:
        from groundtell.tasks.training.fitting import WRITES

        with claim(folder, "train", WRITES, wait=True):
            own = stored.record.model_copy(update={"code": record.code})
            write_config(folder, stored.config | {"provenance": own.model_dump()})
