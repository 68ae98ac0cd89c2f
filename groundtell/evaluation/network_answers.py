"""Feeds an evaluator a network's boxes for the references, beside the training-free baselines'.

They stay batched arrays: a split has a box for every annotated word under every alignment,
baseline and set of pointing options.
"""

import copy
from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from groundtell.data.batch import Batch, Regions
from groundtell.data.info import CorpusInfo, Phrase, Reference
from groundtell.decoding.detector import Detected
from groundtell.decoding.pointing import VARIANTS, PointingOptions
from groundtell.decoding.predictor import Aligned, Predictor
from groundtell.evaluation.evaluator import Evaluator
from groundtell.metrics.boxes.annotated import BatchWords, Boxes
from groundtell.metrics.boxes.baselines import ORACLE, TrainingFreeBaselines
from groundtell.metrics.phrases import DEPTHS, FIRST_MERGED, Flags, TruePhrases
from groundtell.networks.evidence import WordEvidence, likeliest_by
from groundtell.text.lemmas import ClassMatcher
from groundtell.text.words import word_at

EVIDENCE = "evidence"  # the detector, asked directly
_WITH_EVERY_ALIGNMENT = (VARIANTS["plain"], VARIANTS["refined"])
_WITH_PHRASES = ("", "plain/", "refined/")


class NetworkAnswers:
    """Points for a batch's annotated words and phrases.

    Args:
        info: With every class that is scored.
        options: The sets of pointing options, by the start of their scores' names.
        evidence: The corpus's word evidence. It is the baseline's, which is then the same for
            every model; failing that, the network's is.
        with_baselines: They never change, so a fit needs them once.
    """

    def __init__(
        self,
        evaluator: Evaluator,
        predictor: Predictor,
        info: CorpusInfo,
        options: Mapping[str, PointingOptions],
        evidence: WordEvidence | None,
        with_baselines: bool = True,
    ) -> None:
        self.evaluator, self.predictor, self.options = evaluator, predictor, options
        self.network, self.truth = predictor.network, evaluator.truth
        self.with_baselines, self._baselines = with_baselines, TrainingFreeBaselines(info)
        self._match = cache(ClassMatcher(info.classes))
        offered = filter(None, [evidence, *self.network.evidence_parts()])
        known = next((part for part in offered if part.known.any()), None)
        self._evidence = known and copy.deepcopy(known).to(self.network.embedding.weight.device)

    def expect_phrases(self) -> None:
        """Has the text encoder read all of the split's annotated phrases at once."""
        if (detector := self.predictor.detector) and (phrases := self.truth.phrases) is not None:
            references = self.truth.references.items()
            detector.expect(
                _text(p, texts[p.caption]) for i, texts in references for p in phrases[i]
            )

    def update(self, batch: Batch, given: Aligned) -> None:
        if "box_acc" in self.evaluator.measures:
            words = self.truth.words.of(batch.ids)
            by_options = self._word_boxes(batch, given, words)
            for start, options in self.options.items():
                boxes = by_options[options]
                names = {"box_acc": self.network.given_alignment}
                for score, name in (names | {f"box_acc/{name}": name for name in boxes}).items():
                    self.evaluator.update_words(start + score, words.rows, boxes[name])
        if "phrases" in self.evaluator.measures and (phrases := self.truth.phrases) is not None:
            self._update_phrases(batch, given, TruePhrases([phrases[i] for i in batch.ids]))

    def _word_boxes(
        self, batch: Batch, given: Aligned, words: BatchWords
    ) -> dict[PointingOptions, dict[str, Boxes]]:
        """The annotated words' boxes, by options and by alignment or baseline."""
        regions, alignments, untrained = batch.regions, dict(given.alignments), dict[str, Boxes]()
        is_logit = False  # whether the baseline's evidence is the detector's logit
        if self.with_baselines:
            untrained = self._baselines.boxes(regions, words)
            if given.detected:
                alignments[EVIDENCE] = likeliest_by(given.detected.evidence, regions.mask)
                is_logit = True
            elif self._evidence:
                alignments[EVIDENCE] = self._evidence.alignment(regions, given.words)
                is_logit = bool(self._evidence.has_logits)
            if "label_match" in untrained:
                alignments["label_match"] = self._baselines.label_logits(batch, words)
        packed = Aligned(
            regions,
            words.packed(given.words)[:, None],
            {name: words.packed(values).float()[:, None] for name, values in alignments.items()},
            given.detected and Detected(*(words.packed(part)[:, None] for part in given.detected)),
        )
        by_options = {}
        for options in dict.fromkeys(self.options.values()):
            has_all = options in (self.options[""], *_WITH_EVERY_ALIGNMENT)
            due = set(alignments) if has_all else {self.network.given_alignment, EVIDENCE}
            if options == VARIANTS["plain"]:  # where a baseline breaks its own ties
                due -= untrained.keys()
            boxes = {}
            for name in (name for name in alignments if name in due):
                # label_match stands for the labels alone, and so does without the detector.
                aligned = packed._replace(detected=None) if name == "label_match" else packed
                pointed = self.predictor.point(
                    aligned, name, options, is_logit and name == EVIDENCE
                )
                boxes[name] = pointed.boxes.cpu().numpy()[words.image, 0, words.slot]
            by_options[options] = (untrained if has_all else {}) | boxes
        return by_options

    def _update_phrases(self, batch: Batch, given: Aligned, truth: TruePhrases) -> None:
        """Points for phrases: each as its last word, with the detector's answer for all of it."""
        if not truth.phrases:
            return
        images = zip(batch.ids, truth.images, strict=True)
        pairs = [(p, self.truth.references[i][p.caption]) for i, phrases in images for p in phrases]
        aligned, pointer = self._aligned_phrases(given, truth, pairs), self.network.given_alignment
        kinds = np.array([self._match(r.tokens[p.head(r.tokens)]) for p, r in pairs])
        baselines = self._baseline_hits(truth, batch.regions, kinds)
        untrained = {end: truth.counts(hits) for end, hits in baselines.items()}

        @cache
        def ranked(name: str, options: PointingOptions) -> NDArray[Any]:
            is_logit = name == EVIDENCE and aligned.detected is not None
            pointed = self.predictor.point(aligned, name, options, is_logit)
            return pointed.ranked(aligned.regions, max(DEPTHS))[0][:, 0, 0].cpu().numpy()

        @cache
        def counted(name: str, options: PointingOptions) -> dict[str, NDArray[Any]]:
            return truth.counts(truth.hits(ranked(name, options)))

        counts = dict[str, NDArray[Any]]()
        for start in (start for start in self.options if start in _WITH_PHRASES):
            names = (
                {"": pointer} if start else {}
            )  # the evaluator counts the run's options, by type too
            names |= {f"/{EVIDENCE}": EVIDENCE} if EVIDENCE in aligned.alignments else {}
            by_end = {end: counted(name, self.options[start]) for end, name in names.items()}
            for end, table in (by_end | untrained).items():
                counts |= {start + score + end: values for score, values in table.items()}
        self.evaluator.update_counts(batch.ids, counts)
        boxes, reachable = ranked(pointer, self.options[""]), baselines[f"/{ORACLE}"][FIRST_MERGED]
        for b, image in enumerate(batch.ids):
            rows = truth.image == b
            self.evaluator.update_phrases(image, boxes[rows], reachable[rows])

    def _aligned_phrases(
        self, given: Aligned, truth: TruePhrases, pairs: Sequence[tuple[Phrase, Reference]]
    ) -> Aligned:
        """Each phrase as an image of its own, with one word."""
        tokenizer, last = self.predictor.info.tokenizer, given.words.shape[2] - 1
        heads = [min(word_at(r.text, p.head(r.tokens), tokenizer), last) for p, r in pairs]
        columns: Iterable[Any] = truth.image, [phrase.caption for phrase, _ in pairs], heads
        places = tuple(torch.as_tensor(column).to(given.words.device) for column in columns)
        parts = "features", "logit_terms", "boxes", "scores", "mask"
        regions = given.regions._replace(**{n: getattr(given.regions, n)[places[0]] for n in parts})
        words, name = given.words[places][:, None, None], self.network.given_alignment
        logits = {name: given.alignments[name][places][:, None, None]}
        texts = {(n, 0, 0): _text(*pair) for n, pair in enumerate(pairs)}
        detected = self.predictor.detect(regions, words, [], texts)
        if detected and given.detected:
            change = detected.evidence - given.detected.evidence[places][:, None, None]
            logits[name] = logits[name] + self.network.logit_weights().get(name, 0) * change
            logits[EVIDENCE] = likeliest_by(detected.evidence, regions.mask)
        elif self._evidence:
            by_word = self._evidence.alignment(given.regions, given.words)
            logits[EVIDENCE] = by_word[places][:, None, None]
        return Aligned(regions, words, logits, detected)

    def _baseline_hits(
        self, truth: TruePhrases, regions: Regions, kinds: NDArray[Any]
    ) -> dict[str, dict[str, Flags]]:
        """Which phrases each baseline and the oracle hit, by the end of their scores' names."""
        real = regions.mask[..., None]
        boxes = regions.boxes.float().where(real, torch.nan).cpu().numpy()[truth.image]
        hits = {f"/{ORACLE}": truth.best_hits(boxes)}
        for name, scores in self._baselines.region_scores(regions, truth.image, kinds).items():
            order = np.argsort(-scores, kind="stable")[:, : max(DEPTHS), None]
            hits[f"/{name}"] = truth.hits(np.take_along_axis(boxes, order, 1))
        return hits


def _text(phrase: Phrase, reference: Reference) -> str:
    tokens = reference.tokens
    return " ".join(tokens[phrase.start : phrase.head(tokens) + 1]).lower()
