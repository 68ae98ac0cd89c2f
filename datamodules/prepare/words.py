"""A corpus's vocabulary, its classes and its detector's queries.

They reach the weights, so only training images decide them.
"""

from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import chain

from groundtell.datamodules.readers.boxes.detections import COCO_NAMES
from groundtell.datamodules.records import Caption, CaptionSet
from groundtell.errors import InputError
from groundtell.text.lemmas import ClassMatcher, lemma
from groundtell.text.noun_phrases import noun_phrases
from groundtell.text.vocabulary import SPECIAL_WORDS, Vocabulary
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


def counted_words(
    captions: CaptionSet, training: Sequence[Caption], min_count: int
) -> tuple[list[str], list[int]]:
    """The vocabulary, and how often each of its words stands in the training captions."""
    counts = Counter(chain.from_iterable(c.split(captions.tokenizer) for c in training))
    if captions.words is None:
        vocabulary = Vocabulary.frequent(counts, min_count)
    else:
        vocabulary = Vocabulary([*SPECIAL_WORDS, *captions.words])
    ordinary = vocabulary.words[len(SPECIAL_WORDS) :]
    if training and not ordinary:
        raise InputError(
            f"No word occurs {min_count} times in the training captions. Set min_count=1."
        )
    unknown = sum(count for word, count in counts.items() if word not in vocabulary)
    return vocabulary.words, [len(training), unknown, *(counts[word] for word in ordinary)]


def found_classes(
    training: Sequence[Caption], held_out: Sequence[Caption], min_count: int
) -> tuple[list[str], list[str]]:
    """The model's classes, and further ones that only the held-out splits are scored on."""
    classes = sorted(_chosen(training) | _frequent(training, min_count))
    further = _chosen(held_out)
    if not any(caption.mentions for caption in training):
        further |= _frequent(held_out, min_count)
    match = ClassMatcher(classes)
    return classes, sorted(name for name in further if match(name) < 0)


def _chosen(captions: Iterable[Caption]) -> set[str]:
    return {m.name for c in captions for m in c.mentions if m.is_class and m.name}


def _frequent(captions: Iterable[Caption], min_count: int) -> set[str]:
    """Phrases count whether or not they have a box: the classes reach the model, boxes must not."""
    counts = Counter(
        mention.name or lemma(caption.text.split(" ")[mention.position])
        for caption in captions
        for mention in caption.mentions
    )
    return {name for name, count in counts.items() if count >= min_count and "," not in name}


def default_queries(sentences: Iterable[Sequence[str]], classes: Sequence[str]) -> list[str]:
    """The names that an open-vocabulary detector is asked for when the user lists none: the
    classes, common things, and the sentences' most frequent nouns, each of them once."""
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
