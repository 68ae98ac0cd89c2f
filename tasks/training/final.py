"""The evaluation that ends a task, and the files that it leaves."""

import math
from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from pathlib import Path

from pytorch_lightning import LightningModule, Trainer
from torch import nn

from groundtell.callbacks.evaluation import Evaluation, described_scores
from groundtell.callbacks.gallery import Gallery
from groundtell.callbacks.structure import StructureEvaluation
from groundtell.data.info import SPLITS
from groundtell.datamodules.corpus import Corpus
from groundtell.datamodules.corpus_module import CorpusModule
from groundtell.metrics import built_in
from groundtell.metrics.per_image import DETAILS as OWN_METRICS
from groundtell.metrics.score import Score, write_descriptions
from groundtell.networks.ensemble import Ensemble
from groundtell.provenance.record import Record
from groundtell.reports.about import About, weights_digest
from groundtell.reports.figures import figure_files
from groundtell.reports.remarks import remarks
from groundtell.reports.run_report import write_run_report
from groundtell.reports.runs import Run
from groundtell.reports.scores import summary
from groundtell.reports.sources import Pictures, Sources
from groundtell.storage.files import write_json
from groundtell.tasks.sources import training_captions

_PICTURES_IN_THE_PAGE = 200  # a sweep has many such pages; task=report takes any number


def writes(splits: Iterable[str]) -> list[str]:
    """Glob patterns for all that a final evaluation on these splits may write."""
    tables = ("per_image", "bleu_counts", "references", "split_ids", "per_class", "gallery")
    by_split = [
        *("captions_{}.json", "grounding_{}_*.json", "phrases_{}.json", "answers_{}.jsonl"),
        *(f"details/{name}_{{}}.json" for name in (*tables, OWN_METRICS)),
        *("details/trials_{}.npz", "details/ratios_{}.npz", "details/phrases_{}.jsonl"),
        "details/sentences_{}.jsonl",
    ]
    return [
        *("metrics.json", "report.html", "details/scores.json", "details/about.json"),
        *figure_files("curves"),
        *figure_files("tsne"),
        *(name.format(split) for split in splits for name in by_split),
    ]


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
    found = {name: value for callback in callbacks for name, value in callback.scores.items()}
    scores = {name: value for name, value in found.items() if math.isfinite(value)}
    scores |= extra or {}
    if trainer.is_global_zero:
        about = _about(module.get_submodule("network"), data, splits, record)
        about.name = name
        notes = [note for callback in callbacks for note in callback.notes]
        notes += [
            f"No {name}: it came out as {v}." for name, v in found.items() if name not in scores
        ]
        folder = Path(trainer.default_root_dir)
        described = [*described_scores(callbacks), *built_in.TRAINING]
        report(folder, scores, described, about, record, notes, callbacks, data, splits)
    return scores


def report(
    folder: Path,
    scores: Mapping[str, float],
    described: Sequence[Score],
    about: About,
    record: Record,
    notes: Sequence[str],
    callbacks: Sequence[Evaluation],
    data: CorpusModule,
    splits: Sequence[str],
) -> None:
    """Writes the scores and the page, and prints the closing summary."""
    write_descriptions(folder, described)
    about.write(folder)
    write_json(folder / "metrics.json", scores, indent=2)  # after the files that explain it
    galleries = [callback for callback in callbacks if isinstance(callback, Gallery)]
    sources = Sources(
        Pictures(data.has_picture, data.picture),
        _PICTURES_IN_THE_PAGE if all(gallery.images for gallery in galleries) else 0,
        cache(lambda _: training_captions(data.corpus)),
    )
    curves = all(gallery.curves for gallery in galleries)
    maps = next((c.png for c in callbacks if isinstance(c, StructureEvaluation)), None)
    run, synthetic = Run(folder, record=record), data.info.synthetic
    run.scores = dict(scores)  # to any other reader, the run is still unfinished
    write_run_report(run, splits[-1] if splits else "val", notes, sources, synthetic, curves, maps)
    print("\nScores on the synthetic demo set" if synthetic else "\nScores")
    print(summary(scores, described))
    print("", *remarks(record, about), *notes, sep="\n")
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
