"""A captioner: a GRU that attends over regions, and starts from the picture's palette."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from groundtell.data.batch import Regions
from groundtell.data.info import CorpusInfo
from groundtell.networks.captioner import Encoded, State
from groundtell.networks.evidence import WordEvidence
from groundtell.networks.stepwise import StepwiseCaptioner
from groundtell.settings import Count, NotNegative


@dataclass
class Seen(Encoded):
    start: Tensor  # [B, D]
    evidence: Tensor  # [B, M, V]


class PaletteGru(StepwiseCaptioner[Seen]):
    """A GRU captioner. --help shows each of its keys with the line that it has here.

    Args:
        size: The width of the GRU and of the regions' vectors.
        evidence: The weight of the detector's evidence for each word.
    """

    needs_extras = ("palette",)

    def __init__(self, info: CorpusInfo, size: Count = 64, evidence: NotNegative = 0.0) -> None:
        super().__init__()
        self.embedding = nn.Embedding(len(info.words), size)
        self.projection = nn.Linear(info.feature_size, size)
        self.palette = nn.Linear(3, size)
        self.cell = nn.GRUCell(size, size)
        self.classifier = nn.Linear(2 * size, len(info.words))
        self.evidence, self.evidence_weight = WordEvidence(info), evidence

    def encode(self, regions: Regions) -> Seen:
        objects = self.projection(self.region_inputs(regions)).relu()
        colours, real = regions.extras["palette"]  # [B, N, 3] and [B, N]
        start = (self.palette(colours) * real[..., None]).sum(1).tanh()
        evidence = self.evidence(regions.features, self.evidence_weight)
        return Seen(objects, regions.mask, start, evidence)

    def initial_state(self, images: Seen, per_image: int) -> State:
        return (images.start[:, None].expand(-1, per_image, -1),)

    def advance(self, images: Seen, state: State, previous: Tensor) -> tuple[Tensor, Tensor, State]:
        words = self.embedding(previous)  # [B, K, D]
        hidden = self.cell(words.flatten(0, 1), state[0].flatten(0, 1)).view_as(words)
        where = hidden @ images.objects.mT / hidden.shape[-1] ** 0.5
        weights = where.masked_fill(~images.mask[:, None], -torch.inf).softmax(-1)
        logits = self.classifier(torch.cat([hidden, weights @ images.objects], -1))
        return logits + weights @ images.evidence, where, (hidden,)
