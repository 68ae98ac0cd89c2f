"""What task=caption and task=ground write: the sentences as JSON, as a page and drawn, and their
boxes in COCO's format."""

import logging
import re
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from pathlib import Path
from typing import Any

from groundtell.data.ids import json_id
from groundtell.data.sentence import GroundedSentence
from groundtell.errors import InputError, examples
from groundtell.provenance.origin import origin_file, write_origin
from groundtell.reports.picture_page import PicturePage
from groundtell.storage.files import replacing, write_json
from groundtell.storage.outputs import Output, claim
from groundtell.tasks.inference.images import ImageSource
from groundtell.text.lemmas import lemma

log = logging.getLogger(__name__)


class SentenceFiles:
    """Writes each sentence's picture as it comes, and the other files at the end."""

    def __init__(
        self, source: ImageSource, name: str, counts: Mapping[str, int], given: bool = False
    ) -> None:
        """`counts` has the most sentences of each image. `given` marks sentences that the model
        did not write, so that none is scored as its own."""
        self.source, self.given = source, given
        self.path = Path(source.settings.out).expanduser() / name
        self._coco_file = self.path.with_stem(f"{self.path.stem}_coco")
        self._page_file = self.path.with_suffix(".html")
        self._keys: dict[str, None] = {}
        self._entries: list[dict[str, Any]] = []
        self._coco, self._page = CocoBoxes(), PicturePage(self.path.resolve().parent.name)
        self._pictures = _picture_names(source.ids, counts) if source.settings.draw else {}

    def claimed(self, task: str, more: Sequence[str] = ()) -> AbstractContextManager[Output]:
        """Holds out=, and on success removes what the task's last command there left over."""
        pictures = (name for of_image in self._pictures.values() for name in of_image)
        names = [self.path.name, self._coco_file.name, *more]
        if self.source.model:
            names += [
                origin_file(self.path.with_name(name)).name for name in (self.path.name, *more)
            ]
        names += [self._page_file.name, *pictures] if self._pictures else []
        return claim(self.path.parent, task, names, replaces=True)

    def add(self, key: str, sentence: GroundedSentence) -> None:
        image, (source, file_name) = self.source.ids[key], self.source.picture_file(key)
        entry = {"image_id": json_id(image), "source": source, "given": self.given}
        entry |= sentence.to_json()
        self._coco.add(replace(sentence, image=image), file_name)
        if not self.source.has_known_size(key):
            entry["size"] = None
        if words := self.source.settings.draw:
            entry["picture"] = name = self._pictures[key].pop(0)
            with replacing(self.path.parent / name) as partial:
                sentence.draw("classes" if words is True else words).save(partial, "PNG")
            self._page.add(image, sentence, sentence.picture)
        self._entries.append(entry)
        self._keys[key] = None

    def save(self, more: Sequence[str] = ()) -> None:
        """`more` are the names of the task's other files of predictions."""
        for problem in self.source.problems.skipped:
            log.warning("Skipped %s", problem)
        if not self._entries:
            raise InputError("No image could be used. Put right what was skipped.")
        if origin := self.source.origin(self._keys):
            seen = {*map(json_id, origin["seen"])}
            for entry in (entry for entry in self._entries if entry["image_id"] in seen):
                entry["trained_on"] = True  # which stays when the file is copied alone
            for name in (self.path.name, *more):
                write_origin(self.path.with_name(name), origin)
        write_json(self.path, self._entries, indent=1)
        write_json(self._coco_file, self._coco.to_json())
        for entry in self._entries[:10]:
            print(f"{entry['image_id']}: {entry['caption']}")
        phrases = [phrase for entry in self._entries for phrase in entry["phrases"]]
        if self.source.settings.has_system and phrases:
            unfound = [phrase["phrase"] for phrase in phrases if not phrase["found"]]
            line = f"Not found in their picture: {len(unfound):,} of {len(phrases):,} phrases"
            share = len(unfound) / len(phrases)
            print(f"{line} ({share:.1%}): {examples(unfound)}" if unfound else line)
        drawn = f", and drew them in {self.path.with_name('drawn')}" if self._pictures else ""
        print(f"Saved {len(self._entries):,} to {self.path}{drawn}")
        if self._pictures:
            self._page.write(self._page_file)
            print(f"Page: {self._page_file}")


def _picture_names(ids: Mapping[str, str], counts: Mapping[str, int]) -> dict[str, list[str]]:
    taken, names = set[str](), {key: list[str]() for key in counts}
    for key, count in counts.items():
        name = stem = re.sub(r"[^\w-]", "_", ids[key])[:60]  # an id is text, not a path
        copies = 1
        for _ in range(count):
            while name.casefold() in taken:
                name = f"{stem}_{(copies := copies + 1)}"
            taken.add(name.casefold())
            names[key].append(f"drawn/{name}.png")
    return names


class CocoBoxes:
    """Grounded sentences as a COCO data set, which FiftyOne, CVAT and Label Studio import. Each
    drawn instance of a phrase is an annotation, and its noun's lemma is the category."""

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
