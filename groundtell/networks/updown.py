"""Up-Down (Anderson et al.) over projected objects, as Variš, Sudoh and Nakamura use it."""

from typing import Literal

from torch import Tensor, nn

from groundtell.data.batch import Regions, Sentences
from groundtell.data.info import CorpusInfo
from groundtell.errors import InputError
from groundtell.networks.two_lstm import TwoLstm, TwoLstmImages
from groundtell.settings import BelowOne, Count


class UpDown(TwoLstm[TwoLstmImages]):
    """The two-LSTM decoder over z = f(features), with v = mean(z)."""

    replayable = drops_images = True

    def __init__(
        self,
        info: CorpusInfo,
        *,
        hidden_size: Count = 512,
        embedding_size: Count = 512,
        attention_size: Count = 512,
        object_size: Count = 512,
        dropout: BelowOne = 0.2,
        projection: Literal["linear", "mlp"] = "linear",
        one_hot: bool = False,
    ) -> None:
        """
        Args:
            object_size: The width of a projected region.
            projection: One linear layer from features to objects, or a small network.
            one_hot: Reads each region's label in the place of its features.
        """
        super().__init__()
        if projection not in ("linear", "mlp"):
            raise InputError(f"projection={projection} is unknown. Choose linear or mlp.")
        self.one_hot_size = len(info.label_names) + 1 if one_hot else 0  # one more for UNK
        self.needs_labels = one_hot
        layers: list[nn.Module] = [nn.Linear(self.one_hot_size or info.feature_size, object_size)]
        if projection == "mlp":
            layers += [nn.ReLU(), nn.Linear(object_size, object_size)]
        self.projection = nn.Sequential(*layers)
        self.add_decoder(info, hidden_size, embedding_size, attention_size, object_size, dropout)

    def embed(self, words: Tensor) -> Tensor:
        embedded: Tensor = self.dropout(self.embedding(words))
        return embedded

    def region_inputs(self, regions: Regions) -> Tensor:
        if not self.one_hot_size:
            return super().region_inputs(regions)
        one_hot = self.embedding.weight.new_zeros(*regions.labels.shape, self.one_hot_size)
        return one_hot.scatter_(2, regions.labels[..., None] + 1, 1.0)

    def encode(self, regions: Regions) -> TwoLstmImages:
        objects = self.projection(self.region_inputs(regions))
        z, real = self.dropout(objects), regions.mask[..., None]
        mean = (z * real).sum(1, keepdim=True) / real.sum(1, keepdim=True)
        return TwoLstmImages(objects, regions.mask, z, self.attention.key(z), self.mean_gates(mean))

    def loss_terms(self, images: TwoLstmImages, sentences: Sentences) -> dict[str, Tensor]:
        """The cross-entropy of each caption is divided by its length."""
        states, _ = self.unroll(images, sentences)
        lengths = sentences.mask.sum(-1, keepdim=True).clamp_min(1).expand_as(sentences.mask)
        losses = self.word_losses(self.word_logits(states, sentences), sentences)
        return {"cross_entropy": (losses / sentences.at_real(lengths)).sum()}
