"""Regions from an open-vocabulary detector (OWL-ViT, Minderer et al.), with its own embeddings."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, ClassVar, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor

from groundtell.acceleration.kernels import without_tf32
from groundtell.acceleration.linear import linear
from groundtell.data.regions import ImageRegions
from groundtell.errors import InputError
from groundtell.extraction import towers
from groundtell.extraction.extractor import (
    PURPOSE,
    Boxes,
    Extractor,
    RegionCount,
    Resolution,
    unit_corners,
)
from groundtell.extraction.image_encoder import ImageEncoder, Inputs
from groundtell.extraction.projection import Array, Projection, projector, unused_columns
from groundtell.extraction.text_encoder import TextEncoder, owlvit_config
from groundtell.settings import PathText, Share
from groundtell.storage.pretrained import load_network

CLIP_MEAN, CLIP_DEVIATION = (
    (0.48145466, 0.4578275, 0.40821073),
    (0.26862954, 0.26130258, 0.27577711),
)
# What a stored recipe means by leaving a key out.
UNSTATED = {"precision": "float32", "image_encoder": None, "image_projection": None}


def suppress_in_batch(
    boxes: Tensor, scores: Tensor, most_iou: float, count: int
) -> tuple[Tensor, Tensor]:
    """Class-agnostic NMS of boxes [B, P, 4], in steps that read no value back from the device.

    Returns the indices [B, K] of each picture's best `count`, and how many [B] of them are real.
    """
    starts, ends = boxes[..., :2], boxes[..., 2:]
    areas, left, steps = torch.mul(*(ends - starts).unbind(2)), scores.clone(), []
    for _ in range(min(count, scores.shape[1])):
        steps.append(best := left.max(1, keepdim=True))
        box = _rows(boxes, best.indices)
        sides = (ends.minimum(box[..., 2:]) - starts.maximum(box[..., :2])).clamp_min_(0)
        shared = sides[..., 0] * sides[..., 1]
        overlaps = shared > most_iou * (areas + areas.gather(1, best.indices) - shared)
        left.masked_fill_(overlaps, -torch.inf).scatter_(1, best.indices, -torch.inf)
    values, indices = (torch.cat(parts, 1) for parts in zip(*steps, strict=True))
    return indices, (values != -torch.inf).sum(1)


def suppress_overlaps(boxes: Tensor, scores: Tensor, most_iou: float, count: int) -> list[int]:
    """NMS of one picture's boxes [P, 4]: the indices of the best `count`."""
    if not len(boxes):
        return []
    indices, real = suppress_in_batch(boxes[None], scores[None].nan_to_num(), most_iou, count)
    return indices[0, : int(real)].tolist()


def _rows(values: Tensor, indices: Tensor) -> Tensor:
    """[B, P, D] at [B, K] is [B, K, D]."""
    return values.gather(1, indices[..., None].expand(-1, -1, values.shape[2]))


def unknown_projection(width: int) -> InputError:
    return InputError(
        f"The last {width} values of these features are not the detector's, and their projection "
        "is not known. Give extractor.image_projection= the HDF5 or .npz file with the image "
        f"encoder's mean and its matrix of {width} columns."
    )


class Resized(NamedTuple):
    """A picture at the sizes that the models read."""

    size: tuple[int, int]  # of the original
    square: np.ndarray
    for_encoder: Inputs


class Patches(NamedTuple):
    """What the detector makes of every patch, before any text is known."""

    vectors: Tensor  # [B, P, D] unit-length class embeddings
    corners: Tensor  # [B, P, 4] from 0 to 1
    logit_terms: Tensor  # [B, P, 2] the logit for a text is (cosine + shift) · scale


@dataclass
class OwlVitExtractor(Extractor):
    """Finds a picture's best patches. A patch's score and label come from its best query.

    Its feature is its unit-length class embedding under `projection`. An `image_encoder` gives the
    global feature, and appends its embedding of the box under `image_projection`. Where only the
    detector has a projection, nothing is appended.
    """

    kind: ClassVar[str] = "owlvit"
    queries: list[str] = field(repr=False)
    model: PathText = "google/owlvit-base-patch32"
    resolution: Resolution = 768
    regions: RegionCount = 64
    nms_iou: Share = 0.8
    projection: Projection | None = field(default=None, repr=False)
    precision: towers.Precision = "auto"  # of the products in the models' vision towers
    image_encoder: PathText | None = None
    image_projection: Projection | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        if self.image_projection and not self.image_encoder:
            raise InputError(
                "extractor.image_projection is for an image encoder. Name one, or leave it out."
            )
        # A file that joins both models' features pads the detector's matrix to their width.
        if self.projection and (unused := unused_columns(self.projection)):
            if not self.image_projection or len(self.image_projection["matrix"][0]) != unused:
                raise unknown_projection(unused)
            matrix = [row[:-unused] for row in self.projection["matrix"]]
            self.projection = {"mean": self.projection["mean"], "matrix": matrix}

    def recipe(self) -> dict[str, Any]:
        stated = super().recipe().items()
        return {k: value for k, value in stated if k not in UNSTATED or value != UNSTATED[k]}

    def label_names(self) -> list[str]:
        return self.queries

    @cached_property
    def text_encoder(self) -> TextEncoder:
        return TextEncoder(self.model, self.projection, self._appended).to(self.device)

    @cached_property
    def second_encoder(self) -> ImageEncoder | None:
        if not self.image_encoder:
            return None
        return ImageEncoder(self.image_encoder, self.precision).to(self.device)

    @property
    def _appended(self) -> int:
        """How many values of a feature are the image encoder's."""
        if self.image_projection:
            return len(self.image_projection["matrix"][0])
        return self.second_encoder.width if self.second_encoder and not self.projection else 0

    def use_projections(self, detector: Projection | None, encoder: Projection | None) -> None:
        self.projection, self.image_projection = detector, encoder
        self.text_encoder.use(detector, self._appended)
        vars(self).pop("_projectors", None)

    def halves(self, embeddings: Array) -> tuple[Array, Array]:
        """The detector's and the image encoder's part of features without a projection."""
        border = embeddings.shape[1] - (self.second_encoder.width if self.second_encoder else 0)
        return embeddings[:, :border], embeddings[:, border:]

    def project(self, embeddings: Array) -> Array:
        """The features, from those that it would give without a projection."""
        if not (self.projection or self.image_projection):
            return embeddings
        (first, second), (detected, encoded) = self._projectors, self.halves(embeddings)
        return np.hstack([first(detected), second(encoded)[:, : self._appended]])

    def resizer(self) -> Callable[[Image.Image], Resized]:
        encode = self.second_encoder.resizer() if self.second_encoder else lambda _: {}
        return lambda p: Resized(p.size, towers.square(p, self.resolution), encode(p))

    def __call__(
        self, pictures: Sequence[Image.Image | Resized], boxes: Sequence[Boxes] | None = None
    ) -> list[ImageRegions]:
        resize = self.resizer()
        resized = [p if isinstance(p, Resized) else resize(p) for p in pictures]
        parts = towers.passes(len(resized), self.device)
        return [regions for part in parts for regions in self._extract(resized[part])]

    @torch.no_grad()
    @without_tf32()
    def _extract(self, pictures: Sequence[Resized]) -> list[ImageRegions]:
        """All work is queued on the device before the first result is read."""
        queries = self._query_embeddings
        sizes = towers.sent([np.array([p.size * 2], np.float32) for p in pictures], self.device)
        patches = self._detect([picture.square for picture in pictures])
        cosines, labels = linear(patches.vectors, queries).max(2)  # no scale is negative
        logits = (cosines + patches.logit_terms[..., 0]) * patches.logit_terms[..., 1]
        kept, counts = suppress_in_batch(patches.corners, logits, self.nms_iou, self.regions)
        embeddings, corners, terms = (_rows(values, kept) for values in patches)
        global_features: Any = [None] * len(pictures)
        if encoder := self.second_encoder:
            wholes, pooled = encoder([picture.for_encoder for picture in pictures], corners)
            embeddings = torch.cat([embeddings, pooled], 2).half()  # which halves their cache
            global_features = wholes.cpu().numpy()
        parts = {
            "features": embeddings,
            "boxes": (corners * (sizes - 1)).round(),
            "labels": labels.gather(1, kept),
            "scores": logits.gather(1, kept).sigmoid(),
            "logit_terms": terms,
        }
        arrays: dict[str, Any] = {name: part.cpu().numpy() for name, part in parts.items()}
        rows = self.project(arrays["features"].reshape(kept.numel(), -1))
        arrays["features"] = rows.reshape(*kept.shape, -1)
        return [
            ImageRegions(
                **{name: array[b, :count] for name, array in arrays.items()},
                size=pictures[b].size,
                overview=global_features[b],
            )
            for b, count in enumerate(counts.tolist())
        ]

    @torch.no_grad()
    @without_tf32()
    def patches(self, pictures: Sequence[Image.Image]) -> Patches:
        """On the CPU."""
        squares = [towers.square(picture, self.resolution) for picture in pictures]
        parts = [self._detect(squares[part]) for part in towers.passes(len(squares), self.device)]
        return Patches(*(torch.cat(values).cpu() for values in zip(*parts, strict=True)))

    def _detect(self, squares: Sequence[np.ndarray]) -> Patches:
        network, head, device = self._network, self._network.class_head, self.device
        inputs = towers.normalised(towers.sent(squares, device), CLIP_MEAN, CLIP_DEVIATION)
        with towers.autocast(device, towers.precision_on(device, self.precision)):
            grid = network.image_embedder(inputs, interpolate_pos_encoding=True)[0].float()
        states = grid.flatten(1, 2)
        terms = torch.cat([head.logit_shift(states), F.elu(head.logit_scale(states)) + 1], -1)
        corners = unit_corners(network.box_predictor(states, grid))
        return Patches(F.normalize(head.dense0(states), dim=-1), corners, terms)

    @cached_property
    def _network(self) -> Any:
        config = owlvit_config(self.model, PURPOSE)
        side, rest = divmod(self.resolution, patch := config.vision_config.patch_size)
        if rest:
            raise InputError(f"extractor.resolution={self.resolution}: give a multiple of {patch}.")
        config.text_config.num_hidden_layers = 0  # `text_encoder` reads those weights
        network = load_network(self.model, "OwlViTForObjectDetection", PURPOSE, config)
        del network.owlvit.text_model
        network.box_bias = network.compute_box_bias(side, side)
        precision = towers.precision_on(self.device, self.precision)
        towers.speed_up(network, network.owlvit.vision_model.encoder, precision)
        return network.to(self.device)

    @cached_property
    def _query_embeddings(self) -> Tensor:
        prompts = [f"a photo of a {name.split(',')[0]}" for name in self.queries]
        return self.text_encoder.embed(prompts, keep=True).to(self.device)

    @cached_property
    def _projectors(self) -> tuple[Callable[[Array], Array], Callable[[Array], Array]]:
        return projector(self.projection), projector(self.image_projection, "image_projection")
