"""The weight that each term has in the loss that a run minimises."""

from pathlib import Path

import pytest

from groundtell.data.batch import Batch
from groundtell.lightning_modules.gvd_cvae import GvdCvaeModule, GvdCvaePlusModule
from groundtell.lightning_modules.transformer import LatentTransformerModule
from groundtell.reports.curves import read_history
from tests.support import INFO, on, random_regions, sentences

LSTM = {"hidden_size": 8, "embedding_size": 5, "attention_size": 4, "appearance_size": 7}
LAYERS = {"hidden_size": 8, "feed_forward_size": 5, "encoder_layers": 1, "decoder_layers": 1}


@pytest.mark.parametrize(
    ("kind", "settings", "weights"),
    [
        (GvdCvaeModule, LSTM | {"elbo_weight": 0}, {"cross_entropy": 1}),
        (GvdCvaeModule, LSTM | {"elbo_weight": 1}, {"reconstruction": 1, "kl": 0.2}),
        (
            GvdCvaeModule,
            LSTM | {"elbo_weight": 0.75},
            {"cross_entropy": 0.25, "reconstruction": 0.75, "kl": 0.15},
        ),
        (
            GvdCvaePlusModule,
            LSTM | {"elbo_weight": 0.75},
            {"cross_entropy": 0.25, "marginal_nll": 0.75},
        ),
        (
            LatentTransformerModule,
            LAYERS | {"elbo_weight": 0.75, "estimator": "exact"},
            {"cross_entropy": 0.25, "reconstruction": 0.75, "kl": 0.15, "other_kl": 0.75},
        ),
    ],
)
def test_lambda_and_beta_weigh_the_terms_as_the_paper_does(kind, settings, weights):
    module = kind(INFO, **settings)
    module.beta = 0.2
    batch = Batch(["a", "b", "c"], random_regions(), sentences(), 5)
    loss, terms = module.loss(batch, module.term_weights())
    assert terms.keys() == weights.keys()
    assert loss.item() == pytest.approx(sum(terms[name].item() * w for name, w in weights.items()))


def test_a_run_minimises_and_logs_the_weighted_terms(cli, corpus):
    added = ("losses=cluster_perceptual", "losses.terms.cluster.weight=3")
    rise = ("beta_clip=0.2", "beta_rise_steps=4")
    cli(*on(corpus), *added, *rise, "optim.lr=0.05", "evaluate_on=[]", "out=run")
    history = read_history(Path("run")).items()
    third = {name[6:]: steps.get(3) for name, steps in history if name.startswith("train/")}
    weights = {"cross_entropy": 0.5, "reconstruction": 0.5, "kl": 0.05, "other_kl": 0.5}
    weights |= {"cluster": 3, "perceptual": 1}
    assert third.keys() - {"loss", "beta", "lr"} == weights.keys()
    assert third["loss"] == pytest.approx(sum(third[n] * w for n, w in weights.items()), rel=1e-6)
