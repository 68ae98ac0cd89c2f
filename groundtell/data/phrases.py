"""Which words of an image's captions its ground-truth boxes belong to."""

from collections import defaultdict
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from groundtell.data.info import Box
from groundtell.text import split_words
from groundtell.text.lemmas import ClassMatcher, lemma

_BRACKETS = frozenset(["-lrb-", "-rrb-", "-lsb-", "-rsb-", "-lcb-", "-rcb-"])
_PLURALS = frozenset(["people", "men", "women", "children"])  # whatever the lemmatiser says


class GroundTruthBox(NamedTuple):
    place: str  # in its file
    box: Box
    phrase: str  # a word, a phrase or a category's name; "" where its place says it all
    caption: str | int | None = None  # its text or its number; None for any that has the phrase
    end: int | None = None  # where the phrase ends among the characters of that text
    position: int | None = None  # of the phrase's last word, among the caption's tokens
    label: str | None = None  # a class that the file gives beside the phrase
    size: tuple[int, int] | None = None  # of the image that it was drawn on


class BoxedWord(NamedTuple):
    caption: int
    position: int  # in `text.split(" ")`
    box: Box
    name: str  # its class
    start: int  # the position of its phrase's first word
    boxes: tuple[Box, ...]  # those that `box` is the union of


class Located(NamedTuple):
    words: list[BoxedWord]
    absent: list[GroundTruthBox]  # no caption has their phrase
    ambiguous: list[GroundTruthBox]  # their phrase stands twice, or is one thing with several boxes


class _Claim(NamedTuple):
    rank: tuple[bool, bool, int]  # the most exact claims on a word win
    box: GroundTruthBox
    repeated: bool
    word: str
    start: int


def union(boxes: Sequence[Box]) -> Box:
    x1, y1, x2, y2 = zip(*boxes, strict=True)
    return min(x1), min(y1), max(x2), max(y2)


@lru_cache(maxsize=100_000)
def _pieces(token: str) -> tuple[str, ...]:
    words = split_words(token)
    return tuple(w for w in words if w not in _BRACKETS and any(c.isalnum() for c in w))


def _words(text: str) -> list[str]:
    return [piece for token in text.split() for piece in _pieces(token)]


def find_phrases(phrases: Sequence[str], words: list[str], tokenizer: str) -> list[int | None]:
    """Where each phrase ends among a sentence's words. One that stands there several times must be
    listed as often, and takes its places in turn. Otherwise its result is None."""
    split = [split_words(phrase, tokenizer) for phrase in phrases]
    turns = {}
    for phrase in split:
        stops = range(len(phrase), len(words) + 1) if phrase else ()
        ends = [stop for stop in stops if words[stop - len(phrase) : stop] == phrase]
        turns[tuple(phrase)] = iter(ends if len(ends) == split.count(phrase) else ())
    return [next(turns[tuple(phrase)], None) for phrase in split]


def end_of(text: str, stop: int, tokenizer: str) -> int:
    """How many words a model has read when it comes to the token at `stop`."""
    return len(split_words(" ".join(text.split(" ")[:stop]), tokenizer))


def locate(
    boxes: Sequence[GroundTruthBox],
    captions: Sequence[str],
    classes: ClassMatcher | None = None,
    unite_ambiguous: bool = False,
) -> Located:
    """A phrase's boxes go to its last word, as their union. `classes` adds their synonyms."""
    placed = [
        [(at, p) for at, token in enumerate(c.split(" ")) for p in _pieces(token)] for c in captions
    ]
    words = [[piece for _, piece in caption] for caption in placed]
    claims: dict[tuple[int, int], list[_Claim]] = defaultdict(list)
    located = Located([], [], [])
    for box in boxes:
        phrase, claimed = _words(box.phrase), False
        for k in _meant_captions(box, words):
            ends = _ends(box, phrase, placed[k], words[k], classes)
            for end in ends:
                position, word = placed[k][end]
                pinned = box.end is not None or box.position is not None
                rank = (pinned, not phrase or word == phrase[-1], len(phrase))
                first = max(0, end + 1 - len(phrase))
                start = placed[k][first if words[k][first:end] == phrase[:-1] != [] else end][0]
                claims[k, position].append(_Claim(rank, box, len(ends) > 1, word, start))
                claimed = True
        if not claimed:
            located.absent.append(box)

    doubted: dict[GroundTruthBox, None] = {}
    for (k, position), rivals in sorted(claims.items()):
        top = max(claim.rank for claim in rivals)
        best = [claim for claim in rivals if claim.rank == top]
        if _is_ambiguous(best) and not unite_ambiguous:
            doubted |= dict.fromkeys(claim.box for claim in best)
        else:
            each, name = (
                tuple(dict.fromkeys(c.box.box for c in best)),
                _class_name(best[0], classes),
            )
            located.words.append(BoxedWord(k, position, union(each), name, best[0].start, each))
    located.ambiguous.extend(doubted)
    return located


def _meant_captions(box: GroundTruthBox, words: list[list[str]]) -> list[int]:
    if isinstance(box.caption, str):
        meant = _words(box.caption)
        return [k for k, caption in enumerate(words) if caption == meant]
    return [k for k in range(len(words)) if box.caption in (None, k)]


def _ends(
    box: GroundTruthBox,
    phrase: list[str],
    placed: list[tuple[int, str]],
    words: list[str],
    classes: ClassMatcher | None,
) -> list[int]:
    """The places among a caption's words at which the box's phrase may end."""
    if box.end is not None and isinstance(box.caption, str):
        last = min(len(_words(box.caption[: box.end])), len(words)) - 1
        return [last] if last >= 0 else []
    if not phrase:
        return [i for i, (at, _) in enumerate(placed) if at == box.position][:1]
    *lead, head = phrase
    synonym = classes(" ".join(phrase)) if classes else -1
    ends = [
        i
        for i, word in enumerate(words)
        if (
            words[max(0, i - len(lead)) : i] == lead
            and (word == head or lemma(word) == lemma(head))
        )
        or (classes and synonym >= 0 and classes(word) == synonym)
    ]
    if box.position is not None:
        return [i for i in ends if placed[i][0] == box.position][:1]
    # A phrase that was copied from its caption means no other form of itself there.
    exact = [i for i in ends if words[i] == head]
    return exact if exact and box.caption is not None else ends


def _is_ambiguous(claims: list[_Claim]) -> bool:
    """Several boxes are one phrase's if the row says so, or if the word is a plural."""
    first = claims[0]
    if any(claim.repeated for claim in claims):
        return True
    plural = first.word in _PLURALS or lemma(first.word) != first.word
    is_phrase = first.box.phrase != first.box.label and len(first.box.phrase.split()) > 1
    said = first.box.caption is not None or is_phrase
    return len({claim.box.box for claim in claims}) > 1 and not (plural or said)


def _class_name(claim: _Claim, classes: ClassMatcher | None) -> str:
    names = (claim.box.phrase, claim.word, claim.box.label)
    return next((n for n in names if n and classes and classes(n) >= 0), lemma(claim.word))
