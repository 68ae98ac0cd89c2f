"""A captioner's answers for a batch, as plain values for metrics and pictures."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from groundtell.data.batch import Batch, Sentences
from groundtell.decoding.detector import Detected
from groundtell.networks.captioner import Reading


class Pointing(NamedTuple):
    """The likeliest region of each word of one sentence."""

    regions: list[int]
    probabilities: list[float]


class Prediction(NamedTuple):
    image: str
    size: tuple[int, int]
    boxes: NDArray[np.float32]  # [M, 4] the image's real regions
    labels: NDArray[np.int64]  # [M]
    scores: NDArray[np.float32]  # [M]
    words: list[int]  # the generated caption
    generated: Pointing
    given: dict[str, list[Pointing]]  # by alignment, for each reference caption
    nll: float  # of the reference captions
    word_count: int  # in them, END included


def point(log_alignment: Tensor, sentences: Sentences) -> list[list[Pointing]]:
    """[B, K, T, M] → a `Pointing` for each real sentence of each image, without END."""
    log_p, regions = log_alignment.max(-1)
    lengths = sentences.mask.sum(-1).tolist()
    return [
        [Pointing(r[: n - 1], p[: n - 1]) for r, p, n in zip(*image, strict=True) if n]
        for image in zip(regions.tolist(), log_p.exp().tolist(), lengths, strict=True)
    ]


class Answers(NamedTuple):
    """The tensors behind a batch's predictions."""

    given: Reading
    captions: list[list[int]]
    sentences: Sentences  # those captions
    generated: Tensor  # [B, 1, T, M] their alignment
    # The detector's answers for the given and the generated sentences, where it has logits.
    detected_given: Detected | None = None
    detected_generated: Detected | None = None


def predictions_of(answers: Answers, batch: Batch) -> list[Prediction]:
    sentences, regions, reading = batch.sentences, batch.regions, answers.given
    given = {name: point(values, sentences) for name, values in reading.alignments.items()}
    generated = point(answers.generated, answers.sentences)
    nll = (-reading.log_likelihood.masked_fill(~sentences.mask, 0).sum((1, 2))).tolist()
    word_counts = sentences.mask.sum((1, 2)).tolist()
    mask, labels = regions.mask.cpu().numpy(), regions.labels.cpu().numpy()
    boxes, scores = regions.boxes.float().cpu().numpy(), regions.scores.float().cpu().numpy()
    sizes = regions.sizes.tolist()
    return [
        Prediction(
            image=batch.ids[b],
            size=(sizes[b][0], sizes[b][1]),
            boxes=boxes[b, mask[b]],
            labels=labels[b, mask[b]],
            scores=scores[b, mask[b]],
            words=words,
            generated=generated[b][0],
            given={name: pointings[b] for name, pointings in given.items()},
            nll=nll[b],
            word_count=word_counts[b],
        )
        for b, words in enumerate(answers.captions)
    ]
