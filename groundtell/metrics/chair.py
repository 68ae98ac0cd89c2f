"""CHAIR (Rohrbach et al.): how often captions name objects that are not in the image."""

import logging
import re
from collections.abc import Collection, Iterable
from functools import lru_cache
from importlib.resources import files
from pathlib import Path

from groundtell.errors import examples
from groundtell.provenance.record import digest
from groundtell.storage.files import read_text
from groundtell.text import split_words
from groundtell.text.lemmas import lemma
from groundtell.text.word_kinds import is_plural

log = logging.getLogger(__name__)
_OFFICIAL_LIST = "94f8ccd7f288"  # the digest of the official data/synonyms.txt, once parsed
_ANIMALS = "bird cat dog horse sheep cow elephant bear zebra giraffe animal cub"
# Two words that count as one. The last two name nothing, and so hide "plate" and "train".
_PAIRS = {
    **{f"{age} {animal}": animal for age in ("baby", "adult") for animal in _ANIMALS.split()},
    **{f"passenger {vehicle}": vehicle for vehicle in ("jet", "train")},
    "bow tie": "tie",
    "toilet seat": "toilet",
    "wine glas": "wine glass",
    **{pair: pair for pair in ("motor bike", "street light", "home plate", "train track")},
}
# Punctuation stays as tokens, so it parts a pair of words. A hyphen or a slash joins.
_PUNCTUATION = re.compile(
    r"""[;@#$%&?!()\[\]{}<>"«»“”‘’] | [:,](?!\d) | \.\.\. | -- | `` | ''
    | (?<!\.) \. (?= [?!)";}\]*:@'({\[] | [>»”’]* (?:\s|$) )""",
    re.VERBOSE,
)
_CLITIC = re.compile(r"(?<=[^' ])(?:'s|'m|'d|'ll|'re|'ve|n't)?'?(?=\s|$)")
# A word's ending, and what it becomes. The first that fits counts.
_SINGULARS = [
    (re.compile(f"{ending}$"), singular)
    for ending, singular in (
        ("(scissors|doggies|oxens)", r"\1"),
        ("children", "child"),
        ("people", "person"),
        ("geese", "goose"),
        ("oxen", "ox"),
        ("kine", "cow"),
        ("men", "man"),
        ("mice", "mouse"),
        ("(?<=.)ae", "a"),
        ("(?<=[coprtv])i", "us"),
        ("(o|bus|x|ch|ss|sh)es", r"\1"),
        ("(?<=[^aeiouy])ies", "y"),
        ("(?<=[lr])ves", "f"),
        ("(?<=[lnw]i)ves", "fe"),
        ("(?<=[it])a", "um"),
        ("s", ""),
    )
]


class Chair:
    """With a list of `synonyms` it is the official scorer. Without one it is groundtell's variant,
    which has a list of its own, and finds plurals with a dictionary."""

    def __init__(self, synonyms: Path | None = None) -> None:
        """A line of `synonyms` holds a class and its other names, split by a comma and a space."""
        ours = _classes(
            files("groundtell.metrics").joinpath("chair_synonyms.txt").read_text("utf-8")
        )
        self.classes = _classes(read_text(synonyms)) if synonyms else ours
        self.is_variant = self.classes == ours
        self.has_official_list = digest(self.classes) == _OFFICIAL_LIST
        self._pairs = {name: name for name in self.classes if len(name.split()) == 2} | _PAIRS
        dead = [
            name for name in self.classes if name != name.strip().lower() or name.count(" ") > 1
        ]
        if dead and not self.has_official_list:
            log.warning(
                "%s: %s never match, as in the official scorer. A name needs small letters, at "
                "most two words and no stray space.",
                synonyms,
                examples(map(repr, dead), 4),
            )

    def mentions(self, caption: str) -> list[str]:
        """The classes that a caption names, with repeats."""
        if self.is_variant:
            typed = split_words(caption)
            words = [lemma(w) if w not in self.classes and is_plural(w) else w for w in typed]
        else:
            typed = words = _official_words(caption)
        joined, at = [], 0
        while at < len(words):
            spellings = (
                " ".join([first, *words[at + 1 : at + 2]]) for first in (typed[at], words[at])
            )
            pair = next((self._pairs[s] for s in spellings if s in self._pairs), None)
            joined.append(pair or words[at])
            at += 2 if pair else 1
        hidden = "seat" if "toilet" in joined else None
        return [self.classes[w] for w in joined if w in self.classes and w != hidden]

    def invented(
        self, caption: str, instances: Collection[str], references: Iterable[str]
    ) -> tuple[list[str], int]:
        """The mentions of what neither the image's instances nor its references have, and the
        number of all mentions."""
        present = {self.classes[name] for name in instances}
        present.update(name for reference in references for name in self.mentions(reference))
        named = self.mentions(caption)
        return [name for name in named if name not in present], len(named)


def _classes(text: str) -> dict[str, str]:
    """Each name's class."""
    lines = [line.strip().split(", ") for line in text.splitlines() if line.strip()]
    return {name: names[0] for names in lines for name in names}


def _official_words(caption: str) -> list[str]:
    """A caption's words as the official scorer reads them.

    It splits with NLTK 3.2.5 and makes every token singular with pattern 3.6, which is no longer
    kept up. These are those of their rules that decide whether a word of the official list is
    found. Their faults are part of the metric: "bus" becomes "bu" and "ties" becomes "ty", and
    neither is counted.
    """
    spaced = _PUNCTUATION.sub(r" \g<0> ", caption.lower())
    return [_singular(token) for token in _CLITIC.sub(r" \g<0>", spaced).split()]


@lru_cache(maxsize=100_000)
def _singular(word: str) -> str:
    for ending, singular in _SINGULARS:
        if ending.search(word):
            return ending.sub(singular, word)
    return word
