"""A network under Lightning, for validation, testing and prediction."""

import copy
from collections.abc import Mapping
from functools import cache, cached_property
from typing import Any

import torch
from pytorch_lightning import LightningModule

from groundtell.acceleration.fixed import Kept, fixed_weights
from groundtell.data.batch import Batch, Regions, Sentences
from groundtell.data.info import CorpusInfo
from groundtell.decoding.captions import generate
from groundtell.decoding.detector import Detected, Texts
from groundtell.decoding.grounder import Grounder
from groundtell.decoding.pointing import PointingOptions
from groundtell.decoding.prediction import Answers, Prediction, predictions_of
from groundtell.decoding.rarity import BONUSES, RareClasses
from groundtell.lightning_modules.data import CorpusData, corpus_data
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
        self._info = info
        self._data: CorpusData | None = None  # during one evaluation
        self._derived: Kept | None = None  # cached from the weights, during one evaluation
        self.stage: str | None = None  # what a trainer is doing with it: fit, validate, ...

    def setup(self, stage: str) -> None:
        self.stage = stage
        if data := corpus_data(self.trainer):
            data.serve(self.network.needs_extras)

    def teardown(self, stage: str) -> None:
        self.stage = None

    def on_validation_start(self) -> None:
        self._derived, self._data = {}, corpus_data(self.trainer)
        for name in ("grounder", "rare_classes"):  # the corpus or the device may be another now
            vars(self).pop(name, None)
        if self._data and self.stage != "fit" and (detector := self.grounder.detector):
            split = "val" if self.stage == "validate" else self._data.test_split
            texts = map(self._data.corpus.written_words, self._data.corpus.images(split))
            detector.expect(detector.phrases(list(texts)).values())

    def on_validation_end(self) -> None:
        self._derived = self._data = None

    on_test_start = on_predict_start = on_validation_start
    on_test_end = on_predict_end = on_validation_end

    @cached_property
    def grounder(self) -> Grounder:
        """With the corpus's detector, so that every model on it is given the same answers."""
        if self._data is None:
            assert self._info is not None, "without a corpus, the module needs `info`"
            return Grounder(self.network, self._info)
        info = self._data.info
        evidence = [copy.deepcopy(self._data.evidence)] if info.has_logits else []
        return Grounder(self.network, info, evidence)

    def _detect(self, regions: Regions, sentences: Sentences, texts: Texts) -> Detected | None:
        """Validation during a fit asks for single words, which needs no text encoder."""
        return self.grounder.detect(regions, sentences.words, [] if self.stage == "fit" else texts)

    @torch.no_grad()
    def _read(self, images: Encoded, batch: Batch) -> tuple[Reading, Detected | None]:
        regions, sentences, texts = batch.regions, batch.sentences, []
        if self._data and self.grounder.detector:
            corpus = self._data.corpus
            texts = [corpus.written_words(corpus.positions[image]) for image in batch.ids]
        reading, detected = (
            self.network.read(images, sentences),
            self._detect(regions, sentences, texts),
        )
        alignments = self.grounder.rephrased(reading.alignments, regions, sentences.words, detected)
        return reading._replace(alignments=alignments), detected

    @torch.no_grad()
    def _answers(
        self,
        images: Encoded,
        regions: Regions,
        given: tuple[Reading, Detected | None],
        weight: float,
        search: Search,
    ) -> Answers:
        bonus = self.rare_classes.bonus(weight, self.network, regions) if weight else None
        wanted = self.beam_size, self.max_words, bonus, search
        with fixed_weights(self._derived):
            ((candidates, sentences, own),) = generate(self.network, images, regions, *wanted)
        captions, name = [only.words for (only,) in candidates], self.network.generated_alignment
        texts = [[self.grounder.info.vocabulary.decode(words)] for words in captions]
        detected = self._detect(regions, sentences, texts)
        own = self.grounder.rephrased({name: own}, regions, sentences.words, detected)[name]
        return Answers(given[0], captions, sentences, own, given[1], detected)

    @cached_property
    def rare_classes(self) -> RareClasses:
        return RareClasses(self._info or self.grounder.info).to(self.device)

    def validation_step(self, batch: Batch, batch_idx: int) -> dict[str, Any]:
        """Returns the encoded `images`, the `answers` as tensors and as `predictions`, and `under`,
        which gives the answers under another bonus for rare classes. Validation during a fit
        uses no bonus, and plain beam search."""
        images, fitting = self.network.encode(batch.regions), self.stage == "fit"
        given, search = self._read(images, batch), Search() if fitting else self.search

        @cache
        def under(bonus: float) -> Answers:
            return self._answers(images, batch.regions, given, bonus, search)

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
        given = self._read(images, batch)
        answers = self._answers(images, batch.regions, given, self.rare_bonus, self.search)
        return predictions_of(answers, batch)
