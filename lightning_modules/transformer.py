"""The Transformers, whose decoder may start from a language model."""

from collections.abc import Mapping
from typing import Any, ClassVar

import torch

from groundtell.data.info import CorpusInfo
from groundtell.lightning_modules.captioner import CaptionerModule
from groundtell.lightning_modules.gvd_cvae import GvdCvaeModule
from groundtell.networks.captioner import Captioner
from groundtell.networks.language_model import SHAPE, decoder_shape, start_from_language_model
from groundtell.networks.latent_transformer import LatentTransformer
from groundtell.networks.transformer import Transformer, TransformerBody
from groundtell.settings import PathText


class TransformerModule(CaptionerModule):
    network_class: ClassVar[type[Captioner[Any]]] = Transformer
    network: TransformerBody[Any]
    replayable = True

    def __init__(
        self,
        info: CorpusInfo,
        config: Mapping[str, Any] | None = None,
        language_model: PathText | None = None,
        **settings: Any,
    ) -> None:
        """A language model is read when a new run starts. It decides the network's shape, so
        `network` is a placeholder until that model or a checkpoint has been read.

        Args:
            language_model: A GPT-2 to start the decoder from, on huggingface.co or in a folder.
        """
        placeholder = bool(language_model) and settings.get("style") != "gpt2"
        with torch.random.fork_rng([], enabled=placeholder):  # the seed is for the real network
            super().__init__(info, config, **settings)
        self.language_model, self._placeholder = language_model, placeholder

    def take_shape(self, settings: Mapping[str, Any]) -> None:
        if self._placeholder:
            self.rebuild_network({key: settings[key] for key in SHAPE if key in settings})
            self._placeholder = False

    def setup(self, stage: str) -> None:
        if stage == "fit":  # before the optimiser is built
            self._read_shape()
        super().setup(stage)

    def load_pretrained(self) -> None:
        if self.language_model:
            self._read_shape()
            start_from_language_model(self.network, self.language_model, self.info)

    def _read_shape(self) -> None:
        if self.language_model and self._placeholder:
            self.take_shape(decoder_shape(self.language_model))


class LatentTransformerModule(TransformerModule):
    """Minimises GVD-CVAE's objective, which gvd_cvae.py states."""

    network_class, replayable = LatentTransformer, True
    network: LatentTransformer
    check_config = staticmethod(GvdCvaeModule.check_config)
