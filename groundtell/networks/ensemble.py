"""Captioners of one vocabulary that generate together."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

import torch
from torch import Tensor, nn

from groundtell.data.batch import Regions, Sentences
from groundtell.networks.captioner import Captioner, Encoded, Reading, State, Terms


@dataclass
class EnsembleImages(Encoded):
    """Each member's encoding of the images."""

    members: list[Any]


class Ensemble(Captioner[EnsembleImages]):
    """Several captioners as one.

    A word's probability is the weighted mean of the members', and so is its alignment: the one
    by which each member grounds given words, or generated ones. `best` names the alignment that
    users are shown of each member. Where that is another, their mean is the alignment `best`.
    """

    given_alignment = generated_alignment = "ensemble"

    def __init__(
        self, members: Sequence[Captioner[Any]], weights: Sequence[float], best: Sequence[str] = ()
    ) -> None:
        super().__init__()
        given = [member.given_alignment for member in members]
        self.best_alignment = "best" if best and [*best] != given else self.given_alignment
        self._mixed = {self.best_alignment: best, self.given_alignment: given}
        self.members, self._registered = list(members), nn.ModuleList(members)
        self.log_weights = [math.log(weight / sum(weights)) for weight in weights]
        self.embedding, self.needs_labels = members[0].embedding, members[0].needs_labels
        self.reads_labels = any(member.reads_labels for member in members)
        self.needs_extras = tuple(sorted({name for m in members for name in m.needs_extras}))

    def _mean(self, log_values: Sequence[Tensor]) -> Tensor:
        pairs = zip(log_values, self.log_weights, strict=True)
        return torch.stack([values + weight for values, weight in pairs]).logsumexp(0)

    def _each(self, images: EnsembleImages) -> list[tuple[Captioner[Any], Any]]:
        return list(zip(self.members, images.members, strict=True))

    def region_inputs(self, regions: Regions) -> Tensor:
        return self.members[0].region_inputs(regions)

    def encode(self, regions: Regions) -> EnsembleImages:
        encoded = [member.encode(regions) for member in self.members]
        return EnsembleImages(encoded[0].objects, regions.mask, encoded)

    def select(self, images: EnsembleImages, rows: Tensor) -> EnsembleImages | None:
        fewer = [member.select(encoded, rows) for member, encoded in self._each(images)]
        return (
            EnsembleImages(images.objects[rows], images.mask[rows], fewer) if all(fewer) else None
        )

    def initial_state(self, images: EnsembleImages, per_image: int) -> State:
        states = [
            member.initial_state(encoded, per_image) for member, encoded in self._each(images)
        ]
        self._parts = list(map(len, states))
        return sum(states, ())

    def step(self, images: EnsembleImages, state: State, previous: Tensor) -> tuple[Tensor, State]:
        parts = iter(state)
        steps = [
            member.step(encoded, tuple(islice(parts, count)), previous)
            for (member, encoded), count in zip(self._each(images), self._parts, strict=True)
        ]
        log_p, states = zip(*steps, strict=True)
        return self._mean(log_p), sum(states, ())

    def read(self, images: EnsembleImages, sentences: Sentences) -> Reading:
        readings = [member.read(encoded, sentences) for member, encoded in self._each(images)]
        alignments = {
            name: self._mean([read.alignments[n] for read, n in zip(readings, parts, strict=True)])
            for name, parts in self._mixed.items()
        }
        return Reading(self._mean([read.log_likelihood for read in readings]), alignments)

    def logit_weights(self) -> Mapping[str, float]:
        weights = {
            name: [m.logit_weights().get(n, 0) for m, n in zip(self.members, parts, strict=True)]
            for name, parts in self._mixed.items()
        }
        return {name: min(each) for name, each in weights.items() if all(each)}

    def align_generated(self, images: EnsembleImages, sentences: Sentences) -> Tensor:
        return self._mean([m.align_generated(part, sentences) for m, part in self._each(images)])

    def loss_terms(self, images: EnsembleImages, sentences: Sentences) -> Terms:
        log_p = self.read(images, sentences).log_likelihood
        return {"cross_entropy": -log_p.where(sentences.mask, 0).sum()}
