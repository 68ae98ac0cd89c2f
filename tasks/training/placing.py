"""Which folder a run gets. The same command gets the same one, and so resumes."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from groundtell.errors import InputError, examples
from groundtell.provenance.record import VERSION, Record, digest, record_in
from groundtell.settings import Decides, Node
from groundtell.settings.dotted import get, within
from groundtell.settings.identity import Identity
from groundtell.storage import migrations
from groundtell.storage.run_folder import stored_config
from groundtell.tasks.cli.composing import Composed
from groundtell.tasks.cli.interpolations import changed
from groundtell.tasks.stored import Stored, stored_in
from groundtell.tasks.training.reuse import why_another_run
from groundtell.tasks.training.settings import Settings


def placed(settings: Settings, composed: Composed, swept: Sequence[str] | None = None) -> Settings:
    """With the run's folder as `out`. In a multirun, which has its `swept` keys, the folder lies
    inside `out`."""
    from groundtell.storage.checkpoint import KEY, read_checkpoint  # these bring in torch
    from groundtell.tasks.training.recording import planned_record

    root = Path(settings.out or "runs").expanduser()
    if settings.start_from and Path(settings.start_from).expanduser().exists():
        settings = as_begun(settings, read_checkpoint(settings.start_from)[KEY]["config"], composed)
    if settings.out and swept is None:
        return as_begun(settings, stored_config(root), composed).at(root)

    record, swept = planned_record(settings), swept or ()
    name = _default_name(settings, record, composed, swept)
    if (root / name).exists():
        return settings.at(root / name, name)
    found = []
    for folder, stored in _named_otherwise(root, name, settings, record):
        own = as_begun(settings, stored.config, composed)
        alike = _swept_values(own.identity, swept) == _swept_values(stored.identity, swept)
        if alike and not why_another_run(stored, own, record, growing=False):
            found.append(own.at(folder, name))
    if len(found) > 1 and settings.same_code:
        raise InputError(
            f"same_code=true fits several runs ({examples(own.folder for own in found)}). Name the "
            "one that today's code equals with out=."
        )
    return found[0] if found else settings.at(root / name, name)


def _default_name(
    settings: Settings, record: Record, composed: Composed, swept: Sequence[str]
) -> str:
    """Jobs of a multirun differ in a `swept` key, whatever it decides."""
    choices = {**composed.choices, **record.chosen}
    groups = {key: choices.get(key) for key in swept if key not in ("model", "data")}
    weights = settings.identity.weights | {"data.path": None} | record.inputs
    known = digest([weights, record.code.weights, _swept_values(settings.identity, swept), groups])
    model, data = (Path(choices.get(group) or "stored").name for group in ("model", "data"))
    return f"{model}-{data}-seed{settings.seed}-{known[:6]}"


def _swept_values(identity: Identity, swept: Sequence[str]) -> Node:
    others = identity.scoring | identity.settings[Decides.NOTHING]
    return {key: value for key, value in others.items() if within(key, swept)}


def _named_otherwise(
    root: Path, name: str, settings: Settings, record: Record
) -> Iterator[tuple[Path, Stored]]:
    """The runs of this seed that could be this one under another name: an earlier release named
    them, or same_code=true has waived a change, or a file that they started from is gone."""
    paths = (settings.identity.paths & settings.identity.weights.keys()) - {"data.path"}
    name_is_sure = paths <= record.inputs.keys() and not settings.same_code
    for path in sorted(root.glob(f"*-seed{settings.seed}-??????/config.yaml")):
        text = path.read_bytes()  # parsing hundreds would take seconds
        if name_is_sure and f"format: {VERSION}".encode() in text and name.encode() not in text:
            continue
        with suppress(InputError):  # not one of ours
            if (stored := stored_in(path.parent)) and stored.config["task"] == "train":
                yield path.parent, stored


def as_begun(settings: Settings, stored: Node | None, composed: Composed) -> Settings:
    """A run goes on with its stored values where its model's defaults have changed since."""
    model = get(settings.config, "provenance.chosen.model")
    if stored is None or not migrations.has_other_defaults(model, record_in(stored).begun_in):
        return settings
    if any(get(stored, key) != get(settings.config, key) for key in ("model._target_", "task")):
        return settings
    config = migrations.as_begun(settings.config, stored, composed.given)
    return Settings.validated(changed(config, {}))
