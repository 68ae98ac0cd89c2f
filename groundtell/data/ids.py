"""One name per image, however a file spells it."""

import re
import unicodedata
from typing import NamedTuple

from groundtell.errors import InputError

PICTURE_SUFFIXES = (
    ".jpg", ".jpeg", ".jfif", ".jpe", ".png", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".avif",
)  # fmt: skip
MAX_ID_LENGTH = 2048
_ARRAY_SUFFIXES = (".npy", ".npz")
_COCO_NAME = re.compile(r"coco_[a-z]+\d{4}_(\d+)", re.IGNORECASE)
_EXPONENT = re.compile(r"\d[.,]?\d*[eE]\+\d+")
_WHOLE_NUMBER = re.compile(r"0*([0-9]+)(?:\.0+)?")
_NARROW_DIGITS = str.maketrans("０１２３４５６７８９", "0123456789")  # as East Asian keyboards type


def written(name: object) -> str:
    """A name as text."""
    return (name.decode(errors="replace") if isinstance(name, bytes) else str(name)).strip()


def is_picture_name(name: object) -> bool:
    return isinstance(name, str) and name.rstrip().lower().endswith(PICTURE_SUFFIXES)


def _is_plain_number(text: str) -> bool:
    """Most ids are, and need none of the slower rules."""
    return text.isdigit() and text.isascii() and text[0] != "0"


def image_id(name: object) -> str:
    """`42`, `"000042"`, `42.0` and `val/COCO_val2014_000000000042.JPG` all give `"42"`."""
    text = written(name)
    if _is_plain_number(text):
        return text
    text = text.translate(_NARROW_DIGITS)
    if text.lower().endswith(PICTURE_SUFFIXES + _ARRAY_SUFFIXES):
        text = re.split(r"[/\\]", text)[-1].rpartition(".")[0]
    if coco := _COCO_NAME.fullmatch(text):
        text = coco[1]
    number = _WHOLE_NUMBER.fullmatch(text)
    return number[1] if number else text


def image_key(name: object) -> str:
    """What two files must share to mean the same image: its id in any letter case."""
    return unicodedata.normalize("NFC", image_id(name)).casefold()  # macOS splits accents off


def checked_id(name: object) -> str:
    """The id of a name that someone typed, or a spreadsheet saved."""
    if name is None or isinstance(name, list | dict | bool) or not (identifier := image_id(name)):
        raise InputError("the image id is missing. Give a number, a string or a file name.")
    if len(identifier) > MAX_ID_LENGTH:
        raise InputError(
            f"the id {identifier[:20]}… has over {MAX_ID_LENGTH:,} characters. Give a shorter one."
        )
    if _EXPONENT.fullmatch(identifier):
        raise InputError(f"the id {name} was rounded by a spreadsheet. Save the column as text.")
    return identifier


def json_id(identifier: str) -> int | str:
    """COCO's tools expect numeric ids as numbers."""
    is_number = identifier.isascii() and identifier.isdigit() and len(identifier) <= MAX_ID_LENGTH
    return int(identifier) if is_number else identifier


class Spelling(NamedTuple):
    """A name's key, and the parts that tell apart two pictures with one key."""

    key: str
    stem: str
    folders: tuple[str, ...] | None  # innermost first; None if the name is no file's
    suffix: str  # a picture's, or ""

    @classmethod
    def of(cls, name: str) -> "Spelling":
        if _is_plain_number(name):
            return cls(name, name, None, "")
        stem, folders, suffix = unicodedata.normalize("NFC", name), None, ""
        if stem.lower().endswith(PICTURE_SUFFIXES + _ARRAY_SUFFIXES):
            *above, stem = re.split(r"[/\\]+", stem)
            folders = tuple(folder.casefold() for folder in reversed(above) if folder != ".")
            if stem.lower().endswith(_ARRAY_SUFFIXES):
                stem = stem.rpartition(".")[0]
            if is_picture_name(stem):
                stem, _, suffix = stem.rpartition(".")
        return cls(image_key(stem), stem, folders, suffix.lower())

    @property
    def is_number(self) -> bool:
        """Then its zeros mean nothing, whereas `01.jpg` and `1.jpg` are two files."""
        bare = self.folders is None and _WHOLE_NUMBER.fullmatch(self.stem.translate(_NARROW_DIGITS))
        return bool(bare or _COCO_NAME.fullmatch(self.stem))
