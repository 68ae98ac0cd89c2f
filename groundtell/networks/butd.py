"""Bottom-up and top-down attention as ImageCaptioning.pytorch has it, the base of the rivals."""

from typing import Annotated, Literal

from torch import Tensor, nn

from groundtell.data.batch import Regions, Sentences
from groundtell.data.info import CorpusInfo
from groundtell.errors import InputError
from groundtell.networks.captioner import Terms
from groundtell.networks.layers.global_feature import standardiser
from groundtell.networks.layers.gvd_encoder import GvdEncoder, block
from groundtell.networks.two_lstm import TwoLstm, TwoLstmImages
from groundtell.settings import BelowOne, Count, IdleWhen

_NO_GVD = IdleWhen(lambda s: s["encoder"] == "bottom_up", "that encoder has no such part")


class BottomUpEncoder(nn.Module):
    """A block on each region's features, and another on the image's."""

    def __init__(self, info: CorpusInfo, size: int, dropout: float) -> None:
        super().__init__()
        self.encoding = nn.Linear(info.feature_size, size)
        self.standardised = standardiser(info)
        self.overview = block(info.overview_size, size, dropout)  # of the global feature

    def forward(self, regions: Regions) -> tuple[Tensor, Tensor]:
        """The global feature v [B, D], and the regions x [B, M, D] before their dropout."""
        dtype = self.encoding.weight.dtype
        objects = self.encoding(regions.features.to(dtype)).relu()
        return self.overview(self.standardised(regions.overview.to(dtype))), objects


class Butd(TwoLstm[TwoLstmImages]):
    """The two-LSTM decoder over the bottom-up encoder, or over GVD's."""

    replayable = drops_images = True

    def __init__(
        self,
        info: CorpusInfo,
        *,
        hidden_size: Count = 1024,
        embedding_size: Count = 512,
        attention_size: Count = 512,
        appearance_size: Annotated[Count, _NO_GVD] = 2048,
        location_size: Annotated[Count, _NO_GVD] = 300,
        dropout: BelowOne = 0.5,
        encoder: Literal["gvd", "bottom_up"] = "bottom_up",
    ) -> None:
        """
        Args:
            encoder: GVD's encoder of appearance, box and classes, or one layer on the features.
        """
        super().__init__()
        self.encoder: GvdEncoder | BottomUpEncoder
        if encoder == "gvd":
            sizes = appearance_size, location_size, hidden_size
            self.encoder = GvdEncoder(info, *sizes, dropout)
        elif encoder == "bottom_up":
            self.encoder = BottomUpEncoder(info, hidden_size, dropout)
        else:
            raise InputError(f"encoder={encoder} is unknown. Choose gvd or bottom_up.")
        self.add_decoder(info, hidden_size, embedding_size, attention_size, hidden_size, dropout)

    def encode(self, regions: Regions) -> TwoLstmImages:
        global_feature, objects = self.encoder(regions)
        x, gates = self.dropout(objects), self.mean_gates(global_feature[:, None])
        return TwoLstmImages(objects, regions.mask, x, self.attention.key(x), gates)

    def loss_terms(self, images: TwoLstmImages, sentences: Sentences) -> Terms:
        states, _ = self.unroll(images, sentences)
        return {"cross_entropy": self.cross_entropy(self.word_logits(states, sentences), sentences)}
