"""task=bench at tiny sizes. tests/test_docs.py runs its part `pictures`."""

import time
from pathlib import Path

import pytest
import torch
from torch.utils.flop_counter import FlopCounterMode

from groundtell.acceleration.linear import FLOP_FORMULAS, linear
from groundtell.tasks.bench import final
from tests.reports.conftest import BROWSER
from tests.support import BRIEF, ROOT, needs_java, read

TINY = ["task=bench", "size=tiny", "bench.repeats=1", "bench.epoch_seconds=0", "out=bench"]
TINY += [f"bench.{kind}_images=30" for kind in ("scored", "prepared", "small")]
TINY += [
    f"bench.{family}.workload.{key}"
    for family in ("gvd_cvae", "updown", "transformer", "evaluation")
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
    assert_ratio(measured(cli, "prepare"), "prepare", "prepare/copy", "prepare/task")
    assert {path.name for path in Path("bench").glob("[!.]*")} == {"bench.json", "bench.txt"}


@pytest.mark.exhaustive
def test_another_checkout_is_timed_on_the_same_files(cli):
    found = measured(cli, "prepare", f"baseline={ROOT}")
    seconds = found["cpu_seconds/prepare/small_baseline"] / found["cpu_seconds/prepare/small"]
    assert found["speedup/prepare_small"] == pytest.approx(seconds)
    assert found["same_corpus/prepare_small"] == 1


@pytest.mark.exhaustive
def test_evaluations_memory_is_measured_at_two_sizes(cli):
    found = measured(cli, "evaluation", "bench.evaluated_images=2")
    small, large = (found[f"process_mb/evaluation/{size}"] for size in ("small", "large"))
    assert small > 0 and found["growth_mb/evaluation"] == large - small
    assert found["images/evaluation/large"] == 20


@pytest.mark.exhaustive
@pytest.mark.skipif(not BROWSER, reason="no Chromium")
def test_a_reports_memory_and_its_explorers_clicks_are_measured(cli):
    found = measured(cli, "report", "bench.reported_images=20", "bench.explored_images=20")
    assert found["process_mb/report"] > found["page_mb/report"] > 0
    assert found["click_ms/explorer/slowest"] >= found["click_ms/explorer/median"] > 0


@needs_java
@pytest.mark.exhaustive
def test_the_timed_scorers_agree(cli):
    assert measured(cli, "scoring")["largest_difference/scoring"] < 1e-9


@pytest.mark.exhaustive
def test_final_scoring_is_timed_from_the_last_checkpoint(cli, corpus, monkeypatch):
    monkeypatch.setattr(final, "_RUN", [*BRIEF, "size=tiny", "logger=csv"])
    start = time.perf_counter()
    found = measured(cli, "final", f"bench.corpus={corpus}")
    assert 0 < found["seconds/final_scoring"] < time.perf_counter() - start


@pytest.mark.parametrize(
    ("arguments", "named"),
    [
        ("bench.parts=[scoring,pictures] bench.checkpoint=.", "bench.images="),
        ("bench.parts=[scoring,pictures] bench.checkpoint=. bench.images=no", "bench.images"),
        ("bench.parts=[scoring,prepare] baseline=.", "baseline"),
    ],
)
def test_a_missing_input_is_refused_before_any_timing(arguments, named, cli):
    code, output = cli._run([*TINY, *arguments.split()])
    assert (code, named in output, "Timing" in output) == (2, True, False)
    assert not Path("bench").exists()


def test_a_product_is_counted_whichever_library_takes_it():
    inputs, weight = torch.ones(64, 512), torch.ones(1024, 512, requires_grad=True)
    with FlopCounterMode(display=False, custom_mapping=FLOP_FORMULAS) as counter:
        linear(inputs, weight).sum().backward()
    assert counter.get_total_flops() == 2 * (2 * 64 * 512 * 1024)
