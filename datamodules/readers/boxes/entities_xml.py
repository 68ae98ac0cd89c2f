"""Flickr30k Entities' Annotations/<id>.xml."""

from typing import NamedTuple
from xml.etree.ElementTree import Element

import numpy as np

from groundtell.data.info import Box
from groundtell.data.regions import check_boxes
from groundtell.data.sizes import MAX_COORDINATE
from groundtell.datamodules.readers.boxes.voc import parse_xml
from groundtell.errors import InputError


class Chains(NamedTuple):
    size: tuple[int, int]
    boxes: dict[str, list[Box]]  # by the name of a chain


def parse_chains(data: bytes) -> Chains:
    root = parse_xml(data)

    def number(parent: Element, tag: str) -> float:
        text = parent.findtext(tag, "")
        try:
            if abs(value := float(text)) <= MAX_COORDINATE:
                return value
        except ValueError:
            pass
        raise InputError(f"<{tag}> is {text[:40]!r}, not a number of pixels. Repair the file.")

    size = (int(number(root, "size/width")), int(number(root, "size/height")))
    boxes: dict[str, list[Box]] = {}
    every_box = []
    for element in root.iterfind("object"):
        if (corners := element.find("bndbox")) is not None:
            # The files count pixels from 1.
            x1, y1, x2, y2 = (number(corners, t) - 1 for t in ("xmin", "ymin", "xmax", "ymax"))
            every_box.append((x1, y1, x2, y2))
            for name in element.iterfind("name"):
                boxes.setdefault((name.text or "").strip(), []).append((x1, y1, x2, y2))
    check_boxes(np.array(every_box).reshape(-1, 4), size)
    return Chains(size, boxes)
