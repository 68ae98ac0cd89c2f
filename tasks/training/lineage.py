"""What a model's weights have seen, in its own run and in every run that it started from."""

from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import reduce
from operator import or_
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray

from groundtell.data.info import SPLITS, CorpusInfo
from groundtell.datamodules.corpus import Corpus
from groundtell.errors import InputError
from groundtell.provenance import rules
from groundtell.provenance.origin import origin
from groundtell.provenance.record import Supervision, record_in
from groundtell.settings import Node
from groundtell.storage.checkpoint import KEY, read_checkpoint, weights_file
from groundtell.tasks.stored import find_corpus
from groundtell.text import split_words


@dataclass(frozen=True)
class Lineage:
    """The training images and the supervision of some weights, as far as they are known."""

    hashes: NDArray[np.uint64] = field(default_factory=lambda: np.empty(0, np.uint64))
    images: int | None = 0  # counted once for each corpus that has them; None if some are unknown
    supervision: frozenset[Supervision] = frozenset()
    knows_supervision: bool = True
    # The checkpoints whose training images are not listed, each with what it says of its corpus.
    unlisted: tuple[tuple[str, CorpusInfo], ...] = ()

    @classmethod
    def of_corpus(cls, corpus: Corpus, trains: bool = True) -> "Lineage":
        """What a corpus gives a model. Without `trains`, that is only its labels and regions."""
        kinds, known = frozenset(corpus.supervision or ()), corpus.supervision is not None
        if not trains:
            return cls(supervision=kinds)
        hashes = np.unique(corpus.image_hashes("train")[1])
        return cls(hashes, len(corpus.images("train")), kinds, known)

    @classmethod
    def of_checkpoint(
        cls, path: str | Path, in_use: Corpus | None = None, later: Sequence[str] = ()
    ) -> "Lineage":
        """What a checkpoint has seen. If it does not list its images, they are those of its corpus
        and its `start_from`, where these are at hand. `later` are the checkpoints begun from it."""
        described = read_checkpoint(path)[KEY]
        config, listed = described["config"], described.get("trained_on")
        record = record_in(config)
        seen = cls() if listed is None else cls(listed.numpy().view(np.uint64))
        if (images := record.trained_on) is None:
            is_in_use = in_use and in_use.fingerprint == record.inputs.get("corpus")
            corpus = in_use if is_in_use else None
            if not corpus and (file := find_corpus(config, weights_file(path).parent)):
                corpus = Corpus(file)
            if corpus:
                seen |= cls.of_corpus(corpus)
            elif not len(seen.hashes):
                seen = cls(unlisted=((str(path), CorpusInfo(**described["corpus"])),))
            start = config.get("start_from")
            images = seen.images if corpus and not start else None
            if start and start not in later:
                with suppress(InputError):  # it is gone
                    seen |= cls.of_checkpoint(start, in_use, [*later, start])
        kinds = seen.supervision | frozenset(record.supervision or ())
        return cls(seen.hashes, images, kinds, record.supervision is not None, seen.unlisted)

    def __or__(self, other: "Lineage") -> "Lineage":
        hashes, counts = np.union1d(self.hashes, other.hashes), [self.images, other.images]
        known = [count for count in counts if count is not None]
        nested = len(hashes) == max(len(self.hashes), len(other.hashes))
        return Lineage(
            hashes,
            None if None in counts else max(known) if nested else sum(known),
            self.supervision | other.supervision,
            self.knows_supervision and other.knows_supervision,
            self.unlisted + other.unlisted,
        )

    def require_held_out(self, corpus: Corpus, split: str, model: str) -> None:
        """Refuses a split that has training images of `model`, or that is likely to."""
        rules.require_held_out(self.hashes, corpus, split, model)
        for path, info in self.unlisted if split != "train" and len(corpus.images(split)) else ():
            if _may_be_split_anew(info, corpus):
                raise InputError(
                    f"{path}: does not list its training images, and {corpus.path} looks like "
                    f"their data set in another split, so its {split} images may be among them. "
                    "Put the corpus that it was trained on, or a link to it, into the "
                    "checkpoint's folder, or train again."
                )

    def as_tensor(self) -> torch.Tensor:
        return torch.from_numpy(self.hashes.view(np.int64))

    def recorded(self) -> dict[str, object]:
        """Its parts of a `Record`."""
        known = self.supervision or self.knows_supervision
        return {
            "trained_on": self.images,
            "supervision": sorted(self.supervision) if known else None,
        }


def _may_be_split_anew(then: CorpusInfo, corpus: Corpus) -> bool:
    """Whether a corpus may be a model's data set in another split, judged by its training words.

    Equal counts of them mean the same training split. Otherwise the corpus is suspect if its
    captions could hold nearly all of those words, or use them about as often."""
    now = corpus.info
    if then.word_counts and (then.words, then.word_counts) == (now.words, now.word_counts):
        return False
    counts = Counter(word for text in corpus.texts() for word in split_words(text))
    # The first two entries are the end of a caption and the unknown word.
    trained = np.array(then.word_counts or [1] * len(then.words), float)[2:]
    offered = np.array([counts[word] for word in then.words[2:]], float)
    shares = trained / max(1, trained.sum()), offered / max(1, counts.total())
    could_hold = np.minimum(trained, offered).sum() >= 0.9 * trained.sum()
    return bool(could_hold or np.minimum(*shares).sum() >= 0.8)


def origin_of(
    checkpoints: Sequence[str],
    corpus: Corpus | None = None,
    picture_hashes: Iterable[tuple[str, int]] = (),
) -> Node:
    """What the predictions of these checkpoints carry with them. Under `seen` it has the ids of
    the training images among the corpus's images and the named pictures."""
    lineage = reduce(or_, (Lineage.of_checkpoint(path, corpus) for path in checkpoints))
    record = record_in(read_checkpoint(checkpoints[0])[KEY]["config"])
    given = dict(picture_hashes)
    is_seen = np.isin(np.array([*given.values()], np.uint64), lineage.hashes)
    seen = [name for name, is_one in zip(given, is_seen, strict=True) if is_one]
    if corpus:
        seen += (i for s in SPLITS for i in rules.trained_images(lineage.hashes, corpus, s))
    return origin(record.model_copy(update=lineage.recorded()), seen, lineage.hashes)
