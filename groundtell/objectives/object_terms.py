"""Adds losses on sampled objects to any captioner that projects its regions."""

from collections.abc import Callable, Mapping
from typing import Annotated, Any, NamedTuple

import torch
import torch.nn.functional as F
from annotated_types import Ge, Le
from torch import Tensor, nn

from groundtell.acceleration.replay import replayable
from groundtell.data.info import NO_LABEL, CorpusInfo
from groundtell.objectives.objects import cluster_loss, perceptual_loss

Gather = Callable[[Any], Any]  # stacks each of several tensors over the processes
_Margin = Annotated[float, Ge(0), Le(2)]


class Objects(NamedTuple):
    """N objects drawn from a batch. Where it holds fewer, the rest are masked."""

    vectors: Tensor  # [N, D]
    labels: Tensor  # [N]
    mask: Tensor  # [N]
    label_embeddings: Tensor  # [N, E]
    has_word: Tensor  # [N] whether the label has a word in the vocabulary


@replayable
def cluster(objects: Objects, margin: _Margin = 0.5) -> Tensor:
    """Draws objects of one class together.

    Args:
        margin: γ, by which a pair of one class should be more alike than a pair of two.
    """
    return cluster_loss(objects.vectors, objects.labels, objects.mask, margin)


@replayable
def perceptual(objects: Objects) -> Tensor:
    """Makes objects as alike as the words for their labels are."""
    named = objects.mask & objects.has_word
    return perceptual_loss(objects.vectors, objects.labels, objects.label_embeddings, named)


class LabelEmbeddings(nn.Module):
    """A label's embedding is the mean over those of its words that are in the vocabulary."""

    words: Tensor
    real: Tensor

    def __init__(self, info: CorpusInfo) -> None:
        super().__init__()
        names = [*info.label_words(), []]  # the last row, which NO_LABEL indexes, is UNK
        width = max(1, *map(len, names))
        words = torch.tensor([name + [-1] * (width - len(name)) for name in names])
        self.register_buffer("words", words.clamp_min(0), persistent=False)
        self.register_buffer("real", words >= 0, persistent=False)

    def forward(self, labels: Tensor, embedding: nn.Embedding) -> tuple[Tensor, Tensor]:
        """[N] → the embeddings [N, E], and whether each label has a word [N]."""
        real = self.real[labels]
        total = (embedding(self.words[labels]) * real[..., None]).sum(1)
        return total / real.sum(1, keepdim=True).clamp_min(1), real.any(1)


class ObjectTerms(nn.Module):
    """Computes losses on a sample of a batch's projected regions."""

    def __init__(
        self,
        info: CorpusInfo,
        terms: Mapping[str, Callable[[Objects], Tensor]],
        count: int = 500,
        include_unk: bool = False,
    ) -> None:
        """With `include_unk`, unlabelled objects take part as one more class, without a word."""
        super().__init__()
        self.terms, self.count, self.include_unk = terms, count, include_unk
        self.label_embeddings = LabelEmbeddings(info)

    def sample(
        self,
        vectors: Tensor,
        labels: Tensor,
        mask: Tensor,
        embedding: nn.Embedding,
        gather: Gather | None = None,
    ) -> Objects:
        """Draws from [B, M, D] vectors without replacement. The data cannot change its shape."""
        eligible = (mask if self.include_unk else mask & (labels != NO_LABEL)).flatten()
        priorities = torch.rand(len(eligible), device=mask.device) + eligible
        chosen = priorities.topk(min(self.count, len(priorities)), sorted=False).indices
        labels, picked = labels.flatten()[chosen], vectors.flatten(0, 1).index_select(0, chosen)
        drawn = priorities[chosen], picked, labels, eligible[chosen].long()
        if gather is not None:  # the batch's highest are among each process's highest
            missing = self.count - len(chosen)
            parts = [F.pad(x, (0, 0) * (x.ndim - 1) + (0, missing)) for x in drawn]
            parts = [x.flatten(0, 1) for x in gather(parts)]
            chosen = parts[0].topk(self.count, sorted=False).indices
            _, picked, labels, real = (x.index_select(0, chosen) for x in parts)
        else:
            real = drawn[3]
        return Objects(picked, labels, real.bool(), *self.label_embeddings(labels, embedding))

    def forward(
        self,
        vectors: Tensor,
        labels: Tensor,
        mask: Tensor,
        embedding: nn.Embedding,
        gather: Gather | None = None,
    ) -> dict[str, Tensor]:
        objects = self.sample(vectors, labels, mask, embedding, gather)
        return {name: term(objects) for name, term in self.terms.items()}
