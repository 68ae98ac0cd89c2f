"""What a folder's details give away of its conditions of scoring, for want of a record.

A trace of a condition is a table of facts. Two folders that were scored under the same condition
agree on every fact that both have.
"""

from collections import Counter
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from groundtell.data.ids import image_key
from groundtell.data.info import Annotation, Reference
from groundtell.provenance.conditions import (
    BOXES,
    CAPTIONS,
    CHAIR_WORDS,
    CLASSES,
    PHRASES,
    conditions,
)
from groundtell.provenance.record import digest
from groundtell.storage.files import read_json

if TYPE_CHECKING:
    from groundtell.reports.runs import Run

Traces = dict[str, dict[object, object]]  # condition → what a fact is about → the fact
_Facts = Iterator[tuple[str, object, object]]


def read_traces(run: "Run", split: str) -> Traces:
    found: Traces = {}
    for source in (_recorded, _references, _phrases, _trials, _bleu_counts, _chair):
        for condition, subject, fact in source(run, split):
            found.setdefault(condition, {})[subject] = fact
    return found


def _recorded(run: "Run", split: str) -> _Facts:
    for name, content in run.record.conditions.get(split, {}).items():
        yield name, "digest", content


def _references(run: "Run", split: str) -> _Facts:
    def reference(caption: dict[str, Any]) -> Reference:
        words = (caption[f"process_{key}"] for key in ("idx", "idx", "clss", "bnd_box"))
        return Reference(" ".join(caption["tokens"]), list(map(Annotation, *words)))

    if stored := run.detail(f"references_{split}"):
        images = {
            str(i["image_id"]): [*map(reference, i["captions"])] for i in stored["annotations"]
        }
        digests = conditions(images, {}, None, [], "")
        yield BOXES, "digest", digests.get(BOXES)
        # The record's digest is of the texts that captions are scored against, which may be others.
        yield CAPTIONS, "annotated captions", digests.get(CAPTIONS)


def _phrases(run: "Run", split: str) -> _Facts:
    if images := list(run.judged(split)):
        captions = {i.image: [Reference(text, []) for text in i.captions] for i in images}
        phrases = {i.image: [judged.phrase for judged in i.phrases] for i in images}
        yield PHRASES, "digest", conditions(captions, {}, phrases, [], "").get(PHRASES)


def _trials(run: "Run", split: str) -> _Facts:
    """Each annotated word is one trial of box accuracy, and one of recall."""
    if not (trials := run.trials(split)):
        return
    if (words := trials.by_metric.get("box_acc", trials.by_metric.get("recall_all"))) is not None:
        names = (trials.classes[kind].split(",")[0].strip().lower() for kind in words[1].tolist())
        yield BOXES, "words by class", frozenset(Counter(names).items())
    if not run.scored_split:  # task=score lists only the classes that occur
        yield CLASSES, "names", frozenset(trials.classes)


def _bleu_counts(run: "Run", split: str) -> _Facts:
    """Against the same references, captions of one length have the same closest reference
    length, and equal captions match the same n-grams."""
    counts = {image_key(i): own for i, own in (run.detail(f"bleu_counts_{split}") or {}).items()}
    for image, (*_, length, closest) in counts.items():
        yield CAPTIONS, (image, length), closest
    path = run.folder / f"captions_{split}.json"
    for entry in read_json(path) if path.is_file() and not run.scored_split else ():
        if (image := image_key(str(entry["image_id"]))) in counts:
            yield CAPTIONS, (image, entry["caption"]), tuple(counts[image])


def _chair(run: "Run", split: str) -> _Facts:
    """Captions with the same n-gram counts for every image are the same captions, in which one
    word list finds the same number of objects."""
    ratios, counts = run.trials(split, "ratios"), run.detail(f"bleu_counts_{split}")
    if ratios and counts and "chair_i" in ratios.by_metric:
        yield CHAIR_WORDS, digest(counts), int(ratios.by_metric["chair_i"][1].sum())
