"""Boxes pooled from a CNN's last feature map."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

import torch
from PIL import Image
from torch import Tensor

from groundtell.acceleration.kernels import without_tf32
from groundtell.data.regions import ImageRegions
from groundtell.errors import InputError
from groundtell.extraction.detr import load_detector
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
from groundtell.settings import PathText, Share
from groundtell.storage.pretrained import load_network

_IMAGENET = ((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))


def roi_pool(grid: Tensor, boxes: Tensor, size: tuple[int, int]) -> Tensor:
    """The mean of a [C, H, W] map over each of [M, 4] boxes, by the area that each cell shares."""

    def shares(first: Tensor, last: Tensor, side: int, cells: int) -> Tensor:  # [M, cells]
        low = first.clamp(0, side - 1)[:, None] * cells / side
        high = (last.clamp(0, side - 1) + 1)[:, None] * cells / side
        edges = torch.arange(cells)
        return (high.minimum(edges + 1) - low.maximum(edges)).clamp_min(0) / (high - low)

    across = shares(boxes[:, 0], boxes[:, 2], size[0], grid.shape[2])
    down = shares(boxes[:, 1], boxes[:, 3], size[1], grid.shape[1])
    return (down[:, :, None] * across[:, None]).flatten(1) @ grid.flatten(1).T


@dataclass
class RoiExtractor(Extractor):
    """With `detector=None` the boxes are the caller's. The map's mean is the image's feature."""

    kind: ClassVar[str] = "roi"
    backbone: PathText = "microsoft/resnet-50"
    resolution: Resolution = 448  # a 14×14 map
    detector: PathText | None = "facebook/detr-resnet-50"
    detector_resolution: Resolution = 640
    min_score: Share = 0.5  # the best box is kept whatever its score
    regions: RegionCount = 100

    @property
    def needs_boxes(self) -> bool:
        return self.detector is None

    def label_names(self) -> list[str]:
        if self.detector is None:
            return []
        names = self._detector.config.id2label
        return [str(names.get(i, "")).lower().replace("n/a", "") for i in range(max(names) + 1)]

    @cached_property
    def _detector(self) -> Any:
        return load_detector(str(self.detector)).to(self.device)

    @cached_property
    def _backbone(self) -> Any:
        return load_network(self.backbone, "AutoModel", PURPOSE).to(self.device)

    def _detect(self, pictures: Sequence[Image.Image]) -> list[Boxes]:
        output = self._detector(pixels(pictures, self.detector_resolution, *_IMAGENET, self.device))
        scores, labels = output.logits.softmax(-1)[..., :-1].cpu().max(-1)  # the last is "nothing"
        corners, found = unit_corners(output.pred_boxes).cpu(), []
        for b, picture in enumerate(pictures):
            count = max(1, int((scores[b] > self.min_score).sum()))
            kept = scores[b].argsort(descending=True)[:count]
            boxes = in_pixels(corners[b, kept], picture.size)
            found.append(Boxes(boxes, labels[b, kept].numpy(), scores[b, kept].numpy()))
        return found

    @torch.no_grad()
    @without_tf32()
    def __call__(
        self, pictures: Sequence[Image.Image], boxes: Sequence[Boxes] | None = None
    ) -> list[ImageRegions]:
        if boxes is None and self.needs_boxes:
            raise InputError("This model's regions are given boxes, not a detector's. Give boxes=.")
        inputs = pixels(pictures, self.resolution, *_IMAGENET, self.device)
        backbone, grids = self._backbone, torch.empty(0)
        with suppress(ValueError, TypeError, AttributeError):
            grids = backbone(pixel_values=inputs).last_hidden_state.cpu()
        if grids.ndim != 4:
            raise InputError(f"{self.backbone}: gives no feature map. Choose a CNN as backbone.")
        found = []
        for picture, grid, given in zip(
            pictures, grids, boxes or self._detect(pictures), strict=True
        ):
            corners, labels, scores = (part[: self.regions] for part in given)
            features = roi_pool(grid, torch.tensor(corners, dtype=grid.dtype), picture.size)
            global_feature = grid.mean((1, 2)).numpy()
            found.append(
                ImageRegions(
                    features.numpy(), corners, labels, scores, picture.size, global_feature
                )
            )
        return found
