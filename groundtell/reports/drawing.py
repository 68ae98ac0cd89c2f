"""How a sentence's boxes are coloured and labelled, and a sentence drawn on its picture."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from functools import cache
from itertools import product
from typing import NamedTuple

from matplotlib.font_manager import findfont
from PIL import Image, ImageDraw, ImageFont

from groundtell.data.info import Box
from groundtell.data.sentence import GroundedSentence

SIDE = 520  # the longer side of the drawn picture
_MARGIN, _LINE, _LABEL = 8, 22, 17
_UNFOUND = "#888"
# Neither red nor green, which on a page mean a miss and a hit.
COLOURS = ("#1a62c9", "#c26a00", "#8b2fb8", "#0084a8", "#c41fa3", "#6e4a26", "#232d6b", "#5b6470")
_Point = tuple[float, float]


class DrawnMention(NamedTuple):
    """A phrase or a word of a sentence, as it is drawn."""

    start: int  # in characters of the sentence's text
    stop: int
    word: str  # its last
    number: int  # from 1 where the sentence has that word with different boxes, and else 0
    boxes: Sequence[Box]

    @property
    def label(self) -> str:
        return f"{self.word} {self.number}" if self.number else self.word


class Palette:
    """Colours mentions, alike in all panels that share it, and each otherwise within a panel."""

    def __init__(self) -> None:
        self._first: dict[tuple[str, int], str] = {}

    def __call__(self, mentions: Iterable[DrawnMention]) -> dict[str, str]:
        """A colour for each of a panel's mentions that has boxes, by its label."""
        colours: dict[str, str] = {}
        for mention in mentions:
            if mention.boxes and mention.label not in colours:
                in_turn = COLOURS[len(self._first) % len(COLOURS)]
                wanted = self._first.setdefault((mention.word, mention.number or 1), in_turn)
                free = (colour for colour in (wanted, *COLOURS) if colour not in colours.values())
                colours[mention.label] = next(free, wanted)
        return colours


def numbered(mentions: Sequence[DrawnMention]) -> list[DrawnMention]:
    """Tells apart mentions of one word that have different boxes."""
    things: dict[str, list[Sequence[Box]]] = {}
    for mention in mentions:
        if mention.boxes and mention.boxes not in things.setdefault(mention.word, []):
            things[mention.word].append(mention.boxes)
    return [
        mention._replace(number=things[mention.word].index(mention.boxes) + 1)
        if mention.boxes and len(things[mention.word]) > 1
        else mention
        for mention in mentions
    ]


def mentions_of(sentence: GroundedSentence, scored: bool = False) -> list[DrawnMention]:
    """A sentence's phrases, each with the one box that is `scored`, or else with its instances."""
    text, places, done = sentence.text, [], 0
    text = text.lower() if len(text.lower()) == len(text) else text
    for word in sentence.words:  # the tokeniser may have respelt one, as it does a bracket
        start = text.find(word.word.lower(), done)
        places.append((done, done) if start < 0 else (start, done := start + len(word.word)))
    mentions = [
        DrawnMention(
            places[phrase.span[0]][0],
            places[phrase.span[1] - 1][1],
            sentence.words[phrase.span[1] - 1].word.lower(),
            0,
            [*(phrase.boxes[:1] if scored else phrase.instances)],
        )
        for phrase in sorted(sentence.phrases, key=lambda phrase: phrase.span)
    ]
    return numbered(mentions)


def place_labels(
    labels: Iterable[tuple[float, float, float]], line: float, size: _Point
) -> Iterator[_Point | None]:
    """For labels given as their box's corner and their length, the nearest places in a picture
    where none covers another. None where there is no room. `pages/boxes.js` does the same."""
    taken: list[tuple[float, float, float]] = []
    for x, y, length in labels:
        lefts = [x, *(edge for left, _, right in taken for edge in (left - length, right))]
        tops = [y - line, *(edge for _, top, _ in taken for edge in (top - line, top + line))]
        inside = product(
            (max(0, min(left, size[0] - length)) for left in lefts),
            (max(0, min(top, size[1] - line)) for top in tops),
        )
        free = (
            (left, top)
            for left, top in inside
            if all(
                min(r - left, left + length - a, line - abs(top - t)) < 0.01 for a, t, r in taken
            )
        )
        place = min(free, key=lambda p: abs(p[0] - x) + abs(p[1] - y + line), default=None)
        taken += [(*place, place[0] + length)] if place else []
        yield place


def nested(boxes: Iterable[Box], step: float, size: _Point) -> Iterator[Box]:
    """The boxes within a picture. Equal ones lie inside each other, so that each is seen."""
    earlier = Counter[tuple[float, ...]]()
    for box in map(tuple, boxes):
        left, top, right, bottom = (
            min(max(v, 0), edge) for v, edge in zip(box, size * 2, strict=True)
        )
        right, bottom = max(left, right), max(top, bottom)
        inset = min(step * earlier[box], (right - left) // 2, (bottom - top) // 2)
        earlier[box] += 1
        yield left + inset, top + inset, right - inset, bottom - inset


@cache
def _font(size: int) -> ImageFont.FreeTypeFont:
    return ImageFont.truetype(findfont("DejaVu Sans"), size)


def drawn_size(size: tuple[int, int]) -> tuple[int, int]:
    width, height = (max(1, round(side * (SIDE / max(size)))) for side in size)
    return width, height


def draw_sentence(
    picture: Image.Image | None,
    size: tuple[int, int],
    words: Sequence[tuple[str, Sequence[Box]]],
    colours: Mapping[str, str] | None = None,
    unfound: Collection[int] = (),
) -> Image.Image:
    """The picture with each word's boxes, and the sentence beneath. `colours` goes by word, and
    the words at the places `unfound` are struck through."""
    scale, (width, height) = SIDE / max(size), drawn_size(size)
    mentions = numbered([DrawnMention(0, 0, word, 0, [*boxes]) for word, boxes in words])
    boxed = {mention.label: mention for mention in mentions if mention.boxes}
    inks = Palette()(mentions)
    inks |= {m.label: colours[m.word] for m in mentions if colours and m.word in colours}

    page_width, x, y, placed = max(width, SIDE * 2 // 3), float(_MARGIN), height + _MARGIN, []
    for mention in mentions:
        length = _font(16).getlength(mention.word + " ")
        if x + length > page_width and x > _MARGIN:
            x, y = _MARGIN, y + _LINE
        placed.append(((x, y), mention.word, inks[mention.label] if mention.boxes else "#222"))
        x += length

    page = Image.new("RGB", (page_width, y + _LINE + _MARGIN), "white")
    blank = Image.new("RGB", (width, height), "#e4e4e4")
    page.paste(blank if picture is None else picture.resize((width, height)))
    canvas, labels = ImageDraw.Draw(page), [m.label for m in boxed.values() for _ in m.boxes]
    scaled = [
        (x1 * scale, y1 * scale, x2 * scale, y2 * scale)
        for mention in boxed.values()
        for x1, y1, x2, y2 in mention.boxes
    ]
    anchors = []
    for label, box in zip(labels, nested(scaled, 3, (width - 1, height - 1)), strict=True):
        canvas.rectangle(box, outline=inks[label], width=3)
        anchors.append((box[0], box[1], _font(13).getlength(label) + 6))
    places = place_labels(anchors, _LABEL, (page_width, height))
    for label, (*_, length), place in zip(labels, anchors, places, strict=True):
        if place:
            left, top = place
            canvas.rectangle((left, top, left + length - 1, top + _LABEL - 1), fill=inks[label])
            canvas.text((left + 3, top), label, "white", _font(13))
    for at, ((x, y), word, colour) in enumerate(placed):
        canvas.text((x, y), word, _UNFOUND if at in unfound else colour, _font(16))
        if at in unfound:
            canvas.line((x, y + 11, x + _font(16).getlength(word), y + 11), _UNFOUND)
    return page
