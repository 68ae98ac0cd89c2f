"""Grounded sentences as a COCO data set, which FiftyOne, CVAT and Label Studio import."""

from typing import Any

from groundtell.data.sentence import GroundedSentence
from groundtell.text.lemmas import lemma


class CocoBoxes:
    """Each drawn instance of a phrase is an annotation, and its noun's lemma is the category."""

    def __init__(self) -> None:
        self._images: dict[str, dict[str, Any]] = {}
        self._categories: dict[str, int] = {}
        self._annotations: list[dict[str, Any]] = []

    def add(self, sentence: GroundedSentence, file_name: str) -> None:
        width, height = sentence.size or (0, 0)
        new = {
            "id": len(self._images) + 1,
            "file_name": file_name,
            "width": width,
            "height": height,
        }
        image = self._images.setdefault(sentence.image, new)
        for phrase in sentence.phrases:
            noun = lemma(sentence.words[phrase.span[1] - 1].word)
            scores = dict(zip(phrase.boxes, phrase.probabilities, strict=False))
            for box in phrase.instances:
                sides = [round(box[2] - box[0], 2), round(box[3] - box[1], 2)]
                self._annotations.append(
                    {
                        "id": len(self._annotations) + 1,
                        "image_id": image["id"],
                        "category_id": self._categories.setdefault(noun, len(self._categories) + 1),
                        "bbox": [*box[:2], *sides],
                        "area": round(sides[0] * sides[1], 2),
                        "iscrowd": 0,
                        "segmentation": [],
                        "score": scores.get(box, next(iter(scores.values()), 1.0)),
                        "phrase": phrase.phrase,
                        "caption": sentence.text,
                    }
                )

    def to_json(self) -> dict[str, Any]:
        return {
            "info": {"description": "Boxes by groundtell, model-labelled"},
            "licenses": [],
            "images": [*self._images.values()],
            "categories": [{"id": n, "name": name} for name, n in self._categories.items()],
            "annotations": self._annotations,
        }
