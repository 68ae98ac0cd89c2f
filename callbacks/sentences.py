"""Keeps every image's generated caption with its boxes, for a report's explorer."""

from collections.abc import Iterator, Mapping
from typing import Any

from groundtell.callbacks.evaluation import Evaluation
from groundtell.data.batch import Batch
from groundtell.decoding.prediction import Answers
from groundtell.metrics.processes import Records
from groundtell.reports.sentences import BoxedText, CaptionedImage, sentences_file, write_sentences
from groundtell.settings import Decides


class SentenceRecorder(Evaluation):
    """The boxes are those that F1 scores: of the words that name a class."""

    decides = Decides.NOTHING

    def start(self) -> None:
        if self.final:
            self._batches = Records[list[CaptionedImage]]("the captions' boxes")
            info = self.data.info
            self._is_boxed = [own and info.has_boxes for own in info.groundable_words()]

    def add(self, outputs: Mapping[str, Any], batch: Batch) -> None:
        if not self.final:
            return
        said: Answers = outputs["answers"]
        pointed = self.grounder.point_generated(self.pointing, said, batch.regions)
        boxes, images = pointed.boxes[:, 0].cpu().double().round(decimals=1).tolist(), []
        for image, own in zip(outputs["predictions"], boxes, strict=True):
            words = self.data.info.vocabulary.decode(image.words)
            places = [t for t, word in enumerate(image.words) if self._is_boxed[word]]
            boxed = [BoxedText(words[t], [own[t]]) for t in places]
            images.append(CaptionedImage(image.image, image.size, [], " ".join(words), boxed))
        self._batches.append(images)

    def finish(self) -> Mapping[str, float]:
        if self.final:
            gathered = Records[CaptionedImage]("the captions' boxes")
            for image in self._with_references():  # every process takes part in this
                gathered.append(image)
            if self.folder:
                write_sentences(sentences_file(self.folder, self.split), gathered)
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
