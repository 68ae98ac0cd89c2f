"""Collects grounded captions for the report."""

from collections.abc import Mapping
from typing import Any

from groundtell.batch import Batch
from groundtell.callbacks.evaluation import Evaluation
from groundtell.grounded import GroundedSentence
from groundtell.pictures import picture_if_readable
from groundtell.prediction import Prediction
from groundtell.reports.page import Example
from groundtell.text import split_words


class Gallery(Evaluation):
    """Keeps the first images of the last evaluated split, those with a picture first."""

    def __init__(self, images: int = 12) -> None:
        super().__init__()
        self.images = images
        self.examples: list[Example] = []

    def start(self) -> None:
        self._kept: list[Prediction] = []

    def add(self, outputs: Mapping[str, Any], batch: Batch) -> None:
        if self.folder:
            self._kept += outputs["predictions"]
            self._kept.sort(key=lambda image: not self.data.has_picture(image.image))
            del self._kept[self.images :]

    def finish(self) -> Mapping[str, float]:
        if self._kept:
            self.examples = [self._example(image) for image in self._kept]
        return {}

    def _example(self, image: Prediction) -> Example:
        info, picture = self.data.info, picture_if_readable(self.data.picture(image.image))
        where = (image.boxes, image.size, info, picture)
        own = self.network.generated_alignment
        generated = GroundedSentence.of(
            info.vocabulary.decode(image.words), image.generated, own, *where
        )
        words = split_words(self.data.references(self.split)[image.image][0].text, info.tokenizer)
        given = [
            GroundedSentence.of(words, pointings[0], name, *where)
            for name, pointings in image.given.items()
            if len(pointings[0].regions) == len(words) and (name != "prior" or own != "attention")
        ]
        return Example(f"{self.split} image {image.image}", generated, given)
