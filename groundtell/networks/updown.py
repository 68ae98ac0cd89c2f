"""Up-Down (Anderson et al.) over projected objects, as Variš, Sudoh and Nakamura use it."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from groundtell.acceleration import Kernel, at_least_float32
from groundtell.batch import Regions, Sentences
from groundtell.errors import InputError
from groundtell.info import CorpusInfo
from groundtell.networks.attention import Attention
from groundtell.networks.captioner import Captioner, Encoded, Reading, State


@Kernel
def lstm_update(gates: Tensor, cell: Tensor) -> Tensor:
    """An LSTM's gates [..., 4D] and cell → its next hidden state and cell, stacked."""
    enter, forget, candidate, leave = gates.chunk(4, -1)
    cell = forget.sigmoid() * cell + enter.sigmoid() * candidate.tanh()
    return torch.stack([leave.sigmoid() * cell.tanh(), cell])


@dataclass
class UpDownImages(Encoded):
    regions: Tensor  # [B, M, D] z
    keys: Tensor  # [B, M, A]
    mean_gates: Tensor  # [B, 1, 4D] what mean(z) adds to the attention LSTM's gates


class UpDown(Captioner[UpDownImages]):
    """h¹ = LSTM¹([emb(y); mean(z); h²]), c = attention(h¹, z), h² = LSTM²([c; h¹]).

    LSTM¹'s weights are held in three parts, since only one of them depends on the recurrence.
    """

    given_alignment = generated_alignment = "attention"

    def __init__(
        self,
        info: CorpusInfo,
        *,
        hidden_size: int = 512,
        embedding_size: int = 512,
        attention_size: int = 512,
        object_size: int = 512,
        dropout: float = 0.2,
        projection: str = "linear",
        one_hot: bool = False,
    ) -> None:
        super().__init__()
        if projection not in ("linear", "mlp"):
            raise InputError(f"projection={projection} is unknown. Choose linear or mlp.")
        self.one_hot_size = len(info.label_names) + 1 if one_hot else 0  # one more for UNK
        self.needs_labels = one_hot
        layers: list[nn.Module] = [nn.Linear(self.one_hot_size or info.feature_size, object_size)]
        if projection == "mlp":
            layers += [nn.ReLU(), nn.Linear(object_size, object_size)]
        self.projection = nn.Sequential(*layers)
        self.dropout = nn.Dropout(dropout)
        self.embedding = nn.Embedding(len(info.words), embedding_size)
        self.word_gates = nn.Linear(embedding_size, 4 * hidden_size)
        self.mean_gates = nn.Linear(object_size, 4 * hidden_size, bias=False)
        self.attention_gates = nn.Linear(2 * hidden_size, 4 * hidden_size, bias=False)  # [h²; h¹]
        self.attention = Attention(hidden_size, object_size, attention_size)
        self.language_gates = nn.Linear(
            object_size + 2 * hidden_size, 4 * hidden_size
        )  # [c; h¹; h²]
        self.classifier = nn.Linear(hidden_size, len(info.words))
        if info.word_counts:
            # From a flat start, LSTM² saturates to express word frequencies, and stalls for long.
            frequencies = torch.tensor(info.word_counts) + 1.0
            self.classifier.bias.data = (frequencies / frequencies.sum()).log()

    def region_inputs(self, regions: Regions) -> Tensor:
        if not self.one_hot_size:
            return super().region_inputs(regions)
        one_hot = self.embedding.weight.new_zeros(*regions.labels.shape, self.one_hot_size)
        return one_hot.scatter_(2, regions.labels[..., None] + 1, 1.0)

    def encode(self, regions: Regions) -> UpDownImages:
        objects = self.projection(self.region_inputs(regions))
        z, real = self.dropout(objects), regions.mask[..., None]
        mean = (z * real).sum(1, keepdim=True) / real.sum(1, keepdim=True)
        return UpDownImages(objects, regions.mask, z, self.attention.key(z), self.mean_gates(mean))

    def loss_terms(self, images: UpDownImages, sentences: Sentences) -> dict[str, Tensor]:
        """The cross-entropy of each caption is divided by its length."""
        states, _ = self._unroll(images, sentences)
        lengths = sentences.mask.sum(-1, keepdim=True).expand_as(sentences.mask)
        nll = self._word_nll(states, sentences)
        return {"cross_entropy": (nll / lengths.flatten()[sentences.real]).sum()}

    def initial_state(self, images: UpDownImages, per_image: int) -> State:
        shape = (len(images.mask), per_image, self.classifier.in_features)
        return (images.mean_gates.new_zeros(shape),) * 4

    def step(self, images: UpDownImages, state: State, previous: Tensor) -> tuple[Tensor, State]:
        gates = self.word_gates(self.dropout(self.embedding(previous))) + images.mean_gates
        state, _ = self._advance(images, state, gates)
        return at_least_float32(self.classifier(self.dropout(state[2]))).log_softmax(-1), state

    def read(self, images: UpDownImages, sentences: Sentences) -> Reading:
        states, log_attention = self._unroll(images, sentences)
        nll = self._word_nll(states, sentences)
        log_p = nll.new_zeros(sentences.words.numel()).index_copy(0, sentences.real, -nll)
        return Reading(log_p.view_as(sentences.words), {"attention": log_attention})

    def _advance(self, images: UpDownImages, state: State, gates: Tensor) -> tuple[State, Tensor]:
        h1, c1, h2, c2 = state
        h1, c1 = lstm_update(gates + self.attention_gates(torch.cat([h2, h1], -1)), c1)
        log_attention = self.attention(h1, images.keys, images.mask)
        context = log_attention.exp() @ images.regions
        h2, c2 = lstm_update(self.language_gates(torch.cat([context, h1, h2], -1)), c2)
        return (h1, c1, h2, c2), log_attention

    def _unroll(self, images: UpDownImages, sentences: Sentences) -> tuple[Tensor, Tensor]:
        """h² [B, K, T, D] and the log-attention [B, K, T, M]."""
        word_gates = self.word_gates(self.dropout(self.embedding(sentences.previous)))
        state = self.initial_state(images, sentences.words.shape[1])
        states, attentions = [], []
        for gates in (word_gates + images.mean_gates[:, None]).unbind(2):
            state, log_attention = self._advance(images, state, gates)
            states.append(state[2])
            attentions.append(log_attention)
        return torch.stack(states, 2), torch.stack(attentions, 2)

    def _word_nll(self, states: Tensor, sentences: Sentences) -> Tensor:  # [N]
        logits = self.classifier(self.dropout(states.flatten(0, 2).index_select(0, sentences.real)))
        words = sentences.words.flatten()[sentences.real]
        return F.cross_entropy(at_least_float32(logits), words, reduction="none")
