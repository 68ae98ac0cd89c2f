"""What a folder's scores are of: the model, the data, and how much of each split."""

import hashlib
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from pydantic import TypeAdapter, ValidationError

from groundtell.errors import InputError
from groundtell.storage.files import read_json, write_json

if TYPE_CHECKING:
    from torch import Tensor

FILE = "details/about.json"
LAYOUT = 4  # of the files in details/


@dataclass
class About:
    """What a result's scores are of, in words and counts for its reader."""

    model: str
    data: str
    size: str = ""
    # Of task=score's folder, whose scores name no split: the name that its files go by, and
    # whether the references say that every scored image is of that split.
    scored_split: str | None = None
    split_is_known: bool = False
    # For each split of which only a part was scored: how many images were, and how many it has.
    partial: dict[str, tuple[int, int]] = field(default_factory=dict)
    weights: str | None = None  # the `weights_digest` of the network that was scored
    name: str | None = None  # what a report calls the row, if not as its folder is called
    # The parts that were trained elsewhere and on other data, such as a captioner from the Hub.
    pretrained: list[str] = field(default_factory=list)
    layout: int = LAYOUT

    @property
    def names_its_split(self) -> bool:
        """Whether the scores' split is known. Images of no known split are filed under `test`."""
        return self.split_is_known or self.scored_split != "test"

    def write(self, folder: Path) -> None:
        write_json(folder / FILE, asdict(self), indent=1)


def read_about(folder: Path) -> About | None:
    if not (path := folder / FILE).is_file():
        return None
    try:
        return TypeAdapter(About).validate_python({"layout": 3} | read_json(path))
    except (ValidationError, TypeError):
        raise InputError(f"{path}: damaged. Delete it, or repeat that command.") from None


def weights_digest(state: Mapping[str, "Tensor"]) -> str:
    digest = hashlib.sha256()
    for name in sorted(state):
        digest.update(state[name].detach().float().cpu().contiguous().numpy().data)
    return digest.hexdigest()[:12]
