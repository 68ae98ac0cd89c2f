"""Huge numbers and deep nesting get a short message with their place."""

import json

import pytest

from groundtell.errors import InputError
from tests import formats
from tests.formats import prepared, text

DIGITS = "9" * 5000
ROW = '{{"image": 101, "caption": "A dog."}}\n{{"image": {}, "caption": {}}}'


def coco(width):
    notes = json.dumps([{"image_id": 101, "caption": "A dog."}])
    return f'{{"images": [{{"id": 101, "width": {width}, "height": 1}}], "annotations": {notes}}}'


def tsv(column, value=DIGITS):
    cells = formats.tsv_row(101).split("\t")
    return formats.tsv_row(202) + "\t".join([*cells[:column], value, *cells[column + 1 :]])


@pytest.mark.parametrize(
    ("key", "content", "cause"),
    [
        ("captions", f"image,caption\n{DIGITS},A dog.", "line 2: the id 9+… has over 2,048"),
        ("captions", f"[\n{DIGITS}]", "line 2: a number has thousands of digits"),
        ("captions", ROW.format(DIGITS, '"A cat."'), "line 2: a number has thousands"),
        ("captions", '{"data":' * 800 + "[]" + "}" * 800, "caption"),
        ("captions", coco("1e308"), "image 1: its image's width"),
        ("captions", coco(2**31), "image 1: its image is 2147483648×1"),
        ("annotations", "image,word,x1,y1,x2,y2\n101,hat,0,0,1e300,9", "line 2: its box"),
        ("annotations", f"image,word,caption,box\n101,hat,{DIGITS},0 0 9 9", "line 2: its caption"),
        ("detections", f'[{{"image_id": 101, "bbox": [0, 0, 9, {DIGITS[:400]}]}}]', "its bbox"),
        ("features", tsv(0), "2,048"),
        ("features", tsv(1), "row 2.*its width"),
        ("features", tsv(3), "row 2.*its count"),
        ("features", tsv(1, str(2**31)), "row 2.*the image size"),
        ("features", formats.tsv_row(202, boxes=[[0, 0, 9, 1e30]]), "row 1.*over a billion"),
    ],
    ids=lambda value: str(value)[:16],
)
def test_an_extreme_value_is_refused_in_a_few_lines(key, content, cause):
    with pytest.raises(InputError, match=cause) as refusal:
        prepared(**{key: text("file", content)})
    assert len(str(refusal.value)) < 400
