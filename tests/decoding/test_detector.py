"""The detector's logit for words and phrases, and its way into an alignment."""

import numpy as np
import pytest
import torch

from groundtell.data.batch import Sentences
from groundtell.data.word_vectors import WordVectors
from groundtell.decoding.pointing import PointingOptions
from groundtell.decoding.predictor import Predictor
from groundtell.networks.evidence import LOGIT_UNIT, WordEvidence
from tests.support import WITH_LOGITS, network, random_regions

TEXTS = [[["a", "striped", "dog", "chases", "two", "zebras"]], [["cat"]], [["a", "toy", "cat"]]]


def by_spelling(texts):
    """A text encoder whose vector and offset for a text are random, and always the same."""
    rows = np.float32([np.random.default_rng([*text.encode()]).normal(size=7) for text in texts])
    return torch.from_numpy(rows[:, :6]), torch.from_numpy(rows[:, 6])


def logit(regions, image, text):
    (vector,), (offset,) = by_spelling([text])
    shift, scale = regions.logit_terms[image].T
    return (regions.features[image] @ vector + offset + shift) * scale


@pytest.fixture
def regions():
    return random_regions()


@pytest.fixture
def evidence(regions):
    names = ["dog", "cat"]
    vectors = WordVectors("a test", names, *(part.numpy() for part in by_spelling(names)))
    return WordEvidence(WITH_LOGITS).fit(lambda: [regions], vectors)


@pytest.fixture
def sentences():
    return Sentences.of([[WITH_LOGITS.vocabulary.encode(words)] for (words,) in TEXTS])


def test_a_words_evidence_for_pointing_is_its_logit_or_nothing(regions, evidence):
    found = evidence.for_pointing(regions.features, regions.logit_terms, torch.tensor([[4, 2]] * 3))
    torch.testing.assert_close(found[2, 0], LOGIT_UNIT * logit(regions, 2, "cat"))
    assert not found[:, 1].any()


def test_presence_is_the_highest_logit_standardised_over_images(regions, evidence):
    peaks = torch.stack([logit(regions, b, "dog")[regions.mask[b]].max() for b in range(3)])
    found = evidence.presence(regions)
    torch.testing.assert_close(found[:, 3], (peaks - peaks.mean()) / peaks.std(correction=0))
    assert not found[:, [0, 1, 2, 5, 6]].any()


def test_whole_phrases_are_asked_for_in_or_out_of_the_vocabulary(regions, evidence, sentences):
    predictor = Predictor(network("updown"), WITH_LOGITS, [evidence])
    predictor.detector.encoder = by_spelling
    found = predictor.detect(regions, sentences.words, TEXTS, {(2, 0, 2): "toy cat"})
    asked = {(0, 0, 2): "a striped dog", (0, 0, 5): "two zebras", (1, 0, 0): "cat"}
    for place, text in (asked | {(2, 0, 2): "toy cat"}).items():
        torch.testing.assert_close(
            found.evidence[place], LOGIT_UNIT * logit(regions, place[0], text)
        )
    assert not found.evidence[0, 0, [0, 1, 3, 4]].any()
    assert found.plural.nonzero().tolist() == [[0, 0, 5]]


@pytest.mark.parametrize(
    ("model", "alignment"), [("evidence_logits", "posterior"), ("latent_elbo", "tempered")]
)
def test_a_phrase_acts_as_its_last_word_would_with_the_phrases_vector(
    model, alignment, regions, evidence, sentences
):
    (model := network(model).float()).take_evidence(evidence)
    predictor, images = Predictor(model, WITH_LOGITS), model.encode(regions)
    predictor.detector.encoder = by_spelling
    aligned, _ = predictor.read(images, regions, sentences, TEXTS)
    found = predictor.point(aligned, alignment, PointingOptions())
    by_word = model.read(images, sentences).alignments[alignment][0, 0, 2].exp()
    vector, offset = by_spelling(["a striped dog"])
    model.evidence.detector_queries[3] = torch.cat([vector[0], offset])
    expected = model.read(images, sentences).alignments[alignment][0, 0, 2].exp()
    torch.testing.assert_close(found.probabilities[0, 0, 2], expected)
    assert not torch.allclose(by_word, expected, atol=1e-4)
