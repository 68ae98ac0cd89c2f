"""How objects lie in a vector space: mNNO, ρ_vis, C_inter and C_intra.

Sums over pairs of objects come from sums over objects and D×D products, so nothing of the size
of all pairs exists.
"""

from collections.abc import Sequence
from hashlib import blake2b
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor
from torchmetrics import Metric
from torchmetrics.utilities import dim_zero_cat

from groundtell.metrics.base import as_tensors

NEIGHBOURS = 3
_PIECE = 1024  # objects converted to float64 at once
_LEAST_VARIANCE = 1e-12


def mean_neighbour_overlap(first: Tensor, second: Tensor, k: int = NEIGHBOURS) -> float:
    """mNNO of paired rows: the share of each one's k nearest that is the same in both spaces."""

    def neighbours(vectors: Tensor) -> Tensor:
        unit = F.normalize(vectors.double(), dim=1)
        similarity = (unit @ unit.T).fill_diagonal_(-torch.inf)
        return similarity.argsort(dim=1, descending=True, stable=True)[:, :k]

    shared = neighbours(first)[:, :, None] == neighbours(second)[:, None]
    return int(shared.sum()) / (k * len(first))


class ClassSums(NamedTuple):
    """All that the measures need of the objects."""

    classes: Tensor  # [C] the labels that occur
    counts: Tensor  # [C]
    raw: Tensor  # [C, D] sums of the vectors
    unit: Tensor  # [C, D] sums of their directions
    diagonal: float  # Σ cos of each object with itself
    squares: float  # Σ cos² over the ordered pairs of objects of two classes

    def scores(self, label_embeddings: Tensor, k: int = NEIGHBOURS) -> dict[str, float]:
        seen = self.unit @ self.unit.T  # Σ cos over the pairs of objects of each pair of classes
        pairs = (self.counts[:, None] * self.counts).double()
        scores = {}
        if same_class := float(pairs.trace()) - int(self.counts.sum()):
            scores["c_intra"] = (float(seen.trace()) - self.diagonal) / same_class
        seen.fill_diagonal_(0)
        if total := float(pairs.fill_diagonal_(0).sum()):
            scores["c_inter"] = seen_mean = float(seen.sum()) / total
            words = F.normalize(label_embeddings[self.classes].double(), dim=1)
            read = words @ words.T
            read -= (read * pairs).sum() / total
            read_variance = float((read.square() * pairs).sum()) / total
            variances = self.squares / total - seen_mean**2, read_variance
            if min(variances) > _LEAST_VARIANCE:
                covariance = float((read * seen).sum()) / total
                scores["rho_vis"] = covariance / (variances[0] * variances[1]) ** 0.5
        if len(self.classes) > k:
            scores["mnno"] = mean_neighbour_overlap(label_embeddings[self.classes], self.raw, k)
        return scores


def _products(columns: Tensor) -> Tensor:
    """Of every pair of columns. NumPy computes only half of a symmetric product."""
    values = columns.numpy()
    return torch.from_numpy(np.asarray(values.T @ values))


def _square_sum(matrix: Tensor) -> float:
    return float(matrix.flatten() @ matrix.flatten())


def class_sums(vectors: Tensor, labels: Tensor) -> ClassSums:
    """Reads the vectors class by class. Σ cos² over pairs is the squared norm of Σ u uᵀ."""
    (classes, counts), width = labels.unique(return_counts=True), vectors.shape[1]
    raw, sums = torch.zeros(2, len(classes), width, dtype=torch.float64)
    moments = torch.zeros(width, width, dtype=torch.float64)
    diagonal, within, rare = 0.0, 0.0, []
    for c, rows in enumerate(labels.argsort(stable=True).split(counts.tolist())):
        # A rare class's table of pairs is smaller than its D×D moments.
        few, products = len(rows) <= min(_PIECE, width // 2), None
        for piece in rows.split(_PIECE):
            read = vectors[piece].detach().double()
            unit = F.normalize(read, dim=1)
            raw[c] += read.sum(0)
            sums[c] += unit.sum(0)
            part = _products(unit.T if few else unit)
            products = part if products is None else products.add_(part)
        assert products is not None
        diagonal, within = diagonal + float(products.trace()), within + _square_sum(products)
        if few:
            rare.append(rows)
        else:
            moments += products
    for piece in torch.cat(rare).split(_PIECE) if rare else ():
        moments += _products(F.normalize(vectors[piece].detach().double(), dim=1))
    return ClassSums(classes, counts, raw, sums, diagonal, _square_sum(moments) - within)


def structure_scores(
    vectors: Tensor,  # [N, D]
    labels: Tensor,  # [N] rows of `label_embeddings`
    label_embeddings: Tensor,  # [C, E]
    k: int = NEIGHBOURS,
) -> dict[str, float]:
    """A measure that the objects do not define, such as C_inter of one class, is absent."""
    return class_sums(vectors, labels).scores(label_embeddings, k) if len(labels) else {}


def image_digest(image: int | str) -> int:
    """Objects are ordered by it, whichever process saw them."""
    return int.from_bytes(blake2b(str(image).encode(), digest_size=7).digest())


class Structure(Metric):
    """`structure_scores` over the labelled objects of a split, each image counted once."""

    is_differentiable = False
    full_state_update = False
    vectors: list[Tensor]
    keys: list[Tensor]  # per object: its image, its place in it, and its label

    def __init__(self, label_embeddings: Tensor, k: int = NEIGHBOURS, **options: Any) -> None:
        super().__init__(**options)
        self.label_embeddings, self.k = label_embeddings.detach().cpu(), k
        self.add_state("vectors", default=[], dist_reduce_fx="cat")
        self.add_state("keys", default=[], dist_reduce_fx="cat")

    def update(
        self, ids: Sequence[int | str], vectors: Tensor, labels: Tensor, mask: Tensor
    ) -> None:
        """[B, M, D] vectors; `mask` [B, M] picks the objects that count."""
        images = torch.tensor([image_digest(image) for image in ids], device=mask.device)
        rows, places = mask.nonzero().unbind(1)
        self.vectors.append(vectors.detach()[mask].float())
        self.keys.append(torch.stack([images[rows], places, labels[mask]], 1))

    def objects(self) -> tuple[Tensor, Tensor]:
        """The distinct objects' vectors and labels, in an order that ignores who saw them."""
        keys, copies = dim_zero_cat(self.keys).cpu().unique(dim=0, return_inverse=True)
        order = torch.arange(len(copies))
        first = order.new_zeros(len(keys)).scatter_reduce(
            0, copies, order, "amin", include_self=False
        )
        return dim_zero_cat(self.vectors).cpu()[first], keys[:, 2]

    def compute(self) -> dict[str, Tensor]:
        if not len(self.keys):
            return {}
        return as_tensors(structure_scores(*self.objects(), self.label_embeddings, self.k))
