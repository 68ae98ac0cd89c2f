"""The phrases of a sentence whose boxes are wanted."""

from collections.abc import Sequence
from typing import NamedTuple

from groundtell.data.info import Phrase
from groundtell.data.phrases import find_phrases
from groundtell.errors import InputError
from groundtell.text.things import things_among
from groundtell.text.words import checked_words, split_words, word_at


class Asked(NamedTuple):
    """A phrase whose boxes are wanted, and its place among its sentence's words."""

    text: str
    start: int
    stop: int
    is_annotated: bool = False  # then it is in the picture, and gets a box however unlikely


def things_of(text: str) -> list[Asked]:
    words = split_words(text)
    return [Asked(" ".join(words[a:b]), a, b) for a, b in things_among(words, text)]


def asked_of(
    phrases: Sequence[str] | str, sentence: str | None, tokenizer: str
) -> tuple[list[str], list[list[Asked]]]:
    """The sentences to read and the phrases in each: `sentence`, or else each phrase alone."""
    phrases = [*map(require_text, [phrases] if isinstance(phrases, str) else phrases)]
    lengths = [len(checked_words(phrase, tokenizer)) for phrase in phrases]
    if sentence is None or not phrases:
        return phrases, [[Asked(p, 0, n)] for p, n in zip(phrases, lengths, strict=True)]
    words = checked_words(require_text(sentence), tokenizer)
    asked, ends = [], find_phrases(phrases, words, tokenizer)
    for phrase, length, end in zip(phrases, lengths, ends, strict=True):
        if end is None:
            raise InputError(
                f'The sentence lacks "{phrase}", or has it more often. Copy each phrase from it, '
                "once for each of its places."
            )
        asked.append(Asked(phrase, end - length, end))
    return [sentence], [asked]


def annotated_phrases(
    sentences: Sequence[str], phrases: Sequence[Phrase], tokenizer: str
) -> list[list[Asked]]:
    """An image's phrases with ground-truth boxes, by sentence. Their boxes are not read."""
    asked = [list[Asked]() for _ in sentences]
    for phrase in phrases:
        tokens = (text := sentences[phrase.caption]).split(" ")
        last, head = len(checked_words(text, tokenizer)) - 1, phrase.head(tokens)
        start, end = (min(word_at(text, at, tokenizer), last) for at in (phrase.start, head))
        words = " ".join(tokens[phrase.start : phrase.stop])
        asked[phrase.caption].append(Asked(words, start, end + 1, is_annotated=True))
    return asked


def require_text(value: object) -> str:
    if not isinstance(value, str):
        raise InputError(f"A {type(value).__name__} is no sentence or phrase. Give one text.")
    return value
