"""A model's phrase scores, the training-free baselines' and the kinds of miss."""

from collections import Counter
from pathlib import Path

import numpy as np
import pytest

import groundtell
from groundtell.data.info import Phrase, Reference
from groundtell.datamodules.corpus import Corpus
from groundtell.datamodules.demo.module import write_demo_corpus
from groundtell.errors import InputError
from groundtell.evaluation.result import Result
from groundtell.metrics.boxes.misses import OUTCOMES, Judge
from groundtell.metrics.phrases import TruePhrases, padded_boxes
from groundtell.reports.drawing import COLOURS
from tests.support import QUICK, read


def test_the_baselines_rank_the_regions_as_they_say(quick_run, tmp_path):
    write_demo_corpus(tmp_path / "demo.h5", {"train": 1, "test": 7})
    corpus, hits = Corpus(tmp_path / "demo.h5"), Counter()
    for position in corpus.images("test"):
        image, truth = (
            corpus.regions(position),
            TruePhrases([corpus.phrases()[corpus.ids[position]]]),
        )
        sides = image.boxes[:, 2:] - image.boxes[:, :2] + 1
        for baseline, values in (("largest", sides.prod(1)), ("top_score", image.scores)):
            ranked = np.tile(
                image.boxes[np.argsort(-values, kind="stable")], (len(truth.phrases), 1, 1)
            )
            hits[baseline] += truth.hits(ranked)["phrase/merged/recall5"].sum()
        hits["all"] += len(truth.phrases)
    scores = read(quick_run / "metrics.json")
    for baseline in ("largest", "top_score"):
        assert scores[f"test/phrase/merged/recall5/{baseline}"] == pytest.approx(
            100 * hits[baseline] / hits["all"]
        )
    assert scores["test/phrase/merged/recall1/ceiling"] >= scores["test/phrase/merged/recall10"]


@pytest.mark.parametrize(
    ("phrase", "box", "reachable", "outcome"),
    [
        (0, (1, 1, 21, 21), True, "hit"),
        (0, None, True, "no_box"),
        (2, (0, 60, 20, 80), False, "plural"),
        (0, (0, 0, 5, 5), False, "no_proposal"),
        (0, (50, 0, 70, 20), True, "other_instance"),
        (0, (0, 0, 5, 5), True, "part"),
        (0, (0, 0, 45, 45), True, "too_large"),
        (0, (0, 60, 20, 80), True, "wrong_object"),
        (0, (15, 15, 35, 35), True, "wrong_object"),
    ],
)
def test_a_miss_has_the_kind_that_its_box_was_placed_for(phrase, box, reachable, outcome):
    caption = Reference("a dog , another dog and cats", [])
    dogs = [Phrase(0, 0, 2, (), ((0, 0, 20, 20),)), Phrase(0, 3, 5, (), ((50, 0, 70, 20),))]
    truth = TruePhrases([[*dogs, Phrase(0, 6, 7, (), ((0, 60, 20, 80), (60, 60, 80, 80)))]])
    boxes = padded_boxes([[box] if box else []] * 3)[:, 0]
    (judged,) = Judge(["cat"])(truth, [[caption]], boxes, np.full(3, reachable))
    assert judged[phrase].outcome == outcome
    assert [own.name for own in judged] == ["dog", "dog", "cat"]


def test_a_runs_kinds_of_miss_sum_to_its_misses(quick_run):
    images = Result.load(quick_run).details("test").judged
    counts = Counter(phrase.outcome for image in images for phrase in image.phrases)
    missed = sum(counts[kind] for kind in OUTCOMES if kind != "hit")
    recall = read(quick_run / "metrics.json")["test/phrase/merged/recall1"]
    assert missed == pytest.approx(counts.total() * (1 - recall / 100)) and missed > 0


def test_phrase_recall_can_choose_the_checkpoint(cli):
    run = ("model=butd", "monitor=val/phrase/any/recall1", "evaluate_on=[]", "out=run")
    cli(*QUICK, *run)
    assert "val/phrase/any/recall1" in next(Path("run").glob("logs/*/metrics.csv")).read_text()


def test_the_api_ranks_a_phrases_boxes_and_draws_any_noun(quick_run, corpus):
    model, image = groundtell.load(quick_run), Corpus(corpus).regions(0)
    sentence = model.ground(image, text := "a man with an okapi is happy")
    man, okapi = model.ground_phrases(image, ["a man", "an okapi"], text)
    assert (man.box, okapi.box) == (sentence.words[1].box, sentence.words[4].box)
    assert len(man.boxes) == 10 and man.probabilities == sorted(man.probabilities, reverse=True)
    with pytest.raises(InputError, match="lacks"):
        model.ground_phrases(image, "a cat", text)

    drawn = {kind: [w for w, box in sentence.shown(kind) if box] for kind in ("classes", "nouns")}
    assert drawn == {"classes": ["man"], "nouns": ["man", "okapi"]}
    picture = sentence.draw(["okapi"], {"okapi": COLOURS[3]})
    used = {f"#{bytes(colour).hex()}" for _, colour in picture.getcolors(10**5)}
    assert used & {*COLOURS} == {COLOURS[3]}
