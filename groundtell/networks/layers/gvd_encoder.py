"""The region encoder of Zhou et al., Grounded Video Description (2019)."""

from collections.abc import Mapping, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from groundtell.acceleration.linear import Linear, linear
from groundtell.data.batch import Regions
from groundtell.data.info import CorpusInfo
from groundtell.networks.layers.global_feature import standardiser

GVD_CLASSES = 480  # the width of the class similarity when a corpus names no classes


def block(inputs: int, outputs: int, dropout: float) -> nn.Sequential:
    return nn.Sequential(Linear(inputs, outputs), nn.ReLU(), nn.Dropout(dropout))


class GvdEncoder(nn.Module):
    """Encodes the global feature and each region, as GVD does.

    x_i = ReLU(W [LN(g_i); LN(l_i); LN(s_i)]): appearance, location and class similarity.
    """

    def __init__(
        self, info: CorpusInfo, appearance_size: int, location_size: int, size: int, dropout: float
    ) -> None:
        super().__init__()
        classes = len(info.classes) or GVD_CLASSES
        self.appearance = block(info.feature_size, appearance_size, dropout)
        self.location = block(4, location_size, dropout)
        self.classes = nn.Linear(appearance_size, classes + 1)  # row 0 is the background
        self.class_dropout = nn.Dropout(dropout)
        self.encoding = Linear(appearance_size + location_size + classes + 1, size)
        self.standardised = standardiser(info)
        self.overview = block(info.overview_size, size, dropout)  # of the global feature

    @torch.no_grad()
    def start_from_detector(
        self, weights: Mapping[str, Tensor], rows: Sequence[int | None]
    ) -> None:
        """Copies the detector's fc7, and for each class its row of the detector's classifier.

        `rows` follows the classes. One that is None keeps its random start.
        """
        fc7 = self.appearance.get_submodule("0")
        fc7.load_state_dict({"weight": weights["fc7_w"], "bias": weights["fc7_b"]})
        for index, row in enumerate([0, *rows]):
            if row is not None:
                self.classes.weight[index] = weights["cls_score_w"][row]
                self.classes.bias[index] = weights["cls_score_b"][row]

    def forward(self, regions: Regions) -> tuple[Tensor, Tensor]:
        """The global feature v [B, D], and the regions x [B, M, D] before their dropout."""
        return self.with_classes(regions)[:2]

    def with_classes(
        self, regions: Regions, start: Tensor | None = None
    ) -> tuple[Tensor, Tensor, Tensor]:
        """v and x, and the regions' class logits [B, M, C + 1], which `start` is added to."""
        dtype = self.encoding.weight.dtype
        appearance = self.appearance(regions.features.to(dtype))
        location = self.location(regions.boxes.to(dtype) / regions.sizes.repeat(1, 2)[:, None])
        classes = self.class_dropout(self.classes.weight.relu())
        logits = linear(appearance, classes, self.classes.bias)
        logits = logits if start is None else logits + start
        parts = [F.layer_norm(x, x.shape[-1:]) for x in (appearance, location, logits.softmax(-1))]
        objects = self.encoding(torch.cat(parts, -1)).relu()
        return self.overview(self.standardised(regions.overview.to(dtype))), objects, logits
