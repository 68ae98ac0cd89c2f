"""An open-vocabulary detector's own region vectors (OWL-ViT, Minderer et al.)."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar

import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor

from groundtell.acceleration.kernels import without_tf32
from groundtell.acceleration.precision import Precision, quantise_linears, warn_if_emulated
from groundtell.data.info import CorpusInfo
from groundtell.data.regions import ImageRegions
from groundtell.data.word_vectors import WordVectors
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
from groundtell.extraction.queries import embed, remembered
from groundtell.settings import PathText, Share
from groundtell.storage.pretrained import SAFELY, loading
from groundtell.text.word_kinds import possible_nouns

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
            if (
                transformers.AutoConfig.from_pretrained(
                    self.model, trust_remote_code=False
                ).model_type
                != "owlvit"
            ):
                raise ValueError("it is no OWL-ViT")
            network = transformers.OwlViTForObjectDetection.from_pretrained(self.model, **SAFELY)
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
        quantise_linears(network.owlvit.text_model, "float32")
        return network.eval().to(self.device)

    @torch.no_grad()
    @without_tf32()
    def word_vectors(self, info: CorpusInfo) -> WordVectors | None:
        """A feature's product with a vector is the cosine of region and word, within the
        projection's directions and less a constant for the word."""
        if not (words := possible_nouns(info)):
            return None
        vectors = F.normalize(self._embed(words), dim=1).cpu()
        if self.projection:
            vectors = vectors @ torch.linalg.pinv(torch.tensor(self.projection["matrix"])).T
        return WordVectors("OWL-ViT's text encoder", words, vectors.numpy())

    @cached_property
    def _query_embeddings(self) -> Tensor:
        with loading(self.model) as transformers:
            config = transformers.utils.cached_file(
                self.model, "config.json", local_files_only=True
            )
        found = remembered(Path(config).parent, self.queries, lambda: self._embed(self.queries))
        return found.to(self.device)

    @cached_property
    def _tokenizer(self) -> Any:
        with loading(self.model) as transformers:
            tokenizer = transformers.AutoTokenizer.from_pretrained(
                self.model, trust_remote_code=False
            )
        # Without its files, transformers makes up one that reads every word as unknown.
        if not tokenizer.get_vocab().keys() - {*tokenizer.all_special_tokens}:
            raise InputError(
                f"{self.model}: lacks its tokeniser's files, so every word would get the same "
                "vector. Add tokenizer.json, or vocab.json and merges.txt, from the model's page."
            )
        return tokenizer

    @torch.no_grad()
    def load_text_encoder(self) -> None:
        self._embed(["dog"])

    def _embed(self, names: Sequence[str]) -> Tensor:
        network, tokenizer = self._network.owlvit, self._tokenizer
        texts = [f"a photo of a {name.split(',')[0]}" for name in names]
        longest = network.config.text_config.max_position_embeddings
        tokens = tokenizer(texts, truncation=True, max_length=longest).input_ids
        return embed(network, tokens, self.device)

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
                )
            )
        return found
