"""bottom-up-attention's TSV, and LXMERT's with its extra columns."""

import binascii
import codecs
import math
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pybase64

from groundtell.data.ids import MAX_ID_LENGTH, image_id, written
from groundtell.data.regions import MAX_REGIONS, ImageRegions
from groundtell.datamodules.records import FeatureRow, FeatureSet
from groundtell.errors import InputError
from groundtell.readers.cells import whole_number
from groundtell.readers.problems import progress
from groundtell.storage.files import reading

MAX_ROW_BYTES = 2**27
_ORIGINAL = ("id", "width", "height", "count", "boxes", "features")
_LXMERT = ("id", "height", "width", "labels", "scores", "", "", "count", "boxes", "features")
_HEADER_STARTS = (b"image_id", b"img_id")


def is_bottom_up(path: Path) -> bool:
    with reading(path) as file:
        lines = file.read(4096).removeprefix(codecs.BOM_UTF8).strip().split(b"\n")
    rows = [line.split(b"\t") for line in lines[:3]]
    return any(
        len(cells) > 3 and (cells[1] + cells[2]).replace(b".", b"").isdigit() for cells in rows
    )


def read_bottom_up(paths: Sequence[Path]) -> FeatureSet:
    """Goes through the files twice: how images are named is decided from all the names."""
    names = [row.id for row in progress(_rows(paths), "Feature names")]
    return FeatureSet("bottom-up TSV", _rows(paths), len(names), names=names)


def _rows(paths: Sequence[Path]) -> Iterator[FeatureRow]:
    for path in paths:
        with reading(path) as file:
            for number, line in enumerate(iter(partial(file.readline, MAX_ROW_BYTES), b""), 1):
                if len(line) == MAX_ROW_BYTES:
                    raise InputError(f"{path}, row {number}: exceeds 128 MB. Check its line ends.")
                name = (
                    line[: 2 * MAX_ID_LENGTH]
                    .removeprefix(codecs.BOM_UTF8)
                    .partition(b"\t")[0]
                    .strip()
                )
                if not line.isspace() and name.lower() not in _HEADER_STARTS:
                    place = f"{path}, row {number} (image {image_id(name)[:60]})"
                    yield FeatureRow(written(name), place, partial(_parse, line))


def _split(line: bytes) -> list[bytes]:
    """Like `line.split(b"\\t")`, which is several times slower on fields this long."""
    cells, start = [], 0
    while (end := line.find(b"\t", start)) >= 0:
        cells.append(line[start:end])
        start = end + 1
    return [*cells, line[start:].rstrip()]


def _parse(line: bytes) -> ImageRegions:
    cells = _split(line)
    # LXMERT has an array where the original has the number of boxes.
    counted = len(cells) < 4 or cells[3].strip().isdigit()
    names = _ORIGINAL if counted else _LXMERT
    if len(cells) < len(names):
        raise InputError(
            f"the row is cut short: {len(cells)} of {len(names)} columns. Fetch it again."
        )
    row = dict(zip(names, cells, strict=False))
    width, height, count = (
        whole_number(row[key][:40].decode(errors="replace"), key)
        for key in ("width", "height", "count")
    )
    if not 0 < count <= MAX_REGIONS:
        raise InputError(f"it has {count} regions, not 1 to {MAX_REGIONS}. Extract it again.")

    def array(key: str, dtype: str, *shape: int) -> Any:
        if key not in row:
            return None
        text = row[key].strip()
        text = text[2:-1] if text.startswith(b"b'") else text  # Python 3's str() of bytes
        try:
            values = np.frombuffer(pybase64.b64decode(text, validate=True), dtype)
            if len(values) and (-1 in shape or len(values) == math.prod(shape)):
                return values.reshape(shape)
        except (binascii.Error, ValueError):
            pass
        raise InputError(
            f"its {key} are not base64 of the right length for {count} regions. The row may be "
            "cut short: fetch the file again."
        )

    return ImageRegions(
        features=array("features", "<f4", count, -1),
        boxes=array("boxes", "<f4", count, 4),
        labels=array("labels", "<i8", count),
        scores=array("scores", "<f4", count),
        size=(width, height),
    )
