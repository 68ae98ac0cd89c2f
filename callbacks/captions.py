"""Scores the generated captions."""

import logging
from collections.abc import Mapping
from typing import Any

from groundtell.acceleration.trimming import return_freed_memory
from groundtell.callbacks.evaluation import Evaluation
from groundtell.data.batch import Batch
from groundtell.data.ids import json_id
from groundtell.decoding.rarity import BONUSES
from groundtell.metrics import built_in
from groundtell.metrics.base import PerImageRecords, percent
from groundtell.metrics.captions import ReferenceSet, WordAverages
from groundtell.metrics.processes import waiting_for_each_other
from groundtell.metrics.text.suite import CaptionSuite, Scorer
from groundtell.settings import Incidental
from groundtell.storage.files import write_json
from groundtell.storage.streamed import OnDemand, stream_json

log = logging.getLogger(__name__)


class CaptionEvaluation(Evaluation):
    describes = built_in.CAPTIONS

    def __init__(
        self,
        scorer: Incidental[Scorer] = "groundtell",
        scoring: Incidental[Mapping[str, Any] | None] = None,
    ) -> None:
        super().__init__()
        self.suite = CaptionSuite(scorer, **(scoring or {}))
        self._references: dict[str, ReferenceSet] = {}
        self._warned: set[str] = set()

    def start(self) -> None:
        if self.split not in self._references:
            references = self.data.references(self.split).items()
            texts = getattr(self.data, "scoring_references", lambda _: {})(self.split) or {
                image: [c.text for c in captions] for image, captions in references if captions
            }
            self._references[self.split] = ReferenceSet(texts)
        self._bonuses = BONUSES if self.final else {}
        self._captions = PerImageRecords().to(self.device)  # its own first, then under each bonus
        self._likelihood = WordAverages().to(self.device)

    def add(self, outputs: Mapping[str, Any], batch: Batch) -> None:
        images, decode = outputs["predictions"], self.data.info.vocabulary.decode
        others = [outputs["under"](bonus).captions for bonus in self._bonuses.values()]
        written = zip([image.words for image in images], *others, strict=True)
        self._captions.update(batch.ids, [[" ".join(decode(w)) for w in own] for own in written])
        sums = {"nll": [image.nll for image in images]}
        self._likelihood.update(batch.ids, [image.word_count for image in images], sums)

    def finish(self) -> Mapping[str, float]:
        scores = self._finish(self._references[self.split])
        if self.final:  # its n-grams would stay beside the next callback's work
            del self._references[self.split]
            return_freed_memory()
        return scores

    def _finish(self, references: ReferenceSet) -> Mapping[str, float]:
        gathered = self._captions.gathered()
        self._captions.reset()
        written = {i: gathered[i] for i in self.data.references(self.split) if i in gathered}
        if self.folder:  # before any Java runs
            entries = ({"image_id": json_id(i), "caption": own[0]} for i, own in written.items())
            stream_json(self.folder / f"captions_{self.split}.json", entries)
        scored = {image: own for image, own in written.items() if image in references.captions}
        if unscored := len(written) - len(scored):
            self.note(f"{unscored} {self.split} images have no reference: captioned, not scored.")
        if not scored:
            return {}
        perplexity = float(self._likelihood.compute()["nll"].exp())
        with waiting_for_each_other():
            first = self.trainer.is_global_zero
            scores = self._scores(references.subset(scored), scored) if first else {}
        return {**self.trainer.strategy.broadcast(scores), "perplexity": perplexity}

    def _scores(self, references: ReferenceSet, written: dict[str, list[str]]) -> dict[str, float]:
        own, *others = (list(column) for column in zip(*written.values(), strict=True))
        if self.final:  # the n-grams that follow are the evaluation's peak
            return_freed_memory()
        predicted, picture = dict(zip(written, own, strict=True)), self.data.picture
        results = self.suite.score(references, predicted, self.final, picture)
        for start, captions in zip(self._bonuses, others, strict=True):
            overall, per_image = references.score(captions)
            results.overall[f"{start}cider"] = overall["cider"]
            results.per_image[f"{start}cider"] = dict(zip(written, per_image["cider"], strict=True))
        if self.final and len(written) == 1:  # it would be 0, whatever the caption
            self.note(f"No CIDEr: the {self.split} split has one image, and it needs two.")
            for name in [name for name in results.overall if name.endswith("cider")]:
                del results.overall[name], results.per_image[name]
        for line in results.missing:
            if self.final:
                self.note(line)
            elif line not in self._warned:
                self._warned.add(line)
                log.warning(line)
        if self.folder:
            table = OnDemand(results.per_image, lambda name: percent(results.per_image[name]))
            stream_json(self.folder / "details" / f"per_image_{self.split}.json", table)
            counts = dict(zip(written, references.bleu_counts(own), strict=True))
            write_json(self.folder / "details" / f"bleu_counts_{self.split}.json", counts)
        return percent(results.overall)
