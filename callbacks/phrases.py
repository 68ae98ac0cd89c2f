"""Scores where the model points for whole phrases, and records the kind of each miss."""

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from groundtell.callbacks.evaluation import Evaluation
from groundtell.data.batch import Batch, Regions
from groundtell.data.ids import json_id
from groundtell.data.info import Phrase, Reference
from groundtell.decoding.pointing import VARIANTS, PointingOptions
from groundtell.decoding.prediction import Answers
from groundtell.metrics import built_in
from groundtell.metrics.boxes.baselines import ORACLE, TrainingFreeBaselines
from groundtell.metrics.boxes.misses import Judge, JudgedImage, judged_file
from groundtell.metrics.phrases import DEPTHS, FIRST_MERGED, Flags, TruePhrases
from groundtell.metrics.processes import Records
from groundtell.metrics.ratios import Ratios
from groundtell.networks.evidence import likeliest_by
from groundtell.storage.streamed import stream_json, write_records
from groundtell.text.lemmas import ClassMatcher
from groundtell.text.words import word_at

_Answered = tuple[JudgedImage, NDArray[Any]]  # with its phrases' ranked boxes


class _Done(NamedTuple):
    ids: list[str]
    counts: dict[str, NDArray[Any]]
    images: list[_Answered]


class PhraseEvaluation(Evaluation):
    """A phrase points where its last word does, with the detector's answer for all of it. During
    training, phrases are scored only if a callback monitors them."""

    describes = built_in.PHRASES

    def start(self) -> None:
        callbacks: Any = self.trainer.callbacks  # type: ignore[attr-defined]
        monitored = any("/phrase/" in str(getattr(c, "monitor", "")) for c in callbacks)
        info, self._phrases = self.scoring_info, None
        if not ((self.final or monitored) and info.has_boxes and hasattr(self.data, "phrases")):
            return
        if (phrases := self.data.phrases()) is None:
            self.note("No phrase scores: the corpus is of version 1. Prepare it again for them.")
        self._phrases, self._done = phrases, Records[_Done]("the phrases' results")
        self._judge, self._baselines = Judge(info.classes), TrainingFreeBaselines(info)
        self._match, self._evidence = ClassMatcher(info.classes), self.baseline_evidence()
        if phrases is not None and (detector := self.grounder.detector):
            references = self.data.references(self.split).items()
            detector.expect(_text(p, own[p.caption]) for i, own in references for p in phrases[i])

    def add(self, outputs: Mapping[str, Any], batch: Batch) -> None:
        if self._phrases is None:
            return
        if not (truth := TruePhrases([self._phrases[image] for image in batch.ids])).phrases:
            return
        captions = [self.data.references(self.split)[image] for image in batch.ids]
        places, kinds = self._heads(truth, captions, batch)
        pairs = zip(truth.phrases, truth.image, strict=True)
        texts = [_text(phrase, captions[b][phrase.caption]) for phrase, b in pairs]
        pointers = self._pointers(outputs["answers"], batch, places, texts)
        baselines = self._baseline_hits(truth, batch.regions, kinds)

        counts, images = dict[str, NDArray[Any]](), list[_Answered]()
        options = {"": self.pointing} | {
            f"{name}/": VARIANTS[name] for name in ("plain", "refined")
        }
        for start, own in options.items():
            ranked = {end: point(own) for end, point in pointers.items()}
            by_model = {end: truth.hits(boxes) for end, boxes in ranked.items()}
            for end, hits in (by_model | baselines).items():
                found = truth.counts(hits, by_type=not (start or end))
                counts |= {start + name + end: values for name, values in found.items()}
            if self.final and not start:
                reachable = baselines[f"/{ORACLE}"][FIRST_MERGED]
                judged = self._judge(truth, captions, ranked[""][:, 0], reachable)
                for b, (width, height) in enumerate(batch.regions.sizes.int().tolist()):
                    texts = [caption.text for caption in captions[b]]
                    image = JudgedImage(batch.ids[b], (width, height), texts, judged[b])
                    images.append((image, ranked[""][truth.image == b]))
        self._done.append(_Done(batch.ids, counts, images))

    def _heads(
        self, truth: TruePhrases, captions: list[list[Reference]], batch: Batch
    ) -> tuple[tuple[torch.Tensor, ...], NDArray[Any]]:
        """Where each phrase's last word stands in the batch, and its class."""
        places, kinds, last = [], [], batch.sentences.words.shape[2] - 1
        for phrase, b in zip(truth.phrases, truth.image, strict=True):
            caption = captions[b][phrase.caption]
            head = phrase.head(caption.tokens)
            word = word_at(caption.text, head, self.data.info.tokenizer)
            places.append((b, phrase.caption, min(word, last)))
            kinds.append(self._match(caption.tokens[head]))
        return torch.tensor(places).to(self.device).unbind(1), np.array(kinds)

    def _pointers(
        self, answers: Answers, batch: Batch, places: tuple[torch.Tensor, ...], texts: list[str]
    ) -> dict[str, Callable[[PointingOptions], NDArray[Any]]]:
        """From options to the ranked boxes [n, k, 4] of the model and of the training-free rule.
        Each phrase becomes an image of its own, with one word."""
        names = "features", "logit_terms", "boxes", "scores", "mask"
        regions = batch.regions._replace(**{n: getattr(batch.regions, n)[places[0]] for n in names})
        words, name = batch.sentences.words[places][:, None, None], self.network.given_alignment
        logits = {"": answers.given.alignments[name][places][:, None, None]}
        asked = {(n, 0, 0): text for n, text in enumerate(texts)}
        detected = self.grounder.detect(regions, words, [], asked)
        if detected and answers.detected_given:
            change = detected.evidence - answers.detected_given.evidence[places][:, None, None]
            logits[""] = logits[""] + self.network.logit_weights().get(name, 0) * change
            logits["/evidence"] = likeliest_by(detected.evidence, regions.mask)
        elif self._evidence:
            rule = self._evidence.alignment(batch.regions, batch.sentences.words)
            logits["/evidence"] = rule[places][:, None, None]

        def ranked(end: str, options: PointingOptions) -> NDArray[Any]:
            holds_logit = detected is not None if end else self.grounder.holds_logit(name)
            where = logits[end], regions, words, detected, holds_logit
            pointed = self.grounder.point(options, *where)
            return pointed.ranked(regions, max(DEPTHS))[0][:, 0, 0].cpu().numpy()

        return {end: partial(ranked, end) for end in logits}

    def _baseline_hits(
        self, truth: TruePhrases, regions: Regions, kinds: NDArray[Any]
    ) -> dict[str, dict[str, Flags]]:
        real = regions.mask[..., None]
        boxes = regions.boxes.float().where(real, torch.nan).cpu().numpy()[truth.image]
        found = {f"/{ORACLE}": truth.best_hits(boxes)}
        for name, scores in self._baselines.region_scores(regions, truth.image, kinds).items():
            order = np.argsort(-scores, kind="stable")[..., None]
            found[f"/{name}"] = truth.hits(np.take_along_axis(boxes, order, 1))
        return found

    def finish(self) -> Mapping[str, float]:
        if self._phrases is None:
            return {}
        ratios, seen = Ratios([*self.data.references(self.split)]), set[str]()
        answered, first_pixel = (
            Records[_Answered]("the phrases' boxes"),
            getattr(self._phrases, "first_pixel", 0),
        )
        for done in self._done.of_every_process():
            ratios.set(done.ids, done.counts)
            for image, ranked in done.images if self.folder else ():
                if image.image not in seen:
                    seen.add(image.image)
                    answered.append((image, ranked.astype(np.float64) + first_pixel))
        if seen and self.folder:
            ratios.write(self.folder, self.split)
            write_records(judged_file(self.folder, self.split), (image for image, _ in answered))
            entries = (entry for pair in answered for entry in _as_mdetr(*pair))
            stream_json(self.folder / f"phrases_{self.split}.json", entries)
        self._phrases = None
        del self._done
        return ratios.scores()


def _text(phrase: Phrase, caption: Reference) -> str:
    tokens = caption.tokens
    return " ".join(tokens[phrase.start : phrase.head(tokens) + 1]).lower()


def _as_mdetr(image: JudgedImage, ranked: NDArray[Any]) -> Iterator[dict[str, Any]]:
    pairs = zip(image.phrases, ranked, strict=True)
    for caption, own in groupby(pairs, lambda pair: pair[0].phrase.caption):
        boxes = [each[~np.isnan(each[:, 0])].tolist() for _, each in own]
        yield {"image_id": json_id(image.image), "sentence_id": caption, "boxes": boxes}
