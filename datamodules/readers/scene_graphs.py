"""Sub-GC's files: two folders with an .npz for each image, which holds a pickled dict."""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from groundtell.data.regions import ImageRegions
from groundtell.datamodules.records import FeatureRow, FeatureSet
from groundtell.errors import InputError
from groundtell.networks.layers.scene_graph import MOST_EDGES
from groundtell.readers.archives import visible_files
from groundtell.storage.files import existing
from groundtell.storage.plain_pickles import numbers, opened, pickled_dict

_LONGER_SIDE = 592  # of the pictures that its boxes are for
_FROM_REFERENCES = 5  # the first sub-graphs of an image, which would give its captions away
_Graph = dict[Any, Any]


def _table(graph: _Graph, name: str) -> NDArray[Any]:
    if (values := numbers(graph.get(name), name)).ndim != 2 or values.shape[1] < 2:
        raise InputError(f"its {name} has the shape {values.shape}. Use the published files.")
    return values


def _regions(path: Path) -> ImageRegions:
    graph = pickled_dict(path, "feat")
    features, boxes, classes = (_table(graph, n) for n in ("object_fmap", "boxes", "object_dist"))
    return ImageRegions(features, boxes, classes[:, 1:].argmax(1))


def read_scene_graph_features(files: list[Path], folder: Path) -> FeatureSet | None:
    """None if the first of the files is no scene graph."""
    try:
        classes = _table(pickled_dict(files[0], "feat"), "object_dist").shape[1] - 1
    except InputError:
        return None
    rows = [
        FeatureRow(f.relative_to(folder).as_posix(), str(f), partial(_regions, f)) for f in files
    ]
    return FeatureSet(
        "Sub-GC's scene graphs",
        rows,
        len(rows),
        label_count=classes,
        longer_side=_LONGER_SIDE,
        names_file="object_names_1600-0-20.npy, which is in data/ of Sub-GC's repository",
    )


def _each(path: str, take: Callable[[_Graph], NDArray[Any]]) -> Iterator[tuple[str, NDArray[Any]]]:
    if not (folder := existing(path, "the extra's path")).is_dir():
        raise InputError(f"{folder}: is no folder. Give the one with an .npz for each image.")
    for file in visible_files(folder, (".npz",)):
        try:
            yield file.relative_to(folder).as_posix(), take(pickled_dict(file, "feat"))
        except InputError as error:
            raise InputError(f"{file}: {error}") from None


def edges(path: str) -> Iterator[tuple[str, NDArray[Any]]]:
    """A reader for `extras`: each edge's subject and object, from the folder of scene graphs."""

    def take(graph: _Graph) -> NDArray[Any]:
        ends, nodes = _table(graph, "rel_ind")[:MOST_EDGES], len(_table(graph, "boxes"))
        if ends.shape[1] != 2 or not np.isin(ends, np.arange(nodes)).all():
            raise InputError(f"its rel_ind is no pairs of its {nodes} regions. Fetch it again.")
        return ends.astype(np.int16)

    return _each(path, take)


def sub_graphs(path: str) -> Iterator[tuple[str, NDArray[Any]]]:
    """A reader for `extras`: each sub-graph's nodes, from the folder of graph masks."""

    def take(graph: _Graph) -> NDArray[Any]:
        try:
            entries = opened(graph["subgraph_mask_list"])
            masks = [numbers(opened(entry)[1], "node mask").ravel() for entry in entries]
            return np.stack(masks)[_FROM_REFERENCES:].astype(bool)
        except (LookupError, TypeError, ValueError):
            raise InputError(
                "it has no subgraph_mask_list with node masks of one length. Give the folder of "
                "graph masks."
            ) from None

    return _each(path, take)
