"""Words and their ids."""

from collections.abc import Iterable, Mapping, Sequence

from groundtell.text.words import composed

END = 0  # also starts a sentence and pads it
UNK = 1
SPECIAL_WORDS = ("<end>", "<unk>")


class Vocabulary:
    def __init__(self, words: Sequence[str]) -> None:
        """`words` begins with the two special words."""
        self.words = list(words)
        ids = {word: i for i, word in enumerate(self.words) if i > UNK}
        self._ids = {composed(word): i for word, i in ids.items()} | ids

    @classmethod
    def frequent(cls, counts: Mapping[str, int], min_count: int) -> "Vocabulary":
        """The words seen at least `min_count` times, commonest first."""
        words = [w for w, n in counts.items() if n >= min_count and w and w not in SPECIAL_WORDS]
        return cls([*SPECIAL_WORDS, *sorted(words, key=lambda word: (-counts[word], word))])

    def __len__(self) -> int:
        return len(self.words)

    def __contains__(self, word: str) -> bool:
        return word in self._ids

    def encode(self, words: Iterable[str]) -> list[int]:
        return [self._ids.get(word, UNK) for word in words]

    def decode(self, ids: Iterable[int]) -> list[str]:
        return [self.words[i] for i in ids]
