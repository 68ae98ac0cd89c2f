"""Grounding on arrays beside `BoxAccuracy`, `GroundingF1` and the rules' entries."""

import numpy as np
import pytest
import torch

from groundtell.data.batch import Batch, Regions, Sentences
from groundtell.data.info import Annotation, Reference
from groundtell.datamodules import corpus_module, packed_references
from groundtell.decoding.pointing import VARIANTS, Pointer
from groundtell.decoding.prediction import Prediction
from groundtell.metrics.boxes.annotated import AnnotatedWords
from groundtell.metrics.boxes.outcomes import Generated, Outcomes
from groundtell.metrics.boxes.submissions import Rules, generated_entry, given_entries
from groundtell.metrics.grounding import BoxAccuracy, GroundingF1
from groundtell.storage.files import write_json
from groundtell.storage.streamed import OnDemand, stream_json
from tests.ranks import on_processes
from tests.support import INFO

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


def prediction(boxes=None, labels=None, scores=None, words=()):
    return Prediction("", (50, 50), boxes, labels, scores, words, None, {}, 0, 0)


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize("dealt", [[["hgfh", "abc", "ad"]], [["fgh", "a"], [], ["dcb", "ga"]]])
def test_outcomes_equal_the_metrics_on_any_number_of_processes(seed, dealt, monkeypatch):
    monkeypatch.setattr("groundtell.metrics.boxes.outcomes._CAPTIONS_AT_ONCE", 4)
    random = np.random.default_rng(seed)
    references, seen = random_references(random), list("abcdfgh")
    words = AnnotatedWords(references, INFO.classes)
    pointed = random.choice(BOXES, len(words.kind))
    said = {i: random.integers(2, 6, random.integers(WORDS + 1)).tolist() for i in IDS}
    boxes = {i: random.choice(BOXES, WORDS) for i in IDS}

    rows, given = iter(pointed.tolist()), {}
    for image, captions in references.items():
        given[image] = given_entries(prediction(), captions, "", np.zeros((CAPTIONS, WORDS, 4)))
        for entry in given[image]:
            entry["bbox"] = [next(rows) for _ in entry["bbox"]]
    generated = {i: [generated_entry(prediction(words=said[i]), INFO, boxes[i])] for i in IDS}
    accuracy, f1 = (kind(references, submitted_only=True) for kind in (BoxAccuracy, GroundingF1))
    accuracy.update(seen, [given[image] for image in seen])
    f1.update(seen, [generated[image] for image in seen])
    box_acc, f1s = accuracy.compute()["box_acc"], {n: float(v) for n, v in f1.compute().items()}

    def process(batches):
        outcomes = Outcomes(words, INFO.word_classes)
        for ids in batches:
            batch = words.of(ids)
            sentences = Generated([said[i] for i in ids], np.stack([boxes[i] for i in ids]))
            outcomes.update(batch, {"own": pointed[batch.rows]}, {"own": sentences}, ["own"])
        outcomes.gather()
        return outcomes

    for found in on_processes(process, dealt, monkeypatch):
        assert found.images == seen
        assert found.box_accuracy("own") == (float(box_acc), accuracy.per_class["box_acc"])
        assert found.f1("own") == (f1s, f1.per_class)
        trials = {"box_acc": found.given_trials("own"), **found.generated_trials("own")}
        assert accuracy.trials | f1.trials == {
            name: [(seen[image], words.classes[kind], hit) for image, kind, hit in own.T]
            for name, own in trials.items()
        }
        for image in seen:
            assert found.given_entries("own", image) == given[image]
            assert found.generated_entries("own", image) == generated[image]


@pytest.mark.parametrize("seed", range(4))
def test_a_batch_of_words_gets_the_boxes_that_each_word_does(seed):
    random, shape = np.random.default_rng(seed), (len(IDS), REGIONS)
    references, rules = random_references(random), Rules(INFO)
    real = np.arange(REGIONS) < random.integers(1, REGIONS + 1, (len(IDS), 1))
    labels = np.where(real, random.integers(-1, 4, shape), -1)
    parts = random.choice(BOXES, shape), labels, random.random(shape, np.float32)
    regions = Regions(None, None, *map(torch.from_numpy, (*parts, real)), None)
    spelled = random.integers(2, 7, (len(IDS), CAPTIONS, WORDS)).tolist()
    batch = Batch(list(IDS), regions, Sentences.of(spelled), 1)
    words = AnnotatedWords(references, INFO.classes).of(IDS)

    for name, boxes in rules.boxes(regions, words).items():
        images = [prediction(*(part[b, real[b]] for part in parts)) for b in range(len(IDS))]
        entries = map(rules.entries, [name] * len(IDS), images, references.values())
        assert boxes.tolist() == [box for own in entries for e in own for box in e["bbox"]]
    logits = rules.label_logits(batch, words)
    assert torch.equal(logits, rules.label_alignment(batch, list(references.values())))

    alignment, point = torch.randn(logits.shape), Pointer(INFO)
    few = [words.packed(values)[:, None] for values in (alignment, batch.sentences.words)]
    for options in VARIANTS.values():
        every = point(options, alignment, regions, batch.sentences.words).boxes
        packed = point(options, few[0], regions, few[1]).boxes[words.image, 0, words.slot]
        assert torch.equal(packed, every[words.image, words.caption, words.word])


def test_a_streamed_file_has_the_bytes_of_a_written_one(tmp_path):
    whole = {"é": {"a": ["a", 0.1], 'b"': ['b"', 0.1]}, "list": [{"x": 1}, None], "none": []}
    members = OnDemand(["a", 'b"'], lambda name: [name, 0.1])
    write_json(tmp_path / "whole", whole)
    stream_json(
        tmp_path / "streamed", {"é": members, "list": iter(whole["list"]), "none": iter([])}
    )
    assert (tmp_path / "streamed").read_bytes() == (tmp_path / "whole").read_bytes()


@pytest.mark.parametrize("split", ["train", "test"])
def test_packed_references_are_those_in_the_file(split, corpus, monkeypatch):
    monkeypatch.setattr(corpus_module, "PACKED_ABOVE", 2)
    monkeypatch.setattr(packed_references, "_TEXTS_AT_ONCE", 7)
    data = corpus_module.CorpusModule(corpus)
    stored, texts = data.corpus, data.corpus.texts()
    annotations = [[] for _ in texts]
    names = "captions", "positions", "words", "classes", "boxes"
    columns = (stored.dataset(f"annotations/{name}")[:].tolist() for name in names)
    for caption, position, word, kind, box in zip(*columns, strict=True):
        annotations[caption].append((position, word, data.info.classes[kind], tuple(box)))
    assert isinstance(packed := data.references(split), packed_references.PackedReferences)
    assert list(packed.items()) == [
        (stored.ids[image], [(texts[c], annotations[c]) for c in stored.captions(image)])
        for image in stored.images(split)
    ]
