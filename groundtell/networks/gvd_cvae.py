"""GVD-CVAE (Mavroudi and Vidal): the region behind each word is a latent variable."""

from typing import Annotated, Literal

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from groundtell.acceleration.dropout import use_quick_dropout
from groundtell.acceleration.linear import Linear, in_few_lengths, linear, plain_cpu
from groundtell.data.batch import Regions, Sentences
from groundtell.data.info import CorpusInfo
from groundtell.networks.captioner import State
from groundtell.networks.latent import (
    NEEDS_ELBO,
    NEEDS_Q,
    NEEDS_SAMPLES,
    CvaeImages,
    Estimator,
    LatentRegions,
    Words,
)
from groundtell.networks.layers.attention import Attention
from groundtell.networks.layers.gvd_encoder import GvdEncoder
from groundtell.networks.layers.packed_lstm import Packing, packed_lstm
from groundtell.networks.layers.recurrence import both_ways, run_builtin, unroll_lstm
from groundtell.objectives.additive import RegionLogits
from groundtell.settings import BelowOne, Count, NotNegative, Positive, Share

OWN_LOOP_WIDTH = 512  # from here on, the arithmetic that our loop saves outweighs its overhead


class GvdCvae(LatentRegions[CvaeImages]):
    """Latent regions over GVD's encoder and an LSTM. The defaults are the published equations.

    The prior, the posterior and the loss terms are those of `LatentRegions`.
    """

    replayable = drops_images = True

    def __init__(
        self,
        info: CorpusInfo,
        *,
        hidden_size: Count = 1024,
        embedding_size: Count = 512,
        attention_size: Count = 512,
        appearance_size: Count = 2048,
        location_size: Count = 300,
        dropout: BelowOne = 0.5,
        elbo_weight: Share = 0.5,
        estimator: Annotated[Estimator | Literal["auto"], NEEDS_ELBO] = "gumbel",
        samples: Annotated[Count | None, NEEDS_ELBO, NEEDS_SAMPLES] = 10,
        temperature: Annotated[Positive | None, NEEDS_ELBO, NEEDS_SAMPLES] = 0.8,
        decoder_evidence: NotNegative = 0.0,
        posterior_evidence: Annotated[NotNegative, NEEDS_ELBO, NEEDS_Q] = 0.0,
        clipped_words: Annotated[Words, NEEDS_ELBO, NEEDS_Q] = "all",
        latent_words: Annotated[Words, NEEDS_ELBO] = "all",
        predict_by: Annotated[Literal["marginal", "mean", "auto"], NEEDS_ELBO] = "marginal",
        inference: Annotated[Literal["prefix", "sentence"], NEEDS_ELBO, NEEDS_Q] = "prefix",
        global_presence: bool = False,
        quick_dropout: bool = False,
    ) -> None:
        """`estimator="auto"` is exact, unless `samples` or a `temperature` is given.

        Args:
            inference: Whether q reads the words so far, or the whole sentence.
            quick_dropout: Draws its masks faster on a CPU, and so draws other masks.
        """
        super().__init__()
        self.choose_objective(
            info,
            elbo_weight=elbo_weight,
            estimator=estimator,
            samples=samples,
            temperature=temperature,
            decoder_evidence=decoder_evidence,
            posterior_evidence=posterior_evidence,
            clipped_words=clipped_words,
            latent_words=latent_words,
            predict_by=predict_by,
            global_presence=global_presence,
        )
        sizes = appearance_size, location_size, hidden_size
        self.encoder = GvdEncoder(info, *sizes, dropout)
        self.dropout = nn.Dropout(dropout)
        self.embedding = nn.Embedding(len(info.words), embedding_size)
        self.language_lstm = nn.LSTM(hidden_size + embedding_size, hidden_size, batch_first=True)
        self.prior = Attention(hidden_size, hidden_size, attention_size)
        self.state_classifier = Linear(hidden_size, len(info.words))
        self.region_classifier = Linear(hidden_size, len(info.words), bias=False)

        self.backward_lstm = None
        if self.has_inference:
            inputs = hidden_size + embedding_size
            self.inference_lstm = nn.LSTM(inputs, hidden_size, batch_first=True)
            self.posterior = Attention(hidden_size, hidden_size, attention_size)
            if inference == "sentence":
                self.backward_lstm = nn.LSTM(inputs, hidden_size, batch_first=True)
        if quick_dropout:
            use_quick_dropout(self)

    def encode(self, regions: Regions) -> CvaeImages:
        v, objects = self.encoder(regions)
        x = self.dropout(objects)
        parts = x, self.prior.key(x), RegionLogits(self.region_logits(regions, x))
        return CvaeImages(
            objects,
            regions.mask,
            v,
            *parts,
            features=regions.features,
            logit_terms=regions.logit_terms,
        )

    def _states_and_prior(self, images: CvaeImages, sentences: Sentences) -> tuple[Tensor, Tensor]:
        """s_t = LSTM_θ(s_{t-1}, [v; emb(y_{t-1})])"""
        states = self._states(self.language_lstm, images, sentences.previous, sentences)
        return self._prior(images, states)

    def _inference_states(self, images: CvaeImages, sentences: Sentences, s: Tensor) -> Tensor:
        """h_t = LSTM_φ(h_{t-1}, [v; emb(y_t)])"""
        if self.backward_lstm is None:
            return self._states(self.inference_lstm, images, sentences.words, sentences)
        inputs = self._lstm_inputs(images, sentences.words).unflatten(0, sentences.words.shape[:2])
        lstms = self.inference_lstm, self.backward_lstm
        return sentences.pack(both_ways(*lstms, inputs, sentences.mask))

    def initial_state(self, images: CvaeImages, per_image: int) -> State:
        zeros = self.embedding.weight.new_zeros(
            len(images.mask), per_image, images.global_feature.shape[1]
        )
        return zeros, zeros

    def step(self, images: CvaeImages, state: State, previous: Tensor) -> tuple[Tensor, State]:
        before = tuple(part.flatten(0, 1)[None] for part in state)
        inputs = self._lstm_inputs(images, previous[..., None])
        _, after = run_builtin(self.language_lstm, inputs, before)
        s, cell = (part[0].unflatten(0, previous.shape) for part in after)
        return self._next_word(images, s), (s, cell)

    def _states(
        self, lstm: nn.LSTM, images: CvaeImages, words: Tensor, sentences: Sentences
    ) -> Tensor:  # [B, L, D]
        """Runs an LSTM over [v; emb(y)] of each sentence, in the quickest of three equal ways."""
        narrow = lstm.hidden_size < OWN_LOOP_WIDTH
        if narrow and not (plain_cpu(images.global_feature) and sentences.mask.any()):
            states, _ = run_builtin(lstm, self._lstm_inputs(images, words))
            return sentences.pack(states.unflatten(0, words.shape[:2]))
        # v's part of the gates is the same for all of an image's words.
        w_input, w_hidden, b_input, b_hidden = lstm.parameters()
        w_image, w_word = w_input.split([lstm.hidden_size, self.embedding.embedding_dim], 1)
        from_image = F.linear(images.global_feature, w_image, b_input + b_hidden)
        if narrow:
            rows, counts = Packing.of(sentences.mask)
            embedded = self._embed(words).flatten(0, 2).index_select(0, in_few_lengths(rows))
            gates = linear(embedded, w_word)[: len(rows)] + from_image.index_select(
                0, rows // words[0].numel()
            )
            states = packed_lstm(gates, w_hidden, counts)
            padded = states.new_zeros(words.numel(), states.shape[1]).index_copy_(0, rows, states)
            return sentences.pack(padded.unflatten(0, words.shape))
        gates = linear(self._embed(sentences.pack(words)), w_word) + from_image[:, None]
        return sentences.pack(unroll_lstm(sentences.unpack(gates), w_hidden, sentences.mask))

    def _embed(self, words: Tensor) -> Tensor:
        embedded: Tensor = self.dropout(self.embedding(words).relu())
        return embedded

    def _lstm_inputs(self, images: CvaeImages, words: Tensor) -> Tensor:
        """[v; emb(y)]: [B, K, T] → [B·K, T, D + E]."""
        v = images.global_feature[:, None, None].expand(*words.shape, -1)
        return torch.cat([v, self._embed(words)], -1).flatten(0, 1)
