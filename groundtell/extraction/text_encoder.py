"""OWL-ViT's text tower: a vector for any word or phrase, in the space of the region features."""

import hashlib
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
import torch.nn.functional as F
from platformdirs import user_cache_path
from torch import Tensor

from groundtell.acceleration.kernels import without_tf32
from groundtell.acceleration.precision import speed_up_linears
from groundtell.data.info import CorpusInfo
from groundtell.data.word_vectors import WordVectors
from groundtell.errors import InputError
from groundtell.extraction.extractor import LazyModels
from groundtell.extraction.projection import Projection
from groundtell.storage.arrays import load_arrays
from groundtell.storage.files import replacing
from groundtell.storage.pretrained import (
    folder_state,
    load_config,
    load_network,
    load_tokenizer,
    model_folder,
)
from groundtell.text.word_kinds import possible_nouns

_PURPOSE = "The text encoder"
_TEXTS_AT_ONCE = 128  # on a CPU, and four times as many elsewhere
_CACHE_VERSION = 3  # rises when a text is read in a new way
_ARTICLES = frozenset(["a", "an", "the"])
_OTHER_DETERMINERS = frozenset(
    "this that these those his her its their my your our some several many another each both "  # noqa: SIM905
    "one two three four five six seven eight nine ten".split()
)


def prompt(text: str) -> str:
    """The sentence that asks the detector for a word or a phrase."""
    words = text.lower().split()
    counted = len(words) > 1 and (words[0] in _OTHER_DETERMINERS or words[0].isdigit())
    if counted or not _ARTICLES.isdisjoint(words[:1]):
        return " ".join(["a photo of", *words])
    return " ".join(["a photo of a", *words])


def owlvit_config(model: str, purpose: str) -> Any:
    if (config := load_config(model, purpose)).model_type != "owlvit":
        raise InputError(
            f"{model}: is no OWL-ViT, but a {config.model_type}. Give one such as "
            "google/owlvit-base-patch32."
        )
    return config


@dataclass
class TextEncoder(LazyModels):
    """The detector's logit for a text in a region is `(feature · vector + offset + shift) · scale`,
    within the directions that the projection keeps. The model loads on first use."""

    model: str
    projection: Projection | None = field(default=None, repr=False)  # that of the features
    appended: int = 0  # values at the end of a feature that are another model's

    def __post_init__(self) -> None:
        self._known: dict[str, Tensor] = {}  # unit-length embeddings, by prompt

    @classmethod
    def of(cls, info: CorpusInfo) -> Self | None:
        """The projection is the extractor's, unless `info.text_encoder` has one."""
        if not info.text_encoder:
            return None
        return cls(**{"projection": info.extractor.get("projection"), **info.text_encoder})

    def recipe(self, info: CorpusInfo) -> dict[str, Any]:
        """What `of` needs beside `info.extractor`, so that a projection is stored once."""
        recipe: dict[str, Any] = {"model": self.model}
        if self.projection != info.extractor.get("projection"):
            recipe["projection"] = self.projection
        return recipe | ({"appended": self.appended} if self.appended else {})

    def use(self, projection: Projection | None, appended: int) -> None:
        """Follows the features into another space."""
        self.projection, self.appended = projection, appended
        vars(self).pop("_unprojection", None)

    def load(self) -> None:
        """Raises now whatever would keep it from running."""
        self(["dog"])

    def __call__(self, texts: Sequence[str], keep: bool = False) -> tuple[Tensor, Tensor]:
        """Vectors [N, F] and offsets [N], on the CPU, of words or phrases. `keep` stores this
        list's embeddings in the user's cache, so that a later run needs no model for it."""
        units = self.embed([prompt(text) for text in texts], keep)
        if not self.projection:
            return F.pad(units, (0, self.appended)), torch.zeros(len(units))
        mean, inverse = self._unprojection
        if len(mean) != units.shape[1]:
            raise InputError(
                f"{self.model}: gives {units.shape[1]} values, but the features' projection takes "
                f"{len(mean)}. Name the model that made the features."
            )
        return F.pad(units @ inverse.T, (0, self.appended)), units @ mean

    def word_vectors(self, info: CorpusInfo) -> WordVectors:
        """For every word of the vocabulary that may be a noun."""
        vectors, offsets = self(words := possible_nouns(info), keep=True)
        if vectors.shape[1] != info.feature_size:
            raise InputError(
                f"{self.model}: its vectors are {vectors.shape[1]} wide, and the region features "
                f"{info.feature_size}. Give the projection that made the features."
            )
        return WordVectors("OWL-ViT's text encoder", words, vectors.numpy(), offsets.numpy())

    def embed(self, prompts: Sequence[str], keep: bool = False) -> Tensor:
        """Unit-length embeddings [N, D] of whole sentences, before any projection."""
        if not prompts:
            return self.embed(["a photo"])[:0]
        distinct = sorted(set(prompts))  # neighbours share their first tokens
        if not self._known.keys() >= set(distinct):
            if keep:
                folder = model_folder(self.model, _PURPOSE)
                found = remembered(folder, distinct, lambda: self._computed(distinct))
            else:
                distinct = [text for text in distinct if text not in self._known]
                found = self._computed(distinct)
            self._known |= zip(distinct, found, strict=True)
        return torch.stack([self._known[text] for text in prompts])

    @torch.no_grad()
    @without_tf32()
    def _computed(self, prompts: list[str]) -> Tensor:
        longest = self._network.config.text_config.max_position_embeddings
        tokens = self._tokenizer(prompts, truncation=True, max_length=longest).input_ids
        with torch.autocast(self.device.type, enabled=False):
            return F.normalize(embed_tokens(self._network, tokens, self.device), dim=1).cpu()

    @cached_property
    def _unprojection(self) -> tuple[Tensor, Tensor]:
        """An embedding is about `mean + feature @ inverse`."""
        assert self.projection is not None
        inverse = torch.linalg.pinv(torch.tensor(self.projection["matrix"], dtype=torch.float64))
        return torch.tensor(self.projection["mean"], dtype=torch.float32), inverse.float()

    @cached_property
    def _network(self) -> Any:
        config = owlvit_config(self.model, _PURPOSE)
        config.vision_config.num_hidden_layers = 0  # so that its weights stay unread
        network = load_network(self.model, "OwlViTModel", _PURPOSE, config)
        del network.vision_model
        speed_up_linears(network)
        return network.to(self.device)

    @cached_property
    def _tokenizer(self) -> Any:
        return load_tokenizer(self.model, _PURPOSE)


def embed_tokens(network: Any, texts: Sequence[Sequence[int]], device: torch.device) -> Tensor:
    """A vector for each list of tokens. Attention is causal, so texts that begin alike share those
    tokens' states: many go through as one tree, in which a token sees only its ancestors."""
    model, parts = network.text_model, []
    step = _TEXTS_AT_ONCE * (1 if device.type == "cpu" else 4)
    for start in range(0, len(texts), step):
        nodes: dict[tuple[int, ...], int] = {}
        paths = [
            [nodes.setdefault(tuple(text[: n + 1]), len(nodes)) for n in range(len(text))]
            for text in texts[start : start + step]
        ]
        sees = np.eye(len(nodes), dtype=bool)
        for prefix, node in nodes.items():  # a parent comes before its children
            sees[node] |= sees[nodes.get(prefix[:-1], node)]
        hidden = torch.where(torch.from_numpy(sees).to(device), 0.0, -torch.inf)
        tokens, places = torch.tensor([(n[-1], len(n) - 1) for n in nodes]).to(device).T
        inputs = model.embeddings(input_ids=tokens[None], position_ids=places[None])
        states = model.encoder(inputs, attention_mask=hidden[None, None])[0]
        ends = model.final_layer_norm(states[0, [path[-1] for path in paths]])
        parts.append(network.text_projection(ends))
    return torch.cat(parts)


def remembered(model_folder: Path, queries: Sequence[str], compute: Callable[[], Tensor]) -> Tensor:
    """From the user's cache, under a name that changes with the model's files and the queries."""
    state = _CACHE_VERSION, folder_state(model_folder), list(queries)
    name = hashlib.sha256(repr(state).encode()).hexdigest()[:32]
    entry = user_cache_path("groundtell") / "queries" / f"{name}.npy"
    with suppress(InputError):  # not there yet, or damaged
        return torch.from_numpy(load_arrays(entry)["arr_0"])
    vectors = compute().cpu()
    with suppress(InputError, OSError), replacing(entry) as partial, partial.open("wb") as file:
        np.save(file, vectors.numpy())
    return vectors
