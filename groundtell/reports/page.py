"""Writes report.html: one file that needs no network. Its sources are in `pages/`."""

import base64
import io
import json
from collections.abc import Iterable, Iterator
from pathlib import Path
from urllib.parse import quote, urlencode

import jinja2
from markupsafe import Markup
from PIL import Image

from groundtell.data.info import Box
from groundtell.reports.drawing import COLOURS, DrawnMention
from groundtell.storage.files import replacing

PAGE = "report.html"
# A page holds every small file, and the others up to a sum with which it can still be mailed.
_SMALL_BYTES, _LARGE_BYTES_IN_ALL = 300_000, 6_000_000
_encode = json.JSONEncoder(separators=(",", ":"), allow_nan=False).encode


def data_url(data: bytes, kind: str = "image/png") -> str:
    return f"data:{kind};base64,{base64.b64encode(data).decode()}"


def picture_url(picture: Image.Image, longest_side: int = 640, quality: int = 85) -> str:
    encoded, small = io.BytesIO(), picture.convert("RGB")
    small.thumbnail((longest_side, longest_side))
    small.save(encoded, "JPEG", quality=quality)
    return data_url(encoded.getvalue(), "image/jpeg")


def script_json(value: object) -> Markup:
    """JSON for a script element. Without a `<`, no text can end the element."""
    return Markup(_encode(value).replace("<", r"\u003c"))


def script_list(records: Iterable[object]) -> Iterator[Markup]:
    """A list as `script_json`, a record at a time."""
    yield Markup("[")
    for place, record in enumerate(records):
        yield Markup(",\n" if place else "") + script_json(record)
    yield Markup("]")


def flat(boxes: Iterable[Box]) -> list[int]:
    """Boxes as a page's scripts take them: in whole pixels, and in one list."""
    return [round(value) for box in boxes for value in box]


def mention_record(mention: DrawnMention) -> list[object]:
    """A mention as `boxedCaption` of `pages/boxes.js` takes it."""
    return [*mention[:4], flat(mention.boxes)]


class _Downloads:
    """Gives the address of a file beside the page: its content, or past the limit its name."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._room = folder, _LARGE_BYTES_IN_ALL

    def __call__(self, name: str) -> str | None:
        if not (path := self._folder / name).is_file():
            return None
        if (size := path.stat().st_size) > _SMALL_BYTES:
            if size > self._room:
                return quote(name)
            self._room -= size
        return data_url(path.read_bytes(), "application/octet-stream")


def _explorer_link(**view: str) -> str:
    return f"#explorer?{urlencode(view)}"


def write_page(folder: Path, template: str, name: str = PAGE, **values: object) -> None:
    """Fills a template piece by piece, as the explorer's data may be large."""
    loader = jinja2.PackageLoader("groundtell.reports", "pages")
    pages = jinja2.Environment(loader=loader, autoescape=True, undefined=jinja2.StrictUndefined)
    pages.globals |= {
        "source": lambda name: Markup(loader.get_source(pages, name)[0]),
        "colours": script_json(COLOURS),
        "data_url": data_url,
        "download": _Downloads(folder),
        "explorer_link": _explorer_link,
    }
    with (
        replacing(folder / name) as partial,
        partial.open("w", encoding="utf-8", errors="backslashreplace") as file,
    ):
        file.writelines(pages.get_template(template).generate(**values))
