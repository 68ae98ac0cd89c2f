"""Sub-GC (Zhong et al.): each caption is decoded from a part of the scene graph."""

from dataclasses import dataclass, replace
from typing import Annotated, Literal

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from groundtell.acceleration import at_least_float32
from groundtell.acceleration.dropout import use_quick_dropout
from groundtell.acceleration.linear import Linear
from groundtell.data.batch import Regions, Sentences
from groundtell.data.info import CorpusInfo
from groundtell.errors import InputError
from groundtell.networks.captioner import Mean, Terms
from groundtell.networks.layers import scene_graph
from groundtell.networks.layers.gvd_encoder import block
from groundtell.networks.layers.prototypes import naming_table
from groundtell.networks.layers.scene_graph import grown, node_iou, pooled
from groundtell.networks.two_lstm import TwoLstm, TwoLstmImages
from groundtell.settings import BelowOne, Count, IdleWhen

MATCH = 0.75  # the node IoU from which two sub-graphs count as the same
_DRAWN, _MOST_SEEDS = 2, 3
_STORED = IdleWhen(lambda s: s["graphs"] == "stored", "the corpus has the sub-graphs")


@dataclass
class SubGcImages(TwoLstmImages):
    """Encoded images, with their scene graphs' sub-graphs."""

    attended: Tensor  # [B, K, M] the sub-graph of each sentence, or with K = 1 of them all
    labels: Tensor  # [B, M]
    reach: Tensor  # [B, M, M] what a seed brings into its sub-graph
    candidates: Tensor  # [B, S, M] sub-graphs; padding has no node


class SubGc(TwoLstm[SubGcImages]):
    """A proposal network scores sub-graphs, and Up-Down's decoder sees the nodes of one.

    Evaluation takes the best-scoring one. In training a reference caption takes the better of two
    that match it, and captions that are sampled see the whole graph.
    """

    replayable = drops_images = uses_labels = reads_labels = True
    names: Tensor  # [V, labels + 1] whether a word names a label; the first is for no label
    seeds: Tensor  # [S, 3] places among an image's regions, from 0 to 1

    def __init__(
        self,
        info: CorpusInfo,
        *,
        hidden_size: Count = 1024,
        embedding_size: Count = 512,
        attention_size: Count = 512,
        dropout: BelowOne = 0.5,
        graphs: Literal["built", "stored"] = "built",
        sub_graphs: Annotated[Count, _STORED] = 1000,
    ) -> None:
        """`stored` graphs are the extras `edges` [R, 2] and `sub_graphs` [S, M].

        Args:
            graphs: Scene graphs are built from the boxes and labels, or read from the corpus.
            sub_graphs: How many are sampled from each built graph.
        """
        super().__init__()
        self.needs_extras = ("edges", "sub_graphs") if graphs == "stored" else ()
        width, narrow = hidden_size, -(-hidden_size // 2)
        self.appearance = Linear(info.feature_size, width)
        self.label_embedding = nn.Embedding(len(info.label_names) + 1, embedding_size)
        self.label_projection = Linear(embedding_size, width)
        self.graph = scene_graph.GraphEncoder(width)
        self.proposal = nn.Sequential(block(2 * width, narrow, dropout), nn.Linear(narrow, 1))
        self.node_block = block(width, width, dropout)
        self.overview = nn.Sequential(
            *(Linear(2 * width, narrow), Linear(narrow, 2 * width)),
            *(Linear(2 * width, 2 * width), nn.ReLU(), block(2 * width, width, dropout)),
        )
        self.add_decoder(info, width, embedding_size, attention_size, width, dropout)
        self.register_buffer("names", F.pad(naming_table(info), (1, 0)), persistent=False)
        seeds = torch.rand(sub_graphs, _MOST_SEEDS)
        used = torch.arange(_MOST_SEEDS) <= torch.arange(sub_graphs)[:, None] % _MOST_SEEDS
        self.register_buffer("seeds", seeds.where(used, seeds[:, :1]))
        use_quick_dropout(self)

    def encode(self, regions: Regions) -> SubGcImages:
        mask, stored = regions.mask, self.needs_extras
        edges = regions.extras["edges"] if stored else scene_graph.built_edges(regions)
        if edges.values.shape[2:] != (2,):
            raise InputError("The extra edges needs rows of a subject and an object. Prepare anew.")
        ends = scene_graph.incidence(edges, mask)
        labels = self.label_projection(self.label_embedding(regions.labels + 1))
        nodes = self.graph((self.appearance(self.region_inputs(regions)) + labels).relu(), ends)
        x, reach = self.node_block(nodes), scene_graph.growth(ends, regions)
        images = SubGcImages(
            *(nodes, mask, x, self.attention.key(x), self._mean_gates(nodes, mask[:, None])),
            *(mask[:, None], regions.labels, reach, self._candidates(regions, reach)),
        )
        return images if self.training else self.views(images, 1)[0]

    def views(self, images: SubGcImages, count: int) -> list[SubGcImages]:
        """One encoding for each of the `count` best sub-graphs.

        By their scores, except that one which matches an earlier choice waits for the rest.
        """
        graphs, views = images.candidates, []
        scores = self._logits(images.objects, graphs).float().sigmoid()
        scores = scores.where(graphs.any(-1), -torch.inf)
        for _ in range(count):
            best = _taken(graphs, scores.argmax(1, keepdim=True))
            scores = scores - (node_iou(best, graphs)[:, 0] > MATCH).to(scores.dtype)
            views.append(self._within(images, best))
        return views

    def attended(self, images: SubGcImages) -> Tensor:
        return images.attended

    def loss_terms(
        self, images: SubGcImages, sentences: Sentences, noise: Tensor | None = None
    ) -> Terms:
        """`noise` [B, K, S], from 0 to 1, replaces the draws, to compare two implementations."""
        positives, negatives = self._drawn(images, sentences, noise)
        graphs = torch.stack([positives, negatives], 2)  # [B, K, 2, drawn, M]
        logits = self._logits(images.objects, graphs.flatten(1, 3)).view(graphs.shape[:-1])
        counted = graphs.any(-1) & sentences.mask.any(-1)[..., None, None]
        losses = F.softplus(torch.stack([-logits[:, :, 0], logits[:, :, 1]], 2))
        better = _taken(positives, logits[:, :, 0].argmax(-1, keepdim=True))[:, :, 0]
        states, _ = self.unroll(self._within(images, better), sentences)
        return {
            "cross_entropy": self.cross_entropy(self.word_logits(states, sentences), sentences),
            "proposal": Mean((losses * counted).sum(), counted.sum()),
        }

    def _candidates(self, regions: Regions, reach: Tensor) -> Tensor:
        mask, count = regions.mask[:, None], regions.mask.shape[1]
        if self.needs_extras:
            stored = regions.extras["sub_graphs"].values
            if stored.dim() != 3 or stored.shape[2] < count:
                raise InputError(
                    "The extra sub_graphs needs a value for each region. Prepare anew."
                )
            graphs = stored[..., :count].bool() & mask
        else:
            places = (self.seeds * mask.sum(-1, keepdim=True)).long()[..., None]
            graphs = grown((places == torch.arange(count, device=mask.device)).any(2), reach)
        return torch.cat([graphs, mask & ~graphs.flatten(1).any(1)[:, None, None]], 1)

    def _drawn(
        self, images: SubGcImages, sentences: Sentences, noise: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        """Sub-graphs that match each caption, and ones that do not: [B, K, drawn, M] each."""
        graphs, real = images.candidates, sentences.mask.any(-1, keepdim=True)
        named = self.names[sentences.words[..., None], images.labels[:, None, None] + 1]
        reference = grown((named & sentences.mask[..., None]).any(2), images.reach)
        reference = reference | images.mask[:, None] & ~reference.any(-1, keepdim=True)
        matches = (node_iou(reference, graphs) >= MATCH) & real
        sharing, count = matches.sum(1, keepdim=True), min(_DRAWN, graphs.shape[1])
        noise = torch.rand(matches.shape, device=graphs.device) if noise is None else noise

        def highest(keys: Tensor, allowed: Tensor, otherwise: Tensor) -> Tensor:
            top = keys.where(allowed, -1).topk(count)
            drawn = _taken(graphs, top.indices.flatten(1)).unflatten(1, (-1, count))
            return drawn.where(top.values[..., None] >= 0, otherwise[:, :, None])

        # The highest of u^(1 / w) is a draw with the weights w.
        others = ~matches & graphs.any(-1)[:, None]
        return (
            highest(noise**sharing, matches, reference),
            highest(noise + (sharing == 0), others, torch.zeros_like(reference)),
        )

    def _logits(self, nodes: Tensor, graphs: Tensor) -> Tensor:  # [B, S]
        return at_least_float32(self.proposal(pooled(nodes, graphs)))[..., 0]

    def _mean_gates(self, nodes: Tensor, graphs: Tensor) -> Tensor:
        gates: Tensor = self.mean_gates(self.overview(pooled(nodes.detach(), graphs)))
        return gates

    def _within(self, images: SubGcImages, graphs: Tensor) -> SubGcImages:
        return replace(images, attended=graphs, mean_gates=self._mean_gates(images.objects, graphs))


def _taken(graphs: Tensor, index: Tensor) -> Tensor:  # [..., S, M], [..., N] → [..., N, M]
    return graphs.gather(-2, index[..., None].expand(*index.shape, graphs.shape[-1]))
