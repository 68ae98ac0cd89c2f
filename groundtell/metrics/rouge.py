"""ROUGE-L, with the longest common subsequence found bit-parallel."""

from collections.abc import Sequence

BETA = 1.2


class RougeReferences:
    """One image's references, side by side in the bits of an integer."""

    def __init__(self, references: Sequence[str]) -> None:
        self._places: dict[str, int] = {}
        self._spans: list[tuple[int, int]] = []  # each reference's bits and length
        offset = 0
        for line in references:
            words = line.split(" ")  # as the official scorer does: an empty line is one token
            for place, word in enumerate(words, offset):
                self._places[word] = self._places.get(word, 0) | 1 << place
            self._spans.append((((1 << len(words)) - 1) << offset, len(words)))
            offset += len(words) + 1  # a spare bit stops carries between references
        self._all = sum(bits for bits, _ in self._spans)

    def score(self, hypothesis: str) -> float:
        """Precision and recall are each the best over the references, taken separately."""
        words, unmatched = hypothesis.split(" "), self._all
        for word in words:
            hit = unmatched & self._places.get(word, 0)
            unmatched = ((unmatched + hit) | (unmatched - hit)) & self._all
        common = [(n - (unmatched & bits).bit_count(), n) for bits, n in self._spans]
        precision = max(shared for shared, _ in common) / len(words)
        recall = max(shared / n for shared, n in common)
        if not precision:
            return 0.0
        return (1 + BETA**2) * precision * recall / (recall + BETA**2 * precision)
