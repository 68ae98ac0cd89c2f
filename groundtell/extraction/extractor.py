"""What all extractors share."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, NamedTuple, Self

import numpy as np
import torch
from annotated_types import Ge, Le
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor

from groundtell.acceleration.devices import named_device
from groundtell.data.regions import MAX_REGIONS, ImageRegions
from groundtell.extraction.towers import normalised, sent, square

if TYPE_CHECKING:
    from groundtell.extraction.image_encoder import ImageEncoder

PURPOSE = "Extracting features"
Resolution = Annotated[int, Ge(32), Le(4096)]
RegionCount = Annotated[int, Ge(1), Le(MAX_REGIONS)]


class Boxes(NamedTuple):
    corners: NDArray[Any]  # [M, 4]
    labels: NDArray[Any]  # [M]
    scores: NDArray[Any]  # [M]


class LazyModels:
    """Holds pretrained models that load on first use."""

    @property
    def device(self) -> torch.device:
        return named_device(vars(self).get("_device"))

    def to(self, device: torch.device | str | None) -> Self:
        """Tells the models where to load. Those that are loaded elsewhere load again, as their
        precision depends on the device."""
        before, vars(self)["_device"] = self.device, named_device(device)
        for name, part in [*vars(self).items()]:
            is_lazy = isinstance(getattr(type(self), name, None), cached_property)
            if isinstance(part, torch.nn.Module) and is_lazy and before.type != self.device.type:
                del vars(self)[name]
            elif isinstance(part, torch.nn.Module | Tensor | LazyModels):
                vars(self)[name] = part.to(self.device)
        return self


@dataclass
class Extractor(LazyModels, ABC):
    """Turns pictures into regions. Its fields are JSON-plain, and alone decide its output."""

    kind: ClassVar[str]

    def recipe(self) -> dict[str, Any]:
        return {"kind": self.kind, **asdict(self)}

    @property
    def needs_boxes(self) -> bool:
        return False

    @cached_property
    def second_encoder(self) -> "ImageEncoder | None":
        """The model behind the global features, if words have vectors in their space."""
        return None

    def resizer(self) -> Callable[[Image.Image], Any]:
        """Does a picture's share of the work in any thread. `__call__` takes what it returns."""
        return lambda picture: picture

    def models(self) -> list[str]:
        """The names or folders of the pretrained models that it runs."""
        keys = "model", "backbone", "detector", "image_encoder"
        return [name for key in keys if (name := getattr(self, key, None))]

    @abstractmethod
    def label_names(self) -> list[str]: ...

    @abstractmethod
    def __call__(
        self, pictures: Sequence[Image.Image], boxes: Sequence[Boxes] | None = None
    ) -> list[ImageRegions]:
        """`pictures` are RGB. `boxes` is for an extractor that `needs_boxes`."""


def pixels(
    pictures: Sequence[Image.Image],
    side: int,
    mean: Sequence[float],
    deviation: Sequence[float],
    device: torch.device | str = "cpu",
) -> Tensor:
    """Resized to squares and normalised: [B, 3, side, side]."""
    squares = [square(picture, side) for picture in pictures]
    return normalised(sent(squares, torch.device(device)), mean, deviation)


def unit_corners(centred: Tensor) -> Tensor:
    """Centre, width and height → corners, clamped to the picture."""
    centre, half = centred[..., :2], centred[..., 2:] / 2
    return torch.cat([centre - half, centre + half], -1).clamp(0, 1)


def in_pixels(unit: Tensor, size: tuple[int, int]) -> NDArray[np.float32]:
    return (unit * (torch.tensor(size * 2) - 1)).round().numpy()
