"""The names that an open-vocabulary detector is asked for, when the user lists none."""

from collections import Counter
from collections.abc import Iterable, Sequence

from groundtell.datamodules.readers.boxes.detections import COCO_NAMES
from groundtell.text.lemmas import ClassMatcher, lemma
from groundtell.text.noun_phrases import noun_phrases
from groundtell.text.word_kinds import is_plural

_MOST_NOUNS = 1000
_LEAST_SHARE = 0.3  # of a word's uses that must be as a phrase's head: "white" is one at times
# What captions often name and COCO's classes lack, so that few captions or none still do.
_COMMON = frozenset(
    "man woman boy girl child baby crowd head face hair beard eye mouth arm hand leg foot tail "  # noqa: SIM905
    "shirt jacket coat sweater dress skirt pants jeans shorts uniform swimsuit hat helmet glasses "
    "scarf glove shoe boot bag ball toy stick rope flag sign guitar camera box food plate table "
    "wheel building house wall window door roof stairs fence pole bridge street sidewalk floor "
    "ground field grass tree flower rock sand snow water wave beach mountain sky".split()
)


def default_queries(sentences: Iterable[Sequence[str]], classes: Sequence[str]) -> list[str]:
    """The classes, common things, and the sentences' most frequent nouns, each of them once."""
    uses, heads = Counter[str](), Counter[str]()
    for words in sentences:
        uses.update(words)
        heads.update(words[phrase.stop - 1] for phrase in noun_phrases(words))
    nouns = [
        word
        for word in sorted(heads, key=lambda word: (-heads[word], word))
        if heads[word] >= _LEAST_SHARE * uses[word] and word.replace("-", "").isalpha()
    ]
    further = sorted({*filter(None, COCO_NAMES), *_COMMON, *map(str.lower, nouns[:_MOST_NOUNS])})
    is_class, listed = ClassMatcher(classes), set(further)
    further = [
        name
        for name in further
        if is_class(name) < 0 and not (is_plural(name) and lemma(name) in listed - {name})
    ]
    return [*classes, *further]
