"""Our best model, with one part changed."""

from torch import Tensor

from groundtell.networks.latent_transformer import LatentImages, LatentTransformer


class DotProduct(LatentTransformer):
    """Attends by a weighted dot product of query and key, in the place of additive attention."""

    replayable = drops_images = True

    def attend(self, images: LatentImages, states: Tensor) -> Tensor:  # [B, L, D] → [B, L, M]
        queries: Tensor = self.prior.query(states) * self.prior.u
        return queries @ images.prior_keys.mT
