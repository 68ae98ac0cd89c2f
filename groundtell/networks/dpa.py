"""Dynamic Prophet Attention (Liu et al.): attention that has read the words to come guides the
attention that has not."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, Literal

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from groundtell.data.batch import Sentences
from groundtell.data.info import CorpusInfo
from groundtell.networks.butd import Butd
from groundtell.networks.captioner import Terms, WordMean
from groundtell.networks.layers.recurrence import both_ways
from groundtell.networks.two_lstm import TwoLstmImages
from groundtell.text.word_kinds import Kind, word_kinds


def spans(kinds: Tensor) -> Tensor:
    """[..., T] → [..., T, T]: for each word, the words whose attention it averages.

    A noun phrase is an optional determiner, then modifiers and nouns, ending in a noun. Its words
    share its span. Outside one, function words and determiners have none, and others themselves.
    """
    inside = kinds >= Kind.DETERMINER
    follows = F.pad(inside[..., :-1], (1, 0)) & (kinds > Kind.DETERMINER)
    run = (~follows).cumsum(-1)
    together = run[..., :, None] == run[..., None, :]
    in_phrase = (together.triu() & (kinds == Kind.NOUN)[..., None, :]).any(-1)
    alone = (kinds == Kind.VERB) | (kinds == Kind.MODIFIER)
    return (together & in_phrase[..., :, None] & in_phrase[..., None, :]) | alone.diag_embed()


class Dpa(Butd):
    """BUTD with a prophet, a second attention that has read the words to come.

    The first stage trains the decoder alone. Generation never uses the prophet.

    The prophet has read the word, so a decoder that trains under it learns to read the choice of
    region as a code. With `prophet_trains="itself"`, its cross-entropy therefore reaches its own
    BiLSTM alone, and only at the words that have a span.
    """

    replayable = drops_images = True
    kinds_of_words: Tensor

    def __init__(
        self, info: CorpusInfo, *, prophet_trains: Literal["all", "itself"] = "all", **settings: Any
    ) -> None:
        """
        Args:
            prophet_trains: The weights that the prophet's own loss trains.
        """
        super().__init__(info, **settings)
        self.shielded = prophet_trains == "itself"
        sizes = self.embedding.embedding_dim, self.classifier.in_features
        self.forward_lstm = nn.LSTM(*sizes, batch_first=True)
        self.backward_lstm = nn.LSTM(*sizes, batch_first=True)
        self.register_buffer("kinds_of_words", torch.tensor(word_kinds(info)), persistent=False)

    def loss_terms(self, images: TwoLstmImages, sentences: Sentences) -> Terms:
        if self.in_first_stage:
            return super().loss_terms(images, sentences)
        states, log_attention = self.unroll(images, sentences)
        span = spans(self.kinds_of_words[sentences.words].where(sentences.mask, Kind.FUNCTION))
        attention, visual, words = log_attention.exp(), span.any(-1), sentences.mask.sum()
        if self.shielded:
            fixed = replace(
                images, **{name: value.detach() for name, value in vars(images).items()}
            )
            with self._decoder_fixed():
                prophecy = self._prophecy(fixed, sentences, span)
                given = prophecy.where(visual[..., None], attention.detach())
                logits = self.word_logits(self.unroll_given(fixed, sentences, given), sentences)
            decoded = self.word_logits(states, sentences)
        else:
            prophecy = self._prophecy(images, sentences, span)
            guided = self.unroll_given(images, sentences, prophecy)
            decoded, logits = (self.word_logits(part, sentences) for part in (states, guided))
        counted = sentences.at_real(visual if self.shielded else sentences.mask)
        distance = (attention - prophecy).abs().sum(-1) * visual
        return {
            "cross_entropy": self.cross_entropy(decoded, sentences),
            "prophet": WordMean((self.word_losses(logits, sentences) * counted).sum(), words),
            "attention": WordMean(distance.sum(), words),
        }

    def _prophecy(self, images: TwoLstmImages, sentences: Sentences, span: Tensor) -> Tensor:
        lstms, embedded = (self.forward_lstm, self.backward_lstm), self.embed(sentences.words)
        future = sentences.pack(both_ways(*lstms, embedded, sentences.mask))
        each: Tensor = self.attention(future, images.keys, images.mask).exp()
        return span.to(each) / span.sum(-1, keepdim=True).clamp_min(1) @ sentences.unpack(each)

    @contextmanager
    def _decoder_fixed(self) -> Iterator[None]:
        """Swaps the decoder's weights for detached ones. Earlier passes keep their gradient."""
        prophet = self.forward_lstm, self.backward_lstm
        layers = [layer for layer in self.modules() if layer not in prophet]
        trained = [dict(layer._parameters) for layer in layers]
        for layer, weights in zip(layers, trained, strict=True):
            layer._parameters.update({n: w.detach() for n, w in weights.items() if w is not None})  # type: ignore[misc]
        try:
            yield
        finally:
            for layer, weights in zip(layers, trained, strict=True):
                layer._parameters.update(weights)
