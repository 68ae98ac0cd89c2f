"""Starts the GVD encoder from the detector that made its features, as GVD does."""

from pathlib import Path

import torch

from groundtell.data.info import CorpusInfo
from groundtell.errors import InputError
from groundtell.networks.layers.gvd_encoder import GvdEncoder
from groundtell.storage.arrays import load_arrays
from groundtell.text.lemmas import ClassMatcher


def start_from_detector(encoder: GvdEncoder, path: Path, info: CorpusInfo) -> None:
    """A class takes the row of the label that names it. GVD takes the nearest name by GloVe."""
    arrays, width, labels = (
        load_arrays(path),
        encoder.classes.in_features,
        len(info.label_names) + 1,
    )
    shapes = {
        "fc7_w": (width, info.feature_size),
        "fc7_b": (width,),
        "cls_score_w": (labels, width),
        "cls_score_b": (labels,),
    }
    for name, shape in shapes.items():
        if name not in arrays or arrays[name].shape != shape:
            raise InputError(
                f"{path}: needs an array {name} of shape {shape}. Check model.appearance_size, "
                "and that the corpus has the detector's label names."
            )
    match = ClassMatcher(info.label_names)
    named = [match(name.split(",")[0]) for name in info.classes]
    rows = [label + 1 if label >= 0 else None for label in named]  # row 0 is the background
    encoder.start_from_detector({name: torch.tensor(arrays[name]) for name in shapes}, rows)
