"""Draws a sentence's boxes on its picture, with the sentence beneath."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import cache
from itertools import cycle

from matplotlib.font_manager import findfont
from PIL import Image, ImageDraw, ImageFont

from groundtell.data.info import Box

SIDE = 520  # the longer side of the drawn picture
_MARGIN, _LINE = 8, 22
_UNFOUND = "#888"
COLOURS = ("#d7191c", "#1a62c9", "#12813a", "#b35900", "#8b2fb8", "#00808c", "#c2187a", "#6b6b00")


@cache
def _font(size: int) -> ImageFont.FreeTypeFont:
    return ImageFont.truetype(findfont("DejaVu Sans"), size)


def word_colours(words: Iterable[str]) -> dict[str, str]:
    """By first appearance, so that panels which share this keep a word's colour."""
    return dict(zip(dict.fromkeys(words), cycle(COLOURS)))


def draw_sentence(
    picture: Image.Image | None,
    size: tuple[int, int],
    words: Sequence[tuple[str, Sequence[Box]]],
    colours: Mapping[str, str] | None = None,
    unfound: Collection[int] = (),
) -> Image.Image:
    """The outlines of words that share a box lie inside each other. The words at the places
    `unfound` are struck through."""
    scale = SIDE / max(size)
    width, height = (max(1, round(side * scale)) for side in size)
    boxed = list(dict.fromkeys((word, box) for word, boxes in words for box in boxes))
    colours = word_colours(word for word, _ in boxed) | dict(colours or {})

    page_width, x, y, placed = max(width, SIDE * 2 // 3), float(_MARGIN), height + _MARGIN, []
    for word, boxes in words:
        length = _font(16).getlength(word + " ")
        if x + length > page_width and x > _MARGIN:
            x, y = _MARGIN, y + _LINE
        placed.append(((x, y), word, colours[word] if boxes else "#222"))
        x += length

    page = Image.new("RGB", (page_width, y + _LINE + _MARGIN), "white")
    blank = Image.new("RGB", (width, height), "#e4e4e4")
    page.paste(blank if picture is None else picture.resize((width, height)))
    canvas, taken = ImageDraw.Draw(page), list[tuple[float, float, float]]()
    corners, earlier = [], Counter[Box]()
    for word, box in boxed:
        edges = zip(box, (width, height) * 2, strict=True)
        left, top, right, bottom = (min(max(v * scale, 0), edge - 1) for v, edge in edges)
        inset = min(3 * earlier[box], (right - left) / 2, (bottom - top) / 2)
        inside = (
            left + inset,
            top + inset,
            max(right - inset, left + inset),
            max(bottom - inset, top + inset),
        )
        canvas.rectangle(inside, outline=colours[word], width=3)
        corners.append((left, top))
        earlier[box] += 1
    for (label, _), (left, top) in zip(boxed, corners, strict=True):
        length = _font(13).getlength(label) + 6
        left, top = max(0, min(left, page_width - length)), max(0, top - 16)
        while any(left < b and a < left + length and abs(top - t) < 17 for a, b, t in taken):
            top += 17
        taken.append((left, left + length, top))
        canvas.rectangle((left, top, left + length, top + 16), fill=colours[label])
        canvas.text((left + 3, top), label, "white", _font(13))
    for at, ((x, y), word, colour) in enumerate(placed):
        canvas.text((x, y), word, _UNFOUND if at in unfound else colour, _font(16))
        if at in unfound:
            canvas.line((x, y + 11, x + _font(16).getlength(word), y + 11), _UNFOUND)
    return page
