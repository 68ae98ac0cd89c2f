"""Opens HDF5 files for reading."""

from pathlib import Path

import h5py

from groundtell.errors import InputError


def open_hdf5(path: Path) -> h5py.File:
    try:
        try:
            return h5py.File(path, "r", locking=False)  # locks fail on network file systems
        except OSError:
            return h5py.File(path, "r")  # if this process has it open, the flags must match
    except OSError as error:
        raise InputError(f"{path}: cannot be read as HDF5 ({error}). Fetch it again.") from None
