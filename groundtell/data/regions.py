"""One image's regions as arrays, and their way into a batch."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from groundtell.data.info import NO_LABEL
from groundtell.data.sizes import MAX_COORDINATE
from groundtell.errors import InputError

if TYPE_CHECKING:
    from groundtell.data.batch import Extra, Regions

MAX_REGIONS = 4096
_FLOAT16_MAX = float(np.finfo(np.float16).max)


@dataclass
class ImageRegions:
    """One image's regions. `overview` is its global feature."""

    features: NDArray[np.floating]  # [M, F]
    boxes: NDArray[np.floating] | None = None  # [M, 4]
    labels: NDArray[np.integer] | None = None  # [M]
    scores: NDArray[np.floating] | None = None  # [M]
    size: tuple[int, int] | None = None  # width, height
    overview: NDArray[np.floating] | None = None  # [G] by default the regions' mean
    extras: dict[str, NDArray[Any]] = field(default_factory=dict)  # named inputs, [N, ...] each
    # [M, 2] The detector's logit for a text is (feature · vector + offset + shift) · scale.
    logit_terms: NDArray[np.floating] | None = None

    def select(self, keep: NDArray[np.bool_]) -> "ImageRegions":
        names = "features", "boxes", "labels", "scores", "logit_terms"
        parts = {name: getattr(self, name) for name in names}
        return replace(self, **{name: v[keep] for name, v in parts.items() if v is not None})

    def check(self) -> None:
        """Raises an InputError, which the caller prefixes with the file and the row."""
        if self.features.ndim != 2 or self.features.dtype.kind not in "fiu":
            raise InputError("features must be numbers of shape [regions, width]. Save them so.")
        count, width = self.features.shape
        if not count or not width:
            raise InputError("the image has no region. Extract it again, or leave it out.")
        if count > MAX_REGIONS:
            raise InputError(f"{count} regions exceed the limit of {MAX_REGIONS}. Keep the best.")
        for values in (self.features, self.overview):
            if values is not None and not max(values.max(), -values.min()) <= _FLOAT16_MAX:
                raise InputError(
                    "a feature is NaN, infinite or beyond float16's ±65504. Extract it again, "
                    "or scale the features down."
                )
        widths = {"boxes": (4,), "labels": (), "scores": (), "logit_terms": (2,)}
        for name, shape in ((name, (count, *rest)) for name, rest in widths.items()):
            values = getattr(self, name)
            if values is not None and (values.shape != shape or values.dtype.kind not in "fiu"):
                raise InputError(
                    f"{name} have shape {values.shape}, but {count} regions need numbers of "
                    f"shape {shape}. Use files from one extraction."
                )
            if values is not None and not np.isfinite(values).all():
                raise InputError(f"{name} hold NaN or infinity. Extract the image again.")
        if self.size is not None and not all(1 <= side <= MAX_COORDINATE for side in self.size):
            raise InputError(f"the image size is {self.size}. Give width and height in pixels.")
        if self.boxes is not None:
            check_boxes(self.boxes, self.size)

    def completed(self) -> "ImageRegions":
        """With every part filled in, at the precision that a corpus stores."""
        count, features = len(self.features), self.features.astype(np.float16)
        size = self.size
        if size is None:  # enough to scale a model's input by, though not to score by
            corner = (0, 0) if self.boxes is None else np.ceil(self.boxes[:, 2:].max(0))
            size = (int(corner[0]) + 1, int(corner[1]) + 1)
        whole = np.tile([0, 0, size[0] - 1, size[1] - 1], (count, 1))
        mean = self.features.mean(0, dtype=np.float32)
        return ImageRegions(
            features,
            (whole if self.boxes is None else self.boxes).astype(np.float32),
            (np.full(count, NO_LABEL) if self.labels is None else self.labels).astype(np.int32),
            (np.ones(count) if self.scores is None else self.scores).astype(np.float32),
            size,
            (mean if self.overview is None else self.overview).astype(np.float16),
            self.extras,
            None if self.logit_terms is None else self.logit_terms.astype(np.float32),
        )


def check_boxes(boxes: NDArray[np.floating], size: tuple[int, int] | None) -> None:
    if len(boxes) and float(np.abs(boxes).max()) > MAX_COORDINATE:
        raise InputError("a box has a number of over a billion. Give pixels of the original image.")
    inverted = (boxes[:, 2:] < boxes[:, :2]).any(1)
    if inverted.any():
        raise InputError(
            f"box {boxes[inverted][0].tolist()} is inverted. Give x1, y1, x2, y2, "
            "not x, y, width, height."
        )
    if len(boxes) and boxes.max() <= 1.5 and (size is None or max(size) > 2):
        raise InputError("the boxes lie within 0 to 1. Give pixels of the original image.")
    # Detectors overshoot the edges a little, but no box lies wholly beyond one.
    if (before := (boxes[:, 2:] < -1).any(1)).any():
        raise InputError(
            f"box {boxes[before][0].tolist()} lies outside the image, above it or to its left. "
            "Give pixels from the image's top left corner."
        )
    if size is not None and (outside := (boxes[:, :2] > size).any(1)).any():
        raise InputError(
            f"box {boxes[outside][0].tolist()} lies outside the {size[0]}×{size[1]} image. "
            "Give pixels of the original image, and its width before its height."
        )


def stack_regions(images: Sequence[ImageRegions]) -> "Regions":
    """Pads completed images to one batch."""
    import torch  # not above, so that the readers start without it

    from groundtell.data.batch import Regions

    counts = torch.tensor([len(image.features) for image in images])
    mask = torch.arange(int(counts.max())) < counts[:, None]

    def padded(name: str, fill: int = 0) -> torch.Tensor:
        parts = [torch.from_numpy(getattr(image, name)) for image in images]
        return torch.nn.utils.rnn.pad_sequence(parts, batch_first=True, padding_value=fill)

    has_terms = all(image.logit_terms is not None for image in images)
    regions = Regions(
        features=padded("features"),
        overview=padded("overview"),
        boxes=padded("boxes"),
        labels=padded("labels", NO_LABEL).long(),
        scores=padded("scores"),
        mask=mask,
        sizes=torch.tensor([image.size for image in images]),
        logit_terms=padded("logit_terms") if has_terms else torch.zeros(*mask.shape, 2),
    )
    return regions.with_extras(
        {name: stack_extra([image.extras[name] for image in images]) for name in images[0].extras}
    )


def stack_extra(arrays: Sequence[NDArray[Any]]) -> "Extra":
    """Pads with zeros. Numbers become float32 or int64, as a network expects them."""
    import torch

    from groundtell.data.batch import Extra

    kind = {"f": np.float32, "b": np.bool_}.get(arrays[0].dtype.kind, np.int64)
    parts = [torch.from_numpy(np.array(array, kind)) for array in arrays]
    values = torch.nn.utils.rnn.pad_sequence(parts, batch_first=True)
    return Extra(values, torch.arange(values.shape[1]) < torch.tensor([*map(len, parts)])[:, None])
