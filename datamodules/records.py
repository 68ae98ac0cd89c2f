"""What readers hand to the corpus builder, whatever the file's format."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from groundtell.data.identity import IdIndex
from groundtell.data.ids import image_id, image_key, is_picture_name
from groundtell.data.info import Box, Phrase
from groundtell.data.phrases import BoxedWord
from groundtell.data.regions import ImageRegions
from groundtell.datamodules.corpus import RegionSupervision
from groundtell.errors import InputError
from groundtell.readers.problems import Problems
from groundtell.text import checked_words, split_words
from groundtell.text.words import composed, without_markers

# How Shikra, Kosmos-2, Florence-2, PaliGemma and Qwen-VL mark phrases and boxes inside a sentence.
_MARKER = re.compile(r"</?(?:ph_st|ph_ed|phrase|ref|box|(?:loc|patch_index)_?\d+|\|\w+\|)>")


def storable(text: str) -> str:
    """On one line, spelled as a model spells it, and without what HDF5 cannot hold."""
    text = text if text.isascii() else composed(text.encode(errors="replace").decode())
    return " ".join(text.replace("\0", " ").split())


class Mention(NamedTuple):
    """The last word of a phrase."""

    position: int  # in `Caption.text.split(" ")`
    box: Box | None
    name: str | None = None  # its class, where the file gives one
    chain: str | None = None  # Entities' id of the thing meant
    start: int | None = None  # of the phrase, if it has more words
    boxes: tuple[Box, ...] = ()  # those that `box` is the union of
    types: tuple[str, ...] = ()
    is_class: bool = False  # `name` is a class however rare it is


def mention_of(word: BoxedWord) -> Mention:
    return Mention(word.position, word.box, word.name, start=word.start, boxes=word.boxes)


@dataclass(slots=True)
class Caption:
    text: str
    mentions: list[Mention] = field(default_factory=list)
    words: list[str] | None = None  # the file's own tokens, for tokenizer=given
    _split: tuple[str, str, list[str]] | None = field(default=None, compare=False, repr=False)

    @classmethod
    def of(cls, text: object, for_scoring: bool = False, tokenizer: str = "ptb") -> "Caption":
        """A caption as someone typed it, checked and on one line."""
        if not isinstance(text, str):
            raise InputError(f"the caption is {str(text)[:40]}, not text. Write it as a string.")
        if for_scoring:
            return cls(text)
        if marker := "<" in text and _MARKER.search(text):
            raise InputError(
                f"the caption has the marker {marker[0]}, which would become a word. Remove the "
                "markers, and give the boxes as annotations=."
            )
        line = storable(text)
        return cls(line, _split=(line, tokenizer, checked_words(line, tokenizer)))

    def drop_markers(self) -> None:
        """Its boxed words keep their boxes."""
        text, gone = without_markers(self.text)
        if text != self.text:
            self.text, tokens = text, range(len(text.split(" ")))
            self.words = self.words and without_markers(" ".join(self.words))[0].split(" ")
            self.mentions = [
                m._replace(position=m.position - gone, start=m.start and max(0, m.start - gone))
                for m in self.mentions
                if m.position - gone in tokens
            ]

    def split(self, tokenizer: str) -> list[str]:
        """The words that a model reads. The text is split once."""
        if tokenizer == "given" and self.words is not None:
            return list(map(composed, self.words))
        if self._split is None or self._split[:2] != (self.text, tokenizer):
            self._split = (self.text, tokenizer, split_words(self.text, tokenizer))
        return self._split[2]


@dataclass
class CaptionedImage:
    id: str
    captions: list[Caption] = field(default_factory=list)
    split: str | None = None
    size: tuple[int, int] | None = None

    @property
    def is_wanted(self) -> bool:
        """A test image needs no captions: it can still be captioned."""
        return bool(self.captions) or self.split == "test"

    def phrases(self) -> list[Phrase]:
        return [
            Phrase(k, m.position if m.start is None else m.start, m.position + 1, m.types, boxes)
            for k, caption in enumerate(self.captions)
            for m in caption.mentions
            if m.box is not None
            for boxes in [m.boxes or (m.box,)]
        ]

    def put_in(self, split: str) -> None:
        if self.split not in (None, split):
            raise InputError(
                f"image {self.id} is in {split}, but also in {self.split}. Keep it in one split."
            )
        self.split = split


@dataclass
class CaptionSet:
    format: str
    images: dict[str, CaptionedImage] = field(default_factory=dict)  # by their key in `id_index`
    # A format may bring these with it.
    tokenizer: str = "ptb"
    classes: list[str] | None = None
    words: list[str] | None = None
    word_classes: dict[str, int] | None = None
    first_pixel: int = field(default=0, kw_only=True)  # in the file; ours count from 0
    id_index: IdIndex = field(default_factory=IdIndex, compare=False, repr=False)
    image_column: str | None = field(default=None, compare=False)  # if the user named it
    left_out: Counter[str] = field(default_factory=Counter)  # captions, by the reason
    notes: dict[str, None] = field(default_factory=dict)  # what the user should know of the reading

    def image(self, name: object, kind: str = "id", **others: object) -> CaptionedImage:
        """The image of this name, added if it is new. The arguments are those of `IdIndex.add`."""
        key = self.id_index.add(name, kind, **others)
        if (image := self.images.get(key)) is None:
            image = self.images[key] = CaptionedImage(self.id_index.id(key))
        return image

    def add_caption(self, name: object, text: object, problems: Problems) -> None:
        caption = Caption.of(text, problems.for_scoring, problems.tokenizer)
        known = self.images.get(self.id_index.key(name) or "") if type(name) in (int, str) else None
        (known or self.image(name)).captions.append(caption)

    def new_image(self, name: object, kind: str = "id", **others: object) -> CaptionedImage:
        if self.id_index.add(name, kind) in self.images:
            raise InputError(f"image {image_id(name)} is listed twice. Keep one of them.")
        return self.image(name, kind, **others)

    def add_test_image(self, identifier: str, names: Mapping[str, str]) -> bool:
        """Adds one that only the split lists name, unless its id is another image's."""
        key = identifier if is_picture_name(identifier) else image_key(identifier)
        if key in self.images:
            return False
        self.images[key] = CaptionedImage(identifier, split="test")
        for kind, name in names.items():
            self.id_index.names.setdefault(kind, {})[key] = name
        return True

    def settle(self) -> None:
        """Once all is read, different pictures with one id take their whole names as ids."""
        if twins := self.id_index.settle():
            self.images = {twins.get(key, key): image for key, image in self.images.items()}
            for key in twins.values():
                self.images[key].id = key


class FeatureRow(NamedTuple):
    """One image of a feature file. `load` does the slow part, and may run on any thread."""

    id: str  # as the file spells it
    place: str
    load: Callable[[], ImageRegions]

    @classmethod
    def ready(cls, image: str, place: str, regions: ImageRegions) -> "FeatureRow":
        return cls(image, place, lambda: regions)


@dataclass
class FeatureSet:
    format: str
    rows: Iterable[FeatureRow]
    count: int | None = None
    label_names: list[str] = field(default_factory=list)
    extractor: dict[str, Any] = field(default_factory=dict)
    min_score: float | None = None  # regions must score above it
    names: Sequence[str] | None = None  # the rows' ids, where `rows` can be gone through only once
    label_count: int | None = None  # of the detector's classes, where the file tells it
    background_scores: bool = False  # a region labelled -1 has the background's probability
    names_file: str = "FILE"  # where the labels' names are to be had, if it lacks them
    longer_side: int | None = None  # of the resized pictures that the boxes are for
    keys: Mapping[str, str] | None = None  # the captions' key by row id; by default its image_key
    relabel: Callable[[str, ImageRegions], ImageRegions] | None = None  # takes that key too
    supervision: list[RegionSupervision] = field(default_factory=list)
