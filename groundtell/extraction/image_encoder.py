"""SigLIP (Zhai et al.; Tschannen et al.) beside the detector, for the scene and the action.

It embeds a picture, each of its boxes and any word, all in one space.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor
from tqdm import tqdm

from groundtell.acceleration.kernels import without_tf32
from groundtell.acceleration.precision import speed_up_linears
from groundtell.data.info import CorpusInfo
from groundtell.data.word_vectors import WordVectors
from groundtell.errors import InputError
from groundtell.extraction import towers
from groundtell.extraction.extractor import LazyModels
from groundtell.extraction.text_encoder import remembered
from groundtell.storage.pretrained import (
    load_config,
    load_network,
    load_processor,
    load_tokenizer,
    model_folder,
)
from groundtell.text.word_kinds import possible_nouns

IMAGE_ENCODER = "google/siglip2-base-patch16-224"
_PURPOSE = "The image encoder"
_LEAST_SHARE = 1e-6  # of a patch, so that a box without area still attends to something
Inputs = dict[str, np.ndarray]  # one picture, resized


@dataclass
class ImageEncoder(LazyModels):
    """Any SigLIP or SigLIP 2 of transformers. Each tower loads on first use."""

    model: str = IMAGE_ENCODER
    precision: towers.Precision = "auto"

    @property
    def width(self) -> int:
        return int(self._config.vision_config.hidden_size)

    def load(self) -> None:
        """Raises now whatever would keep it from embedding words."""
        _ = self._text_tower, self._tokenizer

    def resizer(self) -> Callable[[Image.Image], Inputs]:
        """The function that prepares a picture for `__call__`. Any thread may call it."""
        processor, config = self._processor, self._config.vision_config
        if self._keeps_aspect:
            return lambda picture: {
                name: values[0] for name, values in processor(picture, return_tensors="np").items()
            }
        side, resample = config.image_size, processor.resample
        return lambda picture: {"bytes": towers.square(picture, side, resample)}

    @torch.no_grad()
    @without_tf32()
    def __call__(self, pictures: Sequence[Inputs], boxes: Tensor) -> tuple[Tensor, Tensor]:
        """Unit-length embeddings of pictures [B, G] and of their boxes [B, M, G], on the device.

        `boxes` [B, M, 4] go from 0 to 1. The model's own head pools a box: its attention logits
        gain the logarithm of the share of each patch that the box covers.
        """
        tower, config, device = self._vision_tower, self._config.vision_config, self.device
        inputs = {name: towers.sent([p[name] for p in pictures], device) for name in pictures[0]}
        if self._keeps_aspect:
            columns, cell = inputs["spatial_shapes"][:, 1:], 1 / inputs["spatial_shapes"].flip(1)
        else:
            mean, deviation = self._processor.image_mean, self._processor.image_std
            inputs = {"pixel_values": towers.normalised(inputs["bytes"], mean, deviation)}
            columns = config.image_size // config.patch_size
            cell = boxes.new_full((1, 2), config.patch_size / config.image_size)
        with towers.autocast(device, self._precision):
            states = tower(**inputs).last_hidden_state.float()  # [B, P, G]
        places = torch.arange(states.shape[1], device=device)[None]
        starts = torch.stack([places % columns, places // columns], -1) * cell[:, None]
        shares = covered_shares(boxes, starts, cell)
        bias = F.pad(shares, (0, 0, 1, 0), value=1).clamp_min(_LEAST_SHARE).log()  # the whole first
        if self._keeps_aspect:
            bias = bias.masked_fill(inputs["pixel_attention_mask"][:, None] == 0, -torch.inf)
        embeddings = F.normalize(_pooled(tower.head, states, bias), dim=-1)
        return embeddings[:, 0], embeddings[:, 1:]

    def word_vectors(self, info: CorpusInfo) -> WordVectors:
        """Unit-length embeddings of "a photo of a WORD.", for the words that may be nouns."""
        words = possible_nouns(info)
        prompts = [f"a photo of a {word.lower()}." for word in words]
        folder = model_folder(self.model, _PURPOSE)
        vectors = remembered(folder, [self._precision, *prompts], lambda: self._embed(prompts))
        return WordVectors("the image encoder", words, vectors.numpy())

    @torch.no_grad()
    @without_tf32()
    def _embed(self, prompts: list[str]) -> Tensor:
        """SigLIP reads a text from its last place, and was trained to attend to the padding."""
        length = self._config.text_config.max_position_embeddings
        padded = {"padding": "max_length", "truncation": True, "max_length": length}
        step = 8 if self.device.type == "cpu" else 256
        parts = [torch.empty(0, self.width)]
        for start in tqdm(range(0, len(prompts), step), "Word vectors", leave=False, disable=None):
            tokens = self._tokenizer(prompts[start : start + step], **padded)
            with towers.autocast(self.device, self._precision):
                output = self._text_tower(torch.tensor(tokens.input_ids).to(self.device))
            parts.append(F.normalize(output.pooler_output.float(), dim=1).cpu())
        return torch.cat(parts)

    @cached_property
    def _config(self) -> Any:
        config = load_config(self.model, _PURPOSE)
        if config.model_type not in ("siglip", "siglip2"):
            raise InputError(
                f"{self.model}: is no SigLIP with both towers, but a {config.model_type}. Give an "
                f"image encoder such as {IMAGE_ENCODER}."
            )
        if not getattr(config.vision_config, "vision_use_head", True):
            raise InputError(f"{self.model}: has no pooling head. Give a SigLIP that has one.")
        return config

    @property
    def _keeps_aspect(self) -> bool:
        """Whether it is a NaFlex model, which cuts each picture into a grid of its own shape."""
        return bool(self._config.model_type == "siglip2")

    @cached_property
    def _processor(self) -> Any:
        return load_processor(self.model, _PURPOSE, "AutoImageProcessor")

    @cached_property
    def _tokenizer(self) -> Any:
        return load_tokenizer(self.model, _PURPOSE)

    @cached_property
    def _vision_tower(self) -> Any:
        tower = self._tower("vision")
        tower.use_head = False  # `_pooled` applies it
        return tower

    @property
    def _precision(self) -> towers.Precision:
        """Where a CPU has bfloat16, that is as fast as this model's int8, and more exact."""
        if self.precision == "auto" and towers.is_bfloat16_native(self.device):
            return "bfloat16"
        return towers.precision_on(self.device, self.precision)

    @cached_property
    def _text_tower(self) -> Any:
        return self._tower("text")

    def _tower(self, half: str) -> Any:
        kind = f"{self._config.model_type.title()}{half.title()}Model"
        tower = load_network(self.model, kind, _PURPOSE, getattr(self._config, f"{half}_config"))
        if self._precision == "int8":  # these layers' inputs have outliers that a byte cannot hold
            speed_up_linears(torch.nn.ModuleList(layer.mlp.fc2 for layer in tower.encoder.layers))
        towers.speed_up(tower, tower.encoder, self._precision)
        return tower.to(self.device)


def covered_shares(boxes: Tensor, starts: Tensor, cell: Tensor) -> Tensor:
    """How much [B, M, P] of each patch lies in each box [B, M, 4]. The patches have their top left
    corners at `starts` [B, P, 2], and the width and height `cell` [B, 2]."""
    boxes, starts, cell = boxes[:, :, None], starts[:, None], cell[:, None, None]
    sides = boxes[..., 2:].minimum(starts + cell) - boxes[..., :2].maximum(starts)
    across, down = (sides.clamp_min(0) / cell).unbind(-1)
    return across * down


def _pooled(head: Any, states: Tensor, bias: Tensor) -> Tensor:
    """SigLIP's pooling head on states [B, P, G], once for each row of a bias [B, M, P]."""
    probes = head.probe.expand(*bias.shape[:2], -1)
    mask = bias.repeat_interleave(head.attention.num_heads, 0)
    pooled: Tensor = head.attention(probes, states, states, attn_mask=mask, need_weights=False)[0]
    return pooled + head.mlp(head.layernorm(pooled))
