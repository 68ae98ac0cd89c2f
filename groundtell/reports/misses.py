"""Error analysis: the kinds of miss, where rows disagree, and sentences that show both."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from PIL import Image

from groundtell.data.ids import image_key
from groundtell.data.pictures import picture_if_readable
from groundtell.errors import InputError, examples
from groundtell.metrics.boxes.misses import OUTCOMES, JudgedImage, JudgedPhrase, Miss, read_judged

DISAGREE = "disagree"
_Sentence = tuple[str, int]  # an image, and the number of its caption


class Pictures(NamedTuple):
    has: Callable[[str], bool] = lambda _: False
    read: Callable[[str], bytes | None] = lambda _: None


class Choice(NamedTuple):
    """The sentences to show: all of some images', or those with a kind of miss, or of each kind."""

    images: Sequence[str] = ()
    miss: Miss | str | None = None  # or DISAGREE
    most: int = 12


@dataclass
class Tally:
    """One row's outcomes. A phrase of two types counts under both."""

    overall: Counter[str] = field(default_factory=Counter)
    types: dict[str, Counter[str]] = field(default_factory=lambda: defaultdict(Counter))
    classes: dict[str, Counter[str]] = field(default_factory=lambda: defaultdict(Counter))
    sentences: dict[_Sentence, tuple[str, ...]] = field(default_factory=dict)

    def add(self, image: JudgedImage) -> None:
        for phrase, name, _, outcome in image.phrases:
            for counts in (
                self.overall,
                self.classes[name],
                *(self.types[t] for t in phrase.types),
            ):
                counts[outcome] += 1
            key = image.image, phrase.caption
            self.sentences[key] = (*self.sentences.get(key, ()), outcome)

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
    size: tuple[int, int]
    picture: Image.Image | None
    panels: dict[str, list[JudgedPhrase]]  # by row
    tags: list[str]  # its kinds of miss, and DISAGREE


class Analysis(NamedTuple):
    tallies: dict[str, Tally]
    agreements: list[Agreement]
    cases: list[Case]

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


def analyse(files: Mapping[str, Path], choice: Choice, pictures: Pictures) -> Analysis | None:
    """`files` has each row's judged phrases, the baseline's first. It may lack them."""
    files, tallies = {label: p for label, p in files.items() if p.is_file()}, dict[str, Tally]()
    for label, path in files.items():
        tallies[label] = Tally()
        for image in read_judged(path):
            tallies[label].add(image)
    if not tallies:
        return None
    (_, first), *others = tallies.items()
    agreements = [_agreement(label, first, other) for label, other in others]
    chosen = _chosen([*tallies.values()], choice, pictures)
    wanted = {image for image, _ in chosen}
    images = {
        label: {image.image: image for image in read_judged(path) if image.image in wanted}
        for label, path in (files.items() if wanted else ())
    }
    cases = [_case(key, tags, images, pictures) for key, tags in chosen.items()]
    return Analysis(tallies, [found for found in agreements if sum(found[1:])], cases)


def _pairs(first: Tally, other: Tally, key: _Sentence) -> list[tuple[bool, bool]]:
    ours, theirs = first.sentences[key], other.sentences.get(key, ())
    same = len(ours) == len(theirs)
    return [(a == "hit", b == "hit") for a, b in zip(ours, theirs, strict=True)] if same else []


def _agreement(label: str, first: Tally, other: Tally) -> Agreement:
    n = Counter(pair for key in first.sentences for pair in _pairs(first, other, key))
    return Agreement(label, n[True, True], n[True, False], n[False, True], n[False, False])


def _chosen(
    tallies: Sequence[Tally], choice: Choice, pictures: Pictures
) -> dict[_Sentence, list[str]]:
    first, *others = tallies

    def tags(key: _Sentence) -> list[str]:
        kinds = {outcome for tally in tallies for outcome in tally.sentences.get(key, ())}
        differ = any(a != b for other in others for a, b in _pairs(first, other, key))
        found: list[str] = [kind for kind in OUTCOMES if kind in kinds]
        return [*found, DISAGREE] if differ else found

    if choice.images:
        named = {
            image: name
            for image, _ in first.sentences
            for name in choice.images
            if image_key(name) == image_key(image)
        }
        if lacking := [name for name in choice.images if name not in named.values()]:
            raise InputError(
                f"images= names {examples(lacking)}, which no scored phrase belongs to. Choose "
                f"among the split's images, such as {examples(dict(first.sentences.keys()))}."
            )
        found = {key: tags(key) for key in first.sentences if key[0] in named}
        return {key: own for key, own in found.items() if choice.miss in (None, *own)}
    if not choice.most:
        return {}
    # Those with a picture come first, and each image gives one sentence.
    has = {image: pictures.has(image) for image in dict(first.sentences.keys())}
    order = sorted(first.sentences, key=lambda key: not has[key[0]])
    every = [DISAGREE, *OUTCOMES] if others else [*OUTCOMES]
    kinds = [choice.miss] if choice.miss else every
    queues, chosen = {kind: iter(order) for kind in kinds}, dict[_Sentence, list[str]]()
    while queues and len(chosen) < choice.most:
        kind = next(iter(queues))
        queue, taken = queues.pop(kind), dict(chosen.keys())
        if key := next((k for k in queue if k[0] not in taken and kind in tags(k)), None):
            chosen[key], queues[kind] = tags(key), queue
    return chosen


def _case(
    key: _Sentence,
    tags: list[str],
    rows: Mapping[str, Mapping[str, JudgedImage]],
    pictures: Pictures,
) -> Case:
    (name, k), images = key, {label: own[key[0]] for label, own in rows.items() if key[0] in own}
    panels = {n: [p for p in image.phrases if p.phrase.caption == k] for n, image in images.items()}
    picture = picture_if_readable(pictures.read(name)) if pictures.has(name) else None
    boxes = [box for own in panels.values() for p in own for box in (*p.phrase.boxes, p.box) if box]
    extent = tuple(int(max(1, *(box[side] for box in boxes))) + 1 for side in (2, 3))
    sizes = (*(image.size for image in images.values()), picture.size if picture else None, extent)
    tokens = next(iter(images.values())).captions[k].split(" ")
    width, height = next(filter(None, sizes))
    return Case(name, k, tokens, (width, height), picture, panels, tags)
