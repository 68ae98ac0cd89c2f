"""Grounded Video Description (Zhou et al.) for images, with and without ground-truth boxes."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from groundtell.acceleration import at_least_float32
from groundtell.data.batch import Regions, Sentences, Targets
from groundtell.data.boxes import HIT_IOU
from groundtell.data.info import CorpusInfo
from groundtell.decoding.pointing import overlaps
from groundtell.networks.captioner import Mean, Reading, Terms
from groundtell.networks.evidence import WordEvidence
from groundtell.networks.layers.gvd_encoder import GvdEncoder
from groundtell.networks.two_lstm import TwoLstm, TwoLstmImages
from groundtell.settings import BelowOne, Count, NotNegative
from groundtell.text.vocabulary import END


@dataclass
class GvdImages(TwoLstmImages):
    """Encoded images, with each region's class logits and box."""

    class_logits: Tensor  # [B, M, C + 1] E g + b; column 0 is the background
    boxes: Tensor  # [B, M, 4]


class Gvd(TwoLstm[GvdImages]):
    """GVD's captioner. Its `grd` alignment adds the word's class logit to the attention's."""

    replayable = drops_images = True
    feedback = False
    word_classes: Tensor
    class_words: Tensor  # [C + 1] a word for each class; END, which has no evidence, for the rest

    def __init__(
        self,
        info: CorpusInfo,
        *,
        hidden_size: Count = 1024,
        embedding_size: Count = 512,
        attention_size: Count = 512,
        appearance_size: Count = 2048,
        location_size: Count = 300,
        dropout: BelowOne = 0.5,
        self_attention: bool = False,
        class_evidence: NotNegative = 0.0,
    ) -> None:
        """The paper copies its detector's classifier where this starts from word evidence. Nothing
        else ties the classes to words without boxes.

        Args:
            self_attention: Lets the regions attend to each other, as the supervised model does.
            class_evidence: The weight of word evidence in each class's logit.
        """
        super().__init__()
        sizes = appearance_size, location_size, hidden_size
        self.encoder = GvdEncoder(info, *sizes, dropout)
        layer = hidden_size, math.gcd(hidden_size, 4), -(-hidden_size // 2), min(dropout, 0.2)
        relation_layers = 2 if self_attention else 0
        self.relations = nn.ModuleList(
            nn.TransformerEncoderLayer(*layer, batch_first=True) for _ in range(relation_layers)
        )
        self.add_decoder(info, hidden_size, embedding_size, attention_size, hidden_size, dropout)
        self.register_buffer("word_classes", torch.tensor(info.word_classes), persistent=False)
        self.class_evidence = class_evidence
        self.evidence = WordEvidence(info) if class_evidence and info.classes else None
        commonest = {index: word for word, index in reversed(list(enumerate(info.word_classes)))}
        named = [END, *(commonest.get(index, END) for index in range(len(info.classes)))]
        self.register_buffer("class_words", torch.tensor(named), persistent=False)

    def encode(self, regions: Regions) -> GvdImages:
        start = None
        if self.evidence is not None:
            words = self.class_words.expand(len(regions.mask), -1)
            start = self.class_evidence * self.evidence.of_words(regions.features, words).mT
        global_feature, objects, class_logits = self.encoder.with_classes(regions, start)
        x = self.dropout(objects)
        for layer in self.relations:
            x = layer(at_least_float32(x), src_key_padding_mask=~regions.mask)
        keys, gates = self.attention.key(x), self.mean_gates(global_feature[:, None])
        return GvdImages(objects, regions.mask, x, keys, gates, class_logits, regions.boxes)

    def loss_terms(
        self, images: GvdImages, sentences: Sentences, targets: Targets | None = None
    ) -> Terms:
        """With `targets`, three more terms: each a mean over the pairs of an annotated word and
        a region that hits its box."""
        states, log_attention = self.unroll(images, sentences)
        logits = self.word_logits(states, sentences)
        terms = {"cross_entropy": self.cross_entropy(logits, sentences)}
        if targets is None:
            return terms
        hit = overlaps(targets.boxes.flatten(1, 2), images.boxes) > HIT_IOU
        positive = (hit & images.mask[:, None]).view_as(log_attention)
        positive = positive & (targets.classes >= 0)[..., None]
        class_logits = at_least_float32(images.class_logits)
        log_p = {
            "attention": log_attention,
            "grounding": self._grd(class_logits, targets.classes, log_attention),
            "classification": _of_classes(class_logits.log_softmax(-1), targets.classes),
        }
        pairs = positive.sum()
        return terms | {n: Mean(-v.where(positive, 0).sum(), pairs) for n, v in log_p.items()}

    def read(self, images: GvdImages, sentences: Sentences) -> Reading:
        reading, classes = super().read(images, sentences), self.word_classes[sentences.words]
        grd = self._grd(images.class_logits, classes, reading.alignments["attention"])
        return Reading(reading.log_likelihood, {**reading.alignments, "grd": grd})

    def _grd(self, class_logits: Tensor, classes: Tensor, log_attention: Tensor) -> Tensor:
        return (log_attention + _of_classes(class_logits, classes)).log_softmax(-1)


def _of_classes(values: Tensor, classes: Tensor) -> Tensor:
    """Each region's value for each word's class: [B, M, C + 1], [B, K, T] → [B, K, T, M]."""
    columns = (classes.flatten(1) + 1)[:, None].expand(-1, values.shape[1], -1)
    return values.gather(2, columns).mT.unflatten(1, classes.shape[1:])
