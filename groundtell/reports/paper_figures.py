"""Figures for a paper: each row's boxes for one image side by side, and the kinds of miss."""

import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import accumulate
from typing import Any, NamedTuple

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties
from matplotlib.lines import Line2D
from matplotlib.patches import Rectangle
from matplotlib.patheffects import withStroke
from matplotlib.textpath import text_to_path
from matplotlib.transforms import Affine2D
from PIL import Image

from groundtell.data.info import Box
from groundtell.data.phrases import union
from groundtell.data.sentence import GroundedSentence
from groundtell.metrics.boxes.misses import OUTCOMES
from groundtell.reports.drawing import (
    COLOURS,
    DrawnMention,
    Palette,
    mentions_of,
    nested,
    numbered,
    place_labels,
)
from groundtell.reports.ground_truth import Classes, Truth
from groundtell.reports.misses import Analysis, Case

# In points. Three panels are as wide as a two-column page's text.
_WIDTH, _TALLEST, _GAP, _FONT, _LINE, _LABEL_FONT, _LABEL_LINE = 156, 200, 7, 8, 10.5, 6.5, 9
_COLUMNS, _PICTURE_SIDE = 4, 640
_INK, _GREY = "#1d2126", "#5f6670"
_Piece = tuple[str, str, str]  # some text, its colour and its weight
_Word = tuple[float, int, _Piece]  # with where it begins on its line, and that line


class _Panel(NamedTuple):
    title: str
    text: list[_Piece]
    boxes: list[tuple[Box, str, str]]  # with a colour and a label
    truth: list[tuple[Box, str]]  # with a colour


def kinds_figure(analysis: Analysis, synthetic: bool) -> Figure:
    """A bar for each row, divided into its hits and its kinds of miss."""
    rows = [tally.overall for tally in analysis.tallies.values()]
    figure = Figure(figsize=(8, 1.3 + 0.35 * len(rows)), layout="constrained")
    unit = "% of phrases (synthetic data)" if synthetic else "% of phrases"
    axes = figure.add_subplot(xlim=(0, 100), xlabel=unit)
    starts, colours = [0.0] * len(rows), dict(zip(OUTCOMES, ("#cfcfcf", *COLOURS), strict=False))
    for key, label in analysis.outcomes.items():
        shares = [100 * row[key] / max(row.total(), 1) for row in rows]
        axes.barh(range(len(rows)), shares, left=starts, label=label, color=colours[key])  # type: ignore[index]
        starts = [start + share for start, share in zip(starts, shares, strict=True)]
    axes.set_yticks(range(len(rows)), [*analysis.tallies], parse_math=False)
    axes.invert_yaxis()
    figure.legend(loc="outside upper center", ncols=4, fontsize=8, frameon=False)
    return figure


def generated_figure(
    sentences: Mapping[str, GroundedSentence],
    picture: Image.Image | None,
    truth: Truth,
    classes: Classes,
) -> Figure:
    """For one image, each row's generated caption with the boxes that were scored."""
    palette, panels = Palette(), []
    for title, sentence in sentences.items():
        mentions = mentions_of(sentence, scored=True)
        named = {classes.of(mention.word) for mention in mentions}
        true = [(box, _INK) for name, box in truth if name in named]
        colours = palette(mentions)
        text = [*_pieces(sentence.text, mentions, colours, [""] * len(mentions))]
        panels.append(_Panel(title, text, _boxes(mentions, colours), true))
    size = next(filter(None, (sentence.size for sentence in sentences.values())), None)
    return _side_by_side(panels, picture, size, "ground truth of the named classes")


def reference_figure(case: Case) -> Figure:
    """For one reference caption, each row's box for each phrase, and whether it is a hit."""
    palette, panels = Palette(), []
    starts = [0, *accumulate(len(token) + 1 for token in case.tokens)]
    for title, judged in case.panels.items():
        judged = sorted(judged, key=lambda answer: answer.phrase[:3])
        # They are numbered by their ground truth, so that every panel calls a phrase alike.
        true = numbered(
            [
                DrawnMention(starts[p.start], starts[p.stop] - 1, name, 0, [union(p.boxes)])
                for p, name, *_ in judged
            ]
        )
        said = [
            mention._replace(boxes=[answer.box] if answer.box else [])
            for mention, answer in zip(true, judged, strict=True)
        ]
        verdicts = [f" ({OUTCOMES[answer.outcome]})" for answer in judged]
        colours = palette(true)
        text = [*_pieces(" ".join(case.tokens), true, colours, verdicts)]
        truth = [(mention.boxes[0], colours[mention.label]) for mention in true]
        panels.append(_Panel(title, text, _boxes(said, colours), truth))
    return _side_by_side(panels, case.picture, case.size, "ground truth")


def _boxes(
    mentions: Sequence[DrawnMention], colours: Mapping[str, str]
) -> list[tuple[Box, str, str]]:
    once = {mention.label: mention.boxes for mention in mentions if mention.boxes}
    return [(box, colours[label], label) for label, boxes in once.items() for box in boxes]


def _pieces(
    text: str, mentions: Sequence[DrawnMention], colours: Mapping[str, str], remarks: Sequence[str]
) -> Iterator[_Piece]:
    """A caption in its mentions' colours. A phrase inside another follows it, in brackets."""
    done = 0
    for mention, remark in zip(mentions, remarks, strict=True):
        words = text[mention.start : mention.stop]
        yield text[done : mention.start], _INK, "normal"
        words = f" [{words}]" if mention.start < done else words
        if mention.number:
            words += str(mention.number).translate(str.maketrans("0123456789", "₀₁₂₃₄₅₆₇₈₉"))
        if mention.boxes:
            yield from ((words, colours[mention.label], "bold"), (remark, _GREY, "normal"))
        else:
            yield f"{words} (no box)", _GREY, "normal"
        done = max(done, mention.stop)
    yield text[done:], _INK, "normal"


def _length(text: str, size: float, weight: str = "normal") -> float:
    font = FontProperties(size=size, weight=weight)
    return float(text_to_path.get_text_width_height_descent(text, font, ismath=False)[0])


def _flowed(pieces: Sequence[_Piece]) -> list[_Word]:
    """Breaks text into lines of a panel's width."""
    words, x, line, spaced = list[_Word](), 0.0, 0, False
    for text, colour, weight in pieces:
        for word in re.findall(r"\s+|\S{1,24}", re.sub(r" (?=[.,;:!?]( |$))", "", text)):
            if word.isspace():
                spaced = True
                continue
            length, x = _length(word, _FONT, weight), x + 0.36 * _FONT * (spaced and x > 0)
            if x + length > _WIDTH and (spaced or len(word) > 1):
                x, line = 0, line + 1
            words.append((x, line, (word, colour, weight)))
            x, spaced = x + length, False
    return words


def _height(texts: Sequence[list[_Word]]) -> float:
    return _LINE * max((line + 1 for words in texts for _, line, _ in words), default=0)


def _side_by_side(
    panels: Sequence[_Panel], picture: Image.Image | None, size: tuple[int, int] | None, truth: str
) -> Figure:
    """The panels in a grid, laid out in points. `truth` is the legend's name for the dashes."""
    boxes = [box for panel in panels for box, _, _ in panel.boxes]
    boxes += [box for panel in panels for box, _ in panel.truth]
    extent = tuple(max([1.0, *(box[side] for box in boxes)]) + 1 for side in (2, 3))
    width, height = size or (picture.size if picture else extent)
    scale = min(_WIDTH / width, _TALLEST / height)
    titles = [_flowed([(panel.title, _INK, "bold")]) for panel in panels]
    texts = [_flowed(panel.text) for panel in panels]
    above = _height(titles) + 2
    step = above + height * scale + 3 + _height(texts) + _GAP
    rows = -(-len(panels) // _COLUMNS)
    columns = -(-len(panels) // rows)
    keys = {"a phrase's box": "-"} if any(panel.boxes for panel in panels) else {}
    keys |= {truth: "--"} if any(panel.truth for panel in panels) else {}
    legend_lines = len(keys) if columns == 1 else bool(keys)
    whole = columns * (_WIDTH + _GAP) + _GAP, rows * step + _GAP + legend_lines * (_LINE + 2)
    figure = Figure(figsize=(whole[0] / 72, whole[1] / 72))
    points = Affine2D().scale(1 / whole[0], -1 / whole[1]).translate(0, 1) + figure.transFigure
    if picture:
        picture = picture.copy()
        picture.thumbnail((_PICTURE_SIDE, _PICTURE_SIDE))
    for at, panel in enumerate(panels):
        left, top = _GAP + at % columns * (_WIDTH + _GAP), _GAP / 2 + at // columns * step
        for words, start in ((titles[at], top), (texts[at], top + above + height * scale + 3)):
            for x, line, (word, colour, weight) in words:
                style: dict[str, Any] = {"color": colour, "weight": weight, "size": _FONT}
                place = left + x, start + line * _LINE + _FONT
                figure.text(*place, word, transform=points, parse_math=False, **style)
        frame = width * scale, height * scale
        corner = left / whole[0], 1 - (top + above + frame[1]) / whole[1]
        axes = figure.add_axes((*corner, frame[0] / whole[0], frame[1] / whole[1]))
        _draw_panel(axes, panel, picture, frame, scale)
    if keys:
        lines = [Line2D([], [], color=_INK, ls=style, lw=1.2) for style in keys.values()]
        style = {"ncols": min(columns, 2), "fontsize": 7, "frameon": False, "borderaxespad": 0.2}
        figure.legend(lines, [*keys], loc="lower center", **style)
    return figure


def _draw_panel(
    axes: Axes, panel: _Panel, picture: Image.Image | None, frame: tuple[float, float], scale: float
) -> None:
    """Draws a picture with its boxes. The axes count in points, `scale` of them to a pixel."""

    def outlines(boxes: Sequence[tuple[Any, ...]], step: float) -> Iterator[Rectangle]:
        scaled = (
            (x1 * scale, y1 * scale, x2 * scale, y2 * scale) for (x1, y1, x2, y2), *_ in boxes
        )
        for (x1, y1, x2, y2), (_, colour, *_) in zip(
            nested(scaled, step, frame), boxes, strict=True
        ):
            yield Rectangle((x1, y1), x2 - x1, y2 - y1, fill=False, ec=colour)

    axes.set_axis_off()
    backdrop = picture or Image.new("RGB", (1, 1), "#eceef1")
    axes.imshow(backdrop, extent=(0, frame[0], frame[1], 0), interpolation="none", aspect="auto")
    drawn = [*outlines(panel.boxes, 1.5)]
    for outline in drawn:
        outline.set(lw=1.5, path_effects=[withStroke(linewidth=2.3, foreground="white")])
        axes.add_patch(outline)
    for colour, style in (("white", "-"), (None, (0, (3, 2)))):  # dashes show on any background
        for outline in outlines(panel.truth, 0):
            outline.set(lw=0.7, ls=style, ec=colour or outline.get_edgecolor())
            axes.add_patch(outline)
    anchors = [
        (*outline.get_xy(), _length(label, _LABEL_FONT) + 4)
        for outline, (*_, label) in zip(drawn, panel.boxes, strict=True)
    ]
    places = place_labels(anchors, _LABEL_LINE, frame)
    for (_, colour, label), (*_, length), place in zip(panel.boxes, anchors, places, strict=True):
        if place:
            axes.add_patch(Rectangle(place, length, _LABEL_LINE, fc=colour, lw=0, zorder=2))
            at = place[0] + 2, place[1] + _LABEL_FONT + 0.3
            axes.text(*at, label, color="white", size=_LABEL_FONT, parse_math=False, clip_on=True)
