"""A network under Lightning, for validation, testing and prediction."""

from collections.abc import Mapping
from functools import cache
from typing import Any

import torch
from pytorch_lightning import LightningModule
from torch import Tensor

from groundtell.acceleration.fixed import Kept, fixed_weights
from groundtell.data.batch import Batch
from groundtell.data.info import CorpusInfo
from groundtell.decoding.captions import generate
from groundtell.decoding.pointing import PointingOptions
from groundtell.decoding.prediction import Answers, Prediction, predictions_of
from groundtell.decoding.rarity import BONUSES, rarity
from groundtell.lightning_modules.data import corpus_data
from groundtell.networks.captioner import Captioner, Encoded, Reading
from groundtell.settings.training import Search


class EvaluatedModule(LightningModule):
    """Its evaluation steps return predictions, which the callbacks score."""

    def __init__(
        self,
        network: Captioner[Any],
        beam_size: int,
        max_words: int,
        pointing: Mapping[str, bool] | None = None,
        rare_bonus: float = 0.0,
        info: CorpusInfo | None = None,
        search: Search | None = None,
    ) -> None:
        super().__init__()
        self.network, self.beam_size, self.max_words = network, beam_size, max_words
        self.pointing, self.rare_bonus = PointingOptions(**(pointing or {})), rare_bonus
        self.search = search or Search()
        self.search.check(beam_size)
        self._rarity = None if info is None else rarity(info)
        self._derived: Kept | None = None  # cached from the weights, during one evaluation
        self.stage: str | None = None  # what a trainer is doing with it: fit, validate, ...

    def setup(self, stage: str) -> None:
        self.stage = stage
        if data := corpus_data(self.trainer):
            data.serve(self.network.needs_extras)
            self._rarity = rarity(data.info) if self._rarity is None else self._rarity

    def teardown(self, stage: str) -> None:
        self.stage = None

    def on_validation_start(self) -> None:
        self._derived = {}

    def on_validation_end(self) -> None:
        self._derived = None

    on_test_start = on_predict_start = on_validation_start
    on_test_end = on_predict_end = on_validation_end

    def _bonus(self, weight: float) -> Tensor | None:
        if not weight or self._rarity is None:
            return None
        return weight * self._rarity.to(self.device)

    def _answers(
        self, images: Encoded, batch: Batch, given: Reading, bonus: float, search: Search
    ) -> Answers:
        wanted = self.beam_size, self.max_words, self._bonus(bonus), search
        with fixed_weights(self._derived):
            (generated,) = generate(self.network, images, batch.regions, *wanted)
        captions = [only.words for (only,) in generated.candidates]
        return Answers(given, captions, generated.sentences, generated.alignment)

    def validation_step(self, batch: Batch, batch_idx: int) -> dict[str, Any]:
        """Returns the encoded `images`, the `answers` as tensors and as `predictions`, and `under`,
        which gives the answers under another bonus for rare classes. Validation during a fit
        uses no bonus, and plain beam search."""
        images, fitting = self.network.encode(batch.regions), self.stage == "fit"
        with torch.no_grad():
            given = self.network.read(images, batch.sentences)

        @cache
        def under(bonus: float) -> Answers:
            return self._answers(images, batch, given, bonus, Search() if fitting else self.search)

        answers = under(0.0 if fitting else self.rare_bonus)
        if not fitting:
            for bonus in BONUSES.values():
                under(bonus)  # cached here, within the trainer's precision
        predictions = predictions_of(answers, batch)
        return {"images": images, "answers": answers, "predictions": predictions, "under": under}

    def test_step(self, batch: Batch, batch_idx: int) -> dict[str, Any]:
        return self.validation_step(batch, batch_idx)

    def predict_step(self, batch: Batch, batch_idx: int = 0) -> list[Prediction]:
        images = self.network.encode(batch.regions)
        with torch.no_grad():
            given = self.network.read(images, batch.sentences)
        answers = self._answers(images, batch, given, self.rare_bonus, self.search)
        return predictions_of(answers, batch)
