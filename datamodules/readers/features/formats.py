"""Recognises feature files by their content."""

import glob
from dataclasses import replace
from itertools import chain
from pathlib import Path

import h5py

from groundtell.datamodules.corpus import is_corpus
from groundtell.datamodules.readers import arrays
from groundtell.datamodules.readers.captions.gvd_bundle import is_bundle, read_bundle_features
from groundtell.datamodules.readers.captions.scan import read_scan_features, scan_files
from groundtell.datamodules.readers.features.bottom_up import is_bottom_up, read_bottom_up
from groundtell.datamodules.readers.features.hdf5 import read_hdf5
from groundtell.datamodules.readers.scene_graphs import read_scene_graph_features
from groundtell.datamodules.records import FeatureSet
from groundtell.errors import InputError
from groundtell.readers.archives import visible_files
from groundtell.storage.files import existing, require_content


def read_features(source: str, boxes: Path | None = None) -> FeatureSet:
    """`source` is a file, a folder, a pattern with *, or the stem of `name.tsv.0`, `name.tsv.1`."""
    path = Path(source).expanduser()
    require_content(path)
    if is_bundle(path):
        return read_bundle_features(path)
    if parts := scan_files(path, captions=False):
        return read_scan_features(parts, boxes)
    if path.is_file() and path.suffix.lower() == ".npy":
        return read_scan_features([path], boxes)
    if path.is_file() and path.suffix.lower() == ".npz":
        return arrays.read_array_file(path)
    if path.is_dir():
        files = visible_files(path)
        if saved := [file for file in files if file.name.lower().endswith(arrays.SUFFIXES)]:
            graphs = None if boxes else read_scene_graph_features(saved, path)
            return graphs or arrays.read_array_folder(path, boxes)
        # A file named as a shard is one even if it is damaged: it must not vanish in silence.
        named = [
            f for f in files if ".tsv" in f.name.lower() or f.suffix.lower() in (".h5", ".hdf5")
        ]
        shards = [f for f in files if f in named or h5py.is_hdf5(f) or is_bottom_up(f)]
    elif path.exists():
        shards = [path]
    else:
        matches = glob.glob(str(path)) or glob.glob(glob.escape(str(path)) + ".[0-9]*")
        shards = [Path(match) for match in sorted(matches)] or [existing(path, "features")]
    return _read_shards(shards, path)


def _read_shards(shards: list[Path], source: Path) -> FeatureSet:
    for shard in shards:
        require_content(shard)
    tables = [shard for shard in shards if shard.is_file() and h5py.is_hdf5(shard)]
    if tables and len(tables) == len(shards):
        if corpus := next(filter(is_corpus, tables), None):
            raise InputError(
                f"{corpus}: is a prepared corpus already. Train with data.path= on it."
            )
        first, *others = parts = [read_hdf5(table) for table in tables]
        if any(part.label_names != first.label_names for part in others):
            raise InputError(
                f"{source}: its files have different label_names. Give one extraction."
            )
        rows = chain.from_iterable(part.rows for part in parts)
        names = [name for part in parts for name in part.names or ()]
        return replace(first, rows=rows, count=len(names), names=names)
    unknown = [s for s in shards if s in tables or not s.is_file() or not is_bottom_up(s)]
    if unknown or not shards:
        raise InputError(
            f"{(unknown or [source])[0]}: not features that groundtell knows, or damaged ones. "
            "Give HDF5, bottom-up TSV, .npy or .npz arrays, or GVD's bundle."
        )
    return read_bottom_up(shards)
