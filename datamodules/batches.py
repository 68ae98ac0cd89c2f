"""From a corpus to batches: which images and captions go together, and their tensors."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch.utils.data import Dataset, SequentialSampler

from groundtell.acceleration.devices import copies_without_waiting
from groundtell.data.batch import AnnotatedBatch, Batch, Regions, Sentences, Targets
from groundtell.data.info import NO_LABEL, Annotation
from groundtell.data.regions import stack_extra, stack_regions
from groundtell.datamodules.corpus import Corpus

Extras = Mapping[str, Callable[[int], NDArray[Any]]]  # by name: from an image's index to its rows


class BatchIndices(NamedTuple):
    """The images and captions of one process's part of a batch."""

    images: list[int]
    captions: list[list[int]]
    sentence_share: float
    max_words: int | None = None
    word_share: float | None = None


class FixedSampler(SequentialSampler):
    """Lightning's `overfit_batches` replaces any sampler of another class."""

    data_source: list[BatchIndices]

    def __iter__(self) -> Iterator[BatchIndices]:  # type: ignore[override]
        return iter(self.data_source)


class TrainingSampler(FixedSampler):
    """Each image once an epoch, in an order that depends on the seed and the epoch alone.

    Processes divide each batch among them, so its size does not depend on their number.
    """

    def __init__(
        self,
        corpus: Corpus,
        *,
        batch_images: int,
        captions_per_image: int,
        max_words: int | None,
        seed: int,
        epoch: Callable[[], int],
        rank: int = 0,
        processes: int = 1,
        done: Callable[[], int] = lambda: 0,
    ) -> None:
        """`done` gives the number of the epoch's batches that a resumed run has behind it."""
        self.done = done
        self.corpus, self.images = corpus, corpus.images("train")
        self.batch_images, self.captions_per_image = batch_images, captions_per_image
        self.max_words, self.seed, self.epoch = max_words, seed, epoch
        self.rank, self.processes = rank, processes

    def __len__(self) -> int:
        return -(-len(self.images) // self.batch_images)

    def __iter__(self) -> Iterator[BatchIndices]:  # type: ignore[override]
        random = np.random.default_rng([self.seed, self.epoch()])
        order, skipped = random.permutation(self.images).tolist(), self.done() * self.batch_images
        for start in range(0, len(order), self.batch_images):
            images = order[start : start + self.batch_images]
            captions = [self._choose(self.corpus.captions(image), random) for image in images]
            if start < skipped:
                continue
            share = sum(map(len, captions)) / self.processes
            words = self._words(captions) / self.processes if self.processes > 1 else None
            mine = slice(self.rank, None, self.processes)
            # A process left without an image still takes the step, on no caption.
            yield BatchIndices(
                images[mine] or images[:1], captions[mine] or [[]], share, self.max_words, words
            )

    def _words(self, captions: list[list[int]]) -> int:
        """With each caption's END."""
        words = self.corpus.caption_words
        return sum(len(words(c)[: self.max_words]) + 1 for own in captions for c in own)

    def _choose(self, captions: range, random: np.random.Generator) -> list[int]:
        if len(captions) <= self.captions_per_image:
            return list(captions)
        return sorted(random.choice(captions, self.captions_per_image, replace=False).tolist())


def evaluation_batches(
    corpus: Corpus, split: str, batch_images: int, rank: int = 0, processes: int = 1
) -> list[BatchIndices]:
    """Whole captions, in the same batches on any number of processes.

    Batches are dealt out in turn, and repeated until all processes hold equally many.
    """
    images, batches = corpus.images(split).tolist(), []
    for start in range(0, len(images), batch_images):
        chosen = images[start : start + batch_images]
        captions = [list(corpus.captions(image)) for image in chosen]
        batches.append(BatchIndices(chosen, captions, sum(map(len, captions))))
    each = -(-len(batches) // processes)
    return [batches[(turn * processes + rank) % len(batches)] for turn in range(each)]


class ResidentRegions:
    """All regions of a corpus, kept on one device."""

    def __init__(self, corpus: Corpus, device: torch.device) -> None:
        self.offsets, self.device = corpus.region_offsets, device
        self.sizes = corpus.sizes.astype(np.int64)
        self.features, self.global_features, self.boxes, self.labels, self.scores = (
            self._load(corpus, name)
            for name in (
                "regions/features",
                "images/overviews",
                "regions/boxes",
                "regions/labels",
                "regions/scores",
            )
        )
        self.labels = self.labels.long()
        self.logit_terms = (
            self._load(corpus, "regions/logit_terms")
            if corpus.has_logit_terms
            else self.scores.new_zeros(2).expand(len(self.scores), 2)
        )

    def _load(self, corpus: Corpus, name: str) -> torch.Tensor:
        """In pieces: a GPU may hold more than the host. A last row stands for padding."""
        dataset, piece = corpus.dataset(name), 2**15
        dtype = torch.from_numpy(dataset[:0]).dtype
        whole = torch.empty((len(dataset) + 1, *dataset.shape[1:]), dtype=dtype, device=self.device)
        for start in range(0, len(dataset), piece):
            rows = torch.from_numpy(dataset[start : start + piece])
            whole[start : start + len(rows)] = rows
        whole[-1] = NO_LABEL if name == "regions/labels" else 0
        return whole

    def __call__(self, images: list[int]) -> Regions:
        """The host's work is done in NumPy, and sent at once: a GPU's step waits for the host."""
        chosen = np.array(images)
        first, last = self.offsets[chosen, None], self.offsets[chosen + 1, None]
        rows = first + np.arange((last - first).max())
        mask = rows < last
        places = torch.from_numpy(np.append(chosen, np.where(mask, rows, len(self.scores) - 1)))
        places = places.to(self.device, non_blocking=copies_without_waiting(self.device))
        of_images, of_regions = places.split([len(chosen), rows.size])

        def taken(values: torch.Tensor) -> torch.Tensor:
            return values.index_select(0, of_regions).view(*rows.shape, *values.shape[1:])

        return Regions(
            features=taken(self.features),
            overview=self.global_features.index_select(0, of_images),
            boxes=taken(self.boxes),
            labels=taken(self.labels),
            scores=taken(self.scores),
            mask=torch.from_numpy(mask),
            sizes=torch.from_numpy(self.sizes[chosen]),
            logit_terms=taken(self.logit_terms),
        )


class Batches(Dataset[Batch]):
    """Turns indices into a batch, from resident regions or from the file."""

    def __init__(
        self, corpus: Corpus, resident: ResidentRegions | None = None, extras: Extras | None = None
    ) -> None:
        self.corpus, self.resident, self.extras = corpus, resident, extras or {}

    def __getitem__(self, indices: BatchIndices) -> Batch:  # type: ignore[override]
        corpus = self.corpus
        if self.resident:
            regions = self.resident(indices.images)
        else:
            regions = stack_regions([replace(corpus.regions(i), extras={}) for i in indices.images])
        ids = [corpus.ids[image] for image in indices.images]
        extras = {
            name: stack_extra([*map(read, indices.images)]) for name, read in self.extras.items()
        }
        shares = indices.sentence_share, indices.word_share
        return Batch(ids, regions.with_extras(extras), self.sentences(indices), *shares)

    def sentences(self, indices: BatchIndices) -> Sentences:
        words = self.corpus.caption_words
        return Sentences.of(
            [[words(c)[: indices.max_words] for c in captions] for captions in indices.captions]
        )


class AnnotatedBatches(Dataset[AnnotatedBatch]):
    """Training batches with their annotated boxes, for a supervised model."""

    def __init__(self, batches: Batches) -> None:
        self.batches, corpus = batches, batches.corpus
        self.classes = {name: index for index, name in enumerate(corpus.info.classes)}
        self.annotations: dict[int, list[Annotation]] = {
            caption: reference.annotations
            for image, references in corpus.references("train").items()
            for caption, reference in zip(
                corpus.captions(corpus.positions[image]), references, strict=True
            )
        }

    def __getitem__(self, indices: BatchIndices) -> AnnotatedBatch:  # type: ignore[override]
        batch = self.batches[indices]
        shape, longest = batch.sentences.words.shape, indices.max_words or np.inf
        boxes, classes = np.zeros((*shape, 4), np.float32), np.full(shape, -1)
        for b, captions in enumerate(indices.captions):
            for k, caption in enumerate(captions):
                for word in (word for word in self.annotations[caption] if word.word < longest):
                    boxes[b, k, word.word] = word.box
                    classes[b, k, word.word] = self.classes[word.name]
        return AnnotatedBatch(*batch, Targets(torch.from_numpy(boxes), torch.from_numpy(classes)))
