"""Distinct mentions of one noun get distinct things."""

import pytest
from PIL import Image

from groundtell.systems import Detection, System

LEFT, TORSO, RIGHT = (0, 0, 40, 90), (2, 10, 38, 50), (50, 0, 90, 90)
SHIRTS = {"red": (55, 20, 85, 50), "blue": (5, 20, 35, 50)}


class TwoMen(System):
    """Whoever is asked for, it prefers the left one."""

    def detect(self, pictures, phrases):
        def answer(words):
            if words[-1] == "shirt":
                return Detection([SHIRTS[words[1]]], [0.9])
            return Detection([LEFT, TORSO, RIGHT], [0.5, 0.45, 0.4])

        return [[answer(phrase.split()) for phrase in own] for own in phrases]


@pytest.mark.parametrize(
    ("sentence", "boxes"),
    [
        ("A man talks to another man", [LEFT, RIGHT]),
        ("A man talks to a man", [LEFT, RIGHT]),
        ("The old man and the young man", [LEFT, RIGHT]),
        ("A man in a red shirt and a man in a blue shirt", [RIGHT, LEFT]),
        ("The man in a red shirt and the man in a blue shirt", [RIGHT, LEFT]),
        ("A man in a blue shirt waves, and a dog licks the man in a blue shirt", [LEFT, LEFT]),
        ("A tall man waves, and a dog follows the man", [LEFT, LEFT]),
        ("A man hugs a small man, and a dog licks the small man", [LEFT, RIGHT, RIGHT]),
        ("A man, a man and a man", [LEFT, LEFT, RIGHT]),  # there is no third
    ],
)
def test_each_new_mention_gets_a_thing_of_its_own(sentence, boxes):
    grounded = TwoMen().ground(Image.new("RGB", (100, 100)), sentence)
    men = [phrase for phrase in grounded.phrases if phrase.phrase.endswith("man")]
    assert [phrase.box for phrase in men] == boxes
    assert [phrase.instances for phrase in men] == [[box] for box in boxes]
    assert [word.box for word in grounded.words if word.word == "man"] == boxes
    assert all(sorted(phrase.boxes) == [LEFT, TORSO, RIGHT] for phrase in men)
