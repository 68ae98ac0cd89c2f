"""The hand-written CPU paths against torch's own operations."""

import sys

import pytest
import torch
import torch.nn.functional as F

from groundtell.acceleration import linear
from groundtell.acceleration.cpus import flush_subnormals
from groundtell.acceleration.dropout import QuickDropout
from groundtell.acceleration.fixed import fixed_weights
from groundtell.bench.decoding import literal_search
from groundtell.decoding import search
from groundtell.networks.layers.packed_lstm import Packing, packed_lstm
from groundtell.networks.literal.recurrent import gvd_cvae_terms, updown_terms
from tests.support import assert_same_with_gradients, network, random_regions, sentences


@pytest.fixture(params=["oneDNN alone has AVX-512", "both have it"])
def through_onednn(monkeypatch, request):
    if not torch.backends.mkldnn.is_available():
        pytest.skip("this torch has no oneDNN")
    monkeypatch.setattr(linear, "LEAST_PRODUCT", 1)
    both = request.param == "both have it"
    monkeypatch.setattr(linear, "has_avx512", lambda: True)
    monkeypatch.setattr(linear, "mkl_has_avx512", lambda: both)
    monkeypatch.setattr(linear, "_CACHED", 0 if both else 2**17)
    with torch.profiler.profile() as profile:
        yield
    assert any("_linear_pointwise" in event.name for event in profile.events())


@pytest.mark.parametrize("bias", [True, False])
def test_linear_equals_torchs(bias, through_onednn):
    x, w, b = (torch.randn(shape, requires_grad=True) for shape in ((3, 11, 9), (5, 18), (5,)))
    sliced, whole = (x.transpose(0, 1), w[:, 9:], b if bias else None), (x.repeat(1, 1, 2), w)
    ours, expected = (
        f(*sliced).sin().sum() + f(*whole).sin().sum() for f in (linear.linear, F.linear)
    )
    assert_same_with_gradients(ours, expected, [x, w, b], rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("name", ["evidence", "evidence_gumbel", "marginal"])
def test_a_step_through_onednn_equals_literal(name, through_onednn):
    model, regions, batch = network(name).float(), random_regions(), sentences()
    noise = torch.randn(*batch.words.shape, 3, 4)
    ours = sum(model.loss_terms(model.encode(regions), batch, noise).values())
    expected = sum(gvd_cvae_terms(model, regions, batch, noise).values())
    assert_same_with_gradients(ours, expected, list(model.parameters()), rtol=1e-3, atol=1e-3)


def test_an_updown_step_through_onednn_equals_literal(through_onednn):
    model, regions, batch = network("updown").float(), random_regions(), sentences()
    ours = model.loss_terms(model.encode(regions), batch)["cross_entropy"]
    expected = updown_terms(model, regions, batch)["cross_entropy"]
    assert_same_with_gradients(ours, expected, list(model.parameters()), rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize("name", ["updown", "evidence"])
@pytest.mark.parametrize("beams", [1, 3, 9])
def test_search_on_prepared_weights_equals_literal(name, beams, through_onednn):
    model, kept = network(name).float().eval(), {}
    for regions in (random_regions(), random_regions((2, 4))):
        with torch.no_grad(), fixed_weights(kept):
            ours = search.beam_search(model, model.encode(regions), beams, 6)
        expected = literal_search(model, regions, beams, 6)
        assert ours.words == expected.words
        torch.testing.assert_close(ours.log_p, expected.log_p, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize(("avx512", "enabled"), [(False, True), (True, False)])
def test_torch_takes_a_product_without_avx512_or_if_told_to(avx512, enabled, monkeypatch):
    monkeypatch.setattr(linear, "has_avx512", lambda: avx512)
    with torch.backends.mkldnn.flags(enabled, allow_tf32=None), torch.profiler.profile() as profile:
        linear.linear(torch.ones(64, 512), torch.ones(1024, 512))
    assert {"aten::mm", "mkldnn::_linear_pointwise"} & {e.name for e in profile.events()} == {
        "aten::mm"
    }


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere it holds for one thread")
def test_subnormals_are_flushed_in_threads_that_ran_before():
    threads, small = torch.get_num_threads(), torch.full((2**18,), 1e-30)
    torch.set_flush_denormal(False)
    torch.set_num_threads(2)
    try:
        assert (small * 1e-10).view(torch.int32).any()
        flush_subnormals.__wrapped__()
        assert not (small * 1e-10).view(torch.int32).any()
        assert torch.get_num_threads() == 2
    finally:
        torch.set_num_threads(threads)


@pytest.mark.parametrize("size", [1280, 1301])
def test_ranking_by_blocks_equals_torchs(size):
    values = torch.randn(3, 2, size)
    values[0, 0, -1], values[1, 1, 130:135] = 9, torch.arange(5.0, 10)
    torch.testing.assert_close(search.likeliest(values, 5), tuple(values.topk(5)))


@pytest.mark.parametrize("lengths", [[[2, 0], [5, 3], [5, 1]], [[1]]])
def test_the_packed_lstm_equals_torchs(lengths):
    mask = torch.arange(6) < torch.tensor(lengths)[..., None]
    lstm, x = torch.nn.LSTM(3, 4, batch_first=True).double(), torch.randn(*mask.shape, 3).double()
    rows, counts = Packing.of(mask)
    gates = F.linear(x.flatten(0, 2)[rows], lstm.weight_ih_l0, lstm.bias_ih_l0 + lstm.bias_hh_l0)
    expected = lstm(x.flatten(0, 1))[0].flatten(0, 1)[rows]
    weights = torch.randn_like(expected)
    ours = packed_lstm(gates, lstm.weight_hh_l0, counts)
    assert sorted(rows.tolist()) == mask.flatten().nonzero()[:, 0].tolist()
    assert_same_with_gradients(
        (ours * weights).sum(), (expected * weights).sum(), [*lstm.parameters()]
    )


def test_quick_dropout_drops_its_share_independently_and_keeps_the_mean():
    x = torch.ones(100_001, 4, requires_grad=True)
    kept = QuickDropout(0.3)(x)
    assert kept.unique().tolist() == pytest.approx([0, 1 / 0.7], rel=1e-4)
    assert (kept == 0).double().mean(0).tolist() == pytest.approx([0.3] * 4, abs=0.005)
    assert (torch.corrcoef(kept.T) - torch.eye(4)).abs().max() < 0.015
    torch.testing.assert_close(torch.autograd.grad(kept.sum(), x)[0], kept)
    assert QuickDropout(0.3).eval()(x) is x
