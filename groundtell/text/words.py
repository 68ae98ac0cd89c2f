"""From a caption to the words that a model reads."""

import re
import string
import unicodedata
from collections.abc import Collection, Iterable

from groundtell.errors import InputError, examples
from groundtell.text import ptb

MAX_CAPTION_WORDS = 256
MAX_CAPTION_CHARACTERS = 4096
_NO_PUNCTUATION = str.maketrans("", "", string.punctuation)
# Scripts that put no spaces between words, each with a length that few of its words pass.
_UNSPACED = (
    (re.compile("[\u3040-\u30ff\u3400-\u9fff\U00020000-\U0003ffff]"), 4),  # Chinese, Japanese
    (re.compile("[\u0e00-\u109f\u1780-\u17ff]"), 12),  # Thai, Lao, Tibetan, Burmese, Khmer
    (re.compile("[\u1950-\u19df\u1a20-\u1aaf\u1b00-\u1b7f\ua980-\ua9df]"), 12),  # Tai, Bali, Java
)
_LOANWORD = re.compile("[\u30a1-\u30ff]+")  # a run of katakana, which is one word however long

_OPENING = re.compile(
    r"(?:\s*(?:<(?:s|start|[bs]os)>|\[(?:cls|start|[bs]os)\]|startseq\b))+\s*", re.I
)
_CLOSING = re.compile(
    r"(?:\s?(?:</s>|<(?:end|eos|pad)>|\[(?:sep|end|eos|pad)\]|\bendseq))+\s*$", re.I
)


def without_markers(text: str) -> tuple[str, int]:
    """A caption without the `<start>` and `<end>` around it, which as words would match in every
    caption, and how many tokens of `text.split(" ")` have gone from its beginning."""
    opening = match[0] if (match := _OPENING.match(text)) else ""
    inner = text[len(opening) :]
    if inner.rstrip().endswith((">", "]", "q", "Q")):  # the search is slow
        inner = _CLOSING.sub("", inner)
    return (inner, opening.count(" ")) if inner else (text, 0)


def composed(text: str) -> str:
    """With each accent joined to its letter. Some programs save the two apart."""
    return unicodedata.normalize("NFC", text)


def split_words(text: str, tokenizer: str = "ptb") -> list[str]:
    """`ptb` splits as the scorers do, `neuraltalk` deletes punctuation, `given` only splits."""
    text = composed(text)
    if tokenizer == "given":
        return text.lower().split(" ")
    if tokenizer == "neuraltalk":
        return text.lower().translate(_NO_PUNCTUATION).split()
    return ptb.tokenize(text)


def checked_words(text: str, tokenizer: str = "ptb") -> list[str]:
    """The words of a caption that is neither empty nor past the limits."""
    too_long = len(text) > MAX_CAPTION_CHARACTERS
    words = [] if too_long else split_words(text, tokenizer)
    if too_long or len(words) > MAX_CAPTION_WORDS:
        raise InputError(
            f"the caption exceeds {MAX_CAPTION_WORDS} words or {MAX_CAPTION_CHARACTERS} "
            "characters. Shorten it, or close an open quote."
        )
    if not words:
        raise InputError("the caption has no words. Write one, or remove it.")
    return words


def word_at(text: str, position: int, tokenizer: str = "ptb") -> int:
    """Where `text.split(" ")[position]` stands among the words that a model reads."""
    tokens = text.split(" ")
    before = tokens[:position]
    if tokenizer == "ptb" and (brackets := re.match(r"[(\[{]+(?=\w)", tokens[position])):
        before.append(brackets[0])  # these are words of their own
    return len(split_words(" ".join(before), tokenizer)) if before else 0


def is_unspaced(text: str) -> bool:
    """Whether it runs its words together, as Chinese does."""
    if text.isascii():
        return False
    text = _LOANWORD.sub("\u30a2", text)
    return any(
        len(script.findall(text)) > longest * len(text.split()) for script, longest in _UNSPACED
    )


def require_spaced(texts: Collection[str], source: object) -> None:
    """Refuses text whose sentences would each count as one word. A stray one in a hundred, such as
    the words on a sign, is no more than an unknown word."""
    unspaced = [text for text in texts if is_unspaced(text)]
    if len(unspaced) > len(texts) / 100:
        raise InputError(
            f"{source}: {len(unspaced):,} of {len(texts):,} captions have no spaces between their "
            f"words, as in Chinese ({unspaced[0][:30]}), and would each count as one word. Segment "
            "them first, with a space after each word or character."
        )


def dropped_symbols(texts: Iterable[str], tokenizer: str = "ptb") -> str | None:
    """A line on what the tokeniser drops from these captions apart from punctuation: emoji."""
    damaged, lost = [], dict[str, None]()
    for text in (text for text in texts if not text.isascii()):
        spelled = set("".join(split_words(text, tokenizer)))
        gone = (c for c in composed(text).lower() if c not in spelled)
        if signs := [c for c in gone if unicodedata.category(c).startswith(("L", "M", "So"))]:
            damaged.append(text)
            lost |= dict.fromkeys(signs)
    if not damaged:
        return None
    return (
        f"The {tokenizer} tokeniser drops {examples(lost, 8)} from {len(damaged):,} captions "
        f"({damaged[0][:30]}). To keep them, prepare with tokenizer=given."
    )
