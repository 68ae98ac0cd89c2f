"""Keeps every image's generated caption with its boxes, for a report's explorer."""

from collections.abc import Iterator, Mapping
from typing import Any

import torch

from groundtell.callbacks.evaluation import Evaluation
from groundtell.data.batch import Batch
from groundtell.decoding.prediction import Answers
from groundtell.decoding.showing import Showing, best_options
from groundtell.metrics.processes import Records
from groundtell.reports.sentences import BoxedText, CaptionedImage, sentences_file
from groundtell.settings import Decides
from groundtell.storage.streamed import write_records


def best_shown(evaluation: Evaluation, outputs: Mapping[str, Any], batch: Batch) -> Showing:
    """A step's generated captions, with the best boxes that the model has. During a fit the
    detector is asked for single words, which needs no text encoder."""
    said: Answers = outputs["answers"]
    network, info, regions = evaluation.network, evaluation.data.info, batch.regions
    texts = [[info.vocabulary.decode(words)] for words in said.captions if evaluation.final]
    options = best_options(evaluation.pointing, info)
    with torch.no_grad(), evaluation.trainer.precision_plugin.forward_context():  # as in the step
        images = outputs["images"] if "images" in outputs else network.encode(regions)
        best = evaluation.grounder(options, images, regions, said.sentences, texts)
    return Showing(info, regions, best, network.given_alignment)


class SentenceRecorder(Evaluation):
    """It boxes the noun phrases, as task=caption does."""

    decides = Decides.NOTHING

    def start(self) -> None:
        if self.final:
            self._batches = Records[list[CaptionedImage]]("the captions' boxes")

    def add(self, outputs: Mapping[str, Any], batch: Batch) -> None:
        if not self.final:
            return
        showing, images = best_shown(self, outputs, batch), []
        for b, (image, words) in enumerate(
            zip(batch.ids, outputs["answers"].captions, strict=True)
        ):
            said = showing.sentence((b, 0), self.data.info.vocabulary.decode(words))
            boxed = [BoxedText(phrase.phrase, phrase.instances) for phrase in said.phrases]
            images.append(CaptionedImage(image, said.size, [], said.text, boxed))
        self._batches.append(images)

    def finish(self) -> Mapping[str, float]:
        if self.final:
            gathered = Records[CaptionedImage]("the captions' boxes")
            for image in self._with_references():  # every process takes part in this
                gathered.append(image)
            if self.folder:
                write_records(sentences_file(self.folder, self.split), gathered)
            del self._batches
        return {}

    def _with_references(self) -> Iterator[CaptionedImage]:
        """Each image once."""
        own, seen = self.data.references(self.split), set[str]()
        others: Mapping[str, list[str]] = {}
        if hasattr(self.data, "scoring_references"):
            others = self.data.scoring_references(self.split)
        for images in self._batches.of_every_process():
            for image in (image for image in images if image.image not in seen):
                seen.add(image.image)
                texts = others.get(image.image) or [c.text for c in own[image.image]]
                yield image._replace(references=texts)
