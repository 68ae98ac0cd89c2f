"""GVD-CVAE, its soft-attention baseline and its marginal-likelihood variant."""

from collections.abc import Mapping
from typing import Any

from groundtell.files import existing
from groundtell.info import CorpusInfo
from groundtell.lightning_modules.captioner import CaptionerModule
from groundtell.networks.detector_start import start_from_detector
from groundtell.networks.gvd_cvae import GvdCvae

PRETRAINED_LR_SHARE = 0.1


class GvdCvaeModule(CaptionerModule):
    network_class = GvdCvae
    network: GvdCvae
    beta = 1.0  # the β callback sets it before each step

    def __init__(
        self,
        info: CorpusInfo,
        config: Mapping[str, Any],
        detector_weights: str | None = None,
        **settings: Any,
    ) -> None:
        super().__init__(info, config, **settings)
        self.pretrained = detector_weights is not None
        if detector_weights is not None:
            start_from_detector(
                self.network.encoder, existing(detector_weights, "model.detector_weights"), info
            )

    def term_weights(self) -> Mapping[str, float]:
        return {**super().term_weights(), **self.network.term_weights(self.beta)}

    def parameter_groups(self) -> list[dict[str, Any]]:
        if not self.pretrained:
            return super().parameter_groups()
        encoder = self.network.encoder
        slow = [*encoder.appearance.parameters(), *encoder.classes.parameters()]
        rest = [p for p in self.parameters() if not any(p is other for other in slow)]
        return [
            {"params": rest},
            {"params": slow, "lr": PRETRAINED_LR_SHARE * self.config["optim"]["lr"]},
        ]
