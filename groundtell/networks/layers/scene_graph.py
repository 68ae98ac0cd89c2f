"""Graphs over an image's regions. R is the number of edges, and S that of sub-graphs."""

import torch
from torch import Tensor, nn

from groundtell.acceleration.linear import Linear
from groundtell.data.batch import Extra, Regions

MOST_EDGES = 64
_POOLED_AT_ONCE = 32


def built_edges(regions: Regions) -> Extra:
    """[B, R, 2]: of the pairs that overlap or in which one is the other's nearest, those with the
    highest product of scores. The earlier region is the subject."""
    boxes, scores, count = regions.boxes.float(), regions.scores.float(), regions.mask.shape[1]
    places = torch.arange(count, device=boxes.device)
    real = regions.mask[:, :, None] & regions.mask[:, None] & (places[:, None] != places)
    reaches = (boxes[:, :, None, :2] <= boxes[:, None, :, 2:]).all(-1)
    centres = boxes[..., :2] + boxes[..., 2:]
    distances = (centres[:, :, None] - centres[:, None]).square().sum(-1).where(real, torch.inf)
    nearest = distances.argmin(2, keepdim=True) == places
    linked = (reaches & reaches.mT | nearest | nearest.mT) & real & (places[:, None] < places)
    strength = (scores[:, :, None] * scores[:, None]).where(linked, -torch.inf).flatten(1)
    strength, pairs = (part[:, :MOST_EDGES] for part in strength.sort(descending=True, stable=True))
    return Extra(torch.stack([pairs // count, pairs % count], -1), strength > -torch.inf)


def incidence(edges: Extra, mask: Tensor) -> Tensor:
    """[B, 2, R, M]: whether a region is an edge's subject, and whether it is its object."""
    ends = edges.values[..., :2].mT[..., None] == torch.arange(mask.shape[1], device=mask.device)
    return ends & edges.mask[:, None, :, None] & mask[:, None, None]


def growth(ends: Tensor, regions: Regions) -> Tensor:
    """[B, M, M]: what a seed brings into its sub-graph. That is every region with its label, and
    their neighbours."""
    labels, mask = regions.labels, regions.mask
    places = torch.arange(mask.shape[1], device=mask.device)
    itself = places[:, None] == places
    alike = (labels[:, :, None] == labels[:, None]) & (labels >= 0)[:, None] | itself
    links = ends[:, 0].mT.float() @ ends[:, 1].float() > 0
    return grown(alike & mask[:, None], links | links.mT | itself) & mask[:, :, None]


def grown(seeds: Tensor, reach: Tensor) -> Tensor:  # [B, S, M], [B, M, M] → [B, S, M]
    return seeds.float() @ reach.float() > 0


def node_iou(first: Tensor, second: Tensor) -> Tensor:  # [B, K, M], [B, S, M] → [B, K, S]
    shared = (first[:, :, None] & second[:, None]).sum(-1)
    return shared / (first.sum(-1)[..., None] + second.sum(-1)[:, None] - shared).clamp_min(1)


def pooled(nodes: Tensor, graphs: Tensor) -> Tensor:
    """[max; mean] over each sub-graph's nodes, which are never negative: [B, S, 2D]."""
    weights = graphs.to(nodes.dtype)
    parts = weights.split(_POOLED_AT_ONCE, 1)
    peaks = torch.cat([(part[..., None] * nodes[:, None]).amax(2) for part in parts], 1)
    means = weights @ nodes / weights.sum(-1, keepdim=True).clamp_min(1)
    return torch.cat([peaks, means.to(peaks.dtype)], -1)


class GraphEncoder(nn.Module):
    """Sub-GC's two layers, with a residual around both.

    Each makes edges from the nodes before it, and nodes from the edges before it. So a node's
    result comes from the nodes by way of the edges, and no predicate reaches it.
    """

    def __init__(self, width: int) -> None:
        super().__init__()
        inner = -(-width // 2)
        maps = [nn.Sequential(Linear(width, inner), Linear(inner, width)) for _ in range(4)]
        self.to_edges, self.to_nodes = nn.ModuleList(maps[:2]), nn.ModuleList(maps[2:])
        for name, parameter in self.named_parameters():
            nn.init.normal_(parameter, std=0.001 if name.endswith("weight") else 0.0)

    def forward(self, nodes: Tensor, ends: Tensor) -> Tensor:
        ends = ends.to(nodes.dtype)
        edges = self._collect(self.to_edges, nodes, ends)
        shares = ends.mT / ends.sum(2)[..., None].clamp_min(1)
        return nodes + self._collect(self.to_nodes, edges, shares)

    @staticmethod
    def _collect(maps: nn.ModuleList, sources: Tensor, shares: Tensor) -> Tensor:
        """As subject and as object, averaged."""
        return (shares @ torch.stack([each(sources) for each in maps], 1)).relu().mean(1)
