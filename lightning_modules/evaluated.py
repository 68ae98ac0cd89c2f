"""A network under Lightning, for validation, testing and prediction."""

import copy
from collections.abc import Mapping
from typing import Any, NamedTuple

from pytorch_lightning import LightningModule

from groundtell.acceleration.fixed import Kept, fixed_weights
from groundtell.data.batch import Batch, Regions
from groundtell.data.info import CorpusInfo
from groundtell.data.sentence import GroundedSentence
from groundtell.decoding.pointing import PointingOptions
from groundtell.decoding.predictor import CaptionBatch, Predictor, Protocol
from groundtell.lightning_modules.data import CorpusData, corpus_data
from groundtell.networks.captioner import Captioner, Encoded
from groundtell.settings.training import Search


class Decoded(NamedTuple):
    """An image's id, and its generated caption as word ids and as a sentence with boxes."""

    image: str
    words: list[int]
    sentence: GroundedSentence


class EvaluatedModule(LightningModule):
    """Its evaluation steps generate captions and read the references. Callbacks score them."""

    predictor: Predictor  # during an evaluation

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
        self.best_alignment: str | None = None  # on validation data; users are shown its boxes
        self.stage: str | None = None  # what a trainer is doing with it: fit, validate, ...
        self._info = info
        self._data: CorpusData | None = None  # during an evaluation
        self._derived: Kept | None = None  # cached from the weights, during an evaluation

    def setup(self, stage: str) -> None:
        self.stage = stage
        if data := corpus_data(self.trainer):
            data.serve(self.network.needs_extras)

    def teardown(self, stage: str) -> None:
        self.stage = None

    def on_validation_start(self) -> None:
        self._derived, self._data = {}, (data := corpus_data(self.trainer))
        info, is_final = data.info if data else self._info, self.stage != "fit"
        assert info is not None, "without a corpus, the module needs `info`"
        evidence = [copy.deepcopy(data.evidence)] if data and info.has_logits else []
        if not is_final:  # its callbacks choose anew, for these weights
            self.best_alignment = None
        self.predictor = Predictor(self.network, info, evidence, is_final, self._info)
        if data and self.stage in ("validate", "test") and (detector := self.predictor.detector):
            split = "val" if self.stage == "validate" else data.test_split
            texts = map(data.corpus.written_words, data.corpus.images(split))
            detector.expect(detector.phrases(list(texts)).values())

    def on_validation_end(self) -> None:
        self._derived = self._data = None

    on_test_start = on_predict_start = on_validation_start
    on_test_end = on_predict_end = on_validation_end

    @property
    def best_protocol(self) -> Protocol:
        """The pointing options and the alignment whose boxes users are shown."""
        return self.predictor.best_protocol(self.pointing, self.best_alignment)

    def caption(self, images: Encoded, regions: Regions, rare_bonus: float) -> CaptionBatch:
        """Validation during a fit uses plain beam search, and no bonus for rare classes."""
        search, weight = (Search(), 0.0) if self.stage == "fit" else (self.search, rare_bonus)
        bonus = self.predictor.bonus(weight, regions)
        with fixed_weights(self._derived):
            options = self.beam_size, self.max_words, search, bonus
            return self.predictor.caption(images, regions, *options)[0]

    def validation_step(self, batch: Batch, batch_idx: int) -> dict[str, Any]:
        """Returns the encoded `images`, their `captions` as tensors and as `predictions`, and for
        the references their alignments, as `given`, and their words' `log_likelihood`."""
        images, texts = self.network.encode(batch.regions), []
        if self._data and self.predictor.detector and self.predictor.asks_for_phrases:
            corpus = self._data.corpus
            texts = [corpus.written_words(corpus.positions[image]) for image in batch.ids]
        given, log_likelihood = self.predictor.read(images, batch.regions, batch.sentences, texts)
        captions = self.caption(images, batch.regions, self.rare_bonus)
        outputs = {"images": images, "given": given, "log_likelihood": log_likelihood}
        return outputs | {"captions": captions, "predictions": self._decoded(captions, batch)}

    def test_step(self, batch: Batch, batch_idx: int) -> dict[str, Any]:
        return self.validation_step(batch, batch_idx)

    def predict_step(self, batch: Batch, batch_idx: int = 0) -> list[Decoded]:
        images = self.network.encode(batch.regions)
        return self._decoded(self.caption(images, batch.regions, self.rare_bonus), batch)

    def _decoded(self, captions: CaptionBatch, batch: Batch) -> list[Decoded]:
        sentences = captions.scored_sentences(Protocol(self.pointing), batch.ids)
        words = (best.words for best, *_ in captions.generated.candidates)
        return [*map(Decoded, batch.ids, words, sentences)]
