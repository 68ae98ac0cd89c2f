"""A linear projection of region vectors, from HDF5 or .npz."""

from pathlib import Path

import h5py
import numpy as np

from groundtell.datamodules.corpus import open_hdf5
from groundtell.errors import InputError
from groundtell.extraction.projection import Projection
from groundtell.storage.arrays import load_arrays


def has_projection(path: Path, name: str = "projection") -> bool:
    if not (path.is_file() and h5py.is_hdf5(path)):
        return False
    with open_hdf5(path) as file:
        return name in file


def read_projection(path: Path, name: str = "projection") -> Projection:
    """An HDF5 file has the arrays in the group `name`, or else in `projection`, or in none."""
    if h5py.is_hdf5(path):
        with open_hdf5(path) as file:
            group = file.get(name, file.get("projection", file))
            arrays = {key: group[key][()] for key in ("mean", "matrix") if key in group}
    else:
        arrays = load_arrays(path)
    matrix = arrays.get("matrix", np.empty(0))
    mean = arrays.get("mean", np.zeros(len(matrix)))
    if (
        matrix.ndim != 2
        or mean.shape != matrix.shape[:1]
        or not np.isfinite(matrix + mean[:, None]).all()
    ):
        raise InputError(f"{path}: needs finite arrays matrix [D, F] and mean [D]. Save them so.")
    return {"mean": mean.astype(np.float32).tolist(), "matrix": matrix.astype(np.float32).tolist()}
