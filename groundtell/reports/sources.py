"""What a report takes from outside the run folders: pictures, and the training captions."""

from collections.abc import Callable, Container, Iterable
from typing import NamedTuple

from PIL import Image

from groundtell.data.pictures import picture_if_readable
from groundtell.evaluation.result import Result


class Pictures(NamedTuple):
    """A source of pictures, by their images' ids."""

    has: Callable[[str], bool] = lambda _: False
    read: Callable[[str], bytes | None] = lambda _: None

    def open(self, image: str) -> Image.Image | None:
        return picture_if_readable(self.read(image)) if self.has(image) else None

    def first(self, images: Iterable[str]) -> list[str]:
        """The images that have a picture, and then the others."""
        return sorted(images, key=lambda image: not self.has(image))

    def or_else(self, other: "Pictures") -> "Pictures":
        return Pictures(
            lambda image: self.has(image) or other.has(image),
            lambda image: (self if self.has(image) else other).read(image),
        )


class Sources(NamedTuple):
    pictures: Pictures = Pictures()
    max_pictures: int = 0  # that one page holds
    # The `letters` of the captions in the training split of a run's corpus, if that is at hand.
    training_captions: Callable[[Result], Container[str] | None] = lambda _: None
