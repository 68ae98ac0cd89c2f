"""The hits and misses behind the grounding scores, kept so that a report can resample them."""

import zipfile
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from groundtell.errors import InputError
from groundtell.storage.arrays import array_names, load_array
from groundtell.storage.files import replacing
from groundtell.storage.streamed import OnDemand

Trial = tuple[str, str, bool]  # image, class, hit


class Trials(NamedTuple):
    images: list[str]
    classes: list[str]
    by_metric: Mapping[str, NDArray[np.int32]]  # [3, n]: an image's index, a class's index, 0 or 1


def write_trials(
    path: Path, images: Sequence[str], classes: Sequence[str], trials: Mapping[str, Sequence[Trial]]
) -> None:
    image_at, class_at = ({name: i for i, name in enumerate(names)} for names in (images, classes))

    def numbered(found: Sequence[Trial]) -> NDArray[np.int32]:
        rows = [(image_at[image], class_at[kind], hit) for image, kind, hit in found]
        return np.array(rows, np.int32).reshape(-1, 3).T.copy()

    write_trial_arrays(path, images, classes, ((n, numbered(t)) for n, t in trials.items()))


def write_trial_arrays(
    path: Path,
    images: Sequence[str],
    classes: Sequence[str],
    by_metric: Iterable[tuple[str, NDArray[np.int32]]],
) -> None:
    """An npz file, written one array at a time and with the quickest compression."""
    names = ("images", np.array(images)), ("classes", np.array(classes))
    with (
        replacing(path) as unfinished,
        zipfile.ZipFile(unfinished, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive,
    ):
        for name, values in chain(names, by_metric):
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, values)


def read_trials(path: Path) -> Trials:
    """A metric's array is read when it is asked for, as a large split's would fill the memory."""
    names = array_names(path)
    if not {"images", "classes"} <= {*names}:
        raise InputError(f"{path}: damaged. Delete it, or repeat that run.")
    metrics = dict.fromkeys(name for name in names if name not in ("images", "classes"))
    images, classes = (load_array(path, name).tolist() for name in ("images", "classes"))
    return Trials(images, classes, OnDemand(metrics, partial(load_array, path)))
