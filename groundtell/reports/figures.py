"""Saves figures, and lays out those of equal panels."""

import io
from pathlib import Path
from typing import Any, NamedTuple

import matplotlib
import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure, SubFigure
from PIL import Image

from groundtell.reports.page import data_url
from groundtell.storage.files import write_bytes

_STYLE: dict[Any, Any] = {
    "pdf.fonttype": 42,  # conferences refuse Type 3 fonts
    "text.hinting": "none",  # hinted words are longer than they were measured, and would touch
}
_INCHES, _LEGEND_LINE_INCHES = (4.2, 2.8), 0.16
_TWO_COLUMNS_UP_TO = 30  # characters in a label


def _encoded(figure: Figure, kind: str, dpi: int = 200) -> bytes:
    encoded = io.BytesIO()
    with matplotlib.rc_context(_STYLE):
        figure.savefig(encoded, format=kind, dpi=dpi)
    return encoded.getvalue()


def figure_files(name: str) -> list[str]:
    return [f"figures/{name}.{kind}" for kind in ("png", "pdf", "svg")]


def save_figure(figure: Figure, folder: Path, name: str, dpi: int = 110) -> bytes:
    """Writes `figures/<name>` as PNG, PDF and SVG, and returns the PNG."""
    first, *others = (folder / file for file in figure_files(name))
    write_bytes(first, png := _encoded(figure, "png", dpi))
    figure.set_layout_engine("none")  # the layout stands, and is most of the work
    for path in others:
        write_bytes(path, _encoded(figure, path.suffix[1:]))
    return png


class SavedFigure(NamedTuple):
    """A figure as a page shows it."""

    name: str  # of its files
    images: list[tuple[str, str]]  # the title and the data URL of each part


class Panels:
    """A figure of equal panels, which a page shows one by one so that they fit any width."""

    def __init__(self, count: int, legend_lines: int = 0) -> None:
        """Each panel has room for a legend of so many lines beneath it."""
        columns = min(count, 2 if count == 4 else 3)
        rows, (width, height) = -(-count // columns), _INCHES
        size = width * columns, (height + _LEGEND_LINE_INCHES * legend_lines) * rows
        self.figure, self._titles = Figure(figsize=size, layout="constrained"), list[str]()
        self._cells: list[SubFigure] = [*self.figure.subfigures(rows, columns, squeeze=False).flat]

    def add(self, title: str, xlabel: str) -> Axes:
        axes = self._cells[len(self._titles)].add_subplot()
        self._titles.append(title)
        axes.set_title(title, fontsize=11, parse_math=False)
        axes.set_xlabel(xlabel, parse_math=False)
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(color="0.93")
        axes.set_axisbelow(True)
        return axes

    def legend(self, entries: dict[str, Artist], of_all: bool = False) -> None:
        """Adds a legend beneath the last panel, or beneath them all, where it covers no curve."""
        columns = 2 if max(map(len, entries)) <= _TWO_COLUMNS_UP_TO else 1
        if of_all:
            lines = -(-len(entries) // columns) + 1
            self.figure.set_figheight(self.figure.get_figheight() + _LEGEND_LINE_INCHES * lines)
        owner = self.figure if of_all else self._cells[len(self._titles) - 1]
        style: dict[str, Any] = {"ncols": columns, "fontsize": 8, "frameon": False}
        legend = owner.legend(entries.values(), [*entries], loc="outside lower center", **style)
        for text in legend.get_texts():
            text.set_parse_math(False)

    def save(self, folder: Path, name: str) -> SavedFigure:
        """Writes the whole figure in every format, and returns its panels and their legend."""
        whole = Image.open(io.BytesIO(save_figure(self.figure, folder, name)))
        places = [*zip(self._titles, (cell.bbox_relative for cell in self._cells), strict=False)]
        for legend in self.figure.legends:
            extent = legend.get_window_extent().padded(3)
            places.append(("Legend", extent.transformed(self.figure.transFigure.inverted())))
        plots = []
        for title, place in places:
            left, bottom, right, top = np.clip(place.extents, 0, 1) * (*whole.size, *whole.size)
            part = whole.crop((left, whole.height - top, right, whole.height - bottom))
            part.save(encoded := io.BytesIO(), "PNG")
            plots.append((title, data_url(encoded.getvalue())))
        return SavedFigure(name, plots)
