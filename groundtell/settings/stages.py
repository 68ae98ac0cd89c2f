"""The fits that make up a run."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Annotated, Any

from groundtell.errors import InputError
from groundtell.settings import IdleWhen, Whole
from groundtell.settings.ranges import Range
from groundtell.settings.references import changed, leaves

_LEFT_OUT = IdleWhen(lambda s: s["epochs"] == 0, "the stage has no epochs")
_NAME = Range("letters, digits, - and _", lambda v: bool(re.fullmatch(r"[\w-]+", str(v))))


@dataclass
class Stage:
    name: Annotated[str, _NAME, _LEFT_OUT] = ""
    epochs: Whole | None = None  # None takes trainer.max_epochs
    validates: Annotated[bool, _LEFT_OUT] = True  # else its last weights go on, not its best
    skipped_by_start_from: Annotated[bool, _LEFT_OUT] = False  # unless it is the last
    # Built from the model's module and the training sentences, and trained in its place.
    module: Annotated[Any, _LEFT_OUT] = None
    changes: Annotated[dict[str, Any], _LEFT_OUT] = field(default_factory=dict)

    def config(self, run: Mapping[str, Any]) -> dict[str, Any]:
        changes = dict(leaves(self.changes)) if self.changes else {}
        return changed(run, changes | ({"trainer.max_epochs": self.epochs} if self.epochs else {}))


def planned(config: Mapping[str, Any]) -> dict[int, Stage]:
    """The stages that train, by their places in the list."""
    listed = {i: Stage(**stage) for i, stage in enumerate(config["stages"])}
    stages = {i: stage for i, stage in listed.items() if stage.epochs != 0}
    if len({stage.name for stage in stages.values()} - {""}) < max(1, len(stages)):
        raise InputError("stages needs at least one stage with epochs, and another name for each.")
    started = bool(config.get("start_from"))
    return {
        i: stage
        for i, stage in stages.items()
        if i == max(stages) or not (started and stage.skipped_by_start_from)
    }
