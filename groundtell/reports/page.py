"""report.html: one file that needs no network."""

import base64
import io
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jinja2
from PIL import Image

from groundtell.data.phrases import union
from groundtell.decoding.grounded import GroundedSentence
from groundtell.metrics import built_in
from groundtell.metrics.score import read_descriptions
from groundtell.reports.about import About
from groundtell.reports.drawing import COLOURS, word_colours
from groundtell.reports.figures import curves_figure, read_history, save_figure
from groundtell.reports.misses import Analysis
from groundtell.reports.scores import score_rows
from groundtell.storage.files import write_text

_LONGEST_SIDE = 640


class Example(NamedTuple):
    title: str
    generated: GroundedSentence
    given: list[GroundedSentence]  # one reference caption, under each alignment


def data_url(data: bytes, kind: str = "png") -> str:
    return f"data:image/{kind};base64,{base64.b64encode(data).decode()}"


def picture_url(picture: Image.Image) -> str:
    encoded, small = io.BytesIO(), picture.copy()
    small.thumbnail((_LONGEST_SIDE, _LONGEST_SIDE))
    small.save(encoded, "JPEG", quality=85)
    return data_url(encoded.getvalue(), "jpeg")


def render(template: str, **values: Any) -> str:
    pages = jinja2.Environment(
        loader=jinja2.PackageLoader("groundtell.reports", ""),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
    )
    pages.globals |= {"picture_url": picture_url, "colours": COLOURS, "union": union, "zip": zip}
    return pages.get_template(template).render(**values)


def _drawn(sentence: GroundedSentence, example: Example) -> str:
    """With every noun's box, in the colour that it has in the example's other panels."""
    shown = (pair for own in (example.generated, *example.given) for pair in own.shown("nouns"))
    return picture_url(sentence.draw("nouns", word_colours(word for word, box in shown if box)))


def write_report(
    folder: Path,
    scores: Mapping[str, float],
    examples: Sequence[Example],
    notes: Sequence[str],
    synthetic: bool,
    with_curves: bool = True,
    about: About | None = None,
    misses: Analysis | None = None,
    maps: bytes | None = None,
) -> None:
    """Curves come from the folder's CSV logs. `maps` is the t-SNE figure as a PNG."""
    history = read_history(folder) if with_curves else {}
    learning = curves_figure(history, scores.get("train/updates_at_best"), synthetic)
    page = render(
        "report.html",
        title=folder.name,
        about=about,
        synthetic=synthetic,
        scores=scores,
        rows=score_rows(scores, read_descriptions(folder) or built_in.ALL),
        notes=notes,
        curves=learning and data_url(save_figure(learning, folder, "curves")),
        maps=maps and data_url(maps),
        examples=examples,
        misses=misses,
        drawn=_drawn,
    )
    write_text(folder / "report.html", page)
