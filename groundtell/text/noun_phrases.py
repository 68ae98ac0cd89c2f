"""The noun phrases of an English sentence, from the parts of speech that TextBlob gives."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from groundtell.text.word_kinds import is_plural

# A word's role is one letter, so that a pattern can describe a run of words:
#   a  singular determiner   d  other determiner   n  number     c  "and" or a comma
#   J  adjective             R  adverb             G  participle p  preposition
#   N  singular noun         S  plural noun        V  verb       Z  verb in -s   b  a form of "be"
_BY_TAG = {
    **{"DT": "d", "PRP$": "d", "POS": "d", "CD": "n", "RB": "R", "IN": "p"},
    **{"JJ": "J", "JJR": "J", "JJS": "J", "VBG": "G", "VBN": "G", "VBD": "G"},
    **{"NN": "N", "NNP": "N", "NNS": "S", "NNPS": "S", "VB": "V", "VBP": "V", "VBZ": "Z"},
}
_BY_WORD = {
    **dict.fromkeys(["a", "an", "one", "another", "each", "this"], "a"),
    **dict.fromkeys(["several", "many", "some"], "n"),
    **dict.fromkeys(["and", ","], "c"),
    **dict.fromkeys(["is", "are", "was", "were", "be", "has", "have"], "b"),
}
_PREPOSITIONS = ("in", "front"), ("on", "top"), ("each", "other"), ("one", "another")
# The tagger gives a word its commonest part of speech in any text. These mend that by its place.
_MENDS = [
    (re.compile(pattern), role)
    for pattern, role in (
        (r"(?<=[adpJ])V", "N"),  # a watch
        (r"(?<=[dnpJ])Z", "S"),  # dry leaves
        (r"(a[JGRc]*N+)S", r"\1Z"),  # a man rides
        (r"(?<=[NS])S(?=[ad])", "Z"),  # the man rides a bicycle
        (r"^(d?J*N+)S(?=[pR.][^bVZ]*$)", r"\1Z"),  # the dog jumps over it
        (r"([bVZG].*a[JG]*N+)V", r"\1N"),  # holds a hockey stick
        (r"(?<=S)N(?=[adpR.]|$)", "V"),  # two dogs race on it
        (r"([ad]J*)J(?![JNS]|G+J*[NS]|c+J+[NS]|cJc+J)", r"\1N"),  # a white top
        (r"(?<=a)G(?![JNSG])", "N"),  # a painting
    )
]
_PHRASE = re.compile(r"(?:[adn]+(?:R*[JG](?:c+(?=[JGR]))?)*|(?:J(?:c+(?=J))?)*)(?:N*S|N+)")


class NounPhrase(NamedTuple):
    """Its last word is its head, the noun that it is about."""

    start: int
    stop: int  # one past its last word
    plural: bool


def noun_phrases(words: Sequence[str]) -> list[NounPhrase]:
    """Each noun with its determiner and modifiers, such as "a brightly painted wall"."""
    words = [word.lower() for word in words]
    return [
        NounPhrase(*match.span(), match[0].endswith("S") or is_plural(words[match.end() - 1]))
        for match in _PHRASE.finditer(_roles(words))
    ]


def _roles(words: list[str]) -> str:
    from textblob.en import parser  # it imports all of NLTK, which few commands need

    roles = [_BY_WORD.get(word) or _BY_TAG.get(tag, ".") for word, tag in parser.find_tags(words)]
    for at, word in enumerate(words):
        before, after = roles[at - 1] if at else ".", "".join(roles[at + 1 : at + 2])
        if at and (words[at - 1], word) in _PREPOSITIONS:
            roles[at - 1 : at + 1] = "pp"
        elif not any(map(str.isalnum, word)) and word != ",":
            roles[at] = "."
        elif word.endswith("ing") and roles[at] == "N" and (before == "b" or after in ("a", "d")):
            roles[at] = "G"
    text = "".join(roles)
    for pattern, role in _MENDS:
        text = pattern.sub(role, text)
    return text
