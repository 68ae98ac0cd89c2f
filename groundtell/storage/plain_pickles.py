"""Takes containers and arrays of numbers out of a pickle, and runs nothing that it names.

Each of NumPy's names gets a stand-in that only keeps its arguments. Any other name is refused.
"""

import pickle
import re
import zipfile
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

from groundtell.errors import InputError

_MOST_BYTES = 2**28
_REMEDY = "Fetch it again, or save plain arrays and containers"


class _Kept:
    arguments: Any = ()
    state: Any = None

    def __init__(self, *arguments: Any) -> None:
        self.arguments = arguments

    def __setstate__(self, state: Any) -> None:
        self.state = state


class _Array(_Kept): ...


class _Scalar(_Kept): ...


class _Part(_Kept):
    """A dtype, or bytes as protocol 2 spells them."""


_STAND_INS: dict[tuple[str, str], type] = {
    ("numpy.core.multiarray", "_reconstruct"): _Array,
    ("numpy.core.multiarray", "scalar"): _Scalar,
    ("numpy", "ndarray"): _Part,
    ("numpy", "dtype"): _Part,
    ("_codecs", "encode"): _Part,
    ("__builtin__", "bytes"): _Part,
}


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> type:
        if kind := _STAND_INS.get((module.replace("._core.", ".core."), name)):
            return kind
        raise InputError(f"its pickle names {module}.{name}, which is never loaded. {_REMEDY}.")


def opened(value: Any) -> Any:
    """A stand-in as an array, or an array of objects as its list. Those inside stay closed."""
    if not isinstance(value, _Array | _Scalar):
        return value
    try:
        parts = (
            value.state[1:]
            if isinstance(value, _Array)
            else ((), value.arguments[0], False, value.arguments[1])
        )
        shape, kind, fortran, data = parts
        if isinstance(data, list):
            return data if shape else data[0]
        code, order = kind.arguments[0], kind.state[1]
        if not re.fullmatch(r"[<>|=][biuf]\d\d?", order + code):
            raise ValueError(code)
        data = (*data.arguments, "")[0] if isinstance(data, _Part) else data
        values = np.frombuffer(
            data.encode("latin1") if isinstance(data, str) else data, order + code
        )
        return values.reshape(shape, order="F" if fortran else "C")
    except (AttributeError, LookupError, TypeError, ValueError):
        raise InputError(f"it holds an array that is no plain one. {_REMEDY}.") from None


def numbers(value: Any, name: str) -> NDArray[Any]:
    value = opened(value)
    if isinstance(value, list) and all(isinstance(item, int | float) for item in value):
        value = np.array(value)
    if not isinstance(value, np.ndarray) or value.dtype.hasobject:
        raise InputError(f"its {name} is missing, or no array of numbers. {_REMEDY}.")
    return value


def _objects(file: IO[bytes]) -> Any:
    """What an .npy file of objects holds. None if it holds a plain array."""
    if npy.read_magic(file) != (1, 0) or not npy.read_array_header_1_0(file)[2].hasobject:
        return None
    return opened(_Unpickler(file, encoding="latin1").load())


def pickled_list(path: Path) -> list[Any] | None:
    """The items of an .npy file of objects. None if it is any other file."""
    try:
        with path.open("rb") as file:
            return found if isinstance(found := _objects(file), list) else None
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    except Exception:  # a damaged pickle raises nearly any kind
        return None


def pickled_dict(path: Path, member: str) -> dict[Any, Any]:
    """The dict that `numpy.savez(path, member={...})` stored. Its arrays are still to be opened."""
    try:
        with zipfile.ZipFile(path) as archive, archive.open(name := f"{member}.npy") as file:
            if archive.getinfo(name).file_size > _MOST_BYTES:
                raise InputError(
                    f"its {member} exceeds {_MOST_BYTES >> 20} MB. Give a smaller one."
                )
            if not isinstance(found := _objects(file), dict):
                raise ValueError(member)
            return found
    except InputError:
        raise
    except Exception:  # a damaged pickle raises nearly any kind
        raise InputError(f"it is cut short, or its {member} is no dict. {_REMEDY}.") from None
