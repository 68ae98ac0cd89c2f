"""The linear map from a model's embeddings to the features that a corpus stores."""

from collections.abc import Callable, Iterable
from typing import TypedDict

import numpy as np
from numpy.typing import NDArray

from groundtell.errors import InputError

Array = NDArray[np.floating]
GAIN = 10  # gives unit-length embeddings the spread that the models were tuned on
_REGIONS_PER_DIRECTION = 24  # at least, for the principal directions to hold on other pictures


class Projection(TypedDict):
    """A feature is `(embedding - mean) @ matrix`. Plain lists, as a recipe is stored as JSON."""

    mean: list[float]  # [D]
    matrix: list[list[float]]  # [D, F]


def projector(projection: Projection | None, key: str = "projection") -> Callable[[Array], Array]:
    """The function from embeddings [M, D] to features [M, F]."""
    if not projection:
        return lambda embeddings: embeddings
    mean = np.array(projection["mean"], np.float32)
    matrix = np.array(projection["matrix"], np.float32)

    def project(embeddings: Array) -> Array:
        if embeddings.shape[1] != len(matrix):
            raise InputError(
                f"extractor.{key} takes {len(matrix)} values, but the model gives "
                f"{embeddings.shape[1]}. Give a projection that was made for this model."
            )
        return np.asarray((embeddings - mean) @ matrix)

    return project


def unused_columns(projection: Projection) -> int:
    """How many values at the end of a feature the matrix leaves at zero."""
    return int(np.any(projection["matrix"], 0)[::-1].argmax())


def principal_projection(images: Iterable[Array], directions: int) -> Projection | None:
    """PCA of the images' embeddings [M, D], times `GAIN`. None if there are none.

    A few pictures do not show which directions other pictures need, so then all are kept.
    """
    count, sums, squares = 0, np.zeros(1), np.zeros((1, 1))
    for embeddings in images:
        rows = embeddings.astype(np.float64)
        count, sums, squares = count + len(rows), sums + rows.sum(0), squares + rows.T @ rows
    if not count:
        return None
    mean = sums / count
    if count < _REGIONS_PER_DIRECTION * directions or len(mean) <= directions:
        axes = np.eye(len(mean))
    else:
        axes = np.linalg.eigh(squares / count - np.outer(mean, mean))[1][:, ::-1][:, :directions]
        axes *= np.sign(axes[abs(axes).argmax(0), range(directions)])  # a solver may give either
    # Rounded, as the numbers are stored as text.
    return {"mean": mean.round(6).tolist(), "matrix": (GAIN * axes).round(5).tolist()}
