"""The `model=` options, for tests that repeat a check over them."""

import pytest

EXHAUSTIVE = pytest.mark.exhaustive
# For each network class, the config that runs most of its code.
ONE_PER_NETWORK = [
    "butd",
    "cyclical",
    "dpa",
    "gvd_cvae",
    "gvd_cvae_plus",
    "gvd_supervised",
    "latent_transformer",
    "pos_scan",
    "sub_gc",
    "transformer",
    "updown_cluster_perceptual",
]
