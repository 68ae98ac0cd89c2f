"""A model's predictions, and the rules that learn nothing, as the official scorer's entries."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from groundtell.data.batch import Batch, Regions
from groundtell.data.boxes import area, iou
from groundtell.data.ids import json_id
from groundtell.data.info import Annotation, CorpusInfo, Reference
from groundtell.decoding.prediction import Prediction
from groundtell.metrics.boxes.annotated import BatchWords, Boxes, Ints
from groundtell.metrics.grounding import Entry
from groundtell.text.lemmas import ClassMatcher

RULES = ("largest", "top_score", "label_match", "ceiling")


def _entries(captions: Sequence[Reference], box: Callable[[int, Annotation], Any]) -> list[Entry]:
    return [
        Entry(
            clss=[word.name for word in caption.annotations],
            idx_in_sent=[word.position for word in caption.annotations],
            bbox=[box(k, word).tolist() for word in caption.annotations],
        )
        for k, caption in enumerate(captions)
    ]


def given_entries(
    image: Prediction,
    captions: Sequence[Reference],
    alignment: str,
    boxes: NDArray[Any] | None = None,
) -> list[Entry]:
    """`boxes` [K, T, 4] takes the place of each word's likeliest region."""
    if boxes is not None:
        return _entries(captions, lambda k, word: boxes[k, word.word])
    pointings = image.given[alignment]
    return _entries(captions, lambda k, word: image.boxes[pointings[k].regions[word.word]])


def generated_entry(
    image: Prediction, info: CorpusInfo, boxes: NDArray[Any] | None = None
) -> Entry:
    """The generated words that name a class, with their likeliest regions or `boxes` [T, 4]."""
    boxes = image.boxes[image.generated.regions] if boxes is None else boxes
    named = [(t, c) for t, word in enumerate(image.words) if (c := info.word_classes[word]) >= 0]
    return Entry(
        clss=[info.classes[c] for _, c in named],
        idx_in_sent=[t for t, _ in named],
        bbox=[boxes[t].tolist() for t, _ in named],
    )


class Rules:
    """Grounders that learn nothing. `ceiling` reads the annotation: it bounds every grounder."""

    def __init__(self, info: CorpusInfo) -> None:
        match = ClassMatcher(info.classes)
        self._labels_of: dict[str, list[int]] = {}
        for label, synonyms in enumerate(info.label_names):
            for index in {match(name.strip()) for name in synonyms.split(",")} - {-1}:
                self._labels_of.setdefault(info.classes[index], []).append(label)
        # One more row for any other class, and one more column for NO_LABEL.
        self._matches = np.zeros((len(info.classes) + 1, len(info.label_names) + 1), bool)
        for kind, name in enumerate(info.classes):
            self._matches[kind, self._labels_of.get(name, [])] = True
        self.names = [
            name
            for name in RULES
            if (name != "label_match" or info.label_names)
            and (name != "top_score" or info.has_scores)
        ]

    def _candidates(self, labels: NDArray[Any], word: Annotation) -> Any:
        """The regions that are labelled with the word, or all if there is none."""
        matching = (labels[:, None] == self._labels_of.get(word.name, [])).any(1)
        return matching | ~matching.any()

    def label_alignment(self, batch: Batch, images: Sequence[Sequence[Reference]]) -> torch.Tensor:
        """`label_match` as logits [B, K, T, M], so that pointing options apply to it too."""
        labels = batch.regions.labels.cpu().numpy()
        logits = np.zeros((*batch.sentences.words.shape, labels.shape[1]), np.float32)
        for b, captions in enumerate(images):
            for k, caption in enumerate(captions):
                for word in caption.annotations:
                    logits[b, k, word.word, ~self._candidates(labels[b], word)] = -np.inf
        return torch.from_numpy(logits).to(batch.regions.labels.device)

    def entries(self, name: str, image: Prediction, captions: Sequence[Reference]) -> list[Entry]:
        sizes = area(image.boxes)

        def label_match(word: Annotation) -> Any:
            candidates = self._candidates(image.labels, word)
            return np.where(candidates, sizes * image.scores, -np.inf).argmax()

        rule: dict[str, Callable[[Annotation], Any]] = {
            "largest": lambda _: sizes.argmax(),
            "top_score": lambda _: image.scores.argmax(),
            "label_match": label_match,
            "ceiling": lambda word: iou(image.boxes, word.box).argmax(),
        }
        return _entries(captions, lambda _, word: image.boxes[rule[name](word)])

    def _all_candidates(self, regions: Regions, image: Ints, kind: Ints) -> Any:  # [n, M]
        labels, real = (part.cpu().numpy()[image] for part in (regions.labels, regions.mask))
        kinds = kind.clip(max=len(self._matches) - 1)
        matching = self._matches[kinds[:, None], labels.clip(max=self._matches.shape[1] - 1)] & real
        return matching | ~matching.any(1, keepdims=True)

    def label_logits(self, batch: Batch, words: BatchWords) -> torch.Tensor:
        """`label_alignment` for all of a batch's words at once."""
        labels = batch.regions.labels
        logits = np.zeros((*batch.sentences.words.shape, labels.shape[1]), np.float32)
        n, region = np.nonzero(~self._all_candidates(batch.regions, words.image, words.kind))
        logits[words.image[n], words.caption[n], words.word[n], region] = -np.inf
        return torch.from_numpy(logits).to(labels.device)

    def merits(self, regions: Regions, image: Ints, kind: Ints) -> dict[str, NDArray[Any]]:
        """How each rule but the ceiling ranks the regions [n, M], for words of these images and
        classes."""
        parts = regions.boxes.float(), regions.scores.float(), regions.mask
        boxes, scores, real = (part.cpu().numpy()[image] for part in parts)
        sizes, matching = area(boxes), self._all_candidates(regions, image, kind)
        salience = (sizes * scores).astype(np.float64)
        merits = {
            "largest": sizes,
            "top_score": scores,
            "label_match": salience - ~matching * (np.ptp(salience, 1, keepdims=True) + 1),
        }
        return {n: np.where(real, own, -np.inf) for n, own in merits.items() if n in self.names}

    def boxes(self, regions: Regions, words: BatchWords) -> dict[str, Boxes]:
        """The boxes [n, 4] of each rule's `entries`, for all of a batch's words at once."""
        boxes, real = (
            part.cpu().numpy()[words.image] for part in (regions.boxes.float(), regions.mask)
        )
        merits = self.merits(regions, words.image, words.kind)
        merits["ceiling"] = np.where(real, iou(boxes, words.box[:, None]), -np.inf)
        return {name: boxes[np.arange(len(boxes)), own.argmax(1)] for name, own in merits.items()}


def official_submission(results: Mapping[str, Sequence[Entry]], given: bool) -> dict[str, Any]:
    return {
        "results": results,
        "eval_mode": "GT" if given else "gen",
        "external_data": {"used": True, "details": "Region features from a pretrained model."},
    }


def official_image(image: str, captions: Sequence[Reference]) -> dict[str, Any]:
    def caption(reference: Reference) -> dict[str, Any]:
        return {
            "tokens": reference.tokens,
            "process_clss": [word.name for word in reference.annotations],
            "process_idx": [word.position for word in reference.annotations],
            "process_bnd_box": [list(word.box) for word in reference.annotations],
        }

    return {"image_id": json_id(image), "captions": [caption(c) for c in captions]}


def official_references(references: Mapping[str, Sequence[Reference]]) -> dict[str, Any]:
    return {"annotations": [official_image(*pair) for pair in references.items()]}
