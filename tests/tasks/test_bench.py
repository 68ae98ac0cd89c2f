"""task=bench at tiny sizes."""

from pathlib import Path

import pytest
import torch
from torch.utils.flop_counter import FlopCounterMode

from groundtell.acceleration.linear import FLOP_FORMULAS, linear
from tests.support import read

TINY = ["task=bench", "size=tiny", "bench.repeats=1", "bench.epoch_seconds=0", "out=bench"]
TINY += [
    f"bench.{family}.workload.{key}"
    for family in ("gvd_cvae", "updown", "transformer")
    for key in ("images=2", "regions=4", "feature_size=8", "vocabulary=30", "max_words=5")
]


def measured(cli, part, *arguments):
    cli(*TINY, f"bench.parts=[{part}]", *arguments)
    return read("bench/bench.json")


def assert_ratio(found, name, slow, fast):
    slow, fast = (found[f"captions_per_second/{rate}"] for rate in (slow, fast))
    assert found[f"speedup/{name}"] == pytest.approx(fast / slow)


@pytest.mark.parametrize(
    ("family", "step"),
    [
        ("updown", "fast"),
        pytest.param("gvd_cvae", "exact", marks=pytest.mark.exhaustive),
        pytest.param("transformer", "fast", marks=pytest.mark.exhaustive),
    ],
)
def test_each_measure_of_a_model_stands_beside_its_literal_one(family, step, cli):
    found, fast = measured(cli, family), f"{family}/{step}"
    assert_ratio(found, family, f"{family}/literal", fast)
    assert_ratio(found, f"{fast}_epoch", f"{family}/literal", f"{fast}_epoch")
    for name in ("greedy", "beam", "validation"):
        assert_ratio(found, f"{family}_{name}", f"{family}/{name}_literal", f"{family}/{name}")
    assert found[f"matmul_percent/{fast}"] > 0
    assert f"peak_mb/{fast}_epoch" in found
    assert f"{fast}_epoch" in Path("bench/bench.txt").read_text("utf-8")


@pytest.mark.exhaustive
def test_traces_last_until_a_benchmark_without_them(cli):
    measured(cli, "updown", "bench.measures=[step]", "bench.trace=true")
    events = read("bench/trace_updown_fast.json")["traceEvents"]
    assert any("mm" in event.get("name", "") for event in events)
    measured(cli, "updown", "bench.measures=[decoding]")
    assert {path.name for path in Path("bench").glob("[!.]*")} == {"bench.json", "bench.txt"}


@pytest.mark.exhaustive
def test_replayed_steps_are_timed_to_the_end(cli):
    found = measured(cli, "updown", "cuda_graphs=true")
    assert_ratio(found, "updown/fast_epoch", "updown/literal", "updown/fast_epoch")


def test_a_product_is_counted_whichever_library_takes_it():
    inputs, weight = torch.ones(64, 512), torch.ones(1024, 512, requires_grad=True)
    with FlopCounterMode(display=False, custom_mapping=FLOP_FORMULAS) as counter:
        linear(inputs, weight).sum().backward()
    assert counter.get_total_flops() == 2 * (2 * 64 * 512 * 1024)
