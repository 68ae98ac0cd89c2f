"""What the Transformers have beyond the tests that all networks share."""

import pytest
import torch

from groundtell.bench.decoding import literal_search
from groundtell.data.batch import Sentences
from groundtell.decoding.search import beam_search
from groundtell.networks.literal import transformer as literal_transformer
from groundtell.storage.checkpoint import load_trained
from tests.support import ROOT, logged, network, on, random_regions, read


@pytest.mark.parametrize("name", ["transformer", "transformer_gpt2"])
@pytest.mark.parametrize("beams", [1, 3])
def test_cached_decoding_equals_uncached(name, beams):
    model, regions = network(name), random_regions()
    cached = beam_search(model, model.encode(regions), beams, 7)
    uncached = literal_search(model, regions, beams, 7)
    assert cached.words == uncached.words
    torch.testing.assert_close(cached.log_p, uncached.log_p)


def test_the_alignments_are_the_attention_that_the_layers_use():
    model, regions, batch = network("transformer"), random_regions(), Sentences.of([[[2, 3]]] * 3)
    found = model.read(model.encode(regions), batch).alignments
    memory = literal_transformer.encoded(model, regions)
    _, layers = literal_transformer.decoded(model, memory, regions.mask, batch.previous[:, 0])
    torch.testing.assert_close(found["attention"][:, 0].exp(), layers[-1].mean(1))
    torch.testing.assert_close(found["all_layers"][:, 0].exp(), torch.stack(layers).mean((0, 2)))


def test_the_exact_posterior_is_bayes_rule_over_the_regions():
    model, batch = network("latent_marginal"), Sentences.of([[[2, 3]]])
    images = model.encode(random_regions((4,)))
    found = model.read(images, batch).alignments
    a = model.state_classifier(model.decode(images, batch)[0][0, 1])
    joint = found["prior"][0, 0, 1].exp() * (a + images.classifier.logits[0]).softmax(-1)[:, 3]
    torch.testing.assert_close(found["exact_posterior"][0, 0, 1].exp(), joint / joint.sum())


@pytest.mark.exhaustive
@pytest.mark.parametrize("model", ["latent_transformer", "sub_gc"])
def test_an_export_writes_the_runs_captions(model, cli, corpus):
    cli(*on(corpus), f"model={model}", "evaluate_on=[test]", "out=run")
    cli("task=export", "checkpoint=run", "out=shared")
    cli("task=caption", "checkpoint=shared", f"data.path={corpus}", "draw=false", "out=written")
    ours, theirs = (read(path) for path in ("written/captions.json", "run/captions_test.json"))
    assert [entry["caption"] for entry in ours] == [entry["caption"] for entry in theirs]


def test_one_overridden_method_changes_the_best_models_attention(cli, corpus, monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "examples/my_project/mine")
    best = *on(corpus), "+experiment=best", "evaluate_on=[]"
    cli(*best, "model._target_=attention.DotProduct", "out=run")
    # The loss is the best model's, with λ = 0.5.
    terms = (logged("run", f"train/{name}")[0] for name in ("cross_entropy", "marginal_nll"))
    assert logged("run", "train/loss")[0] == pytest.approx(sum(terms) / 2)

    model, info, *_ = load_trained("run", "attention")
    features, batch = torch.randn(3, 4, info.feature_size), Sentences.of([[[2, 3]]] * 3)
    regions = random_regions()._replace(features=features, overview=features.mean(1))
    images = model.encode(regions)
    queries = model.prior.query(model.decode(images, batch)[0]) * model.prior.u
    logits = (queries @ images.prior_keys.mT).where(regions.mask[:, None], -torch.inf)
    prior = model.read(images, batch).alignments["prior"]
    torch.testing.assert_close(prior[:, 0], logits.log_softmax(-1))
