"""What a corpus holds of a second image encoder."""

import h5py
import numpy as np
import pytest

from groundtell.errors import InputError
from groundtell.text.word_kinds import possible_nouns
from tests import formats
from tests.formats import prepared

WORDS = ["dog", "ball", "the", "zebra"]


def features(global_width=6, projection=None):
    with h5py.File(formats.hdf5(), "r+") as file:
        if global_width:
            file["global_features"] = np.eye(4, global_width)
        if projection is not None:
            file["projection/matrix"] = projection
    return "features.h5"


def vectors(width=6, words=WORDS):
    np.savez("words.npz", words=words, vectors=np.eye(len(words), width))
    return "words.npz"


def test_stored_vectors_need_no_model_and_only_nouns_keep_theirs():
    options = {"features": features(), "splits": formats.splits()}
    plain = prepared(**options, out="plain.h5")
    corpus = prepared(**options, image_encoder="no/model", global_word_vectors=vectors())
    assert corpus.info.image_encoder == {"model": "no/model"}
    assert corpus.info.has_global_words and corpus.info.has_global_features
    stored = corpus.global_word_vectors()
    assert {*stored.names} == {"dog", "ball"} < {*possible_nouns(corpus.info)}
    table = stored.table(corpus.info.words)
    np.testing.assert_array_equal(table[corpus.info.vocabulary.encode(WORDS[:2])], np.eye(2, 6))
    assert plain.global_word_vectors() is None and not plain.info.has_global_words
    assert corpus.fingerprint != plain.fingerprint
    assert not prepared(out="means.h5").info.has_global_features


@pytest.mark.parametrize(
    ("global_width", "width", "words", "message"),
    [
        (0, 5, WORDS, "it has no global feature"),
        (6, 5, WORDS, "5 wide, and the global features 6"),
        (6, 6, ["zebra"], "a vector for no noun"),
    ],
)
def test_vectors_that_fit_no_global_feature_are_refused(global_width, width, words, message):
    with pytest.raises(InputError, match=message):
        prepared(features=features(global_width), global_word_vectors=vectors(width, words))


def test_the_detectors_vectors_fit_features_with_an_encoders_values_appended():
    joined = features(projection=np.pad(np.ones((7, 3)), ((0, 0), (0, 2))))
    corpus = prepared(features=joined, word_vectors=vectors(3, WORDS[:2]))
    np.testing.assert_array_equal(corpus.word_vectors().vectors, np.eye(2, 5))
    with pytest.raises(InputError, match="4 wide"):
        prepared(features=joined, word_vectors=vectors(4))
