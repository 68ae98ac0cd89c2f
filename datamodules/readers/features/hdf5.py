"""Region features in plain HDF5: a row per image, or datasets or a group per image."""

import math
from collections.abc import Callable, Iterator, Mapping
from functools import cache, partial
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from groundtell.data.ids import image_id, is_picture_name, written
from groundtell.data.regions import MAX_REGIONS, ImageRegions
from groundtell.datamodules.corpus import open_hdf5
from groundtell.datamodules.records import FeatureRow, FeatureSet
from groundtell.errors import InputError, examples

_PER_REGION = ("features", "boxes", "labels", "scores")
_SIZE_NAMES = (
    ("image_w", "image_h"),
    ("img_w", "img_h"),
    ("image_width", "image_height"),
    ("width", "height"),
)
_PER_IMAGE = (
    "image_sizes",
    "num_boxes",
    "global_features",
    *(n for pair in _SIZE_NAMES for n in pair),
)
_LOGIT_TERMS = ("logit_shifts", "logit_scales")
_PARTS = (*_PER_REGION, *_LOGIT_TERMS, *_PER_IMAGE)
_DEEPEST = 16  # groups can link back to themselves
_BLOCK_BYTES = 2**20  # a read costs as much as a good part of this, however little it takes


def read_hdf5(path: Path) -> FeatureSet:
    file = open_hdf5(path)  # closes once the last row is dropped
    labels = [_text(name) for name in file["label_names"][:]] if "label_names" in file else []
    if "features" not in file and "image_ids" not in file:
        keys = [key for key in file if key != "label_names"]
        for ending in ("_features", "_grids"):
            if any(key.endswith(ending) for key in keys):
                return _read_meshed_memory(file, path, keys, ending)
        names = [name for key in keys for name in _entries(file, key)]
        rows = (FeatureRow(n, f"{path}, entry {n}", partial(_load_entry, file, n)) for n in names)
        return FeatureSet("HDF5", rows, len(names), labels, names=names)

    if not all(isinstance(file.get(name), h5py.Dataset) for name in ("image_ids", "features")):
        raise InputError(
            f"{path}: holds {examples(file, 8)}. It needs the datasets image_ids [N] and "
            "features [N, regions, width]; see docs/data.md."
        )
    columns = {name: file[name] for name in _PARTS if name in file}
    names = [written(name) for name in np.atleast_1d(file["image_ids"][()]).tolist()]
    for name, column in columns.items():
        if getattr(column, "shape", ())[:1] != (len(names),):
            raise InputError(f"{path}: {name} needs a row for each of the {len(names)} image_ids.")
    return FeatureSet("HDF5", _table_rows(columns, names, path), len(names), labels, names=names)


def _text(name: Any) -> str:
    return name.decode(errors="replace") if isinstance(name, bytes) else str(name)


def _entries(file: h5py.File, name: str) -> Iterator[str]:
    """HDF5 makes groups of the folders in a name such as `cats/1.jpg`."""
    is_group = file.get(name, getclass=True) is h5py.Group and name.count("/") < _DEEPEST
    inside = list(file[name]) if is_group else []
    if "features" not in inside and any(
        is_picture_name(child) or isinstance(file[name][child], h5py.Group) for child in inside
    ):
        for child in inside:
            yield from _entries(file, f"{name}/{child}")
    else:
        yield name


def _table_rows(
    columns: dict[str, h5py.Dataset], names: list[str], path: Path
) -> Iterator[FeatureRow]:
    shape = columns["features"].shape[1:]
    step = max(1, _BLOCK_BYTES // max(1, 4 * math.prod(shape)))

    def read(start: int) -> dict[str, Any]:
        return {name: column[start : start + step] for name, column in columns.items()}

    def row_of(block: Callable[[], dict[str, Any]], row: int) -> dict[str, Any]:
        return {name: values[row] for name, values in block().items()}

    for start in range(0, len(names), step):
        block = cache(partial(read, start))  # read when its first row is wanted, if one is
        for row, name in enumerate(names[start : start + step]):
            place = f"{path}, row {start + row} (image {image_id(name)})"
            yield FeatureRow(name, place, partial(_load, shape, partial(row_of, block, row)))


def _load_entry(file: h5py.File, name: str) -> ImageRegions:
    entry = file[name]
    if isinstance(entry, h5py.Dataset):
        return _load_datasets({"features": entry})
    if "features" not in (inside := set(entry)):
        raise InputError("the group has no dataset named features. See docs/data.md.")
    return _load_datasets({part: entry[part] for part in _PARTS if part in inside})


def _load_datasets(datasets: Mapping[str, h5py.Dataset]) -> ImageRegions:
    shape = getattr(datasets["features"], "shape", ())
    return _load(shape, lambda: {name: dataset[()] for name, dataset in datasets.items()})


def _read_meshed_memory(file: h5py.File, path: Path, keys: list[str], ending: str) -> FeatureSet:
    """`<id>_features`, `<id>_boxes` and `<id>_cls_prob`, whose first class is the background."""
    present = set(keys)
    endings = {"features": ending}
    if ending == "_features":
        endings |= {"boxes": "_boxes", "classes": "_cls_prob"}

    def load(name: str) -> ImageRegions:
        parts = {part: name + end for part, end in endings.items() if name + end in present}
        return _load_datasets({part: file[key] for part, key in parts.items()})

    names = [key.removesuffix(ending) for key in keys if key.endswith(ending)]
    rows = [FeatureRow(n, f"{path}, entry {n}{ending}", partial(load, n)) for n in names]
    found = FeatureSet("meshed-memory's HDF5", rows, len(rows), names=names)
    if "classes" in endings and (shape := getattr(file.get(f"{names[0]}_cls_prob"), "shape", ())):
        found.label_count = shape[-1] - 1
    return found


def _load(shape: tuple[int, ...], read: Callable[[], dict[str, Any]]) -> ImageRegions:
    if math.prod(shape[:-1]) > MAX_REGIONS:
        raise InputError(f"features of shape {shape} exceed {MAX_REGIONS} regions. Keep the best.")
    try:
        values = {name: np.asarray(value) for name, value in read().items()}
        size = values.get("image_sizes")
        width_height = stated_size(values) if size is None else (int(size[0]), int(size[1]))
        count = int(values["num_boxes"]) if "num_boxes" in values else None
        if "classes" in values:
            objects = values["classes"][:, 1:]
            values["labels"], values["scores"] = objects.argmax(1), objects.max(1)
    except (OSError, ValueError, TypeError, IndexError) as error:
        raise InputError(f"cannot be read ({error}). See the layout in docs/data.md.") from None
    values["features"] = np.atleast_1d(flatten_grid(values["features"]))
    if count is not None and not 0 <= count <= len(values["features"]):
        raise InputError(f"num_boxes is {count}, which its features do not hold. Correct it.")
    parts: dict[str, Any] = {
        n: np.atleast_1d(values[n])[:count] for n in _PER_REGION if n in values
    }
    parts["logit_terms"] = stated_logit_terms(values, count)
    return ImageRegions(**parts, size=width_height, overview=values.get("global_features"))


def stated_logit_terms(arrays: Mapping[str, Any], count: int | None = None) -> Any:
    """[M, 2] or None, from the first `count` of `logit_shifts` and `logit_scales`."""
    if not (given := [name for name in _LOGIT_TERMS if name in arrays]):
        return None
    if len(given) == 1:
        raise InputError(f"has {given[0]} alone. Save both logit_shifts and logit_scales.")
    columns = []
    for name in _LOGIT_TERMS:
        values = np.asarray(arrays[name])
        # transformers' class head gives a column.
        if values.dtype.kind not in "fiu" or not values.ndim or values.shape[1:] not in ((), (1,)):
            raise InputError(f"{name} must hold one plain number for each region. Save them so.")
        columns.append(values.ravel()[:count])
    shifts, scales = columns
    if len(shifts) != len(scales):
        raise InputError(
            f"has {len(shifts)} logit_shifts and {len(scales)} logit_scales. Save one of each for "
            "every region."
        )
    if (scales < 0).any():
        raise InputError(
            "a value of logit_scales is negative. Save the factors themselves, after the class "
            "head's ELU + 1."
        )
    with np.errstate(over="ignore"):  # `ImageRegions.check` reports infinity
        return np.stack(columns, 1).astype(np.float32)


def stated_size(arrays: Mapping[str, Any]) -> tuple[int, int] | None:
    """From `image_w` and `image_h`, or the like."""
    for width, height in _SIZE_NAMES:
        if arrays.get(width) is not None and arrays.get(height) is not None:
            try:
                return int(arrays[width].item()), int(arrays[height].item())
            except (ValueError, OverflowError):
                raise InputError(
                    f"{width} and {height} must be a number each. Save them so."
                ) from None
    return None


def flatten_grid(features: Any) -> Any:
    """A CNN's [height, width, channels] map becomes a region per cell."""
    return features.reshape(-1, features.shape[-1]) if features.ndim > 2 else features
