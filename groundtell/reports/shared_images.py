"""Runs as if they had been scored only on the images that all rows of a report share."""

from collections.abc import Mapping

from groundtell.data.info import SPLITS
from groundtell.errors import InputError
from groundtell.reports.runs import Run


def on_shared_images(runs: Mapping[str, Run]) -> dict[str, Run]:
    shared = {}
    for split in SPLITS:
        sets = {images for run in runs.values() if run.scores and (images := run.images(split))}
        if len(sets) > 1:
            shared[split] = frozenset.intersection(*sets)
    if shared and not any(shared.values()):
        raise InputError(
            f"The rows share no {' or '.join(shared)} image, so they cannot be compared. List in "
            "runs=[...] only rows that belong together."
        )
    return {name: run.subset(shared) if shared else run for name, run in runs.items()}
