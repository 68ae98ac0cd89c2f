"""Training steps as replays of CUDA graphs."""

import logging
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from groundtell.acceleration.buckets import Buckets, Shape, padded
from groundtell.acceleration.replay import Replays
from groundtell.data.batch import AnnotatedBatch, Batch, Regions, Sentences, Targets

log = logging.getLogger(__name__)
Loss = Callable[[Any, Mapping[str, Any]], tuple[Tensor, dict[str, Tensor]]]


class ReplayedSteps:
    """The loss weights, such as β, and the batch's divisor enter a recording as a tensor."""

    def __init__(self, loss: Loss, parameters: Iterable[Tensor], max_words: int) -> None:
        self.loss, self.replays, self.buckets = loss, Replays(parameters), Buckets(max_words)
        self.failed = False

    def padded(self, batch: Any) -> Any:
        if self.failed or not isinstance(batch, Batch | AnnotatedBatch):
            return batch
        shape = self.buckets.choose(Shape.of(batch))
        return batch if shape is None else padded(batch, shape)

    def takes(self, batch: Any) -> bool:
        usable = not self.failed and isinstance(batch, Batch | AnnotatedBatch)
        return usable and not batch.regions.extras and Shape.of(batch) in self.buckets.shapes

    def __call__(
        self, batch: Any, weights: Mapping[str, float]
    ) -> tuple[Tensor, dict[str, Tensor]]:
        ids, names = batch.ids, list(weights)
        first_word, first_target = len(Regions._fields), len(Regions._fields) + len(batch.sentences)

        def step(inputs: Sequence[Tensor]) -> tuple[Tensor, dict[str, Tensor]]:
            (share, *values), *parts = inputs
            regions, sentences = parts[:first_word], parts[first_word:first_target]
            fields: list[Any] = [ids, Regions(*regions), Sentences(*sentences), share]
            if targets := parts[first_target:]:
                fields.append(Targets(*targets))
            same = (AnnotatedBatch if targets else Batch)(*fields)
            return self.loss(same, dict(zip(names, values, strict=True)))

        numbers = torch.tensor([float(batch.sentence_share), *weights.values()])
        inputs = [numbers, *batch.regions, *batch.sentences, *getattr(batch, "targets", ())]
        try:
            return self.replays(step, inputs)
        except RuntimeError as error:
            if self.replays.knows(inputs):
                raise
            reason = str(error).splitlines()[0]
            log.warning("A CUDA graph could not be recorded (%s): going on without.", reason)
            self.failed = True
            return step([part.to(self.replays.device) for part in inputs])
