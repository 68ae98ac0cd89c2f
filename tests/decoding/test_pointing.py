"""From an alignment to a box."""

import numpy as np
import pytest
import torch

import groundtell
from groundtell.data.boxes import area, iou
from groundtell.datamodules.corpus import Corpus
from groundtell.decoding.detector import Detected
from groundtell.decoding.pointing import AREA_POWER, VARIANTS, PointingOptions
from groundtell.text.word_kinds import is_plural
from tests.support import NO_JAVA, on, random_regions, read


@pytest.mark.parametrize(
    "options",
    [*VARIANTS.values(), PointingOptions(False, True), PointingOptions(False, False, True)],
)
@pytest.mark.parametrize("logit", ["none", "beside", "held"])
def test_the_chosen_box_follows_its_definition(options, logit):
    regions, logits, plural = (
        random_regions((9, 1, 5)),
        torch.randn(3, 2, 8, 9).log_softmax(-1),
        torch.rand(3, 2, 8),
    )
    detected = None if logit == "none" else Detected(torch.randn(3, 2, 8, 9), plural < 0)
    found = options.choose(logits, regions, plural < 0.5, detected, logit == "held").boxes
    for b, k, t in np.ndindex(3, 2, 8):
        boxes, scores, p = (
            part[regions.mask[b]].numpy()
            for part in (regions.boxes[b], regions.scores[b], logits[b, k, t].exp())
        )
        if multiplied := options.detector and logit == "beside":
            p = np.exp(2.5 * detected.evidence[b, k, t, : len(p)].numpy()) * (p + 3 / len(p))
        if options.box_prior:
            p = p * (
                area(boxes) ** AREA_POWER if multiplied or logit == "held" else area(boxes) * scores
            )
        expected = boxes[
            np.argmax([p @ iou(boxes, x) for x in boxes] if options.expected_iou else p)
        ]
        if options.plural_union and plural[b, k, t] < 0.5:
            likely = boxes[p >= p.max() / 4]
            expected = [*likely[:, :2].min(0), *likely[:, 2:].max(0)]
        np.testing.assert_array_equal(found[b, k, t], expected)


def test_options_reach_the_scores_the_submission_and_the_api_alike(cli, corpus):
    cli(*on(corpus), "model=gvd_cvae_plus", "extra_scores=[box_prior,refined]", "out=run")
    own = read("run/metrics.json")
    assert own["test/box_acc"] == own["test/refined/box_acc"] != own["test/plain/box_acc"]

    evaluate = ("task=evaluate", *NO_JAVA, "callbacks.structure.maps=false", "checkpoint=run")
    cli(*evaluate, "pointing.expected_iou=false", "pointing.plural_union=false", "out=prior")
    assert read("prior/metrics.json")["test/box_acc"] == own["test/box_prior/box_acc"]
    label_match = read("prior/metrics.json")["test/box_acc/label_match"]
    assert label_match == own["test/plain/box_acc/label_match"]  # which has that prior built in

    data, model = Corpus(corpus), groundtell.load("run", device="cpu")
    submitted = read("run/grounding_test_tempered.json")["results"]
    for image, (reference, *_) in data.references("test").items():
        words = model.ground(data.regions(data.positions[image]), reference.text, "tempered").words
        boxes = [list(words[word.word].box) for word in reference.annotations]
        assert boxes == submitted[image][0]["bbox"]


def test_plurals_are_told_from_words_that_only_end_in_s():
    words = ["dogs", "men", "women", "people", "children", "grass", "bus", "dress", "man"]
    assert [word for word in words if is_plural(word)] == words[:5]
