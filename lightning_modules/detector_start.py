"""For the captioners whose GVD encoder may start from a detector's weights."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from groundtell.data.info import CorpusInfo
from groundtell.data.word_vectors import WordVectorFile
from groundtell.errors import InputError
from groundtell.lightning_modules.captioner import CaptionerModule
from groundtell.lightning_modules.data import CorpusData
from groundtell.networks.detector_start import start_from_detector
from groundtell.networks.evidence import WordEvidence
from groundtell.networks.layers.gvd_encoder import GvdEncoder
from groundtell.settings import PathText
from groundtell.storage.files import existing

PRETRAINED_LR_SHARE = 0.1


class DetectorStartModule(CaptionerModule):
    def __init__(
        self,
        info: CorpusInfo,
        config: Mapping[str, Any] | None = None,
        detector_weights: PathText | None = None,
        **settings: Any,
    ) -> None:
        """
        Args:
            detector_weights: An .npz that starts the encoder as GVD does; only a new run reads it.
        """
        super().__init__(info, config, **settings)
        self.detector_weights = detector_weights

    def load_pretrained(self) -> None:
        if path := self._weights_file():
            start_from_detector(self._encoder(), path, self.info)

    def evidence_of(self, data: CorpusData) -> WordEvidence:
        """The detector's classifier gives word vectors to a corpus that has none."""
        if (path := self._weights_file()) and not data.corpus.word_vectors():
            return data.evidence_from(WordVectorFile(path)(self.info))
        return super().evidence_of(data)

    def parameter_groups(self) -> list[dict[str, Any]]:
        if self.detector_weights is None:
            return super().parameter_groups()
        slow = [*self._encoder().appearance.parameters(), *self._encoder().classes.parameters()]
        rest = [p for p in self.parameters() if not any(p is other for other in slow)]
        return [{"params": rest}, {"params": slow, "lr": PRETRAINED_LR_SHARE * self.learning_rate}]

    def _weights_file(self) -> Path | None:
        given = self.detector_weights
        return None if given is None else existing(given, "model.detector_weights")

    def _encoder(self) -> GvdEncoder:
        if not isinstance(encoder := self.network.encoder, GvdEncoder):
            raise InputError("model.detector_weights start GVD's encoder. Add model.encoder=gvd.")
        return encoder
