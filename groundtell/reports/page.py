"""report.html: one file that needs no network. Its sources are in `pages/`."""

import base64
import io
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlencode

import jinja2
from markupsafe import Markup
from PIL import Image

from groundtell.data.sentence import GroundedSentence
from groundtell.reports.differences import as_typed
from groundtell.storage.files import replacing


class Example(NamedTuple):
    title: str
    generated: GroundedSentence
    given: list[GroundedSentence]  # one reference caption, under each alignment


def data_url(data: bytes, kind: str = "png") -> str:
    return f"data:image/{kind};base64,{base64.b64encode(data).decode()}"


def picture_url(picture: Image.Image, longest_side: int = 640, quality: int = 85) -> str:
    encoded, small = io.BytesIO(), picture.copy()
    small.thumbnail((longest_side, longest_side))
    small.save(encoded, "JPEG", quality=quality)
    return data_url(encoded.getvalue(), "jpeg")


def _explorer_link(**view: str) -> str:
    return f"#explorer?{urlencode(view)}"


def write_page(folder: Path, template: str, **values: object) -> None:
    """It is written piece by piece, as the explorer's data may be large."""
    loader = jinja2.PackageLoader("groundtell.reports", "pages")
    pages = jinja2.Environment(loader=loader, autoescape=True, undefined=jinja2.StrictUndefined)
    pages.globals |= {
        "source": lambda name: Markup(loader.get_source(pages, name)[0]),
        "data_url": data_url,
        "explorer_link": _explorer_link,
        "as_typed": as_typed,
    }
    with (
        replacing(folder / "report.html") as partial,
        partial.open("w", encoding="utf-8", errors="backslashreplace") as file,
    ):
        file.writelines(pages.get_template(template).generate(**values))
