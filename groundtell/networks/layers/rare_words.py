"""Two ways for a word that few captions have to gain from what the detector knows of it."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from groundtell.data.info import CorpusInfo
from groundtell.networks.evidence import WordEvidence


class PresenceTerm(nn.Module):
    """What a word's logit gains from how clearly a pretrained model sees it in the image.

    Σ_k (u_k + r_y v_k) φ_k(z_y), for the `presence` z_y of word y in an image.

    φ is z, and z past 1 and past 2.5. r_y = 2 - log(count + 1) / 2 is high for a rare word. All
    words share the six weights, so a rare one need not be learned alone.
    """

    rareness: Tensor  # [V]

    def __init__(self, info: CorpusInfo) -> None:
        super().__init__()
        self.weights = nn.Parameter(torch.tensor([[0.3, 0.3, 0.0], [0.0, 0.0, 0.0]]))
        counts = torch.tensor(info.word_counts or [0] * len(info.words))
        self.register_buffer("rareness", 2 - counts.log1p() / 2, persistent=False)

    def forward(self, z: Tensor) -> Tensor:  # [B, V] → [B, V]
        weights = self.weights[0] + self.rareness[:, None] * self.weights[1]
        return (torch.stack([z, (z - 1).relu(), (z - 2.5).relu()], -1) * weights).sum(-1)


class SharedWords(nn.Module):
    """A parametrisation of a word classifier: row y gains a learned map of the direction of the
    detector's vector for y. Words that the detector finds alike then learn from each other."""

    has_constant_buffers = True
    directions: Tensor  # [V, F]

    def __init__(self, info: CorpusInfo, width: int) -> None:
        super().__init__()
        self.map = nn.Parameter(torch.zeros(info.feature_size, width))
        self.register_buffer("directions", torch.zeros(len(info.words), info.feature_size))

    def take(self, evidence: WordEvidence) -> None:
        vectors = evidence.vectors[known := evidence.known]
        self.directions[known] = F.normalize(vectors - vectors.mean(0), dim=1).to(self.directions)

    def forward(self, weight: Tensor) -> Tensor:
        return weight + self.directions @ self.map
