"""A loss, for any captioner."""

from typing import Any

from groundtell.data.batch import Batch
from groundtell.networks.captioner import Captioner, Mean
from groundtell.objectives.batch_loss import BatchLoss
from groundtell.settings import Positive


class Coverage(BatchLoss):
    """Punishes a sentence for attending to one region too often.

    Args:
        most: The attention that a region may get in all, unpunished.
    """

    def __init__(self, most: Positive = 2.0) -> None:
        super().__init__()
        self.most = most

    def forward(self, network: Captioner[Any], images: Any, batch: Batch) -> Mean:
        sentences = batch.sentences
        attention = network.align_generated(images, sentences).exp()  # [B, K, T, M]
        totals = attention.where(sentences.mask[..., None], 0).sum(2)
        return Mean((totals - self.most).relu().sum(), sentences.mask.any(-1).sum())
