"""Feeds the evaluator with a network's captions and boxes."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from groundtell.acceleration.memory import return_freed_memory
from groundtell.callbacks.evaluation import Evaluation
from groundtell.data.batch import Batch
from groundtell.data.info import CorpusInfo
from groundtell.decoding.pointing import VARIANTS, PointingOptions
from groundtell.decoding.predictor import CaptionBatch, Protocol
from groundtell.decoding.rarity import STANDARD_BONUS
from groundtell.evaluation.details import Details
from groundtell.evaluation.evaluator import Evaluator, Measure
from groundtell.evaluation.network_answers import NetworkAnswers
from groundtell.evaluation.references import GroundTruth
from groundtell.evaluation.submissions import write_submissions
from groundtell.metrics import built_in
from groundtell.metrics.captions import WordAverages
from groundtell.metrics.per_image import ImageMetric, built_metrics
from groundtell.metrics.processes import from_every_process, waiting_for_each_other
from groundtell.metrics.text.suite import CaptionSuite, Scorer
from groundtell.needs import Need, needs_of
from groundtell.settings import Incidental
from groundtell.storage.pretrained import model_folder

log = logging.getLogger(__name__)
_IMAGES_BETWEEN_TRIMS = 1000
_DRAWN = "drawn/"  # in a fit, the scores that choose the alignment whose boxes users are shown


class CaptionEvaluation(Evaluation):
    """Scores the generated captions, and where the network points for their words and for the
    references' words and phrases. A fit scores phrases only if a callback monitors them.

    Args:
        metrics: A user's own, each an `ImageMetric` or a config node that builds one.
        extra_scores: The further sets of options to score, such as refined.
    """

    describes = [*built_in.CAPTIONS, *built_in.GROUNDING, *built_in.PHRASES]

    def __init__(
        self,
        scorer: Incidental[Scorer] = "groundtell",
        scoring: Incidental[Mapping[str, Any] | None] = None,
        metrics: Incidental[Mapping[str, ImageMetric | Any] | None] = None,
        extra_scores: Incidental[Sequence[str]] = (),
    ) -> None:
        super().__init__()
        self.suite, self.extra_scores = CaptionSuite(scorer, **(scoring or {})), extra_scores
        self.metrics = built_metrics(metrics or {})
        self.describes = [*self.describes, *(metric.described() for metric in self.metrics)]
        self.details: dict[str, Details] = {}  # of the final evaluations, in the first process
        self._truths: dict[str, GroundTruth] = {}  # by split
        self._baselines: dict[str, float] = {}  # their scores do not change during a fit
        self._warned: set[str] = set()

    def needs(self, data: Any) -> Iterator[Need]:
        if data.info.has_logits and (encoder := data.info.text_encoder):
            yield partial(model_folder, encoder["model"], "Scoring whole phrases")
        yield from needs_of((self.suite, *self.metrics), data)

    def start(self) -> None:
        # With the classes that only held-out annotations have, which no model may know of.
        info: CorpusInfo = getattr(self.data, "scoring_info", self.data.info)
        truth = self._truths.get(self.split)
        if truth is None or truth.references is not self.data.references(self.split):
            truth = self._truths[self.split] = GroundTruth.of(self.data, self.split)
        pairs = zip(info.words, info.word_classes, strict=True)
        self._evaluator = Evaluator(
            truth,
            self._measures(truth),
            suite=self.suite,
            metrics=[metric for metric in self.metrics if self.can_give(metric.score)],
            pictures=self.data.picture,
            class_of={word: info.classes[kind] for word, kind in pairs if kind >= 0}.get,
            only_answered=True,
            final=self.final,
        )
        self._variants = self._protocols()
        options = {start: pointing for start, (pointing, _) in self._variants.items()}
        self._given = NetworkAnswers(
            self._evaluator,
            self.module.predictor,
            info,
            options | ({} if self.final else {_DRAWN: self.module.best_protocol.pointing}),
            getattr(self.data, "evidence", None) if info.has_boxes else None,
            with_baselines=self.final or not self._baselines,
        )
        if "phrases" in self._evaluator.measures:
            self._given.expect_phrases()
        self._next_trim = _IMAGES_BETWEEN_TRIMS
        self._likelihood, self._alignments = WordAverages().to(self.device), list[str]()

    def _measures(self, truth: GroundTruth) -> set[Measure]:
        measures: set[Measure] = {"captions"}
        if self.can_give(built_in.ANY_GROUNDING):
            measures |= {"f1", "box_acc"}
        callbacks: Any = self.trainer.callbacks  # type: ignore[attr-defined]
        monitored = any("/phrase/" in str(getattr(c, "monitor", "")) for c in callbacks)
        if (self.final or monitored) and self.data.info.has_boxes and hasattr(self.data, "phrases"):
            if truth.phrases is None:
                self.note(
                    "No phrase scores: the corpus is of version 1. Prepare it again for them."
                )
            elif any(truth.phrases[image] for image in truth.references):
                measures.add("phrases")
        return measures

    def _protocols(self) -> dict[str, tuple[PointingOptions, float]]:
        """The pointing options and the bonus for rare classes, by the start of the scores' names:
        the run's own, the papers', and those that were asked for."""
        offered = {name: (options, 0.0) for name, options in VARIANTS.items()}
        offered["favoured"] = VARIANTS["refined"], STANDARD_BONUS
        names = ("plain", *self.extra_scores) if self.final else ()
        configured = self.module.pointing, self.module.rare_bonus
        return {"": configured} | {f"{name}/": offered[name] for name in offered if name in names}

    def add(self, outputs: Mapping[str, Any], batch: Batch) -> None:
        module, evaluator = self.module, self._evaluator
        as_in_the_step = self.trainer.precision_plugin.forward_context  # which made `images`
        captions: dict[float, CaptionBatch] = {module.rare_bonus: outputs["captions"]}
        sentences = {self._variants[""]: [decoded.sentence for decoded in outputs["predictions"]]}
        for start, (pointing, bonus) in self._variants.items():
            if bonus not in captions:
                with as_in_the_step():
                    captions[bonus] = module.caption(outputs["images"], batch.regions, bonus)
            if (pointing, bonus) not in sentences:
                scored = captions[bonus].scored_sentences(Protocol(pointing), batch.ids)
                sentences[pointing, bonus] = scored
            for sentence in sentences[pointing, bonus]:
                evaluator.update(sentence, start)
        self._given.update(batch, outputs["given"])
        self._alignments = [*outputs["given"].alignments]
        if self.final and self.data.info.has_boxes:
            with as_in_the_step():
                drawn = [*outputs["captions"].sentences(module.best_protocol)]
            for image, (sentence,) in zip(batch.ids, drawn, strict=True):
                evaluator.update_best(replace(sentence, image=image))
        real = batch.sentences.mask
        nll = -outputs["log_likelihood"].masked_fill(~real, 0).sum((1, 2))
        self._likelihood.update(batch.ids, real.sum((1, 2)).tolist(), {"nll": nll.tolist()})
        # The answers lie between the batches' freed tensors, whose holes would outgrow them.
        if len(evaluator.answers.images) >= self._next_trim:
            self._next_trim += _IMAGES_BETWEEN_TRIMS
            return_freed_memory()

    def finish(self) -> Mapping[str, float]:
        evaluator, scores = self._evaluator, dict[str, float]()
        evaluator.answers, *others = from_every_process(evaluator.answers)
        means = self._likelihood.compute()
        with waiting_for_each_other():
            if self.trainer.is_global_zero:
                for answers in others:
                    evaluator.answers.include(answers)
                scores = self._scores(evaluator)
        scores = self.trainer.strategy.broadcast(scores)
        del self._evaluator, self._given
        if self.final:
            self._truths.clear()  # their n-grams would stay beside the next split's
        else:
            scores = self._of_a_fit(scores)
        return scores | ({"perplexity": float(means["nll"].exp())} if means else {})

    def _scores(self, evaluator: Evaluator) -> dict[str, float]:
        if self.folder:  # before any Java runs
            alignments = {name: f"box_acc/{name}" for name in self._alignments}
            write_submissions(evaluator, self.folder, self.split, alignments)
        result = evaluator.compute(self.split)
        if self.final:
            self.details[self.split] = result.details(self.split)
        for line in result.notes:
            self.note(line)
            if not self.final and line not in self._warned:
                self._warned.add(line)
                log.warning(line)
        return {name.partition("/")[2]: value for name, value in result.scores.items()}

    def _of_a_fit(self, scores: dict[str, float]) -> dict[str, float]:
        """Chooses the alignment that users are shown, and repeats the baselines' scores."""
        start, given = f"{_DRAWN}box_acc/", self.network.given_alignment
        names = (key.removeprefix(start) for key in scores if key.startswith(start))
        if alignments := [name for name in names if name not in built_in.BASELINES]:
            self.module.best_alignment = max(
                alignments, key=lambda n: (scores[start + n], n == given)
            )
        scores = {name: value for name, value in scores.items() if not name.startswith(_DRAWN)}
        if not self._baselines and not self.trainer.sanity_checking:
            baselines = (f"box_acc/{name}" for name in built_in.BASELINES)
            self._baselines = {name: scores[name] for name in baselines if name in scores}
        return scores | self._baselines
