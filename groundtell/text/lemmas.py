"""Which groundable class a word names."""

from collections.abc import Sequence
from functools import lru_cache

from groundtell.text.words import composed

# GVD's class list holds CoreNLP's lemma of this word, which is not English.
_CORENLP_LEMMAS = {"graffitus": "graffiti"}


@lru_cache(maxsize=200_000)
def lemma(word: str) -> str:
    import simplemma  # slow to import, and scoring captions does without it

    word = composed(word).lower()
    word = _CORENLP_LEMMAS.get(word, word)
    return simplemma.lemmatize(word, lang="en").lower() if word.strip() else word


class ClassMatcher:
    """Finds a word's class: by its own spelling, then by its lemma."""

    def __init__(self, classes: Sequence[str]) -> None:
        """A class may list synonyms, split by commas."""
        lines = (composed(line).lower() for line in classes)
        names = [(n.strip(), i) for i, line in enumerate(lines) for n in line.split(",")]
        self._by_name = {_CORENLP_LEMMAS.get(name, name): i for name, i in names} | dict(names)

    def __call__(self, word: str) -> int:
        """The class's index, or -1."""
        word = composed(word).lower()
        spellings = [word, lemma(word)]
        if spellings[1] == word:  # the lemmatiser leaves a few plurals alone
            spellings.append(word[:-2] if word.endswith("sses") else word.removesuffix("s"))
        return next((self._by_name[s] for s in spellings if s in self._by_name), -1)
