"""The XML file of one picture: Pascal VOC's, as labelling tools save it, or Entities'."""

from pathlib import PurePosixPath
from typing import NamedTuple
from xml.etree.ElementTree import Element

import numpy as np
from defusedxml import ElementTree

from groundtell.data.ids import is_picture_name
from groundtell.data.info import Box
from groundtell.data.regions import check_boxes
from groundtell.data.sizes import MAX_COORDINATE, Size
from groundtell.errors import InputError
from groundtell.readers.boxes import four_numbers
from groundtell.readers.cells import size_of
from groundtell.text.words import composed

_CORNERS = ("xmin", "ymin", "xmax", "ymax")


class VocFile(NamedTuple):
    picture: str | None  # as the file names it
    size: Size | None
    objects: list[tuple[str, Box]]

    def own_name(self, file: PurePosixPath) -> str:
        """The picture that the XML file is named after. Pictures are often renamed together with
        their XML files, and the name inside then stays the old one."""
        if is_picture_name(file.stem):
            return str(file.with_suffix(""))
        if self.picture and is_picture_name(self.picture):
            return f"{file.with_suffix('')}.{self.picture.rpartition('.')[2]}"
        return file.stem


class Chains(NamedTuple):
    """An Entities file. A chain is all the phrases that mean one thing."""

    size: tuple[int, int]
    boxes: dict[str, list[Box]]  # by the name of a chain


def _parse_xml(content: bytes) -> Element:
    try:
        return ElementTree.fromstring(content.removeprefix(b"\xef\xbb\xbf").lstrip())
    except (ElementTree.ParseError, ValueError, LookupError) as error:
        raise InputError(f"not valid XML ({error}). Repair the file, or fetch it again.") from None


def parse_voc(content: bytes) -> VocFile:
    """Boxes are taken as written, since the tools differ on whether pixels count from 0 or 1.
    An object's parts are left out."""
    root = _parse_xml(content)
    if root.tag.rpartition("}")[2].lower() != "annotation":
        kind = "CVAT's XML" if root.tag == "annotations" else f"a <{root.tag[:40]}>"
        raise InputError(f"is {kind}, and no VOC <annotation>. Export as Pascal VOC or COCO.")
    objects = []
    for element in root.iterfind("{*}object"):
        if not (name := _text(element, "name")):
            raise InputError("an <object> has no <name>. Add it.")
        if element.find("{*}bndbox") is None:
            raise InputError(f"its {name} has no <bndbox>. Draw an upright box, or remove it.")
        objects.append((name, four_numbers([_text(element, "bndbox", c) for c in _CORNERS])))
    size = size_of({side: _text(root, "size", side) for side in ("width", "height")})
    return VocFile(_text(root, "filename") or None, size, objects)


def _text(parent: Element, *tags: str) -> str:
    text = parent.findtext("/".join(f"{{*}}{tag}" for tag in tags), "")
    return composed(" ".join(text.split()))


def parse_chains(data: bytes) -> Chains:
    root = _parse_xml(data)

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
            x1, y1, x2, y2 = (number(corners, t) - 1 for t in _CORNERS)
            every_box.append((x1, y1, x2, y2))
            for name in element.iterfind("name"):
                boxes.setdefault((name.text or "").strip(), []).append((x1, y1, x2, y2))
    check_boxes(np.array(every_box).reshape(-1, 4), size)
    return Chains(size, boxes)
