"""Finds a model's label in its sentence, however the model's tokeniser respelled it."""

import re
import unicodedata
from collections.abc import Callable

Span = tuple[int, int]  # of characters
_WORD = re.compile(r"[^\W_]+")
_LONGEST_GAP = 4  # words that a fragment may have left out


def letters(text: str) -> str:
    """Its letters and digits alone, in lower case and without accents."""
    return "".join(filter(str.isalnum, unicodedata.normalize("NFKD", text).casefold()))


def _ascii_letters(text: str) -> str:
    """Florence-2's processor drops all others from its labels."""
    return letters(unicodedata.normalize("NFC", text).encode("ascii", "ignore").decode())


def spans_of(label: str, sentence: str) -> list[Span]:
    """Each place where whole words of the sentence spell the label."""
    return _spans(label, sentence, letters) or _spans(label, sentence, _ascii_letters)


def _spans(label: str, sentence: str, fold: Callable[[str], str]) -> list[Span]:
    wanted, spans = fold(label), []
    words = [(word.span(), fold(word[0])) for word in _WORD.finditer(sentence)]
    for at, ((start, _), first) in enumerate(words if wanted else ()):
        spelled = ""
        for (_, end), word in words[at:] if first and wanted.startswith(first) else ():
            if len(spelled := spelled + word) >= len(wanted):
                spans += [(start, end)] if spelled == wanted else []
                break
    return spans


def spans_of_fragment(label: str, sentence: str) -> list[Span]:
    """Each place that has the label's words in order, with a few others between them. A detector
    keeps only the words that it is sure of, as in "a dog" for "a brown dog"."""
    wanted, spans = [*map(letters, _WORD.findall(label))], []
    words = [(word.span(), letters(word[0])) for word in _WORD.finditer(sentence)]
    for at in (at for at, (_, word) in enumerate(words) if [word] == wanted[-1:]):
        missing = [*wanted]
        for (start, _), word in words[at::-1][: len(wanted) + _LONGEST_GAP]:
            if word == missing[-1]:
                missing.pop()
            if not missing:
                spans.append((start, words[at][0][1]))
                break
    return spans
