"""Which noun phrases of a sentence name things that a box can hold."""

from collections.abc import Sequence

from groundtell.data.phrases import end_of
from groundtell.text.noun_phrases import noun_phrases

Span = tuple[int, int]  # a phrase's first word, and one past its last
_PUNCTUATION = tuple(",.;:!?")
_NO_THINGS = frozenset(
    "background foreground distance middle center centre left right side front air day night "  # noqa: SIM905
    "time image photo photograph scene view".split()
)
_QUANTITIES = frozenset("group groups couple pair bunch lot lots number crowd team row".split())  # noqa: SIM905


def things_among(
    words: Sequence[str], written: str | None = None, tokenizer: str = "ptb"
) -> list[Span]:
    """A phrase such as "a group of people" is one, and "the background" is none. `written` is the
    text that the words were split from: without its commas, "a man, woman" would be one too."""
    text, tokens, places = written or "", list[str](), list[int]()
    marks = {
        end_of(text, at, tokenizer): token[-1]
        for at, token in enumerate(text.split(" "), 1)
        if token.endswith(_PUNCTUATION)
    }
    for at, word in enumerate(words):
        new = [marks[at], word] if at in marks else [word]
        tokens += new
        places += [at] * len(new)
    spans: list[Span] = []
    for phrase in noun_phrases(tokens):
        start, stop = places[phrase.start], places[phrase.stop - 1] + 1
        if spans and [*words[spans[-1][1] : start]] == ["of"] and words[start - 2] in _QUANTITIES:
            start = spans.pop()[0]
        spans.append((start, stop))
    return [(start, stop) for start, stop in spans if words[stop - 1] not in _NO_THINGS]
