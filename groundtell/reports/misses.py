"""Error analysis: the kinds of miss, where rows disagree, and sentences that show both."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import NamedTuple

from PIL import Image

from groundtell.evaluation.details import Details
from groundtell.evaluation.result import Result
from groundtell.metrics.boxes.misses import OUTCOMES, JudgedImage, JudgedPhrase, Miss
from groundtell.reports.sources import Pictures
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
class Tally:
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
        """The commonest first."""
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
    image: str
    caption: int
    tokens: list[str]
    size: tuple[int, int] | None
    picture: Image.Image | None
    panels: dict[str, list[JudgedPhrase]]  # by row


class Analysis(NamedTuple):
    tallies: dict[str, Tally]
    agreements: list[Agreement]
    cases: list[Case]
    unscored: list[str]  # the rows that have no boxes for phrases

    @property
    def outcomes(self) -> dict[str, str]:
        """Those that occur, with their labels."""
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
    """Of an image's phrases in the first row."""

    captions: tuple[int, ...]
    hits: tuple[bool, ...]


def analyse(
    rows: Mapping[str, Result], split: str, choice: Choice, pictures: Pictures
) -> Analysis | None:
    """The baseline comes first in `rows`. None if no row has judged phrases."""
    unscored = [label for label, run in rows.items() if not run.details(split).judged]
    if not (rows := {label: run for label, run in rows.items() if label not in unscored}):
        return None
    tallies, agreements = dict[str, Tally](), list[Agreement]()
    first, fitting = dict[str, _Outcomes](), set[_Sentence]()
    for label, run in rows.items():
        tallies[label], pairs = Tally(), Counter[tuple[bool, bool]]()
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
    """`fitting` are the sentences that have the chosen kind of miss."""

    def sentences(image: str) -> list[_Sentence]:
        own = ((image, k) for k in sorted(set(first[image].captions)))
        return [key for key in own if not choice.miss or key in fitting]

    if not choice.images:  # each image gives one sentence
        found = (own[0] for image in pictures.first(first) if (own := sentences(image)))
        return [*islice(found, choice.most)]
    return [key for image in choice.images if image in first for key in sentences(image)]


def _case(
    key: _Sentence, rows: Mapping[str, Mapping[str, JudgedImage]], pictures: Pictures
) -> Case:
    (name, k), images = key, {label: own[key[0]] for label, own in rows.items() if key[0] in own}
    first = next(iter(images.values()))
    places = {at for at, judged in enumerate(first.phrases) if judged.phrase.caption == k}
    panels = {
        label: [judged for at, judged in enumerate(image.phrases) if at in places]
        for label, image in images.items()
    }
    size = next(filter(None, (image.size for image in images.values())), None)
    return Case(name, k, first.captions[k].split(" "), size, pictures.open(name), panels)
