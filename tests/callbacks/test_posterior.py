"""The warnings about a posterior that has collapsed or become a code."""

import pytest

from groundtell.callbacks.posterior import PosteriorHealth
from tests.support import (
    on,
)


def test_a_collapsed_posterior_is_reported(cli, corpus):
    elbo = ("model=gvd_cvae_literal", "model.elbo_weight=1", "beta_clip=1", "beta_rise_steps=0")
    output = cli(*on(corpus), *elbo, "evaluate_on=[]")
    assert "collapsed onto the prior" in output


@pytest.mark.parametrize(("share", "warns"), [(0.9, True), (0.2, True), (-1.5, False)])
def test_a_posterior_that_codes_the_word_is_reported(share, warns):
    assert (
        "code for the word" in str(PosteriorHealth().diagnose({"kl": 1.2, "code_share": share}))
    ) == warns
