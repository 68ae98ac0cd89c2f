"""The Python API has the command line's limits."""

from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from pycocotools.coco import COCO

import groundtell
from groundtell.datamodules.corpus import Corpus
from groundtell.errors import InputError
from groundtell.systems import System
from groundtell.systems.pictures import picture_of
from tests.support import SCORED, read


@pytest.fixture(scope="module")
def model(quick_run):
    return groundtell.load(quick_run)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda m, image: m.caption(image, beam_size=10**6), "from 1 to 1000"),
        (lambda m, image: m.caption(image, beam_size=2.5), "a whole number"),
        (lambda m, image: m.captions(image, 10**6, sample=True), "n_best=1000000 is out of range"),
        (lambda m, image: m.caption(image, sample=True, temperature=np.nan), "temperature"),
        (lambda m, image: m.ground(image, ["a", "dog"]), "is no sentence"),
        (lambda m, image: m.ground(image, "a dog " * 10**4), "exceeds 256 words"),
        (lambda m, image: m.ground_phrases(image, [None]), "is no sentence"),
        (lambda m, image: groundtell.load(grounder=None).caption(9), "is no picture"),
        (lambda m, image: groundtell.load(grounder=None).caption(image), "is no picture"),
        (lambda m, image: picture_of(np.ones((3, 9, 3))), "not clearly one picture"),
        (lambda m, image: picture_of(torch.randn(3, 9, 9)), "before any normalisation"),
    ],
)
def test_what_is_out_of_range_is_refused(model, corpus, call, message):
    with pytest.raises(InputError, match=message):
        call(model, Corpus(corpus).regions(0))


def test_only_the_ratios_of_an_ensembles_weights_count(quick_run, model, corpus):
    image = Corpus(corpus).regions(0)
    alone = model.caption(image, beam_size=np.int64(2))
    for weights in ([1e308, 1e308], [1e-300, 1e308]):
        joined = groundtell.load(quick_run, ensemble=quick_run, ensemble_weights=weights)
        assert joined.caption(image, 2).score == pytest.approx(alone.score, abs=1e-4)
    with pytest.raises(InputError, match="does not fit"):
        groundtell.load(quick_run, ensemble=quick_run, ensemble_weights=[10**400, "1"])


def test_many_phrases_get_the_boxes_that_each_gets_alone(model, corpus):
    image, phrases = Corpus(corpus).regions(0), ["a man"] * 64 + ["a red hat"]
    many = model.ground_phrases(image, phrases)
    assert many[-1].boxes == model.ground_phrases(image, phrases[-1])[0].boxes != many[0].boxes


def test_only_nouns_are_drawn(model, corpus):
    sentence = model.ground(Corpus(corpus).regions(0), "A man stands riding a brightly lit okapi")
    assert [word for word, boxes in sentence.shown("nouns") if boxes] == ["man", "okapi"]


def test_a_checkpoints_rule_against_repeats_holds_unless_another_is_given(cli, quick_run):
    stored = torch.load(quick_run / "best.ckpt", weights_only=True)
    stored["groundtell"]["config"]["search"]["no_repeat_ngram"] = 1
    torch.save(stored, "strict.ckpt")

    def repeats(path):
        captions = [entry["caption"].split() for entry in read(path)]
        return any(len(set(words)) < len(words) for words in captions)

    cli("task=evaluate", "checkpoint=strict.ckpt", *SCORED, "out=scored")
    assert not repeats("scored/captions_test.json")
    for given, expected in (((), False), (("search.no_repeat_ngram=0",), True)):
        cli("task=caption", "checkpoint=strict.ckpt", "draw=false", *given)
        assert repeats("runs/caption/captions.json") == expected


def test_arrays_and_tensors_are_the_pictures_that_they_hold():
    pixels = np.random.default_rng(0).integers(256, size=(5, 7, 3), dtype=np.uint8)
    planes = torch.from_numpy(pixels).permute(2, 0, 1)
    for form in (pixels, pixels.astype(int), pixels / 255, planes, planes / 255):
        np.testing.assert_array_equal(picture_of(form), pixels)
    np.testing.assert_array_equal(picture_of(planes[:1]), pixels[..., [0, 0, 0]])


def test_caption_all_takes_a_folder_a_stack_or_one_picture(tmp_path):
    class Widths(System):
        def write(self, pictures):
            return [f"width {picture.width}" for picture in pictures]

    def texts(pictures):
        return [caption.text for caption in Widths().caption_all(pictures)]

    for name, width in (("b.PNG", 6), ("a.png", 8)):
        Image.new("RGB", (width, 5)).save(tmp_path / name)
    (tmp_path / "notes.txt").write_text("no picture")
    assert texts(str(tmp_path)) == ["width 8", "width 6"]
    assert texts(str(tmp_path / "a.png")) == texts(np.zeros((5, 8, 3))) == ["width 8"]
    assert texts(torch.zeros(20, 3, 5, 7)) == ["width 7"] * 20


def test_users_are_shown_the_alignment_that_was_best_on_validation_data(cli, quick_run, corpus):
    stored = torch.load(quick_run / "best.ckpt", weights_only=True)
    scores = read(quick_run / "metrics.json")
    accuracy = {n: scores[f"val/box_acc/{n}"] for n in ("prior", "posterior", "exact_posterior")}
    assert accuracy[stored["groundtell"]["best_alignment"]] == max(accuracy.values())
    stored["groundtell"]["best_alignment"] = "prior"
    torch.save(stored, "prior.ckpt")
    cli("task=caption", "checkpoint=prior.ckpt", "draw=false")
    assert {entry["alignment"] for entry in read("runs/caption/captions.json")} == {"prior"}
    grounded = groundtell.load("prior.ckpt").ground(Corpus(corpus).regions(0), "a man")
    assert grounded.alignment == "prior"
    twins = groundtell.load("prior.ckpt", ensemble="prior.ckpt")
    together = twins.ground(Corpus(corpus).regions(0), "a man")
    assert together.phrases[0].probabilities == pytest.approx(grounded.phrases[0].probabilities)


def test_captions_come_with_a_page_and_their_boxes_in_cocos_format(cli, quick_run):
    Path("s.csv").write_text("image,caption\ntest0,a man and another man\n")
    cli("task=ground", f"checkpoint={quick_run}", "sentences=s.csv", "out=grounded")
    (entry,), coco = read("grounded/groundings.json"), COCO("grounded/groundings_coco.json")
    boxes = [box for phrase in entry["phrases"] for box in phrase["instances"]]
    annotations = coco.loadAnns(coco.getAnnIds(imgIds=[1]))
    corners = [[x, y, x + w, y + h] for x, y, w, h in (each["bbox"] for each in annotations)]
    np.testing.assert_allclose(corners, boxes, atol=0.01)
    assert [coco.cats[each["category_id"]]["name"] for each in annotations] == ["man", "man"]
    assert boxes[0] != boxes[1]
    assert "another" in Path("grounded/groundings.html").read_text()
