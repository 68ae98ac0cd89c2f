"""An open-vocabulary detector's own region vectors (OWL-ViT, Minderer et al.)."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, ClassVar

import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor

from groundtell.acceleration.kernels import without_tf32
from groundtell.acceleration.precision import Precision, quantise_linears, warn_if_emulated
from groundtell.data.regions import ImageRegions
from groundtell.errors import InputError
from groundtell.extraction.extractor import (
    Boxes,
    Extractor,
    RegionCount,
    Resolution,
    in_pixels,
    pixels,
    unit_corners,
)
from groundtell.extraction.text_encoder import TextEncoder, owlvit_config
from groundtell.settings import PathText, Share
from groundtell.storage.pretrained import SAFELY, loading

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


@dataclass
class OwlVitExtractor(Extractor):
    """A patch's score and label come from its best query. Its feature is its unit-length class
    embedding, or `(that - projection["mean"]) @ projection["matrix"]`."""

    kind: ClassVar[str] = "owlvit"
    queries: list[str] = field(repr=False)
    model: PathText = "google/owlvit-base-patch32"
    resolution: Resolution = 768
    regions: RegionCount = 36
    nms_iou: Share = 0.6
    projection: Any = field(default=None, repr=False)
    precision: Precision = "float32"  # of the image encoder's products

    def recipe(self) -> dict[str, Any]:
        """Without the precision: a model reads the features of any, as it does any device's."""
        return {key: value for key, value in super().recipe().items() if key != "precision"}

    def label_names(self) -> list[str]:
        return self.queries

    @cached_property
    def _network(self) -> Any:
        with loading(self.model) as transformers:
            config = owlvit_config(transformers, self.model)
            config.text_config.num_hidden_layers = 0  # `text_encoder` reads those weights
            load = transformers.OwlViTForObjectDetection.from_pretrained
            network = load(self.model, config=config, **SAFELY)
        del network.owlvit.text_model
        patch, width = (
            network.config.vision_config.patch_size,
            network.config.text_config.hidden_size,
        )
        if self.resolution % patch:
            raise InputError(f"extractor.resolution={self.resolution}: give a multiple of {patch}.")
        if self.projection and len(self.projection["mean"]) != width:
            raise InputError(f"extractor.projection must take {self.model}'s {width} values.")
        if torch.device(self.device).type == "cpu":
            warn_if_emulated(self.precision)
        quantise_linears(network.float().owlvit.vision_model, self.precision)
        return network.eval().to(self.device)

    @cached_property
    def text_encoder(self) -> TextEncoder:
        return TextEncoder(self.model, self.projection).to(self.device)

    @cached_property
    def _query_embeddings(self) -> Tensor:
        prompts = [f"a photo of a {name.split(',')[0]}" for name in self.queries]
        return self.text_encoder.embed(prompts, keep=True).to(self.device)

    @torch.no_grad()
    @without_tf32()
    def __call__(
        self, pictures: Sequence[Image.Image], boxes: Sequence[Boxes] | None = None
    ) -> list[ImageRegions]:
        network = self._network
        inputs = pixels(pictures, self.resolution, CLIP_MEAN, CLIP_DEVIATION).to(self.device)
        grid = network.image_embedder(inputs, interpolate_pos_encoding=True)[0]
        patches = grid.flatten(1, 2)
        logits, vectors = network.class_predictor(patches, self._query_embeddings[None])
        corners = unit_corners(
            network.box_predictor(patches, grid, interpolate_pos_encoding=True)
        ).cpu()
        head = network.class_head
        scales = F.elu(head.logit_scale(patches)) + 1
        logit_terms = torch.cat([head.logit_shift(patches), scales], -1).cpu()
        (best, labels), vectors = logits.cpu().max(-1), vectors.cpu()
        if self.projection:
            mean, matrix = (torch.tensor(self.projection[part]) for part in ("mean", "matrix"))
            vectors = (vectors - mean) @ matrix
        found = []
        for b, picture in enumerate(pictures):
            kept = suppress_overlaps(corners[b], best[b], self.nms_iou, self.regions)
            found.append(
                ImageRegions(
                    vectors[b, kept].numpy(),
                    in_pixels(corners[b, kept], picture.size),
                    labels[b, kept].numpy(),
                    best[b, kept].sigmoid().numpy(),
                    picture.size,
                    logit_terms=logit_terms[b, kept].numpy(),
                )
            )
        return found
