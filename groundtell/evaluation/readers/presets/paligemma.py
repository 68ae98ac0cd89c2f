"""PaliGemma's answers to `detect` and `segment`."""

from groundtell.evaluation.readers.conventions import Shares
from groundtell.evaluation.readers.presets.base import Markup


class PaliGemma(Markup):
    name = "paligemma"
    tokens = r"<loc\d{4}>|<seg\d{3}>|<image>"
    pattern = r"(?P<boxes>(?:<loc\d{4}>\s*)+)(?:<seg\d{3}>\s*)*(?P<phrase>[^<;]*);?"
    convention = Shares("yxyx", 1024)
