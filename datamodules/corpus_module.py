"""The LightningDataModule of a corpus file."""

import itertools
import logging
import multiprocessing
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Annotated, Any, Literal

import numpy as np
import torch
from annotated_types import Le
from pytorch_lightning import LightningDataModule, Trainer
from torch.utils.data import DataLoader, Dataset

from groundtell.acceleration.cpus import usable_cpus
from groundtell.acceleration.devices import evaluation_batch_images
from groundtell.acceleration.memory import free_memory
from groundtell.data.batch import Batch, Regions, Sentences
from groundtell.data.info import NO_LABEL, CorpusInfo, Phrase, Reference
from groundtell.data.word_vectors import WordVectors
from groundtell.datamodules.batches import (
    AnnotatedBatches,
    Batches,
    BatchIndices,
    FixedSampler,
    ResidentRegions,
    TrainingSampler,
    evaluation_batches,
)
from groundtell.datamodules.corpus import Corpus
from groundtell.datamodules.workers import leave_signals_to_the_run
from groundtell.errors import InputError
from groundtell.networks.evidence import WordEvidence
from groundtell.readers.packed_files import PictureFile
from groundtell.settings import AutoSwitch, Count, IdleWhen, Incidental, PathText, Whole, never
from groundtell.text import MAX_CAPTION_WORDS, split_words

log = logging.getLogger(__name__)
_EVIDENCE_IMAGES = 30_000  # of a larger training split, an even part is read
RESIDENT_SHARE = 0.4  # of free memory; the rest is for the model and its activations


def _as_it_is(batch: Any) -> Any:
    return batch


def _batches_done(trainer: Trainer) -> int:
    """Of the epoch within which a run resumes."""
    epochs: Any = trainer.fit_loop.epoch_progress.current
    batches: Any = trainer.fit_loop.epoch_loop.batch_progress.current
    return int(batches.processed) if epochs.started > epochs.processed else 0


_NOT_TRAINING = IdleWhen(lambda s: s["task"] != "train", "nothing trains")


class CorpusModule(LightningDataModule):
    """Serves the batches of a corpus file.

    A module says what its batches need by calling `serve`. A shallow copy is another view of the
    same data, which shares what is loaded.

    Args:
        path: A corpus from task=prepare; beside a checkpoint, by default its own.
        batch_images: Images in a training batch, over all processes.
        captions_per_image: Captions of each image in a training batch; a random few if it has more.
        max_words: Cuts training captions and limits generated ones; null takes the checkpoint's.
        eval_batch_images: Images in an evaluation batch; auto is 16, or up to 128 on a GPU.
        resident: Keeps the corpus on the device; auto does if it fits.
        workers: Processes that stream a corpus which is not resident; by default up to four.
    """

    def __init__(
        self,
        path: PathText,
        *,
        batch_images: Annotated[Count, _NOT_TRAINING] = 16,
        captions_per_image: Annotated[Count, _NOT_TRAINING] = 5,
        max_words: Annotated[Count, Le(MAX_CAPTION_WORDS)] | None = 20,
        eval_batch_images: Incidental[Count | Literal["auto"]] = "auto",
        resident: Incidental[AutoSwitch] = "auto",
        workers: Incidental[Whole | None] = None,
        seed: Annotated[int, never("seed= sets it")] = 0,
    ) -> None:
        super().__init__()
        self.corpus = Corpus(path)
        self.info, self.test_split, self.shown_split = self.corpus.info, "test", "val"
        self.batch_images, self.captions_per_image = batch_images, captions_per_image
        self.max_words, self._eval_batch_images = max_words, eval_batch_images
        self.resident, self.seed = resident, seed
        self.workers = min(4, usable_cpus()) if workers is None else workers
        self.annotated = False  # whether training batches carry the annotated boxes
        self.divided = True  # whether processes divide each training batch among them
        self.extras: Sequence[str] = ()  # the per-image inputs that batches carry
        self.pictures: Mapping[str, PictureFile] = {}  # by image; they go before the corpus's own
        self._loaded: dict[Any, Any] = {}
        self._references: dict[str, Mapping[str, list[Reference]]] = {}

    @property
    def _device(self) -> torch.device:
        return self.trainer.strategy.root_device if self.trainer else torch.device("cpu")

    @property
    def eval_batch_images(self) -> int:
        given = self._eval_batch_images
        return evaluation_batch_images(self._device) if given == "auto" else given

    def serve(self, extras: Sequence[str], annotated: bool = False, divided: bool = True) -> None:
        if missing := [name for name in extras if name not in self.corpus.extra_names]:
            raise InputError(
                f"{self.corpus.path}: has no per-image input {missing[0]}, which this model reads. "
                f"Prepare it with extras.{missing[0]}._target_= naming its reader."
            )
        self.extras, self.annotated, self.divided = extras, annotated, divided

    @property
    def scoring_info(self) -> CorpusInfo:
        """`info` for grounding scores: with the classes that only held-out annotations have. No
        network may be built from it."""
        further = self.corpus.held_out_classes
        return self.info.with_classes([*self.info.classes, *further]) if further else self.info

    def has(self, split: str) -> bool:
        return bool(len(self.corpus.images(split)))

    def require(self, split: str) -> None:
        if not self.has(split):
            raise InputError(
                f"{self.corpus.path}: its {split} split is empty. Prepare it with splits= that "
                f"put images in {split}, or with another seed=."
            )

    def references(self, split: str) -> Mapping[str, list[Reference]]:
        if split not in self._references:
            self._references[split] = self.corpus.references(split)
        return self._references[split]

    def scoring_references(self, split: str) -> dict[str, list[str]]:
        return self.corpus.scoring_references(split)

    def phrases(self) -> Mapping[str, list[Phrase]] | None:
        return self.corpus.phrases()

    def narrow(self, split: str, pictures: Mapping[str, PictureFile]) -> None:
        """Leaves out the split's images that are not among `pictures`."""
        others = [i for i in self.corpus.images(split) if self.corpus.ids[i] not in pictures]
        self.corpus.splits[others], self.pictures = -1, pictures
        self._references.pop(split, None)

    def picture(self, image: str) -> bytes | None:
        own = self.pictures.get(image)
        return own.read_bytes() if own else self.corpus.picture(image)

    def has_picture(self, image: str) -> bool:
        return image in self.pictures or self.corpus.has_picture(image)

    def require_labels(self, reader: str) -> None:
        if not (self.corpus.dataset("regions/labels")[:] != NO_LABEL).any():
            raise InputError(
                f"{self.corpus.path}: its regions have no labels, which {reader} needs. "
                "Prepare it with detections=."
            )

    def require_annotations(self) -> None:
        corpus = self.corpus
        images = corpus.caption_offsets.searchsorted(corpus.annotations("captions"), "right") - 1
        if not (self.info.has_boxes and np.isin(images, corpus.images("train")).any()):
            raise InputError(
                f"{self.corpus.path}: its training split has no annotated boxes, which a "
                "supervised model needs. Prepare it with annotations=."
            )

    @property
    def evidence(self) -> WordEvidence:
        """From the corpus's word vectors, or failing those from its regions' labels."""
        if "evidence" not in self._loaded:
            self._loaded["evidence"] = self.evidence_from(self.corpus.word_vectors())
        fitted: WordEvidence = self._loaded["evidence"]
        return fitted

    def evidence_from(self, vectors: WordVectors | None) -> WordEvidence:
        batches = self._training_in_order(64) if vectors or self.info.label_names else []
        spread = batches[:: 1 + len(batches) * 64 // _EVIDENCE_IMAGES]
        return WordEvidence(self.info).fit(
            lambda: (self._batches()[p].regions for p in spread), vectors
        )

    def _batches(self, resident: ResidentRegions | None = None) -> Batches:
        return Batches(
            self.corpus, resident, {n: partial(self.corpus.extra, n) for n in self.extras}
        )

    def training_regions(self) -> Iterator[Regions]:
        return (self._batches()[indices].regions for indices in self._training_in_order(64))

    def training_sentences(self) -> Iterator[Sentences]:
        return map(Batches(self.corpus).sentences, self._training_in_order(256))

    def sample_batch(self) -> Any:
        return self._training(self._batches())[self._training_in_order(2)[0]]

    def _training_in_order(self, images: int) -> list[BatchIndices]:
        batches = evaluation_batches(self.corpus, "train", images)
        return [indices._replace(max_words=self.max_words) for indices in batches]

    def _training(self, batches: Batches) -> Dataset[Any]:
        return AnnotatedBatches(batches) if self.annotated else batches

    def read_as(self, model: CorpusInfo) -> None:
        """Encodes the captions in the vocabulary of a model that was trained on another corpus."""
        own = self.corpus.info
        if model.words == own.words:
            return
        self._loaded.pop("evidence", None)
        # The corpus's own tokeniser keeps its annotations at the right words.
        captions = [
            model.vocabulary.encode(split_words(text, own.tokenizer))
            for text in self.corpus.texts()
        ]
        self.corpus.words = np.array([word for words in captions for word in words], np.int32)
        self.corpus.word_offsets = np.cumsum([0, *map(len, captions)])
        self.info = replace(own, words=model.words, word_counts=model.word_counts).with_classes(
            own.classes
        )

    def train_dataloader(self) -> DataLoader[Batch]:
        """Without a Trainer, each pass over the loader is the next epoch."""
        trainer, passes = self.trainer, itertools.count()

        def epoch() -> int:
            if trainer is None:
                return next(passes)
            # After a resume `current_epoch` still lags by one when the loader starts.
            done: int = trainer.fit_loop.epoch_progress.current.processed  # type: ignore[attr-defined]
            return 0 if trainer.overfit_batches else done  # type: ignore[attr-defined]

        sampler = TrainingSampler(
            self.corpus,
            batch_images=self.batch_images,
            captions_per_image=self.captions_per_image,
            max_words=self.max_words,
            seed=self.seed,
            epoch=epoch,
            rank=trainer.global_rank if trainer and self.divided else 0,
            processes=trainer.world_size if trainer and self.divided else 1,
            done=lambda: _batches_done(trainer) if trainer else 0,
        )
        return self._loader(sampler, training=True)

    def val_dataloader(self) -> DataLoader[Batch]:
        return self.evaluation_loader("val")

    def test_dataloader(self) -> DataLoader[Batch]:
        return self.evaluation_loader(self.test_split)

    def predict_dataloader(self) -> DataLoader[Batch]:
        return self.test_dataloader()

    def evaluation_loader(self, split: str) -> DataLoader[Batch]:
        place = (self.trainer.global_rank, self.trainer.world_size) if self.trainer else (0, 1)
        return self._loader(
            FixedSampler(evaluation_batches(self.corpus, split, self.eval_batch_images, *place))
        )

    def _loader(self, sampler: Iterable[BatchIndices], training: bool = False) -> DataLoader[Batch]:
        device = self._device
        if self.resident == "auto":
            self.resident = device in self._loaded or self._fits(device)
            if not self.resident:
                log.info("The corpus does not fit on %s: streaming it from disk.", device)
        if self.resident and device not in self._loaded:
            self._loaded[device] = ResidentRegions(self.corpus, device)
        workers = 0 if self.resident else self.workers
        can_fork = workers and "fork" in multiprocessing.get_all_start_methods()
        batches: Any = self._batches(self._loaded[device] if self.resident else None)
        loader = DataLoader[Batch](
            self._training(batches) if training else batches,
            worker_init_fn=leave_signals_to_the_run,
            collate_fn=_as_it_is,
            batch_size=None,
            sampler=sampler,
            num_workers=workers,
            pin_memory=not self.resident and device.type == "cuda",
            multiprocessing_context="fork" if can_fork else None,
            generator=torch.Generator(),  # else each new iterator draws from the dropout's stream
        )
        loader.datamodule = self  # type: ignore[attr-defined]  # for a module that is given only this
        return loader

    def _fits(self, device: torch.device) -> bool:
        if device.type == "cuda":
            free = torch.cuda.mem_get_info(device)[0]
        else:
            free = free_memory() // (self.trainer.num_devices if self.trainer else 1)
        return bool(self.corpus.feature_bytes < RESIDENT_SHARE * free)
