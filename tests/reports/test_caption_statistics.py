import pytest

from groundtell.reports.caption_statistics import describe_captions, repeats_itself
from groundtell.text.matching import letters


@pytest.mark.parametrize(
    ("caption", "repeats"),
    [
        ("a red shirt and a red shirt", True),
        ("a man and a man", True),
        ("a dog dog runs", True),
        ("a man in a shirt and a woman in a dress", False),
        ("a black and white dog", False),
        ("and", False),
    ],
)
def test_what_counts_as_repetition(caption, repeats):
    assert repeats_itself(caption.split()) == repeats


def test_captions_are_counted():
    captions = [
        "In this image, two dogs.",
        "in this image two dogs",
        "A cat and a cat",
        "A t-shirt",
    ]
    training = {letters("a T - shirt .")}
    found = describe_captions(captions, ["man", "dog", "kitten,cat", "hat,cap"], training)
    assert found[:6] == (4, 17 / 4, 25, 9, 75, 25)
    assert found.openings[0] == ("in this image", 50)
    assert found.never_named == ["man", "hat"]
    assert describe_captions(captions, [], None).copied is None
