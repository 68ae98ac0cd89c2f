"""The linear map from a detector's embeddings to the features that a corpus stores."""

from typing import TypedDict


class Projection(TypedDict):
    """A feature is `(embedding - mean) @ matrix`. Plain lists, as a recipe is stored as JSON."""

    mean: list[float]  # [D]
    matrix: list[list[float]]  # [D, F]
