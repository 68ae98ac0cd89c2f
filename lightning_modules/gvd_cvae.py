"""GVD-CVAE (Mavroudi and Vidal), its soft-attention baseline and its marginal-likelihood variants.

The region z_t behind word y_t is a latent variable, with a prior p and an approximate posterior q.
The loss, summed over words and averaged over sentences, is

    L = (1 - λ) · cross_entropy  +  λ · (reconstruction + β · kl)

    cross_entropy  = -log p(y_t | z_t = E_p[z_t])
    reconstruction = E_q[-log p(y_t | z_t)]
    kl             = KL(q(z_t) ‖ p(z_t))

The paper's equations are here:

    the three terms                       networks/latent.py     LatentRegions.loss_terms
    their weights λ and β                 networks/latent.py     LatentRegions.term_weights
    prior p(z_t), posterior q(z_t)        networks/latent.py     attend, _posterior
    word distribution p(y_t | z_t)        networks/latent.py     _next_word
    language and inference states s, h    networks/gvd_cvae.py   GvdCvae
    global feature v and regions x_i      networks/layers/gvd_encoder.py
    KL and Gumbel-softmax samples         objectives/variational.py

Those paths are under groundtell/. The schedule of β is in callbacks/beta.py.
"""

from collections.abc import Mapping
from typing import Any

from groundtell.errors import InputError
from groundtell.lightning_modules.captioner import CaptionerModule
from groundtell.networks.gvd_cvae import GvdCvae
from groundtell.networks.gvd_cvae_plus import GvdCvaePlus


class GvdCvaeModule(CaptionerModule):
    """Minimises GVD-CVAE's objective. At λ = 0 it is the soft-attention baseline."""

    network_class, replayable = GvdCvae, True
    network: GvdCvae

    @staticmethod
    def check_config(config: Mapping[str, Any]) -> None:
        model = config["model"]
        has_kl = model.get("elbo_weight") and model.get("estimator") != "marginal"
        if has_kl and "beta_clip" not in config:
            raise InputError("An ELBO needs a β schedule. Start from model=gvd_cvae.")


class GvdCvaePlusModule(GvdCvaeModule):
    network_class = GvdCvaePlus
