"""Scores that pool hits and trials over images, kept by image so that a report can resample."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from groundtell.metrics.boxes.trials import Trials, write_trials


class Ratios:
    def __init__(self, images: Sequence[str]) -> None:
        self.images, self._places = images, {image: at for at, image in enumerate(images)}
        self._counts: dict[str, NDArray[np.int32]] = {}

    def set(self, images: Sequence[str], counts: Mapping[str, NDArray[Any]]) -> None:
        """Each score's hits and trials [2, images]. An image that comes again counts once."""
        places = [self._places[image] for image in images]
        for name, values in counts.items():
            if name not in self._counts:
                self._counts[name] = np.zeros((2, len(self.images)), np.int32)
            self._counts[name][:, places] = values

    def scores(self) -> dict[str, float]:
        """Times 100. One without any trial is absent."""
        sums = {name: values.sum(1).tolist() for name, values in self._counts.items()}
        return {name: 100 * hits / trials for name, (hits, trials) in sums.items() if trials}

    def write(self, folder: Path, split: str) -> None:
        path = folder / "details" / f"ratios_{split}.npz"
        write_trials(path, Trials([*self.images], [], self._counts))
