"""Rough English parts of speech for a vocabulary, from word lists in the place of a tagger."""

from collections.abc import Collection
from enum import IntEnum

from groundtell.data.info import CorpusInfo
from groundtell.text.lemmas import lemma
from groundtell.text.vocabulary import END, UNK

_DETERMINERS = frozenset(
    "a an the this these those his her its their my your our some several many another each "  # noqa: SIM905
    "both one two three four five six seven eight nine ten".split()
)
_FUNCTION_WORDS = frozenset(
    "of in on at to for with by from into onto over under through near next behind beside "  # noqa: SIM905
    "between around across along against toward towards above below up down out off and or but "
    "as while that which who whom is are was were be been being has have had it he she they him "
    "them there 's".split()
)
_IRREGULAR_PLURALS = frozenset(["people", "children", "feet", "teeth", "geese", "mice"])


class Kind(IntEnum):
    FUNCTION = 0
    VERB = 1
    DETERMINER = 2
    MODIFIER = 3
    NOUN = 4


def _kind(word: str, names: Collection[str]) -> Kind:
    if word in _DETERMINERS:
        return Kind.DETERMINER
    if word in _FUNCTION_WORDS:
        return Kind.FUNCTION
    if word in names or (is_plural(word) and lemma(word) in names):
        return Kind.NOUN
    if lemma(word) != word:
        return Kind.VERB
    return Kind.MODIFIER if names else Kind.NOUN


def word_kinds(info: CorpusInfo) -> list[Kind]:
    """A noun is a word that names a groundable class or a region label."""
    kinds = [_kind(word, info.noun_names) for word in info.words]
    kinds[END], kinds[UNK] = Kind.FUNCTION, Kind.MODIFIER
    return kinds


def possible_nouns(info: CorpusInfo) -> list[str]:
    """The words that no list or ending shows to be something else, and all that name a class."""
    described = list(zip(info.words, word_kinds(info), info.word_classes, strict=True))[UNK + 1 :]
    return [
        word
        for word, kind, named in described
        if word.replace("-", "").isalpha()
        and (kind >= Kind.MODIFIER or named >= 0 or (kind == Kind.VERB and is_plural(word)))
    ]


def is_plural(word: str) -> bool:
    return word in _IRREGULAR_PLURALS or (word.endswith(("s", "men")) and lemma(word) != word)
