"""The words for the three splits, in a cell or in the name of a file."""

import re

from groundtell.errors import InputError

SPLIT_NAMES = {
    "train": "train", "training": "train", "restval": "train",
    "val": "val", "valid": "val", "validation": "val", "dev": "val",
    "test": "test", "testing": "test",
}  # fmt: skip
_WORD = "|".join(sorted(SPLIT_NAMES, key=len, reverse=True))
_AFTER = "images?|imgs?|ids?|set|list|split|files|names|data"
_APART = re.compile(f"(?<![a-z])({_WORD})(?:{_AFTER})?(?![a-z])")
_RUN_TOGETHER = re.compile(f"({_WORD})(?:{_AFTER})?(?![a-z])")
_OTHER_WORDS = re.compile("interval|retrieval|eval|latest|contest|invalid|pretrain")
TRAIN_AND_VAL = re.compile(r"train[\W_]?val")


def split_name(text: object) -> str:
    if (name := str(text).strip().casefold()) not in SPLIT_NAMES:
        raise InputError(f"{str(text)[:40]!r} is no split. Write train, val or test.")
    return SPLIT_NAMES[name]


def split_in_name(name: str) -> str | None:
    """The one split that a file or a key is named after, as `flickr8ktrain` is."""
    name = name.casefold()
    if TRAIN_AND_VAL.search(name):
        return None
    words = _APART.findall(name) or _RUN_TOGETHER.findall(_OTHER_WORDS.sub("", name))
    splits = {SPLIT_NAMES[word] for word in words}
    return splits.pop() if len(splits) == 1 else None
