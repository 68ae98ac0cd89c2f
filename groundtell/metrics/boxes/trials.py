"""The hits and misses behind the grounding scores, kept so that a report can resample them."""

import zipfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from groundtell.errors import InputError
from groundtell.storage.arrays import array_names, load_array
from groundtell.storage.files import replacing


class Trials(NamedTuple):
    images: list[str]
    classes: list[str]
    by_metric: Mapping[str, NDArray[np.int32]]  # [3, n]: an image's index, a class's index, 0 or 1


def write_trials(path: Path, trials: Trials) -> None:
    """As an npz file with the quickest compression, which NumPy's own writer does not offer."""
    names = {"images": np.array(trials.images), "classes": np.array(trials.classes)}
    with (
        replacing(path) as unfinished,
        zipfile.ZipFile(unfinished, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive,
    ):
        for name, values in {**names, **trials.by_metric}.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, values)


@dataclass
class _StoredArrays(Mapping[str, NDArray[np.int32]]):
    """Reads an array when it is asked for, as a table needs few of a run's many."""

    path: Path
    names: Sequence[str]

    def __getitem__(self, name: str) -> NDArray[np.int32]:
        return np.asarray(load_array(self.path, name))

    def __contains__(self, name: object) -> bool:
        return name in self.names

    def __iter__(self) -> Iterator[str]:
        return iter(self.names)

    def __len__(self) -> int:
        return len(self.names)


def read_trials(path: Path) -> Trials:
    try:
        metrics = [name for name in array_names(path) if name not in ("images", "classes")]
        images, classes = (load_array(path, name).tolist() for name in ("images", "classes"))
    except (InputError, KeyError):
        raise InputError(f"{path}: damaged. Delete it, or repeat that run.") from None
    return Trials(images, classes, _StoredArrays(path, metrics))
