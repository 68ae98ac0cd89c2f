"""Whether the run that a folder holds is the same one, and whether it is finished."""

from pathlib import Path

from groundtell.errors import InputError, examples
from groundtell.provenance import rules
from groundtell.provenance.record import Code, Record
from groundtell.storage.outputs import claim
from groundtell.storage.run_folder import write_config
from groundtell.storage.run_state import has_scores
from groundtell.tasks.stored import Stored, stored_in
from groundtell.tasks.training.settings import Settings

CHECKPOINTS = [f"{folder}{name}.ckpt" for folder in ("", "stages/*/") for name in ("best", "last")]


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
        from groundtell.tasks.training.fitting import writes

        with claim(folder, "train", writes(stored.config.get("evaluate_on", ())), wait=True):
            name = record.default_name or stored.record.default_name
            own = stored.record.model_copy(update={"code": record.code, "default_name": name})
            write_config(folder, stored.config | {"provenance": own.model_dump()})


def continued(then: Record, now: Record, same_code: bool) -> Record:
    """What was unknown when a run began stays so, and a file that has since gone stays known."""
    weights = now.code.weights if then.knows_code or same_code else then.code.weights
    code = Code(weights=weights, scores=now.code.scores)
    return now.model_copy(
        update={"begun_in": then.begun_in, "code": code, "inputs": then.inputs | now.inputs}
    )
