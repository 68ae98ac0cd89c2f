"""A figure of equal panels, which a page shows one by one so that they fit any width."""

import io
from pathlib import Path
from typing import NamedTuple

from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure, SubFigure
from PIL import Image

from groundtell.reports.figures import save_figure

_INCHES, _LEGEND_LINE_INCHES = (4.2, 2.8), 0.16
_TWO_COLUMNS_UP_TO = 27  # characters in a label


class Plot(NamedTuple):
    title: str
    png: bytes


class Panels:
    def __init__(self, count: int, legend_lines: int = 0) -> None:
        """Each panel has room for a legend of so many lines beneath it."""
        columns = min(count, 2 if count == 4 else 3)
        rows, (width, height) = -(-count // columns), _INCHES
        size = width * columns, (height + _LEGEND_LINE_INCHES * legend_lines) * rows
        self.figure, self._titles = Figure(figsize=size, layout="constrained"), list[str]()
        self._cells: list[SubFigure] = [*self.figure.subfigures(rows, columns, squeeze=False).flat]

    def add(self, title: str, xlabel: str) -> Axes:
        axes = self._next(title).add_subplot()
        axes.set_title(title, fontsize=11, parse_math=False)
        axes.set_xlabel(xlabel, parse_math=False)
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(color="0.93")
        return axes

    def _next(self, title: str) -> SubFigure:
        self._titles.append(title)
        return self._cells[len(self._titles) - 1]

    def legend(self, entries: dict[str, Artist], of_all: bool = False) -> None:
        """Beneath the last panel, or for all of them in a panel's place. It covers no curve."""
        cell = self._next("Legend") if of_all else self._cells[len(self._titles) - 1]
        short = max(map(len, entries)) <= _TWO_COLUMNS_UP_TO
        legend = cell.legend(
            [*entries.values()],
            [*entries],
            loc="center" if of_all else "outside lower center",
            ncols=2 if short and (len(entries) > 14 or not of_all) else 1,
            fontsize=8,
            frameon=False,
        )
        for text in legend.get_texts():
            text.set_parse_math(False)

    def save(self, folder: Path, name: str) -> list[Plot]:
        """Writes the whole figure in every format, and returns its panels."""
        whole, plots = Image.open(io.BytesIO(save_figure(self.figure, folder, name))), []
        for title, cell in zip(self._titles, self._cells, strict=False):
            left, bottom, right, top = cell.bbox_relative.extents * (*whole.size, *whole.size)
            part = whole.crop((left, whole.height - top, right, whole.height - bottom))
            part.save(encoded := io.BytesIO(), "PNG")
            plots.append(Plot(title, encoded.getvalue()))
        return plots
