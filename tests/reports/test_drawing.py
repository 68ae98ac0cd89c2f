"""Labels and colours of boxes, and the figure of generated captions."""

from itertools import combinations

import numpy as np
from matplotlib.colors import to_hex

from groundtell.data.sentence import GroundedPhrase, GroundedSentence
from groundtell.reports.drawing import COLOURS, DrawnMention, Palette, mentions_of, place_labels
from groundtell.reports.ground_truth import Classes
from groundtell.reports.paper_figures import generated_figure
from tests.reports.random_results import sentence_of

SHIRTS = sentence_of(
    "1", "A shirt and a shirt", {1: (10, 20, 30, 40), 4: (50, 20, 90, 45)}, (100, 50)
)


def test_labels_stay_in_the_picture_and_cover_no_other():
    random = np.random.default_rng(0)
    for _ in range(50):
        labels = random.uniform((-20, -20, 20), (170, 120, 70), (6, 3))
        places = zip(place_labels(labels, 15, (150, 100)), labels[:, 2], strict=True)
        boxes = [(x, y, x + length, y + 15) for (x, y), length in places]
        assert all(b[0] >= 0 and b[1] >= 0 and b[2] <= 150.01 and b[3] <= 100 for b in boxes)
        for a, b in combinations(boxes, 2):
            assert min(a[2] - b[0], b[2] - a[0], a[3] - b[1], b[3] - a[1]) < 0.02


def test_a_phrase_is_found_in_the_text_as_it_was_written():
    phrase = GroundedPhrase("a dog", [(0, 0, 1, 1)], [], [], (4, 6))
    words, text = ["a", "dog", "-lrb-", "and", "a", "dog"], "A dog, (and A Dog"
    (mention,) = mentions_of(GroundedSentence.of_phrases(words, [phrase], written=text))
    assert text[mention.start : mention.stop] == "A Dog"


def test_two_things_of_one_name_are_drawn_in_two_colours():
    used = {f"#{bytes(colour).hex()}" for _, colour in SHIRTS.draw().getcolors(10**6)}
    assert used & {*COLOURS} == {*COLOURS[:2]}


def test_a_panel_repeats_no_colour_though_the_shared_ones_have_run_out():
    palette, mentions = (
        Palette(),
        [DrawnMention(0, 1, f"w{n}", 0, [(0, 0, 1, 1)]) for n in range(9)],
    )
    first, second = palette(mentions[:8]), palette(mentions[::8])
    assert first["w0"] == second["w0"] != second["w8"]


def test_the_figure_has_each_rows_caption_and_boxes_and_a_legend():
    rows = {"first": SHIRTS, "$second$": sentence_of("1", "A hat", size=(100, 50))}
    truth = [("shirt", (11, 21, 31, 41)), ("dog", (0, 0, 5, 5))]
    figure = generated_figure(rows, None, truth, Classes([]))
    words = " ".join(text.get_text() for text in figure.texts)
    assert words == "first A shirt₁ and a shirt₂ $second$ A hat"
    first, second = figure.axes
    scale = 100 / first.get_xlim()[1]
    outlines = [patch for patch in first.patches if not patch.get_fill()]
    drawn = {to_hex(p.get_edgecolor()): (p.get_bbox().extents * scale).round() for p in outlines}
    assert [box.tolist() for box in drawn.values()] == [
        [10, 20, 30, 40],
        [50, 20, 90, 45],
        *[[11, 21, 31, 41]] * 2,
    ]
    assert [text.get_text() for text in first.texts] == ["shirt 1", "shirt 2"]
    assert not second.patches and len(figure.legends[0].texts) == 2
