"""Checks each image's regions against the other files, and spools them to disk."""

import logging
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import NamedTuple

import numpy as np

from groundtell.acceleration.cpus import usable_cpus
from groundtell.data.ids import image_id, image_key
from groundtell.data.image_hashes import feature_hash
from groundtell.data.info import NO_LABEL
from groundtell.data.pictures import upright_size
from groundtell.data.regions import ImageRegions
from groundtell.data.sizes import Size, is_turned, reaches_past, require_same_size
from groundtell.datamodules.prepare.copies import HashedPicture, hashed_picture
from groundtell.datamodules.prepare.writer import Spool
from groundtell.datamodules.records import CaptionSet, FeatureRow, FeatureSet
from groundtell.errors import InputError
from groundtell.readers.packed_files import PictureFile
from groundtell.readers.problems import Problems, progress

log = logging.getLogger(__name__)
_ROWS_PER_JOB, _MOST_THREADS = 8, 16
_WORTH_THREADS = 2**14  # numbers in an image's features


class Facts(NamedTuple):
    """What stays in memory of a spooled image."""

    size: Size | None  # None if no file states it
    has_boxes: bool
    has_scores: bool
    has_global_feature: bool
    feature_hash: int | None
    picture: HashedPicture | None


_Loaded = tuple[ImageRegions, Facts] | None  # None for an image that is not wanted


@dataclass
class RegionLoader:
    """Reads the features of the wanted images into a spool, and keeps the facts of each."""

    captions: CaptionSet
    features: FeatureSet
    problems: Problems
    pictures: Mapping[str, PictureFile | bytes]
    needs_global_features: bool = False  # the regions' mean is in no image encoder's space
    facts: dict[str, Facts] = field(default_factory=dict, init=False)  # by the captions' keys
    uncaptioned: list[str] = field(default_factory=list, init=False)
    _unnamed_labels: bool = field(default=False, init=False)

    def fill(self, spool: Spool, show_progress: bool) -> None:
        places: dict[str, str] = {}
        loading = _in_parallel(self._load, self.features.rows)
        for row, loaded in progress(loading, "Features", self.features.count, show_progress):
            with self.problems.at(row.place):
                if isinstance(loaded, InputError):
                    raise loaded
                key = self._key(row) or f"{row.id}//"
                if key in places:
                    raise InputError(
                        f"image {image_id(row.id)} also stands at {places[key]}. Keep one."
                    )
                if loaded is None:
                    self.uncaptioned.append(image_id(row.id))
                else:
                    self._check_like_the_first(*loaded, spool)
                    spool.add(key, loaded[0])
                    self.facts[key] = loaded[1]
                places[key] = row.place
        if self._unnamed_labels:
            log.warning(
                "The features' labels have no names, so all are UNK. Add label_names=%s.",
                self.features.names_file,
            )

    def _key(self, row: FeatureRow) -> str:
        """The captions' key of a row's image, or an empty one if they do not name it."""
        keys = self.features.keys
        return image_key(row.id) if keys is None else keys.get(row.id, "")

    def _load(self, row: FeatureRow) -> _Loaded:
        key = self._key(row)
        captioned = self.captions.images.get(key)
        if captioned is None or not captioned.is_wanted:
            return None
        image = self._in_original_pixels(key, row.load())
        image.check()
        has_global = _has_global_feature(image)
        if self.needs_global_features and not has_global:
            raise InputError(
                "it has no global feature, which image_encoder= and global_word_vectors= describe. "
                "Save global_features with the regions, or leave those keys out."
            )
        if self.features.min_score is not None and image.scores is not None:
            image = image.select(image.scores > self.features.min_score)
            if not len(image.features):
                raise InputError(
                    f"no region scores above {self.features.min_score}. Lower min_score."
                )
        if self.features.background_scores:
            image = _with_object_scores(image)
        image = self._labelled(key, image)
        completed, pixels = image.completed(), hashed_picture(self.pictures.get(key))
        given = image.boxes is not None, image.scores is not None, has_global
        return completed, Facts(image.size, *given, feature_hash(completed.features), pixels)

    def _in_original_pixels(self, key: str, image: ImageRegions) -> ImageRegions:
        stated, picture = self.captions.images[key].size, self.pictures.get(key)
        require_same_size(image.size, stated, "in its captions' file")
        upright = upright_size(picture) if isinstance(picture, PictureFile) else None
        size = image.size or stated
        if upright and not size:
            size = upright if self.features.longer_side else _size_by_picture(image, upright)
        if size and upright and is_turned(size, upright):  # a thumbnail, though, is no fault
            require_same_size(size, upright, "in its picture")
        image = replace(image, size=size)
        if not (side := self.features.longer_side):
            return image
        if size is None:
            raise InputError(
                "its boxes are for a resized picture, and the original's size is unknown. "
                "Add images=, or captions that state it."
            )
        assert image.boxes is not None
        return replace(image, boxes=image.boxes * (max(size) / side))

    def _labelled(self, key: str, image: ImageRegions) -> ImageRegions:
        if self.features.relabel:
            return self.features.relabel(key, image)
        if image.labels is None:
            return image
        if not (names := len(self.features.label_names)):
            self._unnamed_labels = True
            return replace(image, labels=None)
        if not -1 <= image.labels.min() <= image.labels.max() < names:
            raise InputError(
                f"a label is outside the {names} label names. Give the matching names."
            )
        return image

    def _check_like_the_first(self, image: ImageRegions, facts: Facts, spool: Spool) -> None:
        if (first := next(iter(self.facts.values()), None)) is None:
            return
        assert image.overview is not None
        widths = image.features.shape[1], len(image.overview)
        if widths != (earlier := (spool.feature_size, spool.global_size)):
            raise InputError(
                f"its region and global features are {widths} wide, but earlier images' are "
                f"{earlier}. Use features from one extraction."
            )
        differing = {
            "boxes": facts.has_boxes != first.has_boxes,
            "scores": facts.has_scores != first.has_scores,
            "logit shifts and scales": (image.logit_terms is not None) != spool.has_logit_terms,
        }
        if part := next(filter(differing.get, differing), None):
            raise InputError(f"only some images have {part}. Give them for all or for none.")


def _has_global_feature(image: ImageRegions) -> bool:
    """Whether it has one that is not the regions' mean, which some formats store in its place."""
    if image.overview is None:
        return False
    if image.overview.shape != image.features.shape[1:]:
        return True
    mean = image.features.mean(0, dtype=np.float32)
    return bool(abs(image.overview - mean).max() > 2e-3 * abs(mean).max())


def _with_object_scores(image: ImageRegions) -> ImageRegions:
    """Where the background is likeliest, with p, no object's class has more than p or 1 - p."""
    assert image.scores is not None
    bounds = np.minimum(image.scores, 1 - image.scores)
    return replace(image, scores=np.where(image.labels == NO_LABEL, bounds, image.scores))


def _size_by_picture(image: ImageRegions, upright: Size) -> Size | None:
    """A picture that does not hold its regions is a thumbnail, and tells no size."""
    boxes = np.asarray(() if image.boxes is None else image.boxes)
    if not boxes.size or boxes.shape[1:] != (4,):  # `check` reports a wrong shape
        return upright
    if not reaches_past(corner := boxes[:, 2:].max(0).tolist(), upright):
        return upright
    if not reaches_past(corner, upright[::-1]):
        require_same_size(upright[::-1], upright, "in its picture")
    return None


def _in_parallel(
    load: Callable[[FeatureRow], _Loaded],
    rows: Iterable[FeatureRow],
) -> Iterator[tuple[FeatureRow, _Loaded | InputError]]:
    """Loads the rows on threads, and yields them in order, with few of them in memory."""

    def attempt(row: FeatureRow) -> tuple[FeatureRow, _Loaded | InputError]:
        try:
            return row, load(row)
        except InputError as error:
            return row, error

    workers, remaining = min(usable_cpus(), _MOST_THREADS), iter(rows)
    for row, loaded in map(attempt, remaining):  # threads would only slow small images down
        yield row, loaded
        if isinstance(loaded, tuple) and (
            loaded[0].features.size >= _WORTH_THREADS or loaded[1].picture
        ):
            break
    with ThreadPoolExecutor(workers) as pool:
        waiting = deque[Future[list[tuple[FeatureRow, _Loaded | InputError]]]]()
        while some := list(islice(remaining, _ROWS_PER_JOB)):
            waiting.append(pool.submit(list, map(attempt, some)))
            if len(waiting) > workers:
                yield from waiting.popleft().result()
        for job in waiting:
            yield from job.result()
