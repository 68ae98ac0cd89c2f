"""The part of METEOR's paraphrase table that some sentences can use.

Java takes longer to load the table's five million pairs than to score thousands of captions, and a
pair counts only if both its phrases occur. METEOR's normaliser splits words at punctuation and
drops full stops, so phrases are compared by their letters and digits alone: that keeps a few pairs
too many, and never one too few.
"""

import gzip
import io
import os
import re
import zlib
from collections.abc import Iterable, Iterator
from itertools import accumulate, chain
from pathlib import Path

from groundtell.metrics.text.java import ScorerUnavailable, jar_folder

_LONGEST_PHRASE = 7  # words
_BLOCK_BYTES = 8192
_PIECE = re.compile(rb"[a-z0-9]+")
_IGNORED = _PIECE.sub(b"", bytes(range(256))).replace(b"\n", b"")


def write_needed_paraphrases(sentences: Iterable[str], path: Path) -> None:
    table = jar_folder("meteor") / "data" / "paraphrase-en.gz"
    try:
        pairs = b"".join(_pairs_among(_phrases(sentences), table))
    except (OSError, EOFError, zlib.error):
        raise ScorerUnavailable(
            "its paraphrase table is missing or damaged. Reinstall pycocoevalcap."
        ) from None
    try:
        path.write_bytes(gzip.compress(pairs, compresslevel=1))
    except OSError as error:
        raise ScorerUnavailable(f"{path} could not be written ({error.strerror}).") from None


def _phrases(sentences: Iterable[str]) -> set[bytes]:
    """The letters and digits of each stretch of a sentence that could be a phrase of the table."""
    phrases = {b""}
    for sentence in set(sentences):
        tokens = sentence.lower().encode(errors="replace").split()
        words = [pieces for token in tokens if (pieces := _PIECE.findall(token))]
        for at, word in enumerate(words):
            following = [*chain.from_iterable(words[at + 1 : at + _LONGEST_PHRASE])]
            for start in range(len(word)):
                phrases.update(accumulate(word[start:] + following))
    return phrases


def _pairs_among(phrases: set[bytes], table: Path) -> Iterator[bytes]:
    """A pair is three lines, a probability and two phrases. The first phrases are sorted."""
    with gzip.open(table) as unpacked, io.BufferedReader(unpacked, 2**18) as file:
        while block := file.read(_BLOCK_BYTES) + file.readline():
            block += b"".join(file.readline() for _ in range(-block.count(b"\n") % 3))
            first, last = block.split(b"\n", 2)[1], block.rsplit(b"\n", 3)[-3]
            shared_words = os.path.commonprefix([first.split(), last.split()])
            if b"".join(shared_words).translate(None, _IGNORED) not in phrases:
                continue  # every first phrase of the block begins with these words
            lines, keys = block.split(b"\n"), block.translate(None, _IGNORED).split(b"\n")
            for at in range(0, len(lines) - 1, 3):
                if keys[at + 1] in phrases and keys[at + 2] in phrases:
                    yield b"\n".join(lines[at : at + 3]) + b"\n"
