"""A corpus's vocabulary and classes. They reach the weights, so only training images decide."""

from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import chain

from groundtell.datamodules.records import Caption, CaptionSet
from groundtell.errors import InputError
from groundtell.text.lemmas import ClassMatcher, lemma
from groundtell.text.vocabulary import SPECIAL_WORDS, Vocabulary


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
