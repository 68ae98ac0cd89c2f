"""How objects lie in a vector space: mNNO, ρ_vis, C_inter and C_intra.

Sums over pairs of objects come from sums over objects and D×D products, so nothing of the size
of all pairs exists.
"""

from collections.abc import Sequence
from hashlib import blake2b
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torchmetrics import Metric
from torchmetrics.utilities import dim_zero_cat

from groundtell.metrics.base import as_tensors

NEIGHBOURS = 3
_PIECE = 4096  # objects converted to float64 at once
_LEAST_VARIANCE = 1e-12


def mean_neighbour_overlap(first: Tensor, second: Tensor, k: int = NEIGHBOURS) -> float:
    """mNNO of paired rows: the share of each one's k nearest that is the same in both spaces."""

    def neighbours(vectors: Tensor) -> Tensor:
        unit = F.normalize(vectors.double(), dim=1)
        similarity = (unit @ unit.T).fill_diagonal_(-torch.inf)
        return similarity.argsort(dim=1, descending=True, stable=True)[:, :k]

    shared = neighbours(first)[:, :, None] == neighbours(second)[:, None]
    return int(shared.sum()) / (k * len(first))


def _square_sum(vectors: Tensor, rows: Tensor) -> Tensor:
    """Σ cos² over all ordered pairs of these rows, each with itself included."""
    if len(rows) <= min(_PIECE, vectors.shape[1]):
        unit = F.normalize(vectors[rows].double(), dim=1)
        return (unit @ unit.T).square().sum()
    moments = torch.zeros(vectors.shape[1], vectors.shape[1], dtype=torch.float64)
    for piece in rows.split(_PIECE):
        unit = F.normalize(vectors[piece].double(), dim=1)
        moments.addmm_(unit.T, unit)
    return moments.square().sum()


def structure_scores(
    vectors: Tensor,  # [N, D]
    labels: Tensor,  # [N] rows of `label_embeddings`
    label_embeddings: Tensor,  # [C, E]
    k: int = NEIGHBOURS,
) -> dict[str, float]:
    """A measure that the objects do not define, such as C_inter of one class, is absent."""
    classes, members, counts = labels.unique(return_inverse=True, return_counts=True)
    raw_sums = torch.zeros(len(classes), vectors.shape[1], dtype=torch.float64)
    sums, own = torch.zeros_like(raw_sums), 0.0
    for piece, rows in zip(vectors.split(_PIECE), members.split(_PIECE), strict=True):
        unit = F.normalize(piece.double(), dim=1)
        raw_sums.index_add_(0, rows, piece.double())
        sums.index_add_(0, rows, unit)
        own += float(unit.square().sum())

    seen = sums @ sums.T  # Σ cos over the pairs of objects of each pair of classes
    pairs = (counts[:, None] * counts).double()
    scores = {}
    if same_class := float(pairs.trace()) - len(labels):
        scores["c_intra"] = (float(seen.trace()) - own) / same_class
    seen.fill_diagonal_(0)
    if total := float(pairs.fill_diagonal_(0).sum()):
        scores["c_inter"] = seen_mean = float(seen.sum()) / total
        words = F.normalize(label_embeddings[classes].double(), dim=1)
        read = words @ words.T
        read -= (read * pairs).sum() / total
        within = sum(
            _square_sum(vectors, rows) for rows in members.argsort().split(counts.tolist())
        )
        squares = float(_square_sum(vectors, torch.arange(len(labels))) - within)
        variances = (squares / total - seen_mean**2, float((read.square() * pairs).sum()) / total)
        if min(variances) > _LEAST_VARIANCE:
            covariance = float((read * seen).sum()) / total
            scores["rho_vis"] = covariance / (variances[0] * variances[1]) ** 0.5
    if len(classes) > k:
        scores["mnno"] = mean_neighbour_overlap(label_embeddings[classes], raw_sums, k)
    return scores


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
        digests = (blake2b(str(image).encode(), digest_size=7).digest() for image in ids)
        images = torch.tensor([int.from_bytes(digest) for digest in digests], device=mask.device)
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
        vectors, labels = self.objects()
        return as_tensors(
            structure_scores(vectors, labels, self.label_embeddings, self.k) if len(labels) else {}
        )
