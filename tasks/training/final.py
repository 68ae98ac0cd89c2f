"""The evaluation that ends a task, and the files that it leaves."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path

from pytorch_lightning import Callback, LightningModule, Trainer
from torch import nn

from groundtell.callbacks.captions import CaptionEvaluation
from groundtell.callbacks.evaluation import Evaluation, described_scores
from groundtell.callbacks.gallery import Gallery
from groundtell.callbacks.structure import StructureEvaluation
from groundtell.data.info import SPLITS
from groundtell.datamodules.corpus import Corpus
from groundtell.datamodules.corpus_module import CorpusModule
from groundtell.evaluation.about import About, weights_digest
from groundtell.evaluation.result import Result
from groundtell.evaluation.submissions import submission_files
from groundtell.metrics import built_in
from groundtell.networks.ensemble import Ensemble
from groundtell.provenance.record import Record
from groundtell.reports.figures import figure_files
from groundtell.reports.remarks import remarks
from groundtell.reports.run_report import write_run_report
from groundtell.reports.scores import summary
from groundtell.reports.sources import Pictures, Sources
from groundtell.tasks.sources import training_captions

_PICTURES_IN_THE_PAGE = 200  # a sweep has many such pages; task=report takes any number


def writes(splits: Collection[str]) -> list[str]:
    """Glob patterns for all that a final evaluation on these splits may write."""
    answers = (f"answers_{split}.jsonl" for split in splits)
    figures = (name for figure in ("curves", "tsne") for name in figure_files(figure))
    return [*Result.files(splits), *submission_files(splits), *answers, "report.html", *figures]


def evaluate_and_report(
    trainer: Trainer,
    module: LightningModule,
    data: CorpusModule,
    splits: Sequence[str],
    extra: Mapping[str, float] | None = None,
    *,
    record: Record,
    name: str | None = None,
) -> dict[str, float]:
    """Scores whole splits, whatever limits the trainer had, and returns the scores with `extra`."""
    trainer.limit_val_batches = trainer.limit_test_batches = 1.0
    trainer.overfit_batches = 0.0  # type: ignore[attr-defined]
    data.shown_split = next(iter(splits), "val")
    for split in splits:
        data.test_split = split
        evaluate = trainer.validate if split == "val" else trainer.test
        evaluate(module, datamodule=data, verbose=False)
    callbacks = [c for c in trainer.callbacks if isinstance(c, Evaluation)]  # type: ignore[attr-defined]
    computed = {key: value for callback in callbacks for key, value in callback.scores.items()}
    scores = {key: value for key, value in computed.items() if math.isfinite(value)}
    scores |= extra or {}
    if trainer.is_global_zero:
        notes = [note for callback in callbacks for note in callback.notes]
        notes += [f"No {k}: it came out as {v}." for k, v in computed.items() if k not in scores]
        details = [
            d for c in callbacks if isinstance(c, CaptionEvaluation) for d in c.details.values()
        ]
        result = Result(scores, [*described_scores(callbacks), *built_in.TRAINING], details, notes)
        about = _about(module.get_submodule("network"), data, splits, record)
        result.about, result.record = replace(about, name=name), record
        for gallery in (callback for callback in callbacks if isinstance(callback, Gallery)):
            for split, entries in gallery.entries.items():
                result.details(split).gallery = entries
        save_and_report(result, trainer, data, splits[-1] if splits else "val")
    return scores


def save_and_report(result: Result, trainer: Trainer, data: CorpusModule, shown: str) -> None:
    """Writes the result and its page, which is of the split `shown`, and prints the summary."""
    result.save(folder := Path(trainer.default_root_dir))
    callbacks: list[Callback] = trainer.callbacks  # type: ignore[attr-defined]
    galleries = [callback for callback in callbacks if isinstance(callback, Gallery)]
    sources = Sources(
        Pictures(data.has_picture, data.picture),
        _PICTURES_IN_THE_PAGE if all(gallery.images for gallery in galleries) else 0,
        cache(lambda _: training_captions(data.corpus)),
    )
    curves, synthetic = all(gallery.curves for gallery in galleries), data.info.synthetic
    maps = next((c.png for c in callbacks if isinstance(c, StructureEvaluation)), None)
    write_run_report(result, shown, result.notes, sources, synthetic, curves, maps)
    print("\nScores on the synthetic demo set" if synthetic else "\nScores")
    print(summary(result.scores, result.described))
    print("", *remarks(result.record, result.about), *result.notes, sep="\n")
    print(f"Report: {folder / 'report.html'}, and every score in metrics.json beside it")


def _about(network: nn.Module, data: CorpusModule, splits: Sequence[str], record: Record) -> About:
    counts = (f"{len(data.corpus.images(split)):,} {split}" for split in SPLITS if data.has(split))
    corpus = "the synthetic demo set" if data.info.synthetic else data.corpus.path.name
    size = f"{sum(p.numel() for p in network.parameters()):,} parameters"
    model = record.chosen.get("model", type(network).__name__)
    # A user's datamodule may serve fewer images than the corpus's file has.
    stored = Corpus(data.corpus.path)
    images = {split: (len(data.references(split)), len(stored.images(split))) for split in splits}
    return About(
        model=f"an ensemble with {model}" if isinstance(network, Ensemble) else model,
        data=f"{corpus} ({', '.join(counts)} images)",
        size=f"{record.chosen['size']}, {size}" if "size" in record.chosen else size,
        partial={split: (n, whole) for split, (n, whole) in images.items() if n < whole},
        weights=weights_digest(network.state_dict()),
    )
