"""GVD-CVAE, its soft-attention baseline and its marginal-likelihood variant."""

from collections.abc import Mapping

from groundtell.lightning_modules.captioner import CaptionerModule
from groundtell.networks.gvd_cvae import GvdCvae


class GvdCvaeModule(CaptionerModule):
    network_class = GvdCvae
    network: GvdCvae
    beta = 1.0  # the β callback sets it before each step

    def term_weights(self) -> Mapping[str, float]:
        return {**super().term_weights(), **self.network.term_weights(self.beta)}
