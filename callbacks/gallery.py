"""Collects grounded captions for the reports and for W&B."""

from collections.abc import Mapping
from typing import Any

import torch

from groundtell.callbacks.evaluation import Evaluation
from groundtell.callbacks.sentences import best_shown
from groundtell.data.batch import Batch
from groundtell.data.pictures import picture_if_readable
from groundtell.decoding.grounded import GroundedSentence, GroundedWord
from groundtell.decoding.prediction import Answers
from groundtell.decoding.showing import Showing, gallery_words
from groundtell.metrics.base import PerImageRecords
from groundtell.reports.page import Example, picture_url
from groundtell.settings import Decides, Whole
from groundtell.storage.files import write_json
from groundtell.text import split_words

_REGIONS_PER_WORD = 5


class Gallery(Evaluation):
    """Keeps the first images of the last evaluated split, those with a picture first.

    Its own captions have the best boxes that the model has, and a reference has each alignment's.

    Args:
        images: How many images it keeps.
        curves: Whether the run's page also shows its learning curves.
    """

    decides = Decides.NOTHING

    def __init__(self, images: Whole = 12, curves: bool = True) -> None:
        super().__init__()
        self.images, self.curves = images, curves
        self.examples: list[Example] = []

    def start(self) -> None:
        ids = self.data.references(self.split) if self.final and self.images else ()
        self._wanted = sorted(ids, key=lambda image: not self.data.has_picture(image))
        del self._wanted[self.images :]
        self._records = PerImageRecords().to(self.device)

    def add(self, outputs: Mapping[str, Any], batch: Batch) -> None:
        if not (places := [b for b, image in enumerate(batch.ids) if image in self._wanted]):
            return
        answers: Answers = outputs["answers"]
        info, own, regions = self.data.info, self.network.given_alignment, batch.regions
        texts = [[info.vocabulary.decode(words)] for words in answers.captions]
        generated, given = best_shown(self, outputs, batch), {}
        for name, alignment in answers.given.alignments.items():
            asked = batch.sentences.words, answers.detected_given, self.grounder.holds_logit(name)
            pointed = self.grounder.point(self.pointing, alignment, regions, *asked)
            given[name] = Showing(info, regions, pointed, name)
        for b in places:
            image = outputs["predictions"][b]
            text = next((r.text for r in self.data.references(self.split)[image.image]), "")
            words = split_words(text, info.tokenizer)
            aligned = len(words) + 1 == batch.sentences.mask[b, 0].sum()
            record = {
                "size": image.size,
                "boxes": image.boxes.tolist() if info.has_boxes else [],
                "reference": text,
                "own": {"generated": own, "given": own},
                "generated": _words(generated, b, texts[b][0]),
                "given": {n: _words(s, b, words, text) for n, s in given.items() if aligned},
            }
            self._records.update([image.image], [record])

    def finish(self) -> Mapping[str, float]:
        records = self._records.gathered() if self._wanted else {}
        if not (self.folder and records):
            return {}
        self.examples, entries = [], []
        for image in (image for image in self._wanted if image in records):
            picture = picture_if_readable(self.data.picture(image))
            self.examples.append(self._example(image, records[image], picture))
            entries.append({"image": image, "picture": picture and picture_url(picture)})
            entries[-1] |= records[image]
        write_json(self.folder / "details" / f"gallery_{self.split}.json", entries)
        return {}

    def _example(self, image: str, record: dict[str, Any], picture: Any) -> Example:
        def sentence(words: list[dict[str, Any]], alignment: str) -> GroundedSentence:
            known = self.data.info.vocabulary
            grounded = [
                GroundedWord(
                    w["word"], w["box"], w["probability"], w["groundable"], w["word"] in known
                )
                for w in words
            ]
            return GroundedSentence(grounded, alignment, tuple(record["size"]), picture)

        own = record["own"]["generated"]
        given = [
            sentence(words, name)
            for name, words in record["given"].items()
            if name != "prior" or self.network.generated_alignment != "attention"
        ]
        return Example(f"{self.split} image {image}", sentence(record["generated"], own), given)


def _words(
    showing: Showing, b: int, words: list[str], text: str | None = None
) -> list[dict[str, Any]]:
    """With the weights of each word's likeliest regions."""
    p = showing.pointed.probabilities[b, 0, : len(words)].cpu()
    top = p.topk(min(_REGIONS_PER_WORD, p.shape[1]))
    return [
        word
        | {
            "regions": top.indices[t][top.values[t] > 0].tolist(),
            "weights": torch.round(top.values[t].double(), decimals=3).tolist(),
        }
        for t, word in enumerate(gallery_words(showing.sentence((b, 0), words, text)))
    ]
