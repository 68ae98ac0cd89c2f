"""An open-vocabulary detector's own region vectors (OWL-ViT, Minderer et al.)."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, ClassVar, NamedTuple, Self

import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor

from groundtell.acceleration.devices import named_device
from groundtell.acceleration.kernels import without_tf32
from groundtell.acceleration.linear import linear
from groundtell.acceleration.precision import Precision, has_int8, speed_up_linears
from groundtell.data.regions import ImageRegions
from groundtell.errors import InputError
from groundtell.extraction.extractor import (
    PURPOSE,
    Boxes,
    Extractor,
    RegionCount,
    Resolution,
    in_pixels,
    pixels,
    unit_corners,
)
from groundtell.extraction.projection import Array, Projection, projector
from groundtell.extraction.text_encoder import TextEncoder, owlvit_config
from groundtell.settings import PathText, Share
from groundtell.storage.pretrained import load_network

CLIP_MEAN, CLIP_DEVIATION = (
    (0.48145466, 0.4578275, 0.40821073),
    (0.26862954, 0.26130258, 0.27577711),
)


def suppress_overlaps(boxes: Tensor, scores: Tensor, most_iou: float, count: int) -> list[int]:
    """Class-agnostic NMS on continuous coordinates: the best `count` boxes' indices."""
    areas = (boxes[:, 2:] - boxes[:, :2]).prod(1)
    left, kept = scores.argsort(descending=True, stable=True), list[int]()
    while len(left) and len(kept) < count:
        best, left = left[0], left[1:]
        kept.append(int(best))
        sides = boxes[left, 2:].minimum(boxes[best, 2:]) - boxes[left, :2].maximum(boxes[best, :2])
        shared = sides.clamp_min(0).prod(1)
        left = left[shared <= most_iou * (areas[left] + areas[best] - shared)]
    return kept


class Patches(NamedTuple):
    """What the detector makes of every patch, before any text is known. On the CPU."""

    vectors: Tensor  # [B, P, D] unit-length class embeddings
    corners: Tensor  # [B, P, 4] from 0 to 1
    logit_terms: Tensor  # [B, P, 2] the logit for a text is (cosine + shift) · scale


@dataclass
class OwlVitExtractor(Extractor):
    """A patch's score and label come from its best query. Its feature is its unit-length class
    embedding, or `(that - projection["mean"]) @ projection["matrix"]`."""

    kind: ClassVar[str] = "owlvit"
    queries: list[str] = field(repr=False)
    model: PathText = "google/owlvit-base-patch32"
    resolution: Resolution = 768
    regions: RegionCount = 64
    nms_iou: Share = 0.8
    projection: Projection | None = field(default=None, repr=False)
    precision: Precision = "int8"  # of the image encoder's products; float32 where there is no int8

    def recipe(self) -> dict[str, Any]:
        recipe = super().recipe()
        if self.precision == "float32":  # what a recipe without a precision means
            del recipe["precision"]
        return recipe

    def label_names(self) -> list[str]:
        return self.queries

    def to(self, device: torch.device | str | None) -> Self:
        if self.precision == "int8" and named_device(device).type != self.device.type:
            vars(self).pop("_network", None)  # quantised weights cannot move
        return super().to(device)

    @cached_property
    def text_encoder(self) -> TextEncoder:
        return TextEncoder(self.model, self.projection).to(self.device)

    @torch.no_grad()
    @without_tf32()
    def __call__(
        self, pictures: Sequence[Image.Image], boxes: Sequence[Boxes] | None = None
    ) -> list[ImageRegions]:
        queries, found = self._query_embeddings, []
        for picture, vectors, corners, terms in zip(pictures, *self.patches(pictures), strict=True):
            cosines, labels = linear(vectors, queries).max(1)  # no scale is negative
            logits = (cosines + terms[:, 0]) * terms[:, 1]
            kept = suppress_overlaps(corners, logits, self.nms_iou, self.regions)
            found.append(
                ImageRegions(
                    self._project(vectors[kept].numpy()),
                    in_pixels(corners[kept], picture.size),
                    labels[kept].numpy(),
                    logits[kept].sigmoid().numpy(),
                    picture.size,
                    logit_terms=terms[kept].numpy(),
                )
            )
        return found

    @torch.no_grad()
    @without_tf32()
    def patches(self, pictures: Sequence[Image.Image]) -> Patches:
        # On a CPU, one picture's states stay in the cache, and a batch's do not.
        batches = [[picture] for picture in pictures] if self.device.type == "cpu" else [pictures]
        return Patches(*map(torch.cat, zip(*map(self._detect, batches), strict=True)))

    def _detect(self, pictures: Sequence[Image.Image]) -> Patches:
        network, head = self._network, self._network.class_head
        inputs = pixels(pictures, self.resolution, CLIP_MEAN, CLIP_DEVIATION).to(self.device)
        with torch.autocast(self.device.type, torch.bfloat16, self.precision == "bfloat16"):
            grid = network.image_embedder(inputs, interpolate_pos_encoding=True)[0].float()
        states = grid.flatten(1, 2)
        centred = network.box_predictor(states, grid, interpolate_pos_encoding=True)
        terms = torch.cat([head.logit_shift(states), F.elu(head.logit_scale(states)) + 1], -1)
        vectors = F.normalize(head.dense0(states), dim=-1)
        return Patches(vectors.cpu(), unit_corners(centred).cpu(), terms.cpu())

    @cached_property
    def _network(self) -> Any:
        config = owlvit_config(self.model, PURPOSE)
        if self.resolution % (patch := config.vision_config.patch_size):
            raise InputError(f"extractor.resolution={self.resolution}: give a multiple of {patch}.")
        config.text_config.num_hidden_layers = 0  # `text_encoder` reads those weights
        network = load_network(self.model, "OwlViTForObjectDetection", PURPOSE, config)
        del network.owlvit.text_model
        if self.precision == "int8" and has_int8(self.device):
            encoder = network.owlvit.vision_model.encoder
            if config.vision_config.hidden_act == "quick_gelu":
                for layer in encoder.layers:
                    _fold_quick_gelu(layer.mlp)
            speed_up_linears(encoder, int8=True)
        speed_up_linears(network)
        return network.to(self.device)

    @cached_property
    def _query_embeddings(self) -> Tensor:
        prompts = [f"a photo of a {name.split(',')[0]}" for name in self.queries]
        return self.text_encoder.embed(prompts, keep=True)

    @cached_property
    def _project(self) -> Callable[[Array], Array]:
        return projector(self.projection)


def _fold_quick_gelu(mlp: Any) -> None:
    """x · sigmoid(c x) is silu(c x) / c, which is one pass over the widest states and not three."""
    factor = 1.702
    mlp.fc1.weight.data = mlp.fc1.weight * factor
    mlp.fc1.bias.data = mlp.fc1.bias * factor
    mlp.fc2.weight.data = mlp.fc2.weight / factor
    mlp.activation_fn = torch.nn.SiLU(inplace=True)
