"""The fingerprint by which a checkpoint knows that its network's code has changed."""

import copy
import random

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from groundtell.networks.butd import Butd
from groundtell.networks.probe import probe, same_answers
from groundtell.networks.sub_gc import SubGc
from tests.support import INFO, NETWORKS, RIVALS, network

SIZES = {"hidden_size": 8, "embedding_size": 5, "attention_size": 4}


@pytest.mark.parametrize("name", [*NETWORKS, *RIVALS, "plus", "sub_gc"])
def test_the_answers_depend_on_the_weights_and_not_on_the_precision(name):
    model = network(name)
    answers = probe(model, INFO)
    assert len(answers) == 14
    assert model.embedding.weight.dtype == torch.float64
    with torch.autocast("cpu", torch.bfloat16):
        assert same_answers(probe(model.float(), INFO), answers)
    assert not same_answers(probe(network(name), INFO), answers)


@pytest.mark.parametrize("method", ["encode", "read", "step"])
def test_a_change_to_any_of_the_networks_methods_shows(method):
    model = network("butd").float()
    before, own = probe(model, INFO), getattr(model, method)
    changed = {
        "encode": lambda regions: own(regions._replace(features=2 * regions.features)),
        "read": lambda images, given: own(images, given._replace(words=given.words.flip(1))),
        "step": lambda images, state, previous: own(images, state[::-1], previous),
    }
    setattr(model, method, changed[method])
    assert not same_answers(probe(model, INFO), before)


class Sampling(Butd):
    def embed(self, words):
        return F.dropout(super().embed(words)) * random.random() * np.random.rand()


@pytest.mark.parametrize("kind", [Butd, Sampling])
def test_it_leaves_the_weights_the_modes_and_the_random_streams_alone(kind):
    model, draws = kind(INFO, **SIZES), []
    model.encoder.eval()
    weights = copy.deepcopy(model.state_dict())
    for probed in (False, True):
        for seed in (torch.manual_seed, random.seed, np.random.seed):
            seed(1)
        if probed:
            assert (probe(model, INFO) is None) == (kind is Sampling)
        draws.append([torch.rand(1).item(), random.random(), np.random.rand()])
    assert draws[0] == draws[1]
    assert (model.training, model.dropout.training, model.encoder.training) == (True, True, False)
    torch.testing.assert_close(model.state_dict(), weights, rtol=0, atol=0)


def test_a_network_whose_inputs_cannot_be_made_up_has_none():
    class Rigid(Butd):
        def encode(self, regions):
            regions.features.view(-1, 36, INFO.feature_size)
            return super().encode(regions)

    assert probe(SubGc(INFO, graphs="stored", **SIZES), INFO) is None
    assert probe(Rigid(INFO, **SIZES), INFO) is None
