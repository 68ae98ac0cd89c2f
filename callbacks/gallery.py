"""Collects a few grounded captions for the reports and for W&B."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from groundtell.callbacks.evaluation import Evaluation
from groundtell.data.batch import Batch
from groundtell.data.pictures import picture_if_readable
from groundtell.data.sentence import GroundedSentence
from groundtell.decoding.drawn_boxes import DrawnBoxes
from groundtell.decoding.predictor import Protocol
from groundtell.evaluation.gallery import gallery_entry
from groundtell.metrics.processes import from_every_process
from groundtell.settings import Decides, Whole
from groundtell.text import split_words


class Example(NamedTuple):
    title: str
    generated: GroundedSentence
    given: list[GroundedSentence]  # one reference caption, under each alignment


class Gallery(Evaluation):
    """Keeps the first images of each final evaluation, those with a picture first, with the boxes
    that were scored.

    Args:
        images: How many images it keeps.
        curves: Whether the run's page also shows its learning curves.
    """

    decides = Decides.NOTHING

    def __init__(self, images: Whole = 12, curves: bool = True) -> None:
        super().__init__()
        self.images, self.curves = images, curves
        self.entries: dict[str, list[dict[str, Any]]] = {}  # by split
        self.examples: list[Example] = []  # of the last split

    def start(self) -> None:
        ids = self.data.references(self.split) if self.final and self.images else ()
        self._wanted = sorted(ids, key=lambda image: not self.data.has_picture(image))
        del self._wanted[self.images :]
        self._shown: dict[str, tuple[dict[str, Any], Example]] = {}

    def add(self, outputs: Mapping[str, Any], batch: Batch) -> None:
        if not (places := [b for b, image in enumerate(batch.ids) if image in self._wanted]):
            return
        info, pointing, captions = self.data.info, self.module.pointing, outputs["captions"]
        regions, network, point = batch.regions, self.network, self.module.predictor.point
        pointed = captions.point(Protocol(pointing))
        generated = DrawnBoxes(info, regions, pointed, network.generated_alignment)
        by_alignment = [
            DrawnBoxes(info, regions, point(outputs["given"], name, pointing), name)
            for name in outputs["given"].alignments
        ]
        for b in places:
            image = batch.ids[b]
            text = next((r.text for r in self.data.references(self.split)[image]), "")
            words = split_words(text, info.tokenizer)
            is_aligned = len(words) + 1 == batch.sentences.mask[b, 0].sum()
            of_image: Any = {
                "image": image,
                "picture": picture_if_readable(self.data.picture(image)),
            }
            caption = replace(generated.sentence((b, 0), captions.texts[b][0]), **of_image)
            given = [
                replace(drawn.sentence((b, 0), words, text), **of_image)
                for drawn in (by_alignment if is_aligned else ())
            ]
            boxes = regions.boxes[b][regions.mask[b]].tolist() if info.has_boxes else []
            p: Any = {drawn.alignment: drawn.probabilities[b, 0] for drawn in by_alignment}
            p[None] = generated.probabilities[b, 0]
            entry = gallery_entry(caption, given, text, boxes, p, network.given_alignment)
            if network.generated_alignment == "attention":  # its prior is the same
                given = [sentence for sentence in given if sentence.alignment != "prior"]
            self._shown[image] = entry, Example(f"{self.split} image {image}", caption, given)

    def finish(self) -> Mapping[str, float]:
        parts = from_every_process(self._shown) if self._wanted else []
        gathered = {image: pair for part in parts for image, pair in part.items()}
        if chosen := [gathered[image] for image in self._wanted if image in gathered]:
            self.entries[self.split] = [entry for entry, _ in chosen]
            self.examples = [example for _, example in chosen]
        return {}
