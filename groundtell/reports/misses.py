"""Error analysis: the kinds of miss, where rows disagree, and box accuracy by class."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import islice
from statistics import fmean
from typing import NamedTuple

from PIL import Image

from groundtell.evaluation.details import Details
from groundtell.evaluation.result import Result
from groundtell.metrics.boxes.misses import OUTCOMES, JudgedImage, JudgedPhrase, Miss
from groundtell.reports.comparable import scored_alike
from groundtell.reports.definition import Table
from groundtell.reports.sources import Pictures
from groundtell.reports.sweep_tables import SweepResults
from groundtell.reports.tables import TableLine
from groundtell.text.matching import letters

DISAGREE = "disagree"
_Sentence = tuple[str, int]  # an image, and the number of its caption


class Choice(NamedTuple):
    """The sentences to draw: all of some images', or the first that have a kind of miss."""

    images: Sequence[str] = ()
    miss: Miss | str | None = None  # or DISAGREE
    most: int = 12

    @property
    def is_made(self) -> bool:
        return bool(self.images or self.miss)


def in_order(details: Details) -> Iterator[JudgedImage]:
    """A row's scored phrases. An image's come in one order, however its references were listed."""
    for image in details.judged:
        texts = [*map(letters, image.captions)]
        order = sorted(image.phrases, key=lambda p: (texts[p.phrase.caption], *p.phrase[:3]))
        yield image._replace(phrases=order)


@dataclass
class OutcomeCounts:
    """One row's outcomes. A phrase of two types counts under both."""

    overall: Counter[str] = field(default_factory=Counter)
    types: dict[str, Counter[str]] = field(default_factory=lambda: defaultdict(Counter))
    classes: dict[str, Counter[str]] = field(default_factory=lambda: defaultdict(Counter))

    def add(self, image: JudgedImage) -> None:
        for phrase, name, _, outcome in image.phrases:
            for counts in (
                self.overall,
                self.classes[name],
                *(self.types[t] for t in phrase.types),
            ):
                counts[outcome] += 1

    def groups(self) -> dict[str, list[tuple[str, Counter[str]]]]:
        """The outcomes by type of phrase and by class, the commonest first."""
        return {
            title: sorted(table.items(), key=lambda pair: (-pair[1].total(), pair[0]))
            for title, table in (("type", self.types), ("class", self.classes))
            if table
        }


class Agreement(NamedTuple):
    """The phrases that a row and the first row hit."""

    label: str
    both: int
    only_first: int
    only_this: int
    neither: int


class Case(NamedTuple):
    """A reference caption to draw, with each row's boxes for its phrases."""

    image: str
    caption: int
    tokens: list[str]
    size: tuple[int, int] | None
    picture: Image.Image | None
    panels: dict[str, list[JudgedPhrase]]  # by row


class Analysis(NamedTuple):
    """The hits and misses of a report's rows."""

    tallies: dict[str, OutcomeCounts]
    agreements: list[Agreement]
    cases: list[Case]
    unscored: list[str]  # the rows that have no boxes for phrases

    @property
    def outcomes(self) -> dict[str, str]:
        """The outcomes that occur, with their labels."""
        tallies = self.tallies.values()
        return {
            key: label for key, label in OUTCOMES.items() if any(t.overall[key] for t in tallies)
        }

    def records(self) -> Iterator[list[object]]:
        """A row, a group's kind and name, and the count of each of OUTCOMES."""
        for label, tally in self.tallies.items():
            for title, groups in ({"all": [("", tally.overall)]} | tally.groups()).items():
                for name, counts in groups:
                    yield [label, title, name, *(counts[key] for key in OUTCOMES)]


class _Outcomes(NamedTuple):
    """For each of an image's phrases, its caption's number and whether the first row hits it."""

    captions: tuple[int, ...]
    hits: tuple[bool, ...]


def analyse(
    rows: Mapping[str, Result], split: str, choice: Choice, pictures: Pictures
) -> Analysis | None:
    """Counts each row's outcomes, beside the first row's. None if no row has scored phrases."""
    unscored = [label for label, run in rows.items() if not run.details(split).judged]
    if not (rows := {label: run for label, run in rows.items() if label not in unscored}):
        return None
    tallies, agreements = dict[str, OutcomeCounts](), list[Agreement]()
    first, fitting = dict[str, _Outcomes](), set[_Sentence]()
    for label, run in rows.items():
        tallies[label], pairs = OutcomeCounts(), Counter[tuple[bool, bool]]()
        for image in in_order(run.details(split)):
            tallies[label].add(image)
            hits = tuple(phrase.outcome == "hit" for phrase in image.phrases)
            if len(tallies) == 1:
                first[image.image] = _Outcomes(tuple(p.phrase.caption for p in image.phrases), hits)
            if (base := first.get(image.image)) is None or len(base.hits) != len(hits):
                continue
            pairs.update(zip(base.hits, hits, strict=True))
            for k, first_hit, hit, phrase in zip(*base, hits, image.phrases, strict=True):
                if choice.miss == phrase.outcome or (choice.miss == DISAGREE and hit != first_hit):
                    fitting.add((image.image, k))
        if pairs and len(tallies) > 1:
            counts = pairs[True, True], pairs[True, False], pairs[False, True], pairs[False, False]
            agreements.append(Agreement(label, *counts))
    chosen = _chosen(first, fitting, choice, pictures) if choice.is_made else []
    wanted = {image for image, _ in chosen}
    images = {
        label: {
            image.image: image for image in in_order(run.details(split)) if image.image in wanted
        }
        for label, run in (rows.items() if wanted else ())
    }
    return Analysis(tallies, agreements, [_case(key, images, pictures) for key in chosen], unscored)


def _chosen(
    first: Mapping[str, _Outcomes], fitting: set[_Sentence], choice: Choice, pictures: Pictures
) -> list[_Sentence]:
    """The sentences to draw. `fitting` are those that have the chosen kind of miss."""

    def sentences(image: str) -> list[_Sentence]:
        keys = ((image, k) for k in sorted(set(first[image].captions)))
        return [key for key in keys if not choice.miss or key in fitting]

    if not choice.images:  # each image gives one sentence
        firsts = (keys[0] for image in pictures.first(first) if (keys := sentences(image)))
        return [*islice(firsts, choice.most)]
    return [key for image in choice.images if image in first for key in sentences(image)]


def _case(
    key: _Sentence, rows: Mapping[str, Mapping[str, JudgedImage]], pictures: Pictures
) -> Case:
    (name, k), images = key, {label: row[key[0]] for label, row in rows.items() if key[0] in row}
    first = next(iter(images.values()))
    places = {at for at, judged in enumerate(first.phrases) if judged.phrase.caption == k}
    panels = {
        label: [judged for at, judged in enumerate(image.phrases) if at in places]
        for label, image in images.items()
    }
    size = next(filter(None, (image.size for image in images.values())), None)
    return Case(name, k, first.captions[k].split(" "), size, pictures.open(name), panels)


class ByClass(NamedTuple):
    """Box accuracy by class, for the lines of a table."""

    columns: list[str]
    classes: list[tuple[str, int, list[float | None]]]  # a name, its words, and each accuracy


def accuracy_by_class(sweep: SweepResults) -> ByClass:
    """Of a sweep's first table that has a box accuracy, and else of its rows."""

    def accuracy_of(line: TableLine) -> str | None:
        metrics = (cell.metric for cell in reversed(line.cells) if cell.seeds)
        return next((m for m in metrics if sweep.describe(m).resampling == "classes"), None)

    table = next((table for table in sweep.tables if any(map(accuracy_of, table.systems))), None)
    if not table and scored_alike([*sweep.first_runs().values()], sweep.split, "box_acc"):
        table = sweep.table(Table(title="", columns={"": "box_acc"}))
    if not table:
        return ByClass([], [])
    words, columns = dict[str, int](), dict[str, dict[str, list[float]]]()
    for line in table.lines:
        for trials in filter(None, (run.details(table.split).trials for run in line.finished)):
            if (metric := accuracy_of(line)) and metric in trials.by_metric:
                _, kinds, hits = trials.by_metric[metric]
                by_seed = columns.setdefault(line.full_label, defaultdict(list))
                for kind in set(kinds.tolist()):
                    words[name := trials.classes[kind]] = int((kinds == kind).sum())
                    by_seed[name].append(100 * float(hits[kinds == kind].mean()))
    classes = [
        (name, words[name], [fmean(c[name]) if name in c else None for c in columns.values()])
        for name in sorted(words, key=lambda name: (-words[name], name))
    ]
    return ByClass([*columns], classes)
