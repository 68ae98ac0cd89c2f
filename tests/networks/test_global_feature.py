"""The parts that read a second image encoder's global feature and word vectors."""

from dataclasses import replace

import h5py
import numpy as np
import pytest
import torch

from groundtell.data.word_vectors import WordVectors
from groundtell.decoding import rarity
from groundtell.networks.butd import Butd
from groundtell.networks.gvd_cvae import GvdCvae
from groundtell.networks.latent_transformer import LatentTransformer
from groundtell.networks.layers.global_feature import GlobalPresence
from groundtell.networks.literal.transformer import transformer_terms
from groundtell.networks.transformer import Transformer
from groundtell.storage.checkpoint import KEY, header, load_trained
from groundtell.storage.transfer import start_from
from tests import formats
from tests.support import (
    INFO,
    assert_same_with_gradients,
    means,
    on,
    random_regions,
    sentences,
    weights,
)

GLOBAL = replace(INFO, has_global_features=True, has_global_words=True)
LSTM = {"hidden_size": 8, "embedding_size": 5, "attention_size": 4}
LAYERS = {"hidden_size": 8, "heads": 2, "feed_forward_size": 5, "encoder_layers": 1}
LAYERS |= {"decoder_layers": 1, "global_tokens": 2}
READERS = {
    GvdCvae: LSTM | {"appearance_size": 7, "location_size": 3, "global_presence": True},
    Butd: LSTM,
    Transformer: LAYERS,
    LatentTransformer: LAYERS | {"attention_size": 4, "global_presence": True},
}
every_reader = pytest.mark.parametrize("kind", READERS)


def word_vectors(names=("dog", "cat", "light")):
    vectors = np.random.default_rng(0).normal(size=(len(names), INFO.overview_size))
    return WordVectors("an encoder", list(names), vectors.astype(np.float32))


def fitted(kind, regions, info=GLOBAL, words=None):
    torch.manual_seed(1)
    network = kind(info, **READERS[kind]).eval()
    network.fit_global_feature(lambda: [regions], words or word_vectors())
    return network


def reading(network, regions):
    return network.read(network.encode(regions), sentences())


@every_reader
def test_a_network_reads_the_global_feature_whatever_its_centre_and_scale(kind):
    regions = random_regions()
    moved = regions._replace(overview=0.01 * regions.overview + 0.3)
    network = fitted(kind, regions)
    expected = reading(network, regions).log_likelihood
    torch.testing.assert_close(reading(fitted(kind, moved), moved).log_likelihood, expected)
    others = regions._replace(overview=regions.overview.roll(1, 0))
    assert not reading(network, others).log_likelihood.allclose(expected)


def test_a_global_feature_that_never_varies_gives_finite_numbers():
    regions = random_regions()._replace(overview=torch.ones(3, INFO.overview_size))
    assert reading(fitted(LatentTransformer, regions), regions).log_likelihood.isfinite().all()


@pytest.mark.parametrize("kind", [Transformer, LatentTransformer])
def test_a_token_is_never_pointed_at(kind):
    regions = random_regions()
    for alignment in reading(fitted(kind, regions), regions).alignments.values():
        on_regions = (alignment.exp() * regions.mask[:, None, None]).sum(-1)[sentences().mask]
        torch.testing.assert_close(on_regions, torch.ones_like(on_regions))


def test_global_presence_is_each_words_standard_score():
    part, training, words = GlobalPresence(GLOBAL), torch.randn(50, 6) + 3, word_vectors()
    part.fit(training, words)
    centred = torch.from_numpy(words.vectors - words.vectors.mean(0))
    products, expected = training @ centred.T, torch.zeros(50, len(INFO.words))
    scores = (products - products.mean(0)) / products.std(0, correction=0)
    expected[:, INFO.vocabulary.encode(words.names)] = scores
    torch.testing.assert_close(part.presence(training), expected, atol=1e-4, rtol=0)


def test_a_rare_class_is_favoured_where_both_models_see_it(monkeypatch):
    info = replace(GLOBAL, has_logits=True, word_counts=[9] * len(INFO.words))
    monkeypatch.setattr(rarity, "_COMMON_WORDS", 1)
    network, regions = fitted(LatentTransformer, random_regions(), info), random_regions()
    detector, encoder = torch.tensor([[2.0, 2.0, 0.0], [2.0, 0.0, 2.0]])[..., None]
    monkeypatch.setattr(network.evidence, "presence", lambda _: detector)
    monkeypatch.setattr(network.global_presence, "presence", lambda _: encoder)
    dog = rarity.RareClasses(info).bonus(1.0, network, regions)[:, 0, INFO.words.index("dog")]
    assert (dog > 0).tolist() == [True, False, False]


def test_without_an_image_encoder_the_settings_change_no_weight():
    asked = READERS[LatentTransformer]
    plain = asked | {"global_tokens": 0, "global_presence": False}
    states = []
    for settings in (asked, plain):
        torch.manual_seed(1)
        states.append(LatentTransformer(INFO, **settings).state_dict())
    torch.testing.assert_close(*states, rtol=0, atol=0)


def test_the_plain_transformers_tokens_equal_literal():
    regions = random_regions()
    network = Transformer(GLOBAL, **LAYERS).double().eval()
    network.fit_global_feature(lambda: [regions], None)
    fast = means(network.loss_terms(network.encode(regions), sentences()))["cross_entropy"]
    literal = transformer_terms(network, regions, sentences())["cross_entropy"]
    assert_same_with_gradients(fast, literal, list(network.parameters()))


def start(network, info, source, old):
    settings = READERS[type(source)]
    named = {f"network.{name}": values for name, values in source.state_dict().items()}
    stored = {KEY: header(source, settings, old, {}), "state_dict": named}
    start_from(stored, network, settings, info, "old.ckpt")


@pytest.mark.parametrize("old", [INFO, GLOBAL])
def test_fine_tuning_reads_the_global_feature_as_the_source_did(old):
    regions = random_regions()
    source, network = fitted(GvdCvae, regions, old), fitted(GvdCvae, random_regions())
    start(network, GLOBAL, source, old)
    if not old.has_global_words:
        network.global_presence = None
    torch.testing.assert_close(*(reading(n, regions).log_likelihood for n in (network, source)))


@pytest.mark.parametrize("old", [INFO, GLOBAL])
def test_fine_tuning_gives_a_new_word_its_own_vector(old):
    new = replace(GLOBAL, words=[*INFO.words, "okapi"], word_classes=[*INFO.word_classes, -1])
    regions = random_regions()
    network = fitted(LatentTransformer, regions, new, word_vectors(["dog", "okapi"]))
    before = network.global_presence.vectors[-1].clone()
    start(network, new, fitted(LatentTransformer, regions, old), old)
    assert before.any() and torch.equal(network.global_presence.vectors[-1], before)


@pytest.mark.parametrize(
    ("setting", "at_mean"),
    [("estimator=gumbel", True), ("estimator=exact", False), ("elbo_weight=1", False)],
)
def test_the_published_model_decodes_as_it_trains(setting, at_mean, cli, corpus):
    cli(*on(corpus), "model=gvd_cvae_literal", f"model.{setting}", "evaluate_on=[]", "out=run")
    network, info, *_ = load_trained("run")
    regions = random_regions()._replace(
        features=torch.randn(3, 4, info.feature_size), overview=torch.randn(3, info.overview_size)
    )
    decoded = -reading(network, regions).log_likelihood[sentences().mask].sum()
    network.elbo_weight = 0.5  # so that the terms have the cross-entropy at the mean
    terms = network.loss_terms(network.encode(regions), sentences())
    assert decoded.isclose(terms["cross_entropy"], rtol=1e-6).item() == at_mean


def test_the_best_fits_its_parts_to_a_corpus_with_an_image_encoder(cli):
    with h5py.File(formats.hdf5(), "r+") as file:
        file["global_features"] = 5 + np.random.default_rng(0).normal(size=(4, 6))
    np.savez("words.npz", words=["dog", "ball"], vectors=np.eye(2, 6))
    options = {"features": "features.h5", "splits": formats.splits()}
    formats.prepared(**options, global_word_vectors="words.npz", out="corpus.h5")
    cli(*on("corpus.h5"), "+experiment=best", "evaluate_on=[]", "out=run")
    trained = weights("run/last.ckpt")
    assert trained["network.global_tokens.standardised.mean"].mean() > 4
    assert trained["network.global_presence.vectors"].any(1).sum() == 2
