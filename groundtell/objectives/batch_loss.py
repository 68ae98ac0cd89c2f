"""The base of a loss of one's own."""

from abc import ABC, abstractmethod
from typing import Any

from torch import Tensor, nn

from groundtell.data.batch import Batch
from groundtell.networks.captioner import Captioner, Mean


class BatchLoss(nn.Module, ABC):
    """A term that `losses.terms` adds to any captioner's loss. Its parameters train too."""

    replayable = False  # whether it reads no value back, so that a CUDA graph can hold it

    @abstractmethod
    def forward(self, network: Captioner[Any], images: Any, batch: Batch) -> Tensor | Mean:
        """A sum, which training divides by the batch's sentences, or a `Mean` over other items.
        `images` is the network's encoding."""
