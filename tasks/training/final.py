"""The evaluation that ends a task, and the files that it leaves."""

import logging
import math
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from pytorch_lightning import LightningModule, Trainer

from groundtell.callbacks.evaluation import Evaluation, described_scores
from groundtell.callbacks.gallery import Gallery
from groundtell.data.info import SPLITS
from groundtell.datamodules.corpus_module import CorpusModule
from groundtell.metrics import built_in
from groundtell.metrics.boxes.misses import judged_file
from groundtell.metrics.per_image import DETAILS as OWN_METRICS
from groundtell.metrics.score import write_descriptions
from groundtell.networks.ensemble import Ensemble
from groundtell.provenance.record import Record
from groundtell.reports.about import About
from groundtell.reports.figures import figure_files
from groundtell.reports.misses import Choice, Pictures, analyse
from groundtell.reports.page import write_report
from groundtell.reports.scores import summary
from groundtell.storage.files import write_json

log = logging.getLogger(__name__)


def writes(splits: Iterable[str]) -> list[str]:
    """Glob patterns for all that a final evaluation on these splits may write."""
    tables = ("per_image", "bleu_counts", "references", "split_ids", "per_class", "gallery")
    by_split = [
        *("captions_{}.json", "grounding_{}_*.json", "phrases_{}.json"),
        *(f"details/{name}_{{}}.json" for name in (*tables, OWN_METRICS)),
        *("details/trials_{}.npz", "details/ratios_{}.npz", "details/phrases_{}.jsonl"),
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
    trained_by: Mapping[str, Any] | None = None,
    record: Record | None = None,
) -> dict[str, float]:
    if (
        any(
            limit != 1.0 or type(limit) is int
            for limit in (trainer.limit_val_batches, trainer.limit_test_batches)
        )
        and splits
    ):
        log.info("The final scores are of whole splits, whatever trainer.limit_*_batches say.")
    trainer.limit_val_batches = trainer.limit_test_batches = 1.0
    trainer.overfit_batches = 0.0  # type: ignore[attr-defined]
    data.shown_split = next(iter(splits), "val")
    for split in splits:
        data.test_split = split
        evaluate = trainer.validate if split == "val" else trainer.test
        evaluate(module, datamodule=data, verbose=False)
    callbacks = [c for c in trainer.callbacks if isinstance(c, Evaluation)]  # type: ignore[attr-defined]
    scores = {name: value for callback in callbacks for name, value in callback.scores.items()}
    if broken := [name for name, value in scores.items() if not math.isfinite(value)]:
        log.warning("Not finite, so left out: %s.", ", ".join(broken))
    scores = {name: value for name, value in scores.items() if name not in broken} | dict(
        extra or {}
    )
    if trainer.is_global_zero:
        folder, synthetic = Path(trainer.default_root_dir), data.info.synthetic
        write_json(folder / "metrics.json", scores, indent=2)
        write_descriptions(folder, described := [*described_scores(callbacks), *built_in.TRAINING])
        galleries = [callback for callback in callbacks if isinstance(callback, Gallery)]
        examples = [example for gallery in galleries for example in gallery.examples]
        notes = [note for callback in callbacks for note in callback.notes]
        (about := _about(module, data, trained_by or {})).write(folder)
        choice = Choice(most=max((gallery.images for gallery in galleries), default=0))
        files = {f"{split} split": judged_file(folder, split) for split in splits[-1:]}
        misses = analyse(files, choice, Pictures(data.has_picture, data.picture))
        curves = all(gallery.curves for gallery in galleries)
        write_report(folder, scores, examples, notes, synthetic, curves, about, misses)
        print("\nScores on the synthetic demo set" if synthetic else "\nScores")
        print(summary(scores, described))
        print("", *notes, sep="\n")
        print(f"Report: {folder / 'report.html'}, and every score in metrics.json beside it")
    return scores


def _about(module: LightningModule, data: CorpusModule, config: Mapping[str, Any]) -> About:
    chosen, network = (
        config.get("provenance", {}).get("chosen", {}),
        module.get_submodule("network"),
    )
    counts = (f"{len(data.corpus.images(split)):,} {split}" for split in SPLITS if data.has(split))
    corpus = "the synthetic demo set" if data.info.synthetic else data.corpus.path.name
    weights = f"{sum(p.numel() for p in network.parameters()):,} parameters"
    model = chosen.get("model", type(network).__name__)
    return About(
        f"an ensemble with {model}" if isinstance(network, Ensemble) else model,
        f"{corpus} ({', '.join(counts)} images)",
        f"{chosen['size']}, {weights}" if "size" in chosen else weights,
    )
