"""What a network reads.

Shapes use one alphabet: B images, K captions per image, T words, L real words per image,
M regions, V vocabulary, D width. Masks are boolean, and True means real.
"""

from collections import namedtuple
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from torch import Tensor

from groundtell.acceleration.devices import copies_without_waiting
from groundtell.text.vocabulary import END


def _moved(parts: Sequence[Tensor], device: torch.device) -> list[Tensor]:
    return [part.to(device, non_blocking=copies_without_waiting(device)) for part in parts]


class Extra(NamedTuple):
    """A per-image input, such as a scene graph's edges, padded to N rows."""

    values: Tensor  # [B, N, ...]
    mask: Tensor  # [B, N]


class Regions(NamedTuple):
    features: Tensor  # [B, M, F]
    overview: Tensor  # [B, G] the global feature
    boxes: Tensor  # [B, M, 4]
    labels: Tensor  # [B, M]
    scores: Tensor  # [B, M]
    mask: Tensor  # [B, M]
    sizes: Tensor  # [B, 2] width, height
    logit_terms: Tensor  # [B, M, 2] the detector's logit shift and scale; zeros where unknown

    def to(self, device: torch.device) -> "Regions":
        moved = {name: Extra(*_moved(extra, device)) for name, extra in self.extras.items()}
        return Regions(*_moved(self[: len(Regions._fields)], device)).with_extras(moved)

    @property
    def extras(self) -> Mapping[str, Extra]:
        """The named per-image inputs that the network asks for in `needs_extras`."""
        return {}

    def with_extras(self, extras: Mapping[str, Extra]) -> "Regions":
        own = self[: len(Regions._fields)]
        return _RegionsWithExtras(*own, dict(extras)) if extras else self  # type: ignore[call-arg]


# One more field, so that torch and Lightning pin, move and convert the extras with the rest, while
# plain regions stay a tuple of tensors.
class _RegionsWithExtras(namedtuple("Fields", [*Regions._fields, "extras"]), Regions):  # type: ignore[misc]
    __slots__ = ()


class Sentences(NamedTuple):
    """Captions grouped by image. The indices of real words are found on the host, so that no
    step waits for the device to count them."""

    words: Tensor  # [B, K, T] each sentence ends with END
    mask: Tensor  # [B, K, T]
    slots: Tensor  # [B, L] where each image's real words lie in K·T
    slot_mask: Tensor  # [B, L]
    real: Tensor  # [N] where all real words lie in B·K·T

    @classmethod
    def of(cls, images: Sequence[Sequence[Sequence[int] | NDArray[np.int32]]]) -> "Sentences":
        """From each image's captions, given as word ids without END."""
        most = max(1, *(len(captions) for captions in images))
        longest = max((len(words) for captions in images for words in captions), default=0)
        words = np.full((len(images), most, longest + 1), END, dtype=np.int64)
        lengths = np.zeros((len(images), most, 1), dtype=np.int64)
        for b, captions in enumerate(images):
            for k, caption in enumerate(captions):
                words[b, k, : len(caption)], lengths[b, k, 0] = caption, len(caption) + 1
        return cls.from_padded(words, np.arange(longest + 1) < lengths)

    @classmethod
    def from_padded(
        cls, words: ArrayLike, mask: ArrayLike, slots: int | None = None, real: int | None = None
    ) -> "Sentences":
        """From [B, K, T] on the host, where NumPy is quicker than torch. With more `slots` for each
        image or `real` words than there are, the rest point at padding."""
        mask = np.asarray(mask)
        flat = mask.reshape(len(mask), -1)
        places = np.argsort(~flat, 1, kind="stable")[:, : slots or max(1, flat.sum(1).max())]
        order = np.argsort(~flat.ravel(), kind="stable")[: real or flat.sum()]
        parts = np.asarray(words), mask, places, np.take_along_axis(flat, places, 1), order
        return cls(*(torch.from_numpy(np.ascontiguousarray(part)) for part in parts))

    @property
    def previous(self) -> Tensor:  # [B, K, T]
        """The word before each word."""
        return torch.nn.functional.pad(self.words[..., :-1], (1, 0), value=END)

    def pack(self, values: Tensor) -> Tensor:
        """[B, K, T, ...] → [B, L, ...], which drops most of the padding."""
        return values.flatten(0, 2).index_select(0, self._rows()).unflatten(0, self.slots.shape)

    def unpack(self, values: Tensor) -> Tensor:
        """[B, L, ...] → [B, K, T, ...]. What stands at padding has no meaning."""
        padded = values.new_zeros(self.words.numel(), *values.shape[2:])
        padded = padded.index_copy_(0, self._rows(), values.flatten(0, 1))
        return padded.unflatten(0, self.words.shape)

    def at_real(self, values: Tensor) -> Tensor:
        """[B, K, T, ...] → [N, ...]. For a recorded step, N is filled up with padding."""
        return values.flatten(0, 2).index_select(0, self.real)

    def from_real(self, values: Tensor) -> Tensor:
        """[N, ...] → [B, K, T, ...], with zeros elsewhere."""
        padded = values.new_zeros(self.words.numel(), *values.shape[1:])
        return padded.index_copy_(0, self.real, values).unflatten(0, self.words.shape)

    def _rows(self) -> Tensor:
        first = torch.arange(len(self.slots), device=self.slots.device) * self.words[0].numel()
        return (self.slots + first[:, None]).flatten()

    def to(self, device: torch.device) -> "Sentences":
        return Sentences(*_moved(self, device))


class Chosen:
    """Some of each image's words. With `compact`, a CPU gathers them to the front and drops the
    rest; a GPU would wait to count them, so there they stay where they are, under `mask`."""

    def __init__(self, mask: Tensor, compact: bool = True) -> None:
        self.mask, self._rows = mask, None
        if compact and mask.device.type == "cpu":
            slots = torch.argsort(~mask, dim=1, stable=True)[:, : max(1, int(mask.sum(1).max()))]
            self.mask = mask.gather(1, slots)
            self._rows = (slots + torch.arange(len(mask))[:, None] * mask.shape[1]).flatten()

    def __call__(self, values: Tensor) -> Tensor:
        """[B, L, ...] → [B, L', ...]."""
        if self._rows is None:
            return values
        return values.flatten(0, 1).index_select(0, self._rows).unflatten(0, self.mask.shape)


class PromptedSentences(Sentences):
    """Sentences whose words a decoder predicts from other `inputs` than the words before them."""

    inputs: Tensor  # [B, K, T]

    @property
    def previous(self) -> Tensor:
        return self.inputs


class Batch(NamedTuple):
    """Each image once, with several of its captions. It has no place for an annotated box."""

    ids: list[str]
    regions: Regions
    sentences: Sentences
    # Sentences in the whole batch, per process: the divisor that averages a loss over them.
    sentence_share: float
    word_share: float | None = None  # the same for its words, where processes divide it


class Targets(NamedTuple):
    boxes: Tensor  # [B, K, T, 4] each annotated word's box
    classes: Tensor  # [B, K, T] its class; -1 for other words


class AnnotatedBatch(NamedTuple):
    """A `Batch` with annotated boxes. Only supervised training asks for one."""

    ids: list[str]
    regions: Regions
    sentences: Sentences
    sentence_share: float
    word_share: float | None
    targets: Targets
