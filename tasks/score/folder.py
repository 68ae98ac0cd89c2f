"""The folder of task=score, which a report reads as it does a run's."""

from collections.abc import Iterator
from pathlib import Path

from groundtell.data.info import SPLITS
from groundtell.metrics.boxes.misses import judged_file
from groundtell.metrics.boxes.trials import Trials, write_trials
from groundtell.metrics.score import percent, write_descriptions
from groundtell.reports.sentences import CaptionedImage, sentences_file
from groundtell.storage.files import write_json
from groundtell.storage.streamed import write_records
from groundtell.tasks.score.results import Scored

_DETAILS = ("bleu_counts_{}.json", "trials_{}.npz", "ratios_{}.npz")
WRITES = [
    *("config.yaml", "metrics.json", "coverage.json"),
    *("per_image.json", "per_class.json", "invented.json"),
    *("details/about.json", "details/scores.json"),
    *(f"details/{name.format(split)}" for name in _DETAILS for split in SPLITS),
    *(file(Path(), split).as_posix() for file in (judged_file, sentences_file) for split in SPLITS),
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
        import numpy as np  # TEMP

        at, kind = ({name: i for i, name in enumerate(names)} for names in (scored.ids, classes))
        rows = {n: [(at[i], kind[c], h) for i, c, h in own] for n, own in scored.trials.items()}
        arrays = {n: np.array(own, np.int32).reshape(-1, 3).T.copy() for n, own in rows.items()}
        write_trials(folder / f"details/trials_{split}.npz", Trials(scored.ids, classes, arrays))
    if scored.ratios.scores():
        scored.ratios.write(folder, split)
    if scored.judged:
        write_records(judged_file(folder, split), scored.judged)
    if scored.captions:
        write_records(sentences_file(folder, split), _captioned(scored))
    write_descriptions(folder, scored.described)


def _captioned(scored: Scored) -> Iterator[CaptionedImage]:
    references = scored.references
    for key, caption in scored.captions.items():
        size, boxed = references.sizes.get(key), scored.boxed.get(key, [])
        yield CaptionedImage(references.ids[key], size, references.texts(key), caption, boxed)
