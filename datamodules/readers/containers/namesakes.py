"""Which picture a text or JSON file is named after."""

import unicodedata
from collections import defaultdict
from collections.abc import Collection, Iterator
from pathlib import PurePosixPath

from groundtell.data.ids import is_picture_name

_Pictures = defaultdict[tuple[object, ...], list[PurePosixPath]]


def owners(
    texts: Collection[PurePosixPath], pictures: Collection[PurePosixPath], in_archive: bool
) -> Iterator[tuple[PurePosixPath, list[PurePosixPath]]]:
    """Each text in order of name, with the pictures that have the closest tie to it.

    `1.jpg` has the `1.txt` or `1.jpg.txt` beside it, and in an archive also WebDataset's
    `1.en.txt`. Only a text in a folder without pictures may belong to one in another folder.
    """
    folders = {picture.parts[:-1] for picture in pictures}
    apart = {_stem(text) for text in texts if text.parts[:-1] not in folders}
    beside, elsewhere = _Pictures(list), _Pictures(list)
    for picture in pictures:
        for tie in _close_ties(picture, _folded(picture.stem), in_archive):
            beside[tie].append(picture)
        if (stem := _folded(picture.stem)) in apart:
            for tie in _loose_ties(picture, stem):
                elsewhere[tie].append(picture)
    for text in sorted(texts):
        if text.parts[:-1] in folders:
            table, ties = beside, _close_ties(text, _stem(text), in_archive)
        else:
            table, ties = elsewhere, _loose_ties(text, _stem(text))
        found = next((table[tie] for tie in ties if tie in table), [])
        if is_picture_name(text.stem):
            found = [picture for picture in found if _folded(picture.name) == _folded(text.stem)]
        yield text, [picture for picture in found if picture.stem == text.stem] or found


def ending_of(text: PurePosixPath, picture: PurePosixPath) -> str:
    """What the text's name has after its picture's: `txt`, or `en.txt`."""
    plain = _stem(text) == _folded(picture.stem) or text == picture
    return (text.suffix[1:] if plain else text.name.partition(".")[2]).lower()


def _folded(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()


def _stem(text: PurePosixPath) -> str:
    return _folded(text.stem.rpartition(".")[0] if is_picture_name(text.stem) else text.stem)


def _close_ties(file: PurePosixPath, stem: str, in_archive: bool) -> Iterator[tuple[object, ...]]:
    yield file.parts[:-1], stem
    if in_archive:
        yield file.parts[:-1], stem.partition(".")[0], "key"


def _loose_ties(file: PurePosixPath, stem: str) -> Iterator[tuple[object, ...]]:
    """First a path that differs in one folder, as `train/captions` does from `train/images`."""
    folders = file.parts[:-1]
    for at in reversed(range(len(folders))):
        yield folders[:at], folders[at + 1 :], stem
    yield (stem,)
