"""A caption's words as the official CHAIR scorer reads them.

It splits with NLTK 3.2.5 and makes every token singular with pattern 3.6, which is no longer kept
up. These are those of their rules that decide whether a word of the official list is found. Their
faults are part of the metric: "bus" becomes "bu" and "ties" becomes "ty", and neither is counted.
"""

import re
from functools import lru_cache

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


def official_words(caption: str) -> list[str]:
    spaced = _PUNCTUATION.sub(r" \g<0> ", caption.lower())
    return [_singular(token) for token in _CLITIC.sub(r" \g<0>", spaced).split()]


@lru_cache(maxsize=100_000)
def _singular(word: str) -> str:
    for ending, singular in _SINGULARS:
        if ending.search(word):
            return ending.sub(singular, word)
    return word
