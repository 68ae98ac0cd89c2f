"""The data behind a page's explorer, as blocks of JSON that `pages/selection.js` reads.

A block is a list with a record for each image, and is made while the page is written.

    images       id, [width, height] or null, references, phrases, ground truth as [class, box]
                 where a phrase is: its reference, first word, last word + 1, class, boxes
    pictures     id, [width, height], data URL
    captions-N   id, caption, its mentions as they were scored, its flags, a value for each score
                 where a mention is: `page.mention_record`, and its class
    best-N       id, and the caption's mentions with the best boxes that the row has
    answers-N    id, and for each of the image's phrases: its outcome's number, IoU, box
"""

from collections.abc import Iterator, Mapping, Sequence
from itertools import islice

import numpy as np
from markupsafe import Markup

from groundtell.data.boxes import NO_BOX
from groundtell.data.phrases import union
from groundtell.data.sentence import GroundedSentence
from groundtell.evaluation.result import Result
from groundtell.metrics.boxes.misses import OUTCOMES
from groundtell.metrics.phrases import FIRST_MERGED, overlap
from groundtell.reports.caption_statistics import repeats_itself
from groundtell.reports.comparable import scored_alike
from groundtell.reports.drawing import mentions_of
from groundtell.reports.ground_truth import Classes, Truth
from groundtell.reports.misses import in_order
from groundtell.reports.page import flat, mention_record, picture_url, script_json, script_list
from groundtell.reports.remarks import SPLIT_NAMES
from groundtell.reports.sources import Sources
from groundtell.text import split_words
from groundtell.text.matching import letters

_PICTURE_SIDE, _PICTURE_QUALITY = 420, 70
_Records = Iterator[Sequence[object]]


class Explorer:
    """Every image of a split, with each row's caption and boxes."""

    def __init__(
        self,
        rows: Mapping[str, Result],
        split: str,
        sources: Sources,
        seeds: Mapping[str, str] | None = None,
    ) -> None:
        """The first row that has them gives the references. `seeds` says of each row that has
        several which one this is."""
        self._split, self._sources, self._seeds = split, sources, seeds or {}
        self._rows = {
            label: run
            for label, run in rows.items()
            if run.images(split) or run.details(split).sentences
        }
        self._details = [run.details(split) for run in self._rows.values()]
        judged = [run for run in self._rows.values() if run.details(split).judged]
        self._judged = [
            run for run in judged if scored_alike([judged[0], run], split, FIRST_MERGED)
        ]
        self._scores = {  # those that are a mean over images
            score.name: score.label or score.name
            for run in self._rows.values()
            for score in sorted(run.described, key=lambda score: score.name != "cider")
            if score.resampling == "mean" and score.listed and f"{split}/{score.name}" in run.scores
        }
        self._classes = Classes(self._details)
        self._listed: dict[str, None] = {}

    def __bool__(self) -> bool:
        return bool(self._rows)

    def blocks(self) -> Iterator[tuple[str, Iterator[Markup]]]:
        """Each block's name, and its text in pieces. They must be read in this order."""
        about: dict[str, object] = {
            "rows": [
                {
                    "label": label,
                    "seed": self._seeds.get(label),
                    "judged": run in self._judged,
                    "hasF1": f"{self._split}/f1_all" in run.scores,
                }
                for label, run in self._rows.items()
            ],
            "scores": [*self._scores.items()],
            "outcomes": [*OUTCOMES.items()],
        }
        if any(not run.about or run.about.names_its_split for run in self._rows.values()):
            about["split"] = SPLIT_NAMES[self._split]
        yield "about", iter([script_json(about)])
        yield "images", script_list(self._images())
        yield "pictures", script_list(islice(self._pictures(), self._sources.max_pictures))
        for number, run in enumerate(self._rows.values()):
            yield f"captions-{number}", script_list(self._captions(run))
            yield f"best-{number}", script_list(self._best(run))
            yield f"answers-{number}", script_list(self._answers(run))

    def _images(self) -> _Records:
        for image, size, references, phrases, truth in self._described_images():
            if image not in self._listed:
                self._listed[image] = None
                yield image, size, references, phrases, [(n, flat([box])) for n, box in truth]

    def _described_images(self) -> Iterator[tuple[str, object, Sequence[str], object, Truth]]:
        """Each image's size, references and ground truth, the fullest source's first."""
        for judged in in_order(self._judged[0].details(self._split)) if self._judged else ():
            phrases = [[*p.phrase[:3], p.name, flat(p.phrase.boxes)] for p in judged.phrases]
            truth = self._classes.of_phrases(judged)
            yield judged.image, judged.size, judged.captions, phrases, truth
        sizes: dict[str, object] = {}
        for details in self._details:
            if not details.images or details.images - self._listed.keys() - sizes.keys():
                sizes = {sentence.image: sentence.size for sentence in details.sentences} | sizes
                sizes |= dict.fromkeys(sorted((details.images or set()) - sizes.keys()))
        for image, size in (pair for pair in sizes.items() if pair[0] not in self._listed):
            annotated = next(filter(None, (d.references.get(image) for d in self._details)), ())
            captions = (details.reference_captions.get(image) for details in self._details)
            texts = next(filter(None, captions), [reference.text for reference in annotated])
            yield image, size, texts, [], self._classes.of_words(annotated)

    def _pictures(self) -> _Records:
        for image in self._listed:
            if picture := self._sources.pictures.open(image):
                yield image, picture.size, picture_url(picture, _PICTURE_SIDE, _PICTURE_QUALITY)

    def _mentions(self, sentence: GroundedSentence, scored: bool) -> list[list[object]]:
        mentions = mentions_of(sentence, scored)
        return [[*mention_record(mention), self._classes.of(mention.word)] for mention in mentions]

    def _captions(self, run: Result) -> _Records:
        details, training = run.details(self._split), self._sources.training_captions(run) or ()
        scores = [details.per_image.get(name, {}) for name in self._scores]
        for sentence in details.sentences:
            image, text = sentence.image, sentence.text
            holds = {
                "repeating": repeats_itself(split_words(text)),
                "copied": letters(text) in training,
            }
            yield (
                image,
                text,
                self._mentions(sentence, scored=True),
                [flag for flag, is_so in holds.items() if is_so],
                [round(values[image], 3) if image in values else None for values in scores],
            )

    def _best(self, run: Result) -> _Records:
        """The best boxes, where they are not the scored ones, as a plural's several are not."""
        details = run.details(self._split)
        for sentence in details.best_sentences or details.sentences:
            plural = any([*p.instances] != [*p.boxes[:1]] for p in sentence.phrases)
            if details.best_sentences or plural:
                yield sentence.image, self._mentions(sentence, scored=False)

    def _answers(self, run: Result) -> _Records:
        numbers = {outcome: number for number, outcome in enumerate(OUTCOMES)}
        for image in in_order(run.details(self._split)) if run in self._judged else ():
            if phrases := image.phrases:
                boxes = (
                    [p.box or NO_BOX for p in phrases],
                    [union(p.phrase.boxes) for p in phrases],
                )
                ious = np.nan_to_num(overlap(*boxes)).round(4).tolist()
                answers = [
                    (numbers[p.outcome], iou, flat([p.box] if p.box else []))
                    for p, iou in zip(phrases, ious, strict=True)
                ]
                yield image.image, answers
