"""GVD-CVAE, its soft-attention baseline and its marginal-likelihood variants."""

from collections.abc import Mapping
from typing import Any

from groundtell.data.info import CorpusInfo
from groundtell.data.word_vectors import WordVectorFile
from groundtell.errors import InputError
from groundtell.lightning_modules.captioner import CaptionerModule
from groundtell.networks.detector_start import start_from_detector
from groundtell.networks.evidence import WordEvidence
from groundtell.networks.gvd_cvae import GvdCvae
from groundtell.networks.gvd_cvae_plus import GvdCvaePlus
from groundtell.networks.latent import LatentRegions
from groundtell.networks.layers.gvd_encoder import GvdEncoder
from groundtell.settings import PathText
from groundtell.storage.files import existing

PRETRAINED_LR_SHARE = 0.1


class DetectorStartModule(CaptionerModule):
    """For a network whose GVD encoder may start from a detector's weights."""

    def __init__(
        self,
        info: CorpusInfo,
        config: Mapping[str, Any] | None = None,
        detector_weights: PathText | None = None,
        **settings: Any,
    ) -> None:
        super().__init__(info, config, **settings)
        self.pretrained, self.detector_weights = detector_weights is not None, detector_weights
        if detector_weights is not None:
            path = existing(detector_weights, "model.detector_weights")
            start_from_detector(self._encoder(), path, info)

    def evidence_of(self, data: Any) -> WordEvidence:
        if self.detector_weights is None or data.corpus.word_vectors():
            return super().evidence_of(data)
        classifier = WordVectorFile(existing(self.detector_weights, "model.detector_weights"))
        fitted: WordEvidence = data.evidence_from(classifier(self.info))
        return fitted

    def _encoder(self) -> GvdEncoder:
        if not isinstance(encoder := self.network.encoder, GvdEncoder):
            raise InputError("model.detector_weights start GVD's encoder. Add model.encoder=gvd.")
        return encoder

    def parameter_groups(self) -> list[dict[str, Any]]:
        if not self.pretrained:
            return super().parameter_groups()
        slow = [*self._encoder().appearance.parameters(), *self._encoder().classes.parameters()]
        rest = [p for p in self.parameters() if not any(p is other for other in slow)]
        return [{"params": rest}, {"params": slow, "lr": PRETRAINED_LR_SHARE * self.optim["lr"]}]


class LatentModule(CaptionerModule):
    """For a network with latent regions, whose loss has a β."""

    network: LatentRegions[Any]
    beta = 1.0  # the β callback sets it before each step

    @staticmethod
    def check_config(config: Mapping[str, Any]) -> None:
        model = config["model"]
        if (
            model.get("elbo_weight")
            and model.get("estimator") != "marginal"
            and "beta_clip" not in config
        ):
            raise InputError("An ELBO needs a β schedule. Start from model=gvd_cvae.")

    def term_weights(self) -> Mapping[str, float]:
        return {**super().term_weights(), **self.network.term_weights(self.beta)}


class GvdCvaeModule(LatentModule, DetectorStartModule):
    network_class, replayable = GvdCvae, True
    network: GvdCvae


class GvdCvaePlusModule(GvdCvaeModule):
    network_class, replayable = GvdCvaePlus, True
