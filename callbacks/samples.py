"""Shows a few captions with their boxes after each validation, on the console and in W&B."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from PIL import Image, ImageOps
from pytorch_lightning import LightningModule, Trainer
from pytorch_lightning.loggers import WandbLogger

from groundtell.callbacks.evaluation import Evaluation
from groundtell.data.batch import Batch
from groundtell.data.info import Box
from groundtell.data.pictures import picture_if_readable
from groundtell.data.sentence import GroundedSentence
from groundtell.decoding.predictor import CaptionBatch
from groundtell.settings import Decides, Whole

if TYPE_CHECKING:
    import wandb

log = logging.getLogger(__name__)
_CORNERS = ("minX", "minY", "maxX", "maxY")
_PICTURE_SIZE = 640, 480  # W&B wants all pictures of a list in one size


class Samples(Evaluation):
    """Shows the captions and boxes of a few images after each validation. They are the first
    images that have a picture, and so the same ones every time.

    Args:
        images: How many to show.
    """

    decides = Decides.NOTHING

    def __init__(self, images: Whole = 3) -> None:
        super().__init__()
        self.images = images

    def start(self) -> None:
        trainer = self.trainer
        shows = not self.final and not trainer.sanity_checking and trainer.is_global_zero
        self._wanted = self.images if shows else 0
        # Each image's batch of captions, and its place there.
        self._pictured: dict[str, tuple[CaptionBatch, int]] = {}
        self._others: dict[str, tuple[CaptionBatch, int]] = {}

    def add(self, outputs: Mapping[str, Any], batch: Batch) -> None:
        for b, image in enumerate(batch.ids):
            if len(self._pictured) == self._wanted:
                return
            group = self._pictured if self.data.has_picture(image) else self._others
            if len(group) < self._wanted:
                group[image] = outputs["captions"], b

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        """Shows the samples, now that this validation has chosen the best alignment."""
        best = self.module.best_protocol
        chosen = [*(self._pictured | self._others).items()][: self._wanted]
        with trainer.precision_plugin.forward_context():  # as when they were generated
            samples = {image: [*of.sentences(best)][b][0] for image, (of, b) in chosen}
        self._pictured, self._others = {}, {}
        for image, sentence in samples.items():
            log.info("  image %s: %s", image, with_boxes(sentence))
        for logger in trainer.loggers:
            if samples and isinstance(logger, WandbLogger):
                pictures = [self._for_wandb(*sample) for sample in samples.items()]
                logger.log_metrics({"val/samples": pictures}, trainer.global_step)  # type: ignore[dict-item]

    def _for_wandb(self, image: str, sentence: GroundedSentence) -> "wandb.Image":
        shown = replace(sentence, picture=picture_if_readable(self.data.picture(image)))
        # W&B keeps one list of classes for all steps, so it cannot be these sentences' words.
        return boxed_image({"generated": shown}, caption=f"{image}: {sentence.text}")


def with_boxes(sentence: GroundedSentence) -> str:
    """The sentence with its drawn boxes, as in `a dog [12, 30, 80, 95] runs`."""
    return " ".join(
        " ".join([word, *(str([*map(round, box)]) for box in boxes)])
        for word, boxes in sentence.shown()
    )


def boxed_image(
    layers: Mapping[str, GroundedSentence], classes: Sequence[str] = (), caption: str | None = None
) -> "wandb.Image":
    """The sentences' picture, with a layer of boxes for each. W&B colours and filters boxes by
    `classes`, which hold all their words; without any, the boxes are of one class."""
    import wandb  # slow to import, and logger=csv does without it

    first = next(iter(layers.values()))
    size = first.size or _PICTURE_SIZE
    picture = first.picture or Image.new("RGB", size, "#e4e4e4")
    picture = ImageOps.pad(picture, _PICTURE_SIZE, color="white", centering=(0, 0))
    scale = min(padded / side for padded, side in zip(_PICTURE_SIZE, size, strict=True))
    boxes = {}
    for name, sentence in layers.items():
        data = [
            {
                "position": _shares(box, scale),
                "class_id": classes.index(word) if classes else 0,
                "box_caption": word,
            }
            for word, boxes in sentence.shown()
            for box in boxes
        ]
        boxes[name] = {"box_data": data, "class_labels": dict(enumerate(classes or ["word"]))}
    return wandb.Image(picture, boxes=boxes, caption=caption)


def _shares(box: Box, scale: float) -> dict[str, float]:
    """A box's corners as shares of the padded picture's sides."""
    values = zip(_CORNERS, box, _PICTURE_SIZE * 2, strict=True)
    return {name: value * scale / side for name, value, side in values}
