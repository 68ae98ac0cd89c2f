"""The decoder that Up-Down and the rival systems share."""

from dataclasses import dataclass
from typing import NamedTuple, TypeVar

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from groundtell.acceleration import at_least_float32
from groundtell.acceleration.fixed import WordTable, derived, weights_are_fixed
from groundtell.acceleration.linear import Linear, plain_cpu
from groundtell.data.batch import Sentences
from groundtell.data.info import CorpusInfo
from groundtell.networks.captioner import (
    Captioner,
    Encoded,
    Mean,
    Reading,
    State,
    WordMean,
)
from groundtell.networks.layers.attention import Attention
from groundtell.networks.layers.recurrence import (
    Repeated,
    Rows,
    lstm_step,
    repeated,
    unfinished_rows,
    unroll_lstm,
)


@dataclass
class TwoLstmImages(Encoded):
    """Encoded images, with what the attention and the first LSTM need of them."""

    regions: Tensor  # [B, M, D] z
    keys: Tensor  # [B, M, A]
    mean_gates: Tensor  # [B, 1, 4D] what the global feature v adds to the first LSTM's gates


class _Weights(NamedTuple):
    first: Repeated
    query: Repeated
    second: Repeated


Images = TypeVar("Images", bound=TwoLstmImages)


class TwoLstm(Captioner[Images]):
    """A decoder of an attention LSTM and a language LSTM.

    h¹ = LSTM¹([emb(y); v; h²]), c = attention(h¹, z), h² = LSTM²([c; h¹]).

    LSTM¹'s weights are held in three parts, since only one of them depends on the recurrence.
    A subclass builds its encoder, then calls `add_decoder`.
    """

    given_alignment = generated_alignment = "attention"
    feedback = True  # whether LSTM¹ reads h²

    def add_decoder(
        self,
        info: CorpusInfo,
        hidden_size: int,
        embedding_size: int,
        attention_size: int,
        region_size: int,
        dropout: float,
    ) -> None:
        gates = 4 * hidden_size
        self.dropout = nn.Dropout(dropout)
        self.embedding = nn.Embedding(len(info.words), embedding_size)
        self.word_gates = Linear(embedding_size, gates)
        self.mean_gates = nn.Linear(region_size, gates, bias=False)
        recurrent_size = 2 * hidden_size if self.feedback else hidden_size  # [h²; h¹], or h¹ alone
        self.attention_gates = nn.Linear(recurrent_size, gates, bias=False)
        self.attention = Attention(hidden_size, region_size, attention_size)
        self.language_gates = nn.Linear(region_size + 2 * hidden_size, gates)  # [c; h¹; h²]
        self.classifier = Linear(hidden_size, len(info.words))
        if info.word_counts:
            # From a flat start, LSTM² saturates to express word frequencies, and stalls for long.
            frequencies = torch.tensor(info.word_counts) + 1.0
            self.classifier.bias.data = (frequencies / frequencies.sum()).log()

    def embed(self, words: Tensor) -> Tensor:
        embedded: Tensor = self.dropout(self.embedding(words).relu())
        return embedded

    def attended(self, images: Images) -> Tensor:
        """The regions that the recurrent attention may choose: [B, M], or [B, K, M]."""
        return images.mask

    def initial_state(self, images: Images, per_image: int) -> State:
        shape = (len(images.mask), per_image, self.classifier.in_features)
        return (self.classifier.weight.new_zeros(shape),) * 4

    def step(self, images: Images, state: State, previous: Tensor) -> tuple[Tensor, State]:
        def word_gates(words: Tensor) -> Tensor:
            gates: Tensor = self.word_gates(self.embed(words))
            return gates

        if weights_are_fixed() and not self.training and plain_cpu(images.mean_gates):
            table = derived(self, lambda: WordTable(word_gates, self.embedding.num_embeddings))
            gates = table(previous) + images.mean_gates
        else:
            gates = word_gates(previous) + images.mean_gates
        state, _ = self._advance(images, self._weights(), state, gates)
        return at_least_float32(self.classifier(self.dropout(state[2]))).log_softmax(-1), state

    def read(self, images: Images, sentences: Sentences) -> Reading:
        states, log_attention = self.unroll(images, sentences)
        logits, words = self.word_logits(states, sentences), sentences.at_real(sentences.words)
        log_p = -F.cross_entropy(logits, words, reduction="none")
        return Reading(sentences.from_real(log_p), {"attention": log_attention})

    def unroll(self, images: Images, sentences: Sentences) -> tuple[Tensor, Tensor]:
        """h² [B, K, T, D] and the log-attention [B, K, T, M]."""
        gates = self._input_gates(images, sentences)
        if not self.feedback:
            return self._unroll_in_turn(images, sentences, gates)
        state, weights = self.initial_state(images, sentences.words.shape[1]), self._weights()
        states, attentions = [], []
        for given, rows in zip(gates.unbind(2), unfinished_rows(sentences.mask), strict=True):
            state, log_attention = self._advance(images, weights, state, given, rows)
            states.append(state[2])
            attentions.append(log_attention)
        return torch.stack(states, 2), torch.stack(attentions, 2)

    def unroll_given(self, images: Images, sentences: Sentences, alignment: Tensor) -> Tensor:
        """h² [B, K, T, D], with the weights `alignment` [B, K, T, M] in the attention's place."""
        contexts = alignment.flatten(1, 2) @ images.regions
        contexts = at_least_float32(contexts).unflatten(1, alignment.shape[1:3])
        gates, weights = self._input_gates(images, sentences), self._weights()
        (h1, c1, h2, c2), states = self.initial_state(images, sentences.words.shape[1]), []
        steps = gates.unbind(2), contexts.unbind(2), unfinished_rows(sentences.mask)
        for given, context, rows in zip(*steps, strict=True):
            h1, c1 = lstm_step(given, weights.first(self._fed_back(h1, h2), rows), c1)
            h2, c2 = self._second(weights, torch.cat([context, h1, h2], -1), c2, rows)
            states.append(h2)
        return torch.stack(states, 2)

    def word_logits(self, states: Tensor, sentences: Sentences) -> Tensor:  # [N, V]
        return at_least_float32(self.classifier(self.dropout(sentences.at_real(states))))

    def word_losses(self, logits: Tensor, sentences: Sentences) -> Tensor:  # [N]
        words, real = sentences.at_real(sentences.words), sentences.at_real(sentences.mask)
        smoothing = self.label_smoothing
        return F.cross_entropy(logits, words, reduction="none", label_smoothing=smoothing) * real

    def cross_entropy(self, logits: Tensor, sentences: Sentences) -> Mean:
        """The mean over the batch's words."""
        return WordMean(self.word_losses(logits, sentences).sum(), sentences.mask.sum())

    def _weights(self) -> _Weights:
        layers = self.attention_gates, self.attention.query, self.language_gates
        return _Weights(*(repeated(layer.weight) for layer in layers))

    def _input_gates(self, images: Images, sentences: Sentences) -> Tensor:  # [B, K, T, 4D]
        gates = self.word_gates(self.embed(sentences.at_real(sentences.previous)))
        return sentences.from_real(at_least_float32(gates)) + images.mean_gates[:, :, None]

    def _fed_back(self, h1: Tensor, h2: Tensor) -> Tensor:
        return torch.cat([h2, h1], -1) if self.feedback else h1

    def _second(
        self, weights: _Weights, inputs: Tensor, cell: Tensor, rows: Rows
    ) -> tuple[Tensor, Tensor]:
        gates = weights.second(inputs, rows)
        return lstm_step(self.language_gates.bias.expand_as(gates), gates, cell)

    def _advance(
        self, images: Images, weights: _Weights, state: State, gates: Tensor, rows: Rows = None
    ) -> tuple[State, Tensor]:
        h1, c1, h2, c2 = state
        h1, c1 = lstm_step(gates, weights.first(self._fed_back(h1, h2), rows), c1)
        queries = weights.query(h1, rows)
        log_attention = self.attention.compare(queries, images.keys, self.attended(images))
        context = log_attention.exp() @ images.regions
        h2, c2 = self._second(weights, torch.cat([context.to(h1), h1, h2], -1), c2, rows)
        return (h1, c1, h2, c2), log_attention

    def _unroll_in_turn(
        self, images: Images, sentences: Sentences, gates: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Without feedback, the attention of all words is one call between two plain LSTMs."""
        h1 = sentences.pack(unroll_lstm(gates, self.attention_gates.weight, sentences.mask))
        log_attention = self.attention(h1, images.keys, images.mask)
        inputs = torch.cat([(log_attention.exp() @ images.regions).to(h1), h1], -1)
        given, recurrent = self.language_gates.weight.split([inputs.shape[-1], h1.shape[-1]], 1)
        gates = sentences.unpack(F.linear(inputs, given, self.language_gates.bias))
        return unroll_lstm(gates, recurrent, sentences.mask), sentences.unpack(log_attention)
