"""Pascal VOC's XML files, one for each picture, as labelling tools save them."""

from pathlib import PurePosixPath
from typing import NamedTuple
from xml.etree.ElementTree import Element

from defusedxml import ElementTree

from groundtell.data.ids import is_picture_name
from groundtell.data.info import Box
from groundtell.data.sizes import Size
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


def parse_xml(content: bytes) -> Element:
    try:
        return ElementTree.fromstring(content.removeprefix(b"\xef\xbb\xbf").lstrip())
    except (ElementTree.ParseError, ValueError, LookupError) as error:
        raise InputError(f"not valid XML ({error}). Repair the file, or fetch it again.") from None


def parse_voc(content: bytes) -> VocFile:
    """Boxes are taken as written, since the tools differ on whether pixels count from 0 or 1.
    An object's parts are left out."""
    root = parse_xml(content)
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
