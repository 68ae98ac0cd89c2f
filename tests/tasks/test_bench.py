import resource
import shutil

import psutil
import torch
from torch.utils.flop_counter import FlopCounterMode

from groundtell.acceleration import memory
from groundtell.acceleration.linear import FLOP_FORMULAS, linear
from tests.support import read


def test_the_benchmark_reports_each_measure_beside_its_baseline(cli):
    small = [
        f"bench.{family}.workload.{key}"
        for family in ("gvd_cvae", "updown", "transformer", "evaluation")
        for key in ("images=2", "regions=4", "feature_size=8", "vocabulary=30")
    ]
    small += ["bench.scored_images=30", "bench.prepared_images=30", "bench.epoch_seconds=0"]
    small += ["bench.small_images=30", "bench.evaluated_images=2"]
    cli("task=bench", "size=tiny", "bench.repeats=1", "bench.trace=true", *small, "out=bench")
    found = read("bench/bench.json")
    for ratio, slow, fast in (
        ("updown", "updown/literal", "updown/fast"),
        ("gvd_cvae", "gvd_cvae/literal", "gvd_cvae/exact"),
        ("gvd_cvae/gumbel_epoch", "gvd_cvae/literal", "gvd_cvae/gumbel_epoch"),
        ("updown_beam", "updown/beam_literal", "updown/beam"),
        ("gvd_cvae_validation", "gvd_cvae/validation_literal", "gvd_cvae/validation"),
        ("transformer", "transformer/literal", "transformer/fast"),
        ("transformer_beam", "transformer/beam_literal", "transformer/beam"),
        ("prepare", "prepare/copy", "prepare/task"),
    ):
        rates = [found[f"captions_per_second/{name}"] for name in (slow, fast)]
        assert abs(found[f"speedup/{ratio}"] * rates[0] / rates[1] - 1) < 1e-9
    assert found["matmul_percent/gvd_cvae/exact"] > 0
    assert found["cpu_seconds/prepare/small"] > 0
    small, large = (found[f"process_mb/evaluation/{size}"] for size in ("small", "large"))
    assert small > 0 and found["growth_mb/evaluation"] == large - small
    assert found["images/evaluation/large"] == 20
    assert "peak_mb/updown/fast_epoch" in found
    assert any(
        "mm" in e.get("name", "") for e in read("bench/trace_updown_fast.json")["traceEvents"]
    )
    assert not shutil.which("java") or found["largest_difference/scoring"] < 1e-9


def test_free_memory_heeds_a_control_group_and_a_process_limit(tmp_path, monkeypatch):
    used = psutil.Process().memory_info()
    before = resource.getrlimit(resource.RLIMIT_DATA)
    resource.setrlimit(resource.RLIMIT_DATA, (used.data + 10**8, before[1]))
    try:
        assert 0 < memory.free_memory() < 1.2e8
    finally:
        resource.setrlimit(resource.RLIMIT_DATA, before)
    (tmp_path / "job/step").mkdir(parents=True)
    (tmp_path / "job/memory.max").write_text(f"{used.rss + 10**7}\n")
    (tmp_path / "job/step/memory.max").write_text("max\n")
    (tmp_path / "own").write_text("0::/job/step\n")
    monkeypatch.setattr(memory, "_CGROUPS", tmp_path)
    monkeypatch.setattr(memory, "_OWN_GROUPS", tmp_path / "own")
    assert 0 < memory.free_memory() < 2e7


def test_captioning_is_timed_as_a_whole_command(cli, quick_run, corpus):
    part = ("task=bench", "bench.parts=[pictures]", f"bench.checkpoint={quick_run}", "out=bench")
    assert "bench.images=" in cli.refuses(*part)
    cli(*part, f"bench.images={corpus}")
    assert read("bench/bench.json")["cpu_seconds/pictures"] > 0


def test_a_product_is_counted_whichever_library_takes_it():
    inputs, weight = torch.ones(64, 512), torch.ones(1024, 512, requires_grad=True)
    with FlopCounterMode(display=False, custom_mapping=FLOP_FORMULAS) as counter:
        linear(inputs, weight).sum().backward()
    assert counter.get_total_flops() == 2 * (2 * 64 * 512 * 1024)
