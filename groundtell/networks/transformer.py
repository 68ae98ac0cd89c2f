"""The Transformer over regions, as ImageCaptioning.pytorch has it."""

from dataclasses import dataclass, field
from typing import Annotated, Literal, TypeVar

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from groundtell.acceleration import at_least_float32
from groundtell.acceleration.dropout import use_quick_dropout
from groundtell.acceleration.linear import Linear
from groundtell.data.batch import Regions, Sentences
from groundtell.data.info import CorpusInfo
from groundtell.errors import InputError
from groundtell.networks.captioner import Captioner, Encoded, Reading, State, Terms, WordMean
from groundtell.networks.layers.global_feature import GlobalTokens
from groundtell.networks.layers.transformer import (
    DecoderLayer,
    EncoderLayer,
    Memory,
    mean_attention,
)
from groundtell.settings import BelowOne, Count, IdleWhen, Whole

GPT2_POSITIONS = 1024
_OWN_SHAPE = IdleWhen(lambda s: s.get("language_model"), "the language model decides it")
_NO_TOKENS = IdleWhen(lambda s: not s["global_tokens"], "model.global_tokens is 0")


@dataclass
class TransformerImages(Encoded):
    """Encoded images, with the keys and values that the decoder attends to."""

    memory: Tensor = field(kw_only=True)  # [B, layers, N, 2, H, d] each layer's keys and values
    memory_mask: Tensor = field(kw_only=True)  # [B, N] the regions, then any global tokens


Images = TypeVar("Images", bound=TransformerImages)


def box_features(regions: Regions) -> Tensor:  # [B, M, 8]
    """Each region's corners, and its area and score on two scales, all of about unit spread."""
    corners = regions.boxes / regions.sizes.repeat(1, 2)[:, None]
    area = (corners[..., 2:] - corners[..., :2]).clamp_min(0.01).prod(-1, keepdim=True)
    score = regions.scores[..., None]
    sizes = area.log() / 2 + 1, 2 * area.sqrt()
    return torch.cat([2 * corners - 1, *sizes, 4 * score, score.clamp_min(1e-4).log() + 2.5], -1)


class TransformerBody(Captioner[Images]):
    """A block on each region, an encoder over the regions without positions, and a decoder."""

    def __init__(
        self,
        info: CorpusInfo,
        *,
        hidden_size: Annotated[Count, _OWN_SHAPE] = 512,
        heads: Annotated[Count, _OWN_SHAPE] = 8,
        feed_forward_size: Annotated[Count, _OWN_SHAPE] = 2048,
        encoder_layers: Whole = 6,
        decoder_layers: Annotated[Count, _OWN_SHAPE] = 6,
        dropout: BelowOne = 0.1,
        region_dropout: BelowOne = 0.5,
        style: Annotated[Literal["transformer", "gpt2"], _OWN_SHAPE] = "transformer",
        reads_boxes: bool = False,
        global_tokens: Whole = 0,
        token_dropout: Annotated[BelowOne, _NO_TOKENS] = 0.3,
    ) -> None:
        """
        Args:
            heads: Attention heads in each layer.
            feed_forward_size: The width within each layer's feed-forward block.
            encoder_layers: Layers of attention among the regions.
            decoder_layers: Layers of the decoder.
            region_dropout: The share of each projected region's units that training drops.
            style: With gpt2, positions are learned and GELU takes ReLU's place.
            reads_boxes: Gives each region its place, its size and the detector's score.
            global_tokens: Vectors of the picture's global feature that the decoder attends to
                beside the regions. A corpus without such a feature gets none.
            token_dropout: The share of that feature's values that training drops.
        """
        super().__init__()
        if hidden_size % heads:
            raise InputError(f"model.heads={heads} must divide model.hidden_size={hidden_size}.")
        activation = nn.GELU("tanh") if style == "gpt2" else nn.ReLU()
        shape = hidden_size, heads, feed_forward_size, dropout, activation
        self.projection = Linear(info.feature_size, hidden_size)
        self.location = nn.Linear(8, hidden_size) if reads_boxes else None
        self.dropout: nn.Module = nn.Dropout(dropout)
        self.region_dropout = nn.Dropout(region_dropout)
        self.encoder = nn.ModuleList(EncoderLayer(*shape) for _ in range(encoder_layers))
        self.decoder = nn.ModuleList(DecoderLayer(*shape) for _ in range(decoder_layers))
        self.encoder_norm, self.decoder_norm = nn.LayerNorm(hidden_size), nn.LayerNorm(hidden_size)
        self.embedding = nn.Embedding(len(info.words), hidden_size)
        self.positions = nn.Embedding(GPT2_POSITIONS, hidden_size) if style == "gpt2" else None
        self.state_classifier: nn.Linear = Linear(hidden_size, len(info.words))
        for weight in (parameter for parameter in self.parameters() if parameter.dim() > 1):
            nn.init.xavier_uniform_(weight)
        if info.word_counts:
            frequencies = torch.tensor(info.word_counts) + 1.0
            self.state_classifier.bias.data = (frequencies / frequencies.sum()).log()
        self.global_tokens = None
        if global_tokens and info.has_global_features:
            self.global_tokens = GlobalTokens(info, global_tokens, hidden_size, token_dropout)
        use_quick_dropout(self)

    @property
    def layers(self) -> list[DecoderLayer]:
        return [layer for layer in self.decoder if isinstance(layer, DecoderLayer)]

    def encode_regions(self, regions: Regions) -> tuple[Tensor, Tensor]:
        """The regions after their block, and after the encoder: [B, M, D] each."""
        objects = self.projection(inputs := self.region_inputs(regions))
        if self.location is not None:
            objects = objects + self.location(box_features(regions).to(inputs))
        objects = objects.relu()
        x = self.region_dropout(objects)
        for layer in self.encoder:
            x = layer(x, regions.mask)
        return objects, self.encoder_norm(x)

    def decoder_memory(self, regions: Regions, seen: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
        """Each decoder layer's keys and values of `seen` [B, N, D] and then of any global tokens,
        and their mask."""
        if self.global_tokens is not None:
            tokens = self.global_tokens(regions.overview)
            seen = torch.cat([seen, tokens.to(seen.dtype)], 1)
            mask = F.pad(mask, (0, tokens.shape[1]), value=True)
        return torch.stack([layer.keys_and_values(seen) for layer in self.layers], 1), mask

    def initial_state(self, images: Images, per_image: int) -> State:
        heads, width = images.memory.shape[-2:]
        empty = images.memory.new_zeros(len(images.mask), per_image, 2, heads, 0, width)
        return (empty,) * len(self.decoder)

    def decode(self, images: Images, sentences: Sentences) -> tuple[Tensor, list[Tensor]]:
        """The packed states before each word [B, L, D], and each layer's queries over regions."""
        places = sentences.slots % sentences.words.shape[2]
        x, queries = self._embed(sentences.pack(sentences.previous), places), []
        for layer, memory in zip(self.layers, self._memories(images), strict=True):
            x, layer_queries = layer.over_sentences(x, sentences, memory)
            queries.append(layer_queries)
        return self.decoder_norm(x), queries

    def decode_next(self, images: Images, state: State, previous: Tensor) -> tuple[Tensor, State]:
        """The same for one word [B, K]. The state is each layer's cache of keys and values."""
        x, caches = self._embed(previous, previous.new_full((1,), state[0].shape[4])), []
        for layer, cache, memory in zip(self.layers, state, self._memories(images), strict=True):
            x, grown = layer.over_next_word(x, cache, memory)
            caches.append(grown)
        return self.decoder_norm(x), tuple(caches)

    def _memories(self, images: Images) -> list[Memory]:
        return [Memory(part, images.memory_mask) for part in images.memory.unbind(1)]

    def _embed(self, words: Tensor, places: Tensor) -> Tensor:
        x, width = self.embedding(words), self.embedding.embedding_dim
        if self.positions is not None:
            x = x + self.positions(places.clamp_max(GPT2_POSITIONS - 1))
        else:
            exponents = torch.arange(0, width, 2, device=x.device, dtype=x.dtype) / width
            angles = places[..., None] / 10_000**exponents
            waves = torch.stack([angles.sin(), angles.cos()], -1).flatten(-2)[..., :width]
            x = x * width**0.5 + waves
        embedded: Tensor = self.dropout(x)
        return embedded


class Transformer(TransformerBody[TransformerImages]):
    """The plain Transformer captioner, trained on the cross-entropy.

    It points by its attention over regions, averaged over the heads: the last layer's as
    `attention`, and the mean of all layers' as `all_layers`.
    """

    given_alignment = generated_alignment = "attention"
    replayable = drops_images = True

    def encode(self, regions: Regions) -> TransformerImages:
        objects, x = self.encode_regions(regions)
        memory, mask = self.decoder_memory(regions, x, regions.mask)
        return TransformerImages(objects, regions.mask, memory=memory, memory_mask=mask)

    def loss_terms(self, images: TransformerImages, sentences: Sentences) -> Terms:
        states, _ = self.decode(images, sentences)
        losses = self._word_losses(states, sentences, self.label_smoothing)
        real = sentences.at_real(sentences.mask)
        return {"cross_entropy": WordMean((losses * real).sum(), sentences.mask.sum())}

    def step(
        self, images: TransformerImages, state: State, previous: Tensor
    ) -> tuple[Tensor, State]:
        states, state = self.decode_next(images, state, previous)
        return at_least_float32(self.state_classifier(states)).log_softmax(-1), state

    def read(self, images: TransformerImages, sentences: Sentences) -> Reading:
        states, queries = self.decode(images, sentences)
        weights = torch.stack(list(map(mean_attention, queries, self._memories(images))))
        if self.global_tokens is not None:  # a token has no box to point at
            weights = F.normalize(weights[..., : images.mask.shape[1]], p=1, dim=-1, eps=1e-30)
        packed = {"attention": weights[-1], "all_layers": weights.mean(0)}
        return Reading(
            sentences.from_real(-self._word_losses(states, sentences, 0.0)),
            {name: sentences.unpack(values.log()) for name, values in packed.items()},
        )

    def _word_losses(self, states: Tensor, sentences: Sentences, smoothing: float) -> Tensor:
        logits = self.state_classifier(sentences.at_real(sentences.unpack(states)))
        words = sentences.at_real(sentences.words)
        return F.cross_entropy(
            at_least_float32(logits), words, reduction="none", label_smoothing=smoothing
        )
