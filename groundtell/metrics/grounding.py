"""Box accuracy, F1_all and F1_loc, as GVD's Flickr30k Entities scorer computes them."""

from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, TypedDict

from torch import Tensor

from groundtell.data.boxes import hits
from groundtell.data.info import Box, Reference
from groundtell.errors import InputError
from groundtell.metrics.base import PerImageMetric, as_tensors
from groundtell.metrics.boxes.trials import Trial
from groundtell.text.lemmas import lemma

Rates = dict[str, float]  # by class


class Entry(TypedDict):
    """The grounded words of one sentence, in the official submission format."""

    clss: list[str]
    idx_in_sent: list[int]
    bbox: list[list[float]]


class _Trials:
    """Trials pooled by class. The boxes are compared in one call at the end."""

    def __init__(self) -> None:
        self.image = ""  # the one that the next trials belong to
        self._missed: list[Trial] = []
        self._compared: list[tuple[str, str, Sequence[float], Box]] = []

    def miss(self, name: str) -> None:
        self._missed.append((self.image, name, False))

    def compare(self, name: str, predicted: Sequence[float], annotated: Box) -> None:
        self._compared.append((self.image, name, predicted, annotated))

    def outcomes(self) -> list[Trial]:
        if not self._compared:
            return self._missed
        images, names, predicted, annotated = zip(*self._compared, strict=True)
        return [
            *zip(images, names, hits(predicted, annotated).tolist(), strict=True),
            *self._missed,
        ]


def _rates(trials: Sequence[Trial]) -> dict[str, float]:
    counts, won = Counter(name for _, name, _ in trials), Counter(n for _, n, hit in trials if hit)
    return {name: won[name] / counts[name] for name in sorted(counts)}


class _GroundingMetric(PerImageMetric):
    higher_is_better = True

    def __init__(
        self,
        references: Mapping[Any, Sequence[Reference]],
        *,
        submitted_only: bool = False,
        **options: Any,
    ) -> None:
        """An image that is not submitted counts against the score, unless `submitted_only`."""
        super().__init__(**options)
        self.references = {str(image): captions for image, captions in references.items()}
        self.submitted_only = submitted_only
        self.per_class: dict[str, dict[str, float]] = {}
        self.trials: dict[str, list[Trial]] = {}

    def update(self, ids: Sequence[int | str], entries: Sequence[Sequence[Entry]]) -> None:
        self.keep(ids, entries)

    def _images(self) -> list[tuple[str, Sequence[Reference], list[Entry] | None]]:
        submitted = self.records()
        return [
            (image, captions, submitted.get(image))
            for image, captions in self.references.items()
            if image in submitted or not self.submitted_only
        ]


class BoxAccuracy(_GroundingMetric):
    """For given sentences: the mean over classes of the share of words whose box is hit.

    An image's entries follow its reference captions, one each.
    """

    def compute(self) -> dict[str, Tensor]:
        trials = _Trials()
        for image, captions, entries in self._images():
            if entries is not None and len(entries) != len(captions):
                raise InputError(
                    f"Image {image} has {len(entries)} entries for {len(captions)} reference "
                    "captions. Give one entry per caption, in the references' order."
                )
            trials.image = image
            for k, caption in enumerate(captions):
                for word in caption.annotations:
                    if entries and word.position in (positions := entries[k]["idx_in_sent"]):
                        box = entries[k]["bbox"][positions.index(word.position)]
                        trials.compare(word.name, box, word.box)
                    else:
                        trials.miss(word.name)
        self.trials = {"box_acc": trials.outcomes()}
        rates = _rates(self.trials["box_acc"])
        self.per_class = {"box_acc": rates}
        return as_tensors({"box_acc": sum(rates.values()) / len(rates)}) if rates else {}


class GroundingF1(_GroundingMetric):
    """For generated sentences, one entry per image. `all` also punishes wrong and missing words;
    `loc` judges the boxes of the right words alone. F1 is 0 where the official one is NaN."""

    def __init__(
        self,
        references: Mapping[Any, Sequence[Reference]],
        *,
        lemmatize: Callable[[str], str] = lemma,
        **options: Any,
    ) -> None:
        super().__init__(references, **options)
        self.lemmatize = lemmatize

    def compute(self) -> dict[str, Tensor]:
        trials = {f"{s}_{m}": _Trials() for m in ("all", "loc") for s in ("precision", "recall")}
        classes: set[str] = set()
        for image, captions, entries in self._images():
            if entries is not None and len(entries) != 1:
                raise InputError(
                    f"Image {image} has {len(entries)} entries. Give one: the generated sentence."
                )
            for pooled in trials.values():
                pooled.image = image
            for caption in captions:
                if entries is None:
                    for word in caption.annotations:
                        trials["recall_all"].miss(word.name)
                        trials["recall_loc"].miss(word.name)
                else:
                    classes.update(word.name for word in caption.annotations)
                    self._precision(entries[0], caption, trials)
                    self._recall(entries[0], caption, trials)
        if not classes:
            return {}
        self.trials = {name: pooled.outcomes() for name, pooled in trials.items()}
        rates = {name: _rates(found) for name, found in self.trials.items()}
        scores, self.per_class = f1_scores(rates, classes)
        return as_tensors(scores)

    def _precision(self, entry: Entry, caption: Reference, trials: dict[str, _Trials]) -> None:
        first_box = {w.name: w.box for w in sorted(caption.annotations, reverse=True)}
        annotated = {word.position for word in caption.annotations}
        excused = {
            self.lemmatize(t) for i, t in enumerate(caption.tokens) if t and i not in annotated
        }
        for name, box in zip(entry["clss"], entry["bbox"], strict=True):
            if name in first_box:
                trials["precision_all"].compare(name, box, first_box[name])
                trials["precision_loc"].compare(name, box, first_box[name])
            elif self.lemmatize(name) not in excused:
                trials["precision_all"].miss(name)

    def _recall(self, entry: Entry, caption: Reference, trials: dict[str, _Trials]) -> None:
        for word in caption.annotations:
            if word.name in entry["clss"]:
                box = entry["bbox"][entry["clss"].index(word.name)]
                trials["recall_all"].compare(word.name, box, word.box)
                trials["recall_loc"].compare(word.name, box, word.box)
            else:
                trials["recall_all"].miss(word.name)


def f1_scores(
    rates: Mapping[str, Rates], classes: Collection[str]
) -> tuple[dict[str, float], dict[str, Rates]]:
    """From each class's precisions and recalls: the means over the annotated classes with their
    F1s, and `rates` with each class's F1s."""
    scores, per_class = {n: sum(r.values()) / len(classes) for n, r in rates.items()}, dict(rates)
    for mode in ("all", "loc"):
        precision, recall = rates[f"precision_{mode}"], rates[f"recall_{mode}"]
        scores[f"f1_{mode}"] = _f1(scores[f"precision_{mode}"], scores[f"recall_{mode}"])
        per_class[f"f1_{mode}"] = {
            name: _f1(precision.get(name, 0), recall.get(name, 0)) for name in sorted(classes)
        }
    return scores, per_class


def _f1(precision: float, recall: float) -> float:
    return 2 * precision * recall / (precision + recall) if precision + recall else 0.0
