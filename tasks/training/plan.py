"""The fits that make up a run."""

import re
from collections.abc import Sequence
from typing import Annotated

from groundtell.errors import InputError
from groundtell.settings import IdleWhen, Node, Section, Whole
from groundtell.settings.dotted import leaves
from groundtell.settings.ranges import Range

_LEFT_OUT = IdleWhen(lambda s: s["epochs"] == 0, "the stage has no epochs")
_NAME = Range("letters, digits, - and _", lambda v: bool(re.fullmatch(r"[\w-]+", v)))


class Stage(Section):
    name: Annotated[str, _NAME, _LEFT_OUT] = ""
    epochs: Whole | None = None  # None takes trainer.max_epochs
    validates: Annotated[bool, _LEFT_OUT] = True  # else its last weights go on, not its best
    skipped_by_start_from: Annotated[bool, _LEFT_OUT] = False  # unless it is the last
    # Built from the model's module and the training sentences, and trained in its place.
    module: Annotated[Node | None, _LEFT_OUT] = None
    changes: Annotated[Node, _LEFT_OUT] = {}

    @property
    def dotted_changes(self) -> Node:
        epochs = {"trainer.max_epochs": self.epochs} if self.epochs else {}
        return dict(leaves(self.changes)) | epochs


def planned(listed: Sequence[Stage], has_start: bool) -> dict[int, Stage]:
    """The stages that train, by their places in the list."""
    stages = {place: stage for place, stage in enumerate(listed) if stage.epochs != 0}
    if len({stage.name for stage in stages.values()} - {""}) < max(1, len(stages)):
        raise InputError("stages needs at least one stage with epochs, and another name for each.")
    return {
        place: stage
        for place, stage in stages.items()
        if place == max(stages) or not (has_start and stage.skipped_by_start_from)
    }
