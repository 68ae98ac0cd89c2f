"""The grounding scorer and the training-free baselines, beside their literal twins."""

import numpy as np
import pytest
import torch

from groundtell.data.batch import Batch, Regions, Sentences
from groundtell.data.info import Annotation, Reference
from groundtell.data.sentence import GroundedSentence, GroundedWord
from groundtell.decoding.pointing import VARIANTS
from groundtell.decoding.predictor import Aligned, Predictor
from groundtell.evaluation.evaluator import Evaluator
from groundtell.evaluation.references import GroundTruth
from groundtell.evaluation.submissions import write_submissions
from groundtell.metrics.boxes.annotated import AnnotatedWords
from groundtell.metrics.boxes.baselines import TrainingFreeBaselines
from groundtell.metrics.grounding import BoxAccuracy, GroundingF1
from tests.metrics import literal_grounding as literal
from tests.support import INFO, network, read

BOXES = np.array([[0, 0, 9, 9], [0, 0, 9, 12], [20, 0, 29, 9], [3, 3, 3, 3], [0, 0, 49, 49]], "f4")
IDS, CAPTIONS, WORDS, REGIONS = "abcdefghi", 3, 4, 4


def random_references(random):
    """With images and captions that have none, repeated positions, and an unlisted class."""

    def caption():
        positions = random.integers(WORDS, size=random.integers(4)).tolist()
        names = random.choice(["dog", "cat", "zebra"], len(positions)).tolist()
        boxes = map(tuple, random.choice(BOXES, len(positions)).tolist())
        text = " ".join(random.choice(["a", "dogs", "Cat", "", "light"], WORDS))
        return Reference(text, list(map(Annotation, positions, positions, names, boxes)))

    return {image: [caption() for _ in range(random.integers(CAPTIONS + 1))] for image in IDS}


def given_entries(references, boxes):
    """`boxes` has one for each annotated word."""
    rows = iter(boxes.tolist())
    return {
        image: [
            {
                "clss": [word.name for word in caption.annotations],
                "idx_in_sent": [word.position for word in caption.annotations],
                "bbox": [next(rows) for _ in caption.annotations],
            }
            for caption in captions
        ]
        for image, captions in references.items()
    }


def generated_entry(names, boxes):
    places = [at for at, name in enumerate(names) if name]
    return {"clss": [*filter(None, names)], "idx_in_sent": places, "bbox": boxes[places].tolist()}


def in_any_order(trials):
    return {name: sorted(own) for name, own in trials.items()}


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize("submitted_only", [False, True])
def test_the_metrics_equal_the_literal_scorer(seed, submitted_only):
    random = np.random.default_rng(seed)
    references, submitted = random_references(random), list("hgfdcba")
    given = given_entries(references, random.choice(BOXES, len(IDS) * CAPTIONS * WORDS))
    given = {image: given[image] for image in submitted}
    for entry in given["a"] + given["f"]:  # words without an answer
        del entry["idx_in_sent"][:1], entry["bbox"][:1]
    names = random.choice(["dog", "cat", "zebra", "light", ""], (len(submitted), WORDS)).tolist()
    said = (generated_entry(own, random.choice(BOXES, WORDS)) for own in names)
    generated = {image: [entry] for image, entry in zip(submitted, said, strict=True)}

    found, trials = {}, {}
    for kind, results in ((BoxAccuracy, given), (GroundingF1, generated)):
        metric = kind(references, submitted_only=submitted_only)
        metric.update(list(results), list(results.values()))
        found |= {name: float(value) for name, value in metric.compute().items()}
        trials |= metric.trials
        for name, own in metric.trials.items():
            assert metric.per_class[name] == pytest.approx(literal.rates(own), abs=1e-12)
    scored = {image: references[image] for image in submitted} if submitted_only else references
    assert found == pytest.approx(literal.scores(scored, given, generated), abs=1e-12)
    expected = literal.given_trials(scored, given) | literal.generated_trials(scored, generated)
    assert in_any_order(trials) == in_any_order(expected)


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize("dealt", [[["hgfh", "abc", "ad"]], [["fgh", "a"], [], ["dcb", "ga"]]])
@pytest.mark.parametrize("batched", [False, True])
def test_the_evaluator_equals_the_literal_scorer_on_any_number_of_processes(
    seed, dealt, batched, monkeypatch, tmp_path
):
    monkeypatch.setattr("groundtell.metrics.boxes.scorer._CAPTIONS_AT_ONCE", 4)
    random = np.random.default_rng(seed)
    references, seen = random_references(random), list("abcdfgh")
    words = (truth := GroundTruth(references, INFO.classes)).words
    pointed = random.choice(BOXES, len(words.kind))
    said = {i: random.integers(2, 6, random.integers(WORDS + 1)).tolist() for i in IDS}
    boxes = {i: random.choice(BOXES, WORDS) for i in IDS}
    given, classes = given_entries(references, pointed), [*INFO.classes, ""]
    generated = {
        i: [generated_entry([classes[INFO.word_classes[w]] for w in said[i]], boxes[i])]
        for i in seen
    }
    scored = {image: references[image] for image in seen}
    expected = literal.given_trials(scored, given) | literal.generated_trials(scored, generated)

    def process(batches):
        class_of = {
            w: INFO.classes[c] for w, c in zip(INFO.words, INFO.word_classes, strict=True) if c >= 0
        }
        evaluator = Evaluator(truth, {"box_acc", "f1"}, class_of=class_of.get, only_answered=True)
        for image in "".join(batches):
            pairs = zip(said[image], map(tuple, boxes[image].tolist()), strict=False)
            spoken = [GroundedWord(INFO.words[word], box) for word, box in pairs]
            evaluator.update(GroundedSentence(spoken, image=image))
            for k, entry in enumerate([] if batched else given[image]):
                at = dict(reversed([*zip(entry["idx_in_sent"], entry["bbox"], strict=True)]))
                tokens = [GroundedWord("", at.get(position)) for position in range(WORDS)]
                evaluator.update_given(GroundedSentence(tokens, image=image), k)
        for rows in (words.of(ids).rows for ids in batches if batched):
            evaluator.update_words("box_acc", rows, pointed[rows])
        return evaluator

    first, *others = map(process, dealt)
    for other in others:
        first.answers.include(other.answers)
    result = first.compute("val")
    scores = {name.removeprefix("val/"): value / 100 for name, value in result.scores.items()}
    assert scores == pytest.approx(literal.scores(scored, given, generated), abs=1e-12)
    trials = result.details("val").trials
    assert trials.images == seen
    assert in_any_order(expected) == {
        name: sorted((seen[image], trials.classes[kind], hit) for image, kind, hit in own.T)
        for name, own in trials.by_metric.items()
    }
    write_submissions(first, tmp_path, "val", {"own": "box_acc"})
    assert read(tmp_path / "grounding_val_generated.json")["results"] == generated
    if batched:
        assert read(tmp_path / "grounding_val_own.json")["results"] == {i: given[i] for i in seen}


@pytest.mark.parametrize("seed", range(4))
def test_a_batch_of_words_gets_the_boxes_that_each_word_does(seed):
    random, shape = np.random.default_rng(seed), (len(IDS), REGIONS)
    references, baselines = random_references(random), TrainingFreeBaselines(INFO)
    real = np.arange(REGIONS) < random.integers(1, REGIONS + 1, (len(IDS), 1))
    labels = np.where(real, random.integers(-1, 4, shape), -1)
    parts = random.choice(BOXES, shape), labels, random.random(shape, np.float32)
    regions = Regions(None, None, *map(torch.from_numpy, (*parts, real)), None, None)
    spelled = random.integers(2, 7, (len(IDS), CAPTIONS, WORDS)).tolist()
    batch = Batch(list(IDS), regions, Sentences.of(spelled), 1)
    words = AnnotatedWords(references, INFO.classes).of(IDS)

    found, logits = baselines.boxes(regions, words), baselines.label_logits(batch, words)
    annotated = (w for own in references.values() for caption in own for w in caption.annotations)
    excluded = np.zeros(logits.shape, bool)
    for n, (b, k, word) in enumerate(zip(words.image, words.caption, annotated, strict=True)):
        if word.name not in INFO.classes:  # no label is matched to it
            word = word._replace(name="")
        own = [part[b, real[b]] for part in parts]
        expected = literal.baseline_boxes(*own, word, INFO.label_names)
        assert {name: boxes[n].tolist() for name, boxes in found.items()} == expected
        excluded[b, k, word.word] |= ~literal.candidates(labels[b], word, INFO.label_names)
    assert torch.equal(logits, torch.from_numpy(np.where(excluded, -np.inf, 0)).float())

    alignment, predictor = torch.randn(logits.shape), Predictor(network("updown"), INFO)

    def point(options, logits, regions, words):
        return predictor.point(Aligned(regions, words, {"any": logits}, None), "any", options)

    few = [words.packed(values)[:, None] for values in (alignment, batch.sentences.words)]
    for options in VARIANTS.values():
        every = point(options, alignment, regions, batch.sentences.words).boxes
        packed = point(options, few[0], regions, few[1]).boxes[words.image, 0, words.slot]
        assert torch.equal(packed, every[words.image, words.caption, words.word])
