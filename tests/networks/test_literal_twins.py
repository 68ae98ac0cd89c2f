"""The fast networks against their literal twins."""

import shutil

import pytest
import torch
import torch.nn.functional as F
from torch._functorch import config as functorch_config
from torch.utils._python_dispatch import TorchDispatchMode

from groundtell.acceleration.devices import training_step
from groundtell.acceleration.kernels import Kernel, compilations, tuned
from groundtell.data.batch import Regions, Sentences
from groundtell.networks import gvd_cvae
from groundtell.networks.gvd_cvae import GvdCvae
from groundtell.networks.latent_transformer import LatentTransformer
from groundtell.networks.literal.recurrent import gvd_cvae_terms, updown_terms
from groundtell.networks.literal.transformer import latent_transformer_terms, transformer_terms
from groundtell.networks.transformer import Transformer
from groundtell.objectives.object_terms import ObjectTerms, cluster, perceptual
from tests.support import (
    CAPTIONS,
    INFO,
    NETWORKS,
    assert_same_with_gradients,
    means,
    network,
    random_regions,
    sentences,
)

every_network = pytest.mark.parametrize("name", NETWORKS)


def gumbel_draws(batch, regions):
    return -(-torch.rand(*batch.words.shape, 3, regions.mask.shape[1]).double().log()).log()


def fast_terms(model, regions, batch, noise):
    extra = [noise] if isinstance(model, GvdCvae) else []
    return means(model.loss_terms(model.encode(regions), batch, *extra))


def literal_terms(model, regions, batch, noise):
    if isinstance(model, GvdCvae):
        return gvd_cvae_terms(model, regions, batch, noise)
    if isinstance(model, LatentTransformer):
        return latent_transformer_terms(model, regions, batch)
    literal = transformer_terms if isinstance(model, Transformer) else updown_terms
    return literal(model, regions, batch)


@every_network
def test_fast_path_equals_literal_in_every_term_and_gradient(name):
    model, regions, batch = network(name), random_regions(), sentences()
    noise = gumbel_draws(batch, regions)
    fast, literal = (terms(model, regions, batch, noise) for terms in (fast_terms, literal_terms))
    assert fast.keys() == literal.keys()
    for term in fast:
        assert_same_with_gradients(fast[term], literal[term], list(model.parameters()))


@pytest.mark.parametrize("name", ["gumbel", "exact", "marginal", "soft"])
def test_float32_stays_right_when_the_halves_peak_160_apart(name):
    model, regions, batch = network(name), random_regions(), sentences()
    with torch.no_grad():
        model.state_classifier.bias.fill_(-80)[2] = 80
        model.encoder.encoding.weight[0] = 0  # one constant input carries the regions' extreme
        model.encoder.encoding.bias[0] = 1
        model.region_classifier.weight[:, 0].fill_(-80)[3] = 80
    noise = gumbel_draws(batch, regions)
    expected = sum(literal_terms(model, regions, batch, noise).values())
    wanted = torch.autograd.grad(expected, list(model.parameters()))
    ours = sum(fast_terms(model.float(), regions, batch, noise.float()).values())
    found = torch.autograd.grad(ours, list(model.parameters()))
    assert ours.item() == pytest.approx(expected.item(), rel=1e-5)
    torch.testing.assert_close(found, wanted, check_dtype=False, rtol=1e-3, atol=5e-3)


@every_network
def test_padding_changes_nothing(name):
    model, regions, batch = network(name), random_regions(), sentences()
    noise = gumbel_draws(batch, regions)
    wider = random_regions((6, 6, 6))._replace(overview=regions.overview)
    for part in ("features", "boxes", "labels", "scores", "logit_terms"):
        getattr(wider, part)[:, :4] = getattr(regions, part)
    wider = wider._replace(mask=F.pad(regions.mask, (0, 2)))
    longer = Sentences.from_padded(
        F.pad(batch.words, (0, 3, 0, 1), value=4), F.pad(batch.mask, (0, 3, 0, 1))
    )
    padded = fast_terms(model, wider, longer, F.pad(noise, (0, 2, 0, 0, 0, 3, 0, 1)))
    for term, value in fast_terms(model, regions, batch, noise).items():
        assert_same_with_gradients(padded[term], value, list(model.parameters()))


@every_network
def test_an_image_reads_the_same_alone_as_in_a_batch(name):
    model, regions = network(name), random_regions()
    together = model.read(model.encode(regions), sentences())
    parts = (part[1:2, :1] if part.shape[:2] == (3, 4) else part[1:2] for part in regions)
    alone = model.read(model.encode(Regions(*parts)), Sentences.of(CAPTIONS[1:2]))
    torch.testing.assert_close(alone.log_likelihood[0, 0], together.log_likelihood[1, 0, :4])
    for alignment in together.alignments.values():
        assert alignment[1, 0, :4].exp().tolist() == [[1, 0, 0, 0]] * 4


@every_network
def test_every_parameter_trains(name):
    """One that does not would stop DDP."""
    model = NETWORKS[name]()
    sum(fast_terms(model, random_regions(), sentences(), None).values()).backward()
    assert [key for key, parameter in model.named_parameters() if parameter.grad is None] == []


def test_gumbel_samples_approach_the_exact_expectation_as_they_cool():
    model, regions, batch = network("gumbel"), random_regions(), sentences()
    model.samples, model.temperature = 4000, 0.01
    sampled = model.loss_terms(model.encode(regions), batch)["reconstruction"]
    model.estimator = "exact"
    exact = model.loss_terms(model.encode(regions), batch)["reconstruction"]
    assert sampled.item() == pytest.approx(exact.item(), rel=0.01)


def test_the_gap_to_the_true_posterior_closes_the_bound():
    model, batch = network("exact"), sentences()
    found = model.posterior_diagnostics(model.encode(random_regions()), batch)
    bound = found["reconstruction"] + found["kl"]
    torch.testing.assert_close(bound - found["marginal_nll"], found["posterior_gap"])
    assert found["posterior_gap"][0] > 0


def test_swapped_reconstruction_reads_the_previous_images_regions():
    model, regions, batch = network("exact"), random_regions(), sentences()
    swapped = Regions(*(part.roll(1, 0) for part in regions))._replace(overview=regions.overview)
    torch.testing.assert_close(
        model.posterior_diagnostics(model.encode(regions), batch)["swapped_reconstruction"],
        model.posterior_diagnostics(model.encode(swapped), batch)["reconstruction"],
    )


def test_the_encoder_follows_its_definition():
    encoder, regions = network("soft").encoder, random_regions()

    def normalised(x):
        return (x - x.mean()) / (x.var(correction=0) + 1e-5).sqrt()

    g = encoder.appearance[0](regions.features[0, 2].double()).relu()
    where = encoder.location[0](
        regions.boxes[0, 2].double() / torch.tensor([60, 50, 60, 50])
    ).relu()
    s = (encoder.classes.weight.relu() @ g + encoder.classes.bias).softmax(0)
    x = encoder.encoding(torch.cat([normalised(g), normalised(where), normalised(s)])).relu()
    torch.testing.assert_close(encoder(regions)[1][0, 2], x)


@every_network
def test_a_step_never_reads_a_value_back(name):
    """Meta tensors have no values, so anything that would wait for a GPU raises."""
    meta = torch.device("meta")
    model, regions = NETWORKS[name]().to(meta), random_regions().to(meta)
    losses = ObjectTerms(INFO, {"cluster": cluster, "perceptual": perceptual}).to(meta)
    images = model.encode(regions)
    terms = means(model.loss_terms(images, sentences().to(meta)))
    terms |= losses(images.objects, regions.labels, regions.mask, model.embedding)
    sum(terms.values()).backward()
    assert model.embedding.weight.grad.is_meta


class Shapes(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.seen = set()

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        result = function(*args, **(kwargs or {}))
        if isinstance(result, torch.Tensor):
            self.seen.add(result.shape)
        return result


@pytest.mark.parametrize("name", ["gumbel", "exact", "marginal"])
def test_no_tensor_spans_words_regions_and_vocabulary(name):
    model, batch = NETWORKS[name](), Sentences.of([[[2] * 30]])
    with Shapes() as shapes:
        sum(model.loss_terms(model.encode(random_regions((101,))), batch).values()).backward()
    assert any(shape.numel() % (31 * 101) == 0 for shape in shapes.seen)
    assert not [
        shape for shape in shapes.seen if shape.numel() and shape.numel() % (31 * 101 * 7) == 0
    ]


@every_network
def test_bfloat16_stays_close_to_float32(name):
    model, regions, batch = NETWORKS[name](), random_regions(), sentences()
    noise = gumbel_draws(batch, regions).float()
    expected = sum(fast_terms(model, regions, batch, noise).values())
    with torch.autocast("cpu", torch.bfloat16):
        ours = sum(fast_terms(model, regions, batch, noise).values())
        images = model.encode(regions)
        log_p, _ = model.step(images, model.initial_state(images, 2), batch.previous[..., 0])
    ours.backward()
    assert ours.dtype == log_p.dtype == torch.float32
    assert ours.item() == pytest.approx(expected.item(), rel=0.02)
    assert all(parameter.grad.isfinite().all() for parameter in model.parameters())


@pytest.mark.skipif(not shutil.which("g++"), reason="torch.compile needs a C++ compiler")
@pytest.mark.exhaustive
@pytest.mark.parametrize("name", ["exact", "updown"])
@functorch_config.patch(donated_buffer=False)  # the comparison goes backward twice
def test_compiled_kernels_equal_literal(name):
    model, regions, batch = network(name), random_regions((4, 2, 3)), sentences()
    with tuned(compile=True), training_step():
        ours = sum(fast_terms(model, regions, batch, None).values())
        assert Kernel.compiling and compilations()
    expected = sum(literal_terms(model, regions, batch, None).values())
    assert_same_with_gradients(ours, expected, list(model.parameters()))


def test_the_wide_networks_own_lstm_loop_equals_literal(monkeypatch):
    monkeypatch.setattr(gvd_cvae, "OWN_LOOP_WIDTH", 1)
    model, regions, batch = network("exact"), random_regions(), sentences()
    literal = gvd_cvae_terms(model, regions, batch)
    for term, value in model.loss_terms(model.encode(regions), batch).items():
        assert_same_with_gradients(value, literal[term], list(model.parameters()))
