"""The page of task=caption and task=ground: pictures with their sentences and boxes."""

from pathlib import Path

from PIL import Image

from groundtell.data.sentence import GroundedSentence
from groundtell.reports.drawing import mentions_of
from groundtell.reports.page import mention_record, picture_url, script_list, write_page

_PICTURE_SIDE, _PICTURE_QUALITY = 480, 75


class PicturePage:
    """Collects sentences as they come, with small copies of the first `most` pictures."""

    def __init__(self, title: str, most: int = 1000) -> None:
        self._title, self._most, self._left_out = title, most, 0
        self._images: dict[str, tuple[tuple[int, int] | None, str | None, list[object]]] = {}

    def add(self, name: str, sentence: GroundedSentence, picture: Image.Image | None) -> None:
        """Adds a sentence. Those of one `name` share their picture."""
        if name not in self._images:
            if len(self._images) >= self._most:
                self._left_out += 1
                return
            url = picture_url(picture, _PICTURE_SIDE, _PICTURE_QUALITY) if picture else None
            self._images[name] = sentence.size or (picture.size if picture else None), url, []
        self._images[name][2].append([sentence.text, [*map(mention_record, mentions_of(sentence))]])

    def write(self, path: Path) -> None:
        write_page(
            path.parent,
            "pictures.html",
            path.name,
            title=self._title,
            synthetic=False,
            explorer=None,
            count=len(self._images),
            left_out=self._left_out,
            images=script_list([name, *parts] for name, parts in self._images.items()),
        )
