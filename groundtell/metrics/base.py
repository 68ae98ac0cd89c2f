"""A Metric that counts each image once, on any number of processes."""

import json
from collections.abc import Iterable, Mapping
from typing import Any

import torch
from torch import Tensor
from torchmetrics import Metric

from groundtell.errors import InputError


def as_tensors(scores: Mapping[str, float]) -> dict[str, Tensor]:
    return {name: torch.tensor(value, dtype=torch.float64) for name, value in scores.items()}


class PerImageMetric(Metric):
    """Keeps a JSON record per image.

    Records are held as bytes in tensors, the one kind of state that torchmetrics can gather.
    A distributed sampler repeats images to fill its last batch; only an id's first record counts.
    """

    is_differentiable = False
    full_state_update = False
    lines: list[Tensor] | Tensor

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self.add_state("lines", default=[], dist_reduce_fx="cat")

    def keep(self, ids: Iterable[int | str], records: Iterable[Any]) -> None:
        ids, records = list(ids), list(records)
        if len(ids) != len(records):
            raise InputError(f"{len(ids)} ids came with {len(records)} predictions. Give one each.")
        line = json.dumps([[str(i), r] for i, r in zip(ids, records, strict=True)]) + "\n"
        assert isinstance(self.lines, list)
        self.lines.append(
            torch.frombuffer(bytearray(line, "ascii"), dtype=torch.uint8).to(self.device)
        )

    def sync(self, *args: Any, **kwargs: Any) -> None:
        if not len(self.lines):
            self.keep([], [])  # a process that saw no image must still offer bytes
        super().sync(*args, **kwargs)

    def records(self) -> dict[str, Any]:
        """This process's records by id, or everyone's while the metric is synchronised."""
        records: dict[str, Any] = {}
        for part in self.lines if isinstance(self.lines, list) else [self.lines]:
            for line in part.cpu().numpy().tobytes().splitlines():
                for image, record in json.loads(line):
                    records.setdefault(image, record)
        return records
