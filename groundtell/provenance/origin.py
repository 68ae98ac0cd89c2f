"""The file beside a model's predictions that says which model wrote them, and what it has seen."""

import base64
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from groundtell.data.ids import image_key
from groundtell.data.image_hashes import name_hashes
from groundtell.data.info import SPLITS
from groundtell.errors import InputError, examples
from groundtell.provenance.record import Record, record_in
from groundtell.provenance.rules import HashedImages, trained_images
from groundtell.settings import Node
from groundtell.storage.files import read_json, write_json
from groundtell.storage.run_folder import stored_config

SUFFIX, VERSION = "_origin.json", 1
_OF_A_RUN = re.compile(rf"(?:captions|grounding|phrases|answers)_({'|'.join(SPLITS)})[._].*")


def origin(record: Record, seen: Sequence[str], hashes: NDArray[np.uint64]) -> Node:
    """A model's record and its training images' `hashes` as plain JSON. `seen` are the ids of the
    predicted images that are among those."""
    return {
        "format": VERSION,
        "provenance": record.in_todays_format(),
        "seen": [*seen],
        "hashes": base64.b64encode(hashes.astype("<u8").tobytes()).decode(),
    }


def origin_file(predictions: Path) -> Path:
    return predictions.with_name(predictions.stem + SUFFIX)


def write_origin(predictions: Path, origin: Node) -> None:
    write_json(origin_file(predictions), origin)


def checked_origin(
    predictions: Path,
    references: HashedImages | Mapping[str, Sequence[str]],
    images: Collection[str],
    split: str | None,
) -> dict[str, Any]:
    """What is known of the model behind a file that groundtell wrote, as parts of a `Record`.

    It refuses to score any of that model's training images among `images`, unless `split` is train.
    `references` is a corpus, or each image's reference captions.
    """
    parts = []
    for record, seen, hashes in _origins(predictions, images):
        if not isinstance(references, Mapping):
            seen += (i for s in SPLITS for i in trained_images(hashes, references, s))
        elif known := {*hashes.tolist()}:
            by_name = name_hashes([[image] for image in references], [*references.values()])
            seen += (i for i, own in zip(references, by_name, strict=True) if known & {*own})
        keys = {*map(image_key, seen)}
        if split != "train" and (trained := [i for i in images if image_key(i) in keys]):
            raise InputError(
                f"{predictions}: its model trained on {len(trained):,} of the {len(images):,} "
                f"images to be scored ({examples(trained)}), so they are not held out. Score other "
                "images, or a corpus's training images with split=train."
            )
        lineage = {"trained_on": record.trained_on, "supervision": record.supervision}
        parts.append(record.of_weights() | lineage)
    return parts[0] if parts and all(own == parts[0] for own in parts) else {}


def _origins(
    predictions: Path, images: Collection[str]
) -> Iterator[tuple[Record, list[str], NDArray[np.uint64]]]:
    """Each model's record, the ids that it is known to have trained on, and its images' hashes."""
    is_folder = predictions.is_dir()
    for file in sorted(predictions.glob(f"*{SUFFIX}")) if is_folder else [origin_file(predictions)]:
        if file.is_file() and isinstance(stored := read_json(file), dict) and "hashes" in stored:
            try:
                hashes = np.frombuffer(base64.b64decode(stored["hashes"]), "<u8")
                yield record_in(stored), [*stored["seen"]], hashes
            except (KeyError, TypeError, ValueError):
                raise InputError(f"{file}: is damaged. Write the predictions again.") from None
    # A run's or an evaluation's own predictions were checked when they were written.
    if named := _OF_A_RUN.fullmatch(predictions.name):
        with suppress(InputError):  # someone else's config.yaml
            if (config := stored_config(predictions.parent)) and config.get("task") != "score":
                yield record_in(config), [*images] * (named[1] == "train"), np.empty(0, np.uint64)
