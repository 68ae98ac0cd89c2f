"""The base of the callbacks that see an evaluation's batches."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, Protocol

from pytorch_lightning import Callback, LightningModule, Trainer

from groundtell.data.batch import Batch
from groundtell.data.info import CorpusInfo, Reference
from groundtell.errors import InputError
from groundtell.evaluation.references import why_absent
from groundtell.metrics.score import Score
from groundtell.networks.captioner import Captioner
from groundtell.settings import Decides


class EvaluationData(Protocol):
    """What a datamodule offers to evaluation. Ground-truth boxes leave it only this way."""

    info: CorpusInfo
    test_split: str  # the split that `trainer.test` reads
    shown_split: str  # the split whose objects are mapped

    def references(self, split: str) -> Mapping[str, list[Reference]]: ...

    def picture(self, image: str) -> bytes | None: ...

    def has_picture(self, image: str) -> bool: ...


class Evaluation(Callback):
    """Runs alike in validation and in testing. An evaluation outside `fit` is `final`: it also
    does the slow work and writes files."""

    decides = Decides.SCORES
    describes: Sequence[Score] = ()  # the scores that `finish` gives
    trainer: Trainer
    module: Any  # an `EvaluatedModule`
    network: Captioner[Any]
    data: EvaluationData
    split: str
    final: bool

    def __init__(self) -> None:
        # The last final evaluation's scores, at full precision; Lightning logs float32.
        self.scores: dict[str, float] = {}
        self.notes: list[str] = []

    def start(self) -> None:
        """Called before the first batch."""

    def add(self, outputs: Mapping[str, Any], batch: Batch) -> None:
        """Called with the outputs of each `EvaluatedModule.validation_step`."""

    def finish(self) -> Mapping[str, float]:
        """Called on every process. Returns scores by name, without the split."""
        return {}

    @property
    def folder(self) -> Path | None:
        """Where to write, if this evaluation and this process should."""
        writes = self.final and self.trainer.is_global_zero
        return Path(self.trainer.default_root_dir) if writes else None

    def can_give(self, score: Score) -> bool:
        """Whether the split has what the score needs. If not, a note says so."""
        references, has_boxes = self.data.references(self.split), self.data.info.has_boxes
        if reason := why_absent(score, references, self.split, has_boxes):
            self.note(reason)
        return not reason

    def note(self, message: str) -> None:
        """Keeps a line to go with the final scores, such as why one is absent."""
        if self.folder and message not in self.notes:
            self.notes.append(message)

    def on_validation_epoch_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self.trainer, self.data = trainer, trainer.datamodule  # type: ignore[attr-defined]
        self.module, self.device = pl_module, pl_module.device
        self.network, self.final = self.module.network, trainer.state.fn != "fit"
        self.split = self.data.test_split if trainer.testing else "val"
        self.start()

    def on_validation_batch_end(
        self,
        trainer: Trainer,
        pl_module: LightningModule,
        outputs: Any,
        batch: Any,
        *_: Any,
        **__: Any,
    ) -> None:
        self.add(outputs, batch)

    def on_validation_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        scores = {f"{self.split}/{name}": value for name, value in self.finish().items()}
        if self.final:
            self.scores |= scores
            return
        for name, value in scores.items():
            # Every process holds the same value, so all stop and save alike without a reduction.
            pl_module.log(name, value, prog_bar=name in ("val/cider", "val/box_acc"))

    on_test_epoch_start = on_validation_epoch_start
    on_test_batch_end = on_validation_batch_end
    on_test_epoch_end = on_validation_epoch_end


def described_scores(callbacks: Iterable[Callback]) -> list[Score]:
    """The descriptions of all scores that these callbacks give."""
    scores = [score for c in callbacks if isinstance(c, Evaluation) for score in c.describes]
    if twice := [name for name, n in Counter(score.name for score in scores).items() if n > 1]:
        raise InputError(f"Two metrics are named {twice[0]}. Give yours another name.")
    return scores
