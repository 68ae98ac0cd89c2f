"""OWL-ViT's vectors for text queries, which cost more than dozens of pictures and never change."""

import hashlib
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import torch
from platformdirs import user_cache_path
from torch import Tensor

from groundtell.errors import InputError
from groundtell.storage.arrays import load_arrays
from groundtell.storage.files import replacing
from groundtell.storage.pretrained import folder_state

_TEXTS_AT_ONCE = 128
_VERSION = 2  # of the cache; entries of 1 may have been made without a tokeniser


def embed(network: Any, texts: Sequence[Sequence[int]], device: torch.device) -> Tensor:
    """A vector for each list of tokens. Attention is causal, so texts that begin alike share those
    tokens' states: many go through as one tree, in which a token sees only its ancestors."""
    model, parts = network.text_model, []
    for start in range(0, len(texts), _TEXTS_AT_ONCE):
        nodes: dict[tuple[int, ...], int] = {}
        paths = [
            [nodes.setdefault(tuple(text[: n + 1]), len(nodes)) for n in range(len(text))]
            for text in texts[start : start + _TEXTS_AT_ONCE]
        ]
        hidden = torch.full((len(nodes), len(nodes)), -torch.inf)
        for path in map(torch.tensor, paths):
            hidden[path[:, None], path] = torch.full((len(path), len(path)), -torch.inf).triu(1)
        tokens, places = torch.tensor([(n[-1], len(n) - 1) for n in nodes], device=device).T
        inputs = model.embeddings(input_ids=tokens[None], position_ids=places[None])
        states = model.encoder(inputs, attention_mask=hidden.to(device)[None, None])[0]
        ends = model.final_layer_norm(states[0, [path[-1] for path in paths]])
        parts.append(network.text_projection(ends))
    return torch.cat(parts)


def remembered(model_folder: Path, queries: Sequence[str], compute: Callable[[], Tensor]) -> Tensor:
    """From the user's cache, under a name that changes with the model's files and the queries."""
    state = _VERSION, folder_state(model_folder), list(queries)
    name = hashlib.sha256(repr(state).encode()).hexdigest()[:32]
    entry = user_cache_path("groundtell") / "queries" / f"{name}.npy"
    with suppress(InputError):  # not there yet, or damaged
        return torch.from_numpy(load_arrays(entry)["arr_0"])
    vectors = compute().cpu()
    with suppress(InputError, OSError), replacing(entry) as partial, partial.open("wb") as file:
        np.save(file, vectors.numpy())
    return vectors
