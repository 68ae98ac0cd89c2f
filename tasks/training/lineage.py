"""What a model's weights have seen, in its own run and in every run that it started from."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray

from groundtell.datamodules.corpus import Corpus, is_corpus
from groundtell.errors import InputError
from groundtell.provenance.record import Supervision, record_in
from groundtell.settings.dotted import get
from groundtell.storage.checkpoint import KEY, read_checkpoint


@dataclass(frozen=True)
class Lineage:
    """What is known. Of an older model or corpus there may be more."""

    marks: NDArray[np.uint64] = field(default_factory=lambda: np.empty(0, np.uint64))
    images: int | None = 0  # counted once for each corpus that has them; None if some are unknown
    supervision: frozenset[Supervision] = frozenset()
    knows_supervision: bool = True

    @classmethod
    def of_corpus(cls, corpus: Corpus, trains: bool = True) -> "Lineage":
        """Without `trains`, only its labels and regions count, which a model reads when scored."""
        kinds, known = frozenset(corpus.supervision or ()), corpus.supervision is not None
        if not trains:
            return cls(supervision=kinds)
        return cls(
            np.unique(corpus.image_marks("train")[1]), len(corpus.images("train")), kinds, known
        )

    @classmethod
    def of_checkpoint(
        cls, path: str | Path, in_use: Corpus | None = None, later: Sequence[str] = ()
    ) -> "Lineage":
        """One that does not list its images has those of its corpus and of its `start_from`, if
        they are still at hand. `later` are the checkpoints that led to it."""
        described = read_checkpoint(path)[KEY]
        record, stored = record_in(described["config"]), described.get("trained_on")
        own = cls() if stored is None else cls(stored.numpy().view(np.uint64))
        images = record.trained_on
        if images is None:
            named = Path(get(described, "config.data.path") or "").expanduser()
            at_hand = [in_use, Corpus(named) if named.is_file() and is_corpus(named) else None]
            same = [c for c in at_hand if c and c.fingerprint == record.inputs.get("corpus")]
            own = own | cls.of_corpus(same[0]) if same else own
            start = described["config"].get("start_from")
            images = own.images if same and not start else None
            if start and start not in later:
                with suppress(InputError):  # it is gone
                    own |= cls.of_checkpoint(start, in_use, [*later, start])
        kinds = own.supervision | frozenset(record.supervision or ())
        return cls(own.marks, images, kinds, record.supervision is not None)

    def __or__(self, other: "Lineage") -> "Lineage":
        marks, counts = np.union1d(self.marks, other.marks), [self.images, other.images]
        known = [count for count in counts if count is not None]
        nested = len(marks) == max(len(self.marks), len(other.marks))
        return Lineage(
            marks,
            None if None in counts else max(known) if nested else sum(known),
            self.supervision | other.supervision,
            self.knows_supervision and other.knows_supervision,
        )

    def as_tensor(self) -> torch.Tensor:
        return torch.from_numpy(self.marks.view(np.int64))

    def recorded(self) -> dict[str, object]:
        """Its parts of a `Record`."""
        known = self.supervision or self.knows_supervision
        return {
            "trained_on": self.images,
            "supervision": sorted(self.supervision) if known else None,
        }
