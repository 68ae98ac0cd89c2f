"""Folders like those of task=evaluate, with made-up captions and boxes of Flickr30k's lengths."""

from collections.abc import Iterator
from itertools import product
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from groundtell.data.info import Phrase
from groundtell.metrics import built_in
from groundtell.metrics.boxes.misses import (
    OUTCOMES,
    JudgedImage,
    JudgedPhrase,
    judged_file,
)
from groundtell.metrics.boxes.trials import write_trial_arrays
from groundtell.metrics.phrases import DEPTHS, HIT_IOU, overlap
from groundtell.metrics.score import write_descriptions
from groundtell.provenance.conditions import BOXES, CAPTIONS, IMAGES, PHRASES
from groundtell.provenance.record import Record
from groundtell.reports.about import About
from groundtell.reports.sentences import BoxedText, CaptionedImage, sentences_file
from groundtell.storage.files import write_json
from groundtell.storage.run_folder import write_config
from groundtell.storage.streamed import write_records

SIZE = 500, 375
_SPLIT, _REFERENCES, _PHRASES = "test", 5, 3
_COLOURS = ("red", "blue", "green", "black")
_CLASSES = [f"thing{number}" for number in range(480)]
_OPTIONS = ("", "plain/", "refined/")
_GROUNDERS = ("", *(f"/{name}" for name in built_in.RULES))


class _Sentences:
    """Such as "a red thing1 beside a blue thing7 and a red thing2", with a box for each noun."""

    def __init__(self, random: np.random.Generator, images: int, each: int) -> None:
        shape = images, each, _PHRASES
        self.kinds = (random.zipf(1.3, shape) - 1) % len(_CLASSES)
        self._colours = random.integers(len(_COLOURS), size=shape)
        corners = random.random((*shape, 2)) * SIZE / 2
        sides = (0.1 + 0.9 * random.random((*shape, 2))) * SIZE / 2
        self.boxes = np.concatenate([corners, corners + sides], -1).round(1)

    def nouns(self, image: int) -> list[list[str]]:
        return [[_CLASSES[kind] for kind in own] for own in self.kinds[image].tolist()]

    def texts(self, image: int) -> list[str]:
        pairs = zip(self._colours[image].tolist(), self.nouns(image), strict=True)
        return [
            "a {3} {0} beside a {4} {1} and a {5} {2}".format(*nouns, *(_COLOURS[c] for c in own))
            for own, nouns in pairs
        ]


def write_random_results(folder: Path, images: int, seed: int) -> None:
    """Folders of any `seed` above 0 share their references. The images' ids count from 1."""
    ids, random = [str(image + 1) for image in range(images)], np.random.default_rng(seed)
    truth = _Sentences(np.random.default_rng(0), images, _REFERENCES)
    answers = (truth.boxes + random.normal(0, 14, truth.boxes.shape)).round(1)
    hits = overlap(answers, truth.boxes) >= HIT_IOU
    outcomes = np.where(hits, 0, random.integers(2, len(OUTCOMES), size=hits.shape))
    write_records(judged_file(folder, _SPLIT), _judged(ids, truth, answers, outcomes))
    said = _Sentences(random, images, 1)
    write_records(sentences_file(folder, _SPLIT), _captioned(ids, truth, said))

    scores = _write_caption_scores(folder, ids, random) | _write_trials(folder, ids, truth, hits)
    conditions = dict.fromkeys((IMAGES, CAPTIONS, BOXES, PHRASES), str(images))
    record = Record(conditions={_SPLIT: conditions})
    write_config(folder, {"task": "evaluate", "provenance": record.model_dump()})
    About("made up", f"{images:,} made-up images").write(folder)
    write_descriptions(folder, built_in.ALL)
    write_json(folder / "metrics.json", {f"{_SPLIT}/{name}": v for name, v in scores.items()})


def _judged(
    ids: list[str], truth: _Sentences, answers: NDArray[np.float64], outcomes: NDArray[np.int64]
) -> Iterator[JudgedImage]:
    kinds = [*OUTCOMES]
    for at, image in enumerate(ids):
        nouns, true, ours = truth.nouns(at), truth.boxes[at].tolist(), answers[at].tolist()
        phrases = [
            JudgedPhrase(
                Phrase(k, 4 * n, 4 * n + 3, (), (true[k][n],)),
                nouns[k][n],
                ours[k][n],
                kinds[outcomes[at, k, n]],
            )
            for k, n in product(range(_REFERENCES), range(_PHRASES))
        ]
        yield JudgedImage(image, SIZE, truth.texts(at), phrases)


def _captioned(ids: list[str], truth: _Sentences, said: _Sentences) -> Iterator[CaptionedImage]:
    for at, image in enumerate(ids):
        pairs = zip(said.nouns(at)[0], said.boxes[at, 0].tolist(), strict=True)
        boxed = [BoxedText(noun, [box]) for noun, box in pairs]
        yield CaptionedImage(image, SIZE, truth.texts(at), said.texts(at)[0], boxed)


def _write_caption_scores(
    folder: Path, ids: list[str], random: np.random.Generator
) -> dict[str, float]:
    names = ("bleu1", "bleu2", "bleu3", "bleu4", "rouge_l", "cider", "plain/cider")
    values = {name: 100 * random.random(len(ids)) for name in names}
    table = {name: dict(zip(ids, own.tolist(), strict=True)) for name, own in values.items()}
    write_json(folder / "details" / f"per_image_{_SPLIT}.json", table)
    totals = [11, 10, 9, 8]  # of n-grams, in a caption of 11 words
    matches = random.binomial(totals, 0.5, (len(ids), 4)).tolist()
    counts = {image: [*own, *totals, 11, 11] for image, own in zip(ids, matches, strict=True)}
    write_json(folder / "details" / f"bleu_counts_{_SPLIT}.json", counts)
    return {name: float(own.mean()) for name, own in values.items()}


def _write_trials(
    folder: Path, ids: list[str], truth: _Sentences, hits: NDArray[np.bool_]
) -> dict[str, float]:
    """As many arrays as an evaluation keeps. Every grounder has the same hits."""
    images = np.repeat(np.arange(len(ids)), _REFERENCES * _PHRASES)
    trials = np.stack([images, truth.kinds.ravel(), hits.ravel()]).astype(np.int32)
    sides = [f"{side}_{mode}" for side in ("precision", "recall") for mode in ("all", "loc")]
    names = [*sides, *(f"box_acc{grounder}" for grounder in _GROUNDERS)]
    of_words = dict.fromkeys(map("".join, product(_OPTIONS, names)), trials)
    write_trial_arrays(folder / f"details/trials_{_SPLIT}.npz", ids, _CLASSES, of_words.items())

    ratios = np.stack([hits.sum((1, 2)), np.full(len(ids), hits[0].size)]).astype(np.int32)
    names = [f"phrase/{kind}/recall{depth}" for kind in ("merged", "any") for depth in DEPTHS]
    of_phrases = dict.fromkeys(map("".join, product(_OPTIONS, names, _GROUNDERS)), ratios)
    write_trial_arrays(folder / f"details/ratios_{_SPLIT}.npz", ids, [], of_phrases.items())
    return dict.fromkeys([*of_words, *of_phrases, "f1_all", "f1_loc"], 100 * float(hits.mean()))
