"""What a model must know of its corpus, and what only evaluation may know."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

from groundtell.text import split_words
from groundtell.text.lemmas import ClassMatcher
from groundtell.text.vocabulary import UNK, Vocabulary

SPLITS = ("train", "val", "test")
NO_LABEL = -1  # a region labelled UNK, or padding
Box = tuple[float, float, float, float]  # x1, y1, x2, y2 in pixels of the original image
_FUNCTION_WORDS = frozenset(
    ["the", "and", "are", "with", "for", "from", "its", "his", "her", "their", "while", "that"]
)


@dataclass
class CorpusInfo:
    """A corpus's vocabulary, classes, widths and recipes, which every checkpoint carries too."""

    words: list[str]
    word_classes: list[int]  # for each word, its index in `classes`, or -1
    classes: list[str]  # the groundable classes
    label_names: list[str]  # the names of region labels
    feature_size: int
    overview_size: int  # the width of the global feature
    tokenizer: str = "ptb"
    has_boxes: bool = True
    has_scores: bool = True
    synthetic: bool = False
    word_counts: list[int] = field(default_factory=list)  # in the training captions, END included
    extractor: dict[str, Any] = field(default_factory=dict)  # empty for features from a file
    has_logits: bool = False  # whether regions have logit terms, and word vectors offsets
    text_encoder: dict[str, Any] = field(default_factory=dict)  # gives vectors for whole phrases
    has_global_features: bool = False  # known to be the pictures' own, not the regions' mean
    image_encoder: dict[str, Any] = field(default_factory=dict)  # gave the global features
    has_global_words: bool = False  # whether words have vectors in the global feature's space

    @cached_property
    def vocabulary(self) -> Vocabulary:
        return Vocabulary(self.words)

    def with_classes(self, classes: list[str]) -> "CorpusInfo":
        """A copy with each word matched to one of `classes` by its lemma."""
        match = ClassMatcher(classes)
        found = [match(word) if i > UNK and classes else -1 for i, word in enumerate(self.words)]
        return replace(self, classes=classes, word_classes=found)

    @cached_property
    def _nameable(self) -> ClassMatcher:
        return ClassMatcher(self.classes or self.label_names)

    @cached_property
    def noun_names(self) -> frozenset[str]:
        """The last word of each name of a class or a region label."""
        names = (name for line in (*self.classes, *self.label_names) for name in line.split(","))
        return frozenset(name.strip().lower().rpartition(" ")[2] for name in names)

    def is_groundable(self, word: str) -> bool:
        """Whether a picture should box it: it names a class, or failing classes a label."""
        if not (self.classes or self.label_names):
            return len(word) > 2 and word not in _FUNCTION_WORDS
        return self._nameable(word) >= 0

    def groundable_words(self) -> list[bool]:
        """Whether each word of the vocabulary is groundable."""
        if self.classes:
            return [index >= 0 for index in self.word_classes]
        return [i > UNK and self.is_groundable(word) for i, word in enumerate(self.words)]

    def label_words(self) -> list[list[int]]:
        """For each label, the ids of those words of its name that are in the vocabulary."""
        names = (split_words(name.split(",")[0], self.tokenizer) for name in self.label_names)
        known = self.vocabulary
        return [known.encode(word for word in name if word in known) for name in names]


class Annotation(NamedTuple):
    """A groundable word of a reference caption."""

    position: int  # among the caption's tokens, as the official scorer counts them
    word: int  # among the words that the model reads
    name: str  # its class
    box: Box


class Reference(NamedTuple):
    """A caption that a person wrote."""

    text: str
    annotations: list[Annotation]

    @property
    def tokens(self) -> list[str]:
        return self.text.split(" ")


class Phrase(NamedTuple):
    """Words of a reference caption with ground-truth boxes, whether or not they name a class."""

    caption: int  # among its image's
    start: int  # among the caption's tokens
    stop: int  # one past its last
    types: tuple[str, ...]  # such as Entities' people and clothing
    boxes: tuple[Box, ...]

    def head(self, tokens: list[str]) -> int:
        """The position of its last word, which stands for it."""
        places = range(self.stop - 1, self.start - 1, -1)
        return next((at for at in places if any(map(str.isalnum, tokens[at]))), self.start)
