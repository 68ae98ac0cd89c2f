"""What a module asks of its datamodule. `CorpusModule` provides it."""

from collections.abc import Iterator, Sequence
from typing import Any, Protocol

from pytorch_lightning import Trainer

from groundtell.data.batch import Batch, Regions
from groundtell.data.info import CorpusInfo
from groundtell.data.word_vectors import WordVectors
from groundtell.networks.evidence import WordEvidence


class CorpusData(Protocol):
    corpus: Any
    info: CorpusInfo
    test_split: str

    @property
    def evidence(self) -> WordEvidence: ...
    def evidence_from(self, vectors: WordVectors | None) -> WordEvidence: ...
    def serve(self, extras: Sequence[str], annotated: bool = ..., divided: bool = ...) -> None: ...
    def require_labels(self, reader: str) -> None: ...
    def require_annotations(self) -> None: ...
    def training_regions(self) -> Iterator[Regions]: ...
    def sample_batch(self) -> Batch: ...


def corpus_data(trainer: Trainer) -> CorpusData | None:
    """The trainer's datamodule, or the one behind its training loader, if it serves a corpus."""
    for holder in (trainer, trainer.train_dataloader):
        data: Any = getattr(holder, "datamodule", None)
        if hasattr(data, "serve"):
            return data
    return None
