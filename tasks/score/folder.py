"""The folder of task=score, which a report reads as it does a run's."""

from pathlib import Path

from groundtell.data.info import SPLITS
from groundtell.metrics.base import percent
from groundtell.metrics.boxes.misses import judged_file, write_judged
from groundtell.metrics.boxes.trials import write_trials
from groundtell.metrics.score import write_descriptions
from groundtell.storage.files import write_json
from groundtell.tasks.score.results import Scored

_DETAILS = ("bleu_counts_{}.json", "trials_{}.npz", "ratios_{}.npz")
WRITES = [
    *("config.yaml", "metrics.json", "coverage.json"),
    *("per_image.json", "per_class.json", "invented.json"),
    *("details/about.json", "details/scores.json"),
    *(f"details/{name.format(split)}" for name in _DETAILS for split in SPLITS),
    *(judged_file(Path(), split).as_posix() for split in SPLITS),
]


def write_details(folder: Path, split: str, scored: Scored) -> None:
    """All that lies behind the scores in metrics.json."""
    for name, table in (("per_image", scored.per_image), ("per_class", scored.per_class)):
        if table:
            write_json(folder / f"{name}.json", {n: percent(own) for n, own in table.items()})
    if scored.invented is not None:
        write_json(folder / "invented.json", scored.invented)
    if scored.bleu_counts:
        write_json(folder / "details" / f"bleu_counts_{split}.json", scored.bleu_counts)
    if scored.trials:
        classes = sorted({name for own in scored.trials.values() for _, name, _ in own})
        write_trials(folder / "details" / f"trials_{split}.npz", scored.ids, classes, scored.trials)
    if scored.ratios.scores():
        scored.ratios.write(folder, split)
    if scored.judged:
        write_judged(judged_file(folder, split), scored.judged)
    write_descriptions(folder, scored.described)
