"""The data behind a page's explorer, as blocks of JSON that `pages/explorer.js` reads.

A block is a list with a record for each image, and is made while the page is written. Boxes are
rounded to whole pixels, and a list of them is flat.

    images       id, [width, height] or null, references, phrases
                 where a phrase is: its reference, first word, last word + 1, class, boxes
    pictures     id, [width, height], data URL
    captions-N   id, caption, its boxed parts as [text, boxes], its flags, a value for each score
    answers-N    id, and for each of the image's phrases: its outcome's number, IoU, box
"""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import islice

import numpy as np
from markupsafe import Markup

from groundtell.data.info import Box
from groundtell.data.phrases import union
from groundtell.metrics.boxes.misses import OUTCOMES
from groundtell.metrics.phrases import FIRST_MERGED, overlap
from groundtell.reports.caption_statistics import repeats_itself
from groundtell.reports.comparable import scored_alike
from groundtell.reports.page import picture_url
from groundtell.reports.remarks import SPLIT_NAMES
from groundtell.reports.runs import Run
from groundtell.reports.sentences import letters
from groundtell.reports.sources import Sources
from groundtell.text import split_words

_PICTURE_SIDE, _PICTURE_QUALITY = 420, 70
_NO_BOX = (np.nan,) * 4
_Records = Iterator[Sequence[object]]
_encode = json.JSONEncoder(separators=(",", ":"), allow_nan=False).encode


def _in_script(value: object) -> Markup:
    """Without a `<`, no text can end the element."""
    return Markup(_encode(value).replace("<", r"\u003c"))


def _flat(boxes: Iterable[Box]) -> list[int]:
    return [round(value) for box in boxes for value in box]


class Explorer:
    def __init__(self, rows: Mapping[str, Run], split: str, sources: Sources) -> None:
        """The first row that has them gives the references."""
        self._split, self._sources = split, sources
        self._rows = {
            label: run
            for label, run in rows.items()
            if run.images(split) or run.has_sentences(split)
        }
        judged = [run for run in self._rows.values() if run.has_phrases(split)]
        self._judged = [
            run for run in judged if scored_alike([judged[0], run], split, FIRST_MERGED)
        ]
        self._scores = {  # those that are a mean over images
            score.name: score.label or score.name
            for run in self._rows.values()
            for score in sorted(run.described, key=lambda score: score.name != "cider")
            if score.resampling == "mean" and score.listed and f"{split}/{score.name}" in run.scores
        }
        self._listed: dict[str, None] = {}

    def __bool__(self) -> bool:
        return bool(self._rows)

    def blocks(self) -> Iterator[tuple[str, Iterator[Markup]]]:
        """Each block's name, and its text in pieces. They must be read in this order."""
        rows = [
            {"label": label, "judged": run in self._judged} for label, run in self._rows.items()
        ]
        about: dict[str, object] = {
            "rows": rows,
            "scores": [*self._scores.items()],
            "outcomes": [*OUTCOMES.items()],
        }
        if any(not run.about or run.about.names_its_split for run in self._rows.values()):
            about["split"] = SPLIT_NAMES[self._split]
        yield "about", iter([_in_script(about)])
        yield "images", _as_list(self._images())
        yield "pictures", _as_list(islice(self._pictures(), self._sources.max_pictures))
        for number, run in enumerate(self._rows.values()):
            yield f"captions-{number}", _as_list(self._captions(run))
            yield f"answers-{number}", _as_list(self._answers(run))

    def _images(self) -> _Records:
        for record in self._described_images():
            if (image := str(record[0])) not in self._listed:
                self._listed[image] = None
                yield record

    def _described_images(self) -> _Records:
        """From the source that tells most, down to the one that tells least."""
        split, bare = self._split, dict[str, tuple[int, int] | None]()
        for judged in self._judged[0].judged(split) if self._judged else ():
            phrases = [[*p.phrase[:3], p.name, _flat(p.phrase.boxes)] for p in judged.phrases]
            yield judged.image, judged.size, judged.captions, phrases
        for number, run in enumerate(self._rows.values()):
            scored = run.images(split) or frozenset()
            for image in run.sentences(split) if not number or scored - {*self._listed} else ():
                if image.references:
                    yield image.image, image.size, image.references, []
                else:
                    bare.setdefault(image.image, image.size)
            if lacking := scored - {*self._listed}:
                bare |= dict.fromkeys(sorted(lacking - bare.keys()))
                for entry in (run.detail(f"references_{split}") or {}).get("annotations", ()):
                    texts = [" ".join(caption["tokens"]) for caption in entry["captions"]]
                    yield str(entry["image_id"]), None, texts, []
        yield from ((image, size, [], []) for image, size in bare.items())

    def _pictures(self) -> _Records:
        for image in self._listed:
            if picture := self._sources.pictures.open(image):
                yield image, picture.size, picture_url(picture, _PICTURE_SIDE, _PICTURE_QUALITY)

    def _captions(self, run: Run) -> _Records:
        scores = [run.per_image(self._split, name) for name in self._scores]
        training = self._sources.training_captions(run) or ()
        for image in run.sentences(self._split):
            holds = {
                "repeating": repeats_itself(split_words(image.caption)),
                "copied": letters(image.caption) in training,
            }
            yield (
                image.image,
                image.caption,
                [(text, _flat(boxes)) for text, boxes in image.boxed],
                [flag for flag, is_so in holds.items() if is_so],
                [round(own[image.image], 3) if image.image in own else None for own in scores],
            )

    def _answers(self, run: Run) -> _Records:
        numbers = {outcome: number for number, outcome in enumerate(OUTCOMES)}
        for image in run.judged(self._split) if run in self._judged else ():
            if phrases := image.phrases:
                boxes = (
                    [p.box or _NO_BOX for p in phrases],
                    [union(p.phrase.boxes) for p in phrases],
                )
                ious = np.nan_to_num(overlap(*boxes)).round(4).tolist()
                answers = [
                    (numbers[p.outcome], iou, _flat([p.box] if p.box else []))
                    for p, iou in zip(phrases, ious, strict=True)
                ]
                yield image.image, answers


def _as_list(records: _Records) -> Iterator[Markup]:
    yield Markup("[")
    for place, record in enumerate(records):
        yield Markup(",\n" if place else "") + _in_script(record)
    yield Markup("]")
