"""The captions in a cell, read alike for references and for predictions."""

import re
from collections import Counter
from collections.abc import Callable, Collection, Iterator
from itertools import islice
from typing import Any

from groundtell.errors import InputError, examples
from groundtell.readers.cells import unpacked
from groundtell.readers.columns import Row, find_columns
from groundtell.text.words import is_unspaced, without_markers

_OPENED = re.compile(r"""\s*(?:\[[\s\[]*\{?|\{)["']""")
_PRINTED_OBJECT = re.compile(r"""\[?(?:[\w.]+\([^\s"']*["'].*\)|<[\w.]+ object at \w+>)\]?""", re.S)
_BRACKETED = re.compile(r"\[[^\[\]]+\]|\{[^{}]+\}")
_MARKERS = re.compile(r"<(?:/?s|start|end|pad|[bes]os)>|\[(?:cls|sep|pad)\]", re.IGNORECASE)
_WORD_PIECE = re.compile(r"(?:##|Ġ|▁)\w|\w+(?:@@|</w>)$")
_BARE_START = re.compile(
    r"(?:start|begin)(?:of)?(?:seq|sentence|text|token)?|[bs]os|cls|ssss|caption"
)
_BARE_END = re.compile(r"end(?:of)?(?:seq|sentence|text|token)?|eos|sep|pad|eeee")
# What joins several captions in a cell. One paragraph may have those beyond `BARS` too.
BARS = (r"\|+", r"(?i:<sep>|\[sep\]|<br ?/?>)", r"\t", r" (?:/+|#+|&&|~+|@@|\*\*+) ")
SEPARATORS = (*BARS, r"\n", r"\\n", ";", r"(?<=\.) ?, ")
_SAMPLE = 2000  # captions
_FEWEST_WORDS = 3  # of each part, for a text to be several captions


def cell_value(cell: Any, keys: tuple[str, ...]) -> Any:
    """What a cell of captions holds: a text, or a list of texts, of token lists or of objects. An
    object stands for its value under the earliest of `keys`, or for its only one."""
    match value := unpacked(cell):
        case [[dict() | list(), *_] as inner]:  # a batch of one
            return cell_value(inner, keys)
    if isinstance(value, dict):
        inside = Row.of(value)
        places = find_columns(inside.columns, keys) or [0] * (len(value) == 1)
        if not places:
            raise InputError(f"the caption has the keys {examples(value)}. Name its text caption.")
        return cell_value(inside.values[places[0]], keys)
    if isinstance(value, str) and _OPENED.match(value):
        raise InputError(f"the list {value[:40]} is cut short or malformed. Write it as JSON.")
    if isinstance(value, str) and _PRINTED_OBJECT.fullmatch(value):
        raise InputError(f"the caption is a printed object, {value[:40]}. Save its text alone.")
    return value


def texts_in(
    cell: Any, keys: tuple[str, ...], are_tokens: Callable[[list[str]], bool]
) -> Iterator[object]:
    """Each caption of a cell. What is no text is passed on, for the caller to refuse."""
    value = cell_value(cell, keys)
    if not isinstance(value, list):
        yield value
    elif value and all(isinstance(item, str) for item in value) and are_tokens(value):
        yield _sentence(value)
    else:
        for item in value:
            item = cell_value(item, keys) if isinstance(item, dict) else item
            yield _sentence(item) if isinstance(item, list) else item


def _sentence(tokens: list[Any]) -> object:
    if not all(isinstance(token, str) for token in tokens):
        return tokens
    if pieces := [token for token in tokens if _WORD_PIECE.match(token)]:
        raise InputError(
            f"its tokens are pieces of words ({examples(pieces)}). Decode them into text first."
        )
    ends = (at for at, token in enumerate(tokens) if at and token in ("<end>", "<eos>", "</s>"))
    return " ".join(t for t in tokens[: next(ends, None)] if not _MARKERS.fullmatch(t))


def are_words(texts: list[str]) -> bool:
    """Whether a list looks like one caption's tokens. A few may hold a space, as "3 1/2" does."""
    return 4 * sum(len(text.split()) > 1 or is_unspaced(text) for text in texts) < len(texts)


def joining_separator(texts: Collection[str], separators: Collection[str]) -> re.Match[str] | None:
    """The separator by which most of these texts are several captions joined, in one of them."""
    for pattern in map(re.compile, separators):
        joined = [text for text in texts if pattern.search(text) and _are_several(pattern, text)]
        if len(joined) > max(1, len(texts) / 2):
            return pattern.search(joined[0])
    return None


def _are_several(separator: re.Pattern[str], text: str) -> bool:
    return sum(len(part.split()) >= _FEWEST_WORDS for part in separator.split(text)) > 1


def require_no_bare_markers(texts: Collection[str], source: object) -> None:
    """Refuses captions that mostly have markers or brackets around them which cannot be told from
    words, such as the `start` and `end` that Keras' tokeniser leaves."""
    sample = [without_markers(text)[0].strip(" .").split(" ") for text in islice(texts, _SAMPLE)]
    most = max(1, len(sample) / 2)
    if sum(bool(_BRACKETED.fullmatch(" ".join(words))) for words in sample) > most:
        raise InputError(
            f"{source}: most of its captions stand in brackets, as a printed list does, and these "
            "would count as words. Save each caption as plain text, or a list of them as JSON."
        )
    for pattern, place, verb in ((_BARE_START, 0, "begin"), (_BARE_END, -1, "end")):
        for word, count in Counter(words[place].lower() for words in sample).most_common(1):
            if count > most and pattern.fullmatch(re.sub(r"[\W_]", "", word)):
                raise InputError(
                    f'{source}: most of its captions {verb} with "{word}", which seems to be a '
                    "decoder's marker and would count as a word. Take the markers off, or write "
                    "them as <start> and <end>."
                )
