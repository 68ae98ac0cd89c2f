"""A model's predictions, and the rules that learn nothing, as the official scorer's entries."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from groundtell.boxes import area, iou
from groundtell.ids import json_id
from groundtell.info import NO_LABEL, Annotation, CorpusInfo, Reference
from groundtell.lemmas import ClassMatcher
from groundtell.metrics.grounding import Entry
from groundtell.prediction import Prediction

RULES = ("largest", "top_score", "label_match", "ceiling")


def _entries(
    image: Prediction, captions: Sequence[Reference], choose: Callable[[int, Annotation], Any]
) -> list[Entry]:
    return [
        Entry(
            clss=[word.name for word in caption.annotations],
            idx_in_sent=[word.position for word in caption.annotations],
            bbox=[image.boxes[choose(k, word)].tolist() for word in caption.annotations],
        )
        for k, caption in enumerate(captions)
    ]


def given_entries(image: Prediction, captions: Sequence[Reference], alignment: str) -> list[Entry]:
    pointings = image.given[alignment]
    return _entries(image, captions, lambda k, word: pointings[k].regions[word.word])


def generated_entry(image: Prediction, info: CorpusInfo) -> Entry:
    """The generated words that name a class, with their boxes."""
    named = [(t, c) for t, word in enumerate(image.words) if (c := info.word_classes[word]) >= 0]
    return Entry(
        clss=[info.classes[c] for _, c in named],
        idx_in_sent=[t for t, _ in named],
        bbox=[image.boxes[image.generated.regions[t]].tolist() for t, _ in named],
    )


class Rules:
    """Grounders that learn nothing. `ceiling` reads the annotation: it bounds every grounder."""

    def __init__(self, info: CorpusInfo) -> None:
        match = ClassMatcher(info.classes)
        self._labels_of: dict[str, list[int]] = {}
        for label, synonyms in enumerate(info.label_names):
            for index in {match(name.strip()) for name in synonyms.split(",")} - {-1}:
                self._labels_of.setdefault(info.classes[index], []).append(label)
        self.names = [
            name
            for name in RULES
            if (name != "label_match" or info.label_names)
            and (name != "top_score" or info.has_scores)
        ]

    def entries(self, name: str, image: Prediction, captions: Sequence[Reference]) -> list[Entry]:
        sizes = area(image.boxes)

        def label_match(word: Annotation) -> Any:
            # The best by area × score, among the regions labelled with the word if there are any.
            labels = self._labels_of.get(word.name, [])
            matching = (image.labels[:, None] == labels).any(1) & (image.labels != NO_LABEL)
            salience = sizes * image.scores
            return np.where(matching | ~matching.any(), salience, -np.inf).argmax()

        rule: dict[str, Callable[[Annotation], Any]] = {
            "largest": lambda _: sizes.argmax(),
            "top_score": lambda _: image.scores.argmax(),
            "label_match": label_match,
            "ceiling": lambda word: iou(image.boxes, word.box).argmax(),
        }
        return _entries(image, captions, lambda _, word: rule[name](word))


def official_submission(results: Mapping[str, Sequence[Entry]], given: bool) -> dict[str, Any]:
    return {
        "results": results,
        "eval_mode": "GT" if given else "gen",
        "external_data": {"used": True, "details": "Region features from a pretrained model."},
    }


def official_references(references: Mapping[str, Sequence[Reference]]) -> dict[str, Any]:
    def caption(reference: Reference) -> dict[str, Any]:
        return {
            "tokens": reference.tokens,
            "process_clss": [word.name for word in reference.annotations],
            "process_idx": [word.position for word in reference.annotations],
            "process_bnd_box": [list(word.box) for word in reference.annotations],
        }

    return {
        "annotations": [
            {"image_id": json_id(image), "captions": [caption(c) for c in captions]}
            for image, captions in references.items()
        ]
    }
