"""A folder with an .npy or .npz file per image, as ImageCaptioning.pytorch keeps them."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

from groundtell.data.identity import IdIndex, join
from groundtell.data.regions import ImageRegions
from groundtell.datamodules.readers.features.hdf5 import (
    flatten_grid,
    stated_logit_terms,
    stated_size,
)
from groundtell.datamodules.records import FeatureRow, FeatureSet
from groundtell.errors import InputError, examples
from groundtell.readers.archives import visible_files
from groundtell.storage.arrays import each_array
from groundtell.storage.files import existing

SUFFIXES = (".npy", ".npz")
_FEATURE_KEYS = ("feat", "z", "features", "x", "arr_0")


def _main_array(arrays: dict[str, Any]) -> Any:
    plain = [key for key, array in arrays.items() if array is not None]
    key = next((key for key in (*_FEATURE_KEYS, *plain) if key in arrays), None)
    if key is None or (key not in _FEATURE_KEYS and len(plain) > 1):
        raise InputError(f"holds the arrays {examples(arrays)}. Name the features feat.")
    if arrays[key] is None:
        raise InputError(f"its {key} is pickled, and pickles are never loaded. Save plain numbers.")
    return arrays[key]


def load_array(path: Path) -> Any:
    return _main_array(dict(each_array(path)))


def _part(folder: Path, ending: str) -> Path | None:
    """`cocobu_box` or the like: beside `cocobu_att`, or inside the folder that was given."""
    if folder.name.lower().endswith("_att"):
        name = folder.name.lower().removesuffix("_att") + ending
        return next((p for p in folder.parent.iterdir() if p.name.lower() == name), None)
    inside = [p for p in sorted(folder.iterdir()) if p.is_dir() and p.name.lower().endswith(ending)]
    if len(inside) > 1:
        raise InputError(f"{folder}: holds {examples(p.name for p in inside)}. Give one of them.")
    return next(iter(inside), None)


def _named_files(folder: Path) -> dict[str, Path]:
    return {path.relative_to(folder).as_posix(): path for path in visible_files(folder, SUFFIXES)}


def _companions(names: IdIndex, folder: Path | None) -> dict[str | None, Path]:
    """The files of another part, by the keys of the features' files."""
    files, id_index = _named_files(folder) if folder else {}, IdIndex()
    by_key = {id_index.add(name): path for name, path in files.items()}
    return {
        own: by_key[key] for key, own in join(names.names, id_index.names, folder).pairs.items()
    }


def read_array_folder(folder: Path, boxes: Path | None = None) -> FeatureSet:
    folder = _part(folder.absolute(), "_att") or folder
    beside = folder.name.lower().endswith("_att")
    boxes = boxes or (_part(folder, "_box") if beside else None)
    files = _named_files(folder)
    id_index, has_box_files = IdIndex(files), bool(boxes and visible_files(boxes, SUFFIXES))
    box_files = _companions(id_index, boxes)
    global_files = _companions(id_index, _part(folder, "_fc") if beside else None)

    def load(name: str) -> ImageRegions:
        arrays, key = dict(each_array(files[name])), id_index.key(name)
        if has_box_files and key not in box_files:
            raise InputError(f"it has no file in {boxes}. Add its boxes.")
        features = flatten_grid(_main_array(arrays))
        if pickled := [k for k in ("boxes", "bbox") if k in arrays and arrays[k] is None]:
            raise InputError(
                f"its {pickled[0]} is pickled, and is never loaded. Save plain numbers."
            )
        return ImageRegions(
            features=features,
            boxes=load_array(box_files[key])
            if has_box_files
            else arrays.get("boxes", arrays.get("bbox")),
            labels=arrays.get("labels"),
            scores=arrays.get("scores"),
            size=stated_size(arrays),
            logit_terms=stated_logit_terms(arrays),
            overview=load_array(global_files[key]).ravel() if key in global_files else None,
        )

    rows = [FeatureRow(name, str(path), partial(load, name)) for name, path in files.items()]
    return FeatureSet("a folder of arrays", rows, len(rows))


def read_array_file(path: Path) -> FeatureSet:
    """An .npz with each image's features under its name."""

    def load(array: Any) -> ImageRegions:
        return ImageRegions(flatten_grid(_main_array({"arr_0": array})))

    names = [name for name, _ in each_array(path)]
    rows = (FeatureRow(n, f"{path}, entry {n}", partial(load, a)) for n, a in each_array(path))
    return FeatureSet("an .npz by image", rows, len(names), names=names)


def named_arrays(path: str) -> Iterator[tuple[str, Any]]:
    """A reader for `extras`: a folder with an .npy file for each image, or an .npz by image."""
    source = existing(path, "the extra's path")
    if source.is_dir():
        for name, file in _named_files(source).items():
            yield name, load_array(file)
        return
    for name, array in each_array(source):
        if array is None:
            raise InputError(
                f"{source}: {name} is pickled, and is never loaded. Save plain numbers."
            )
        yield name, array
