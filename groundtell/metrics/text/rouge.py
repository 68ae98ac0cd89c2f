"""ROUGE-L, with the longest common subsequence found bit-parallel."""

from collections.abc import Sequence

BETA = 1.2


class RougeReferences:
    """One image's references, side by side in the bits of an integer."""

    __slots__ = ("_lines",)

    def __init__(self, references: Sequence[str]) -> None:
        self._lines = references  # a table of their words would take ten times the memory

    def score(self, hypothesis: str) -> float:
        """Precision and recall are each the best over the references, taken separately."""
        words = hypothesis.split(" ")
        places, spans, offset = dict.fromkeys(words, 0), [], 0
        for line in self._lines:
            theirs = line.split(" ")  # as the official scorer does: an empty line is one token
            for place, word in enumerate(theirs, offset):
                if word in places:
                    places[word] |= 1 << place
            spans.append((((1 << len(theirs)) - 1) << offset, len(theirs)))
            offset += len(theirs) + 1  # a spare bit stops carries between references
        unmatched = every_bit = sum(bits for bits, _ in spans)
        for word in words:
            hit = unmatched & places[word]
            unmatched = ((unmatched + hit) | (unmatched - hit)) & every_bit
        common = [(n - (unmatched & bits).bit_count(), n) for bits, n in spans]
        precision = max(shared for shared, _ in common) / len(words)
        recall = max(shared / n for shared, n in common)
        if not precision:
            return 0.0
        return (1 + BETA**2) * precision * recall / (recall + BETA**2 * precision)
