"""Several processes within a run."""

import json
import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from groundtell.datamodules.corpus_module import CorpusModule
from tests.modules import MODULES, trained
from tests.support import NO_JAVA, ROOT, assert_same_weights, logged, on, read, weights

WATCHED, STAGED = "gvd_supervised", "pos_scan first_stage.epochs=1"
SAMPLED = ["gvd_cvae model.samples=2 beta_target_kl=0.5", "gvd_cvae self_critical.epochs=1"]
# One pair of processes trains everything, which saves importing torch for each.
_DRIVER = """
import json, os, sys, torch
from groundtell.datamodules.corpus_module import CorpusModule
from groundtell.tasks.cli import main
from tests.modules import MODULES, trained
corpus, root, runs = sys.argv[1:]
groups, new_group = [], torch.distributed.new_group
torch.distributed.new_group = lambda **given: groups.append([*given]) or new_group(**given)
for arguments in json.loads(runs):
    os.environ["WORLD_SIZE"], sys.argv = "2", ["groundtell", *arguments]
    main()
with open(f"{root}/groups.{os.environ['NODE_RANK']}.json", "w") as file:
    json.dump(groups, file)
for name in MODULES:
    module, trainer = trained(name, CorpusModule(corpus, max_words=8), num_nodes=2, strategy="ddp")
    torch.save(module.state_dict(), f"{root}/{name}.{trainer.global_rank}.pt")
"""


def command(corpus, model):
    own = ["model.dropout=0", "data.max_words=8", "evaluate_on=[]"]
    if model == WATCHED:
        own.append("trainer.max_epochs=2")
    return [*on(corpus), *f"model={model}".split(), *own]


@pytest.fixture(scope="module")
def two_nodes(corpus, tmp_path_factory):
    """Each command's folder, and as `modules` that of the modules' weights. The two processes are
    started as Lightning's documentation starts two nodes: with NODE_RANK, and no RANK."""
    root = tmp_path_factory.mktemp("nodes")
    folders = {model: root / str(index) for index, model in enumerate([WATCHED, STAGED, *SAMPLED])}
    runs = [
        [*command(corpus, model), "trainer.num_nodes=2", "trainer.strategy=ddp", f"out={folder}"]
        for model, folder in folders.items()
    ]
    runs[0] += ["callbacks.watch._target_=tests.helpers.Exchanges"]
    runs[2] += ["callbacks.watch._target_=tests.helpers.SentBuffers"]
    with socket.create_server(("127.0.0.1", 0)) as free:
        place = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free.getsockname()[1])}
    shared = {**os.environ, **place, "OMP_NUM_THREADS": "1"}
    nodes = [
        subprocess.Popen(
            [sys.executable, "-c", _DRIVER, corpus, root, json.dumps(runs)],
            cwd=ROOT,
            env={**shared, "NODE_RANK": str(node)},
            stdout=subprocess.DEVNULL,
        )
        for node in range(2)
    ]
    try:
        assert [node.wait(600) for node in nodes] == [0, 0]
    finally:
        for node in nodes:
            node.kill()
    return folders | {"modules": root}


def assert_nearly_the_same(first, second):
    one, two = (torch.cat([w.flatten() for w in state.values()]) for state in (first, second))
    # Adam turns the rounding of a gradient that should be zero into a whole step of 3e-3.
    assert ((one - two).abs() > 1e-4).float().mean() < 0.005


@pytest.mark.parametrize("name", MODULES)
def test_two_processes_train_each_network_to_the_weights_of_one(name, two_nodes, corpus):
    """33 images: the last batch leaves one process without any."""
    alone, _ = trained(name, CorpusModule(corpus, max_words=8))
    for rank in range(2):
        together = torch.load(two_nodes["modules"] / f"{name}.{rank}.pt", weights_only=True)
        assert_nearly_the_same(alone.state_dict(), together)


@pytest.mark.parametrize("model", [WATCHED, STAGED])
def test_a_run_of_two_processes_trains_and_validates_as_one_does(model, two_nodes, cli, corpus):
    cli(*command(corpus, model), "out=one")
    assert_nearly_the_same(weights("one/last.ckpt"), weights(two_nodes[model] / "last.ckpt"))
    ours = logged(two_nodes[model], "val/perplexity")
    assert ours == pytest.approx(logged("one", "val/perplexity"), rel=1e-3)


@pytest.mark.parametrize("model", SAMPLED)
def test_two_processes_train_the_models_that_draw_samples(model, two_nodes):
    assert read(two_nodes[model] / "metrics.json")["train/updates_at_stop"] == 3
    assert logged(two_nodes[model], "val/perplexity")[-1] < 30


def test_a_step_has_no_barrier_and_a_slow_scorer_meets_no_timeout(two_nodes):
    found = read(two_nodes[WATCHED] / "exchanges.json")
    assert found == {"barriers": 0, "scored_first": [True, True]}


def test_processes_make_one_group_of_their_own_backend_and_send_no_evidence(two_nodes):
    assert read(two_nodes["modules"] / "groups.0.json") == [["timeout"]]
    sent, evidence = read(two_nodes[SAMPLED[0]] / "sent.json")
    assert sent < evidence / 10


@pytest.mark.exhaustive
def test_a_multirun_of_two_process_jobs_stops_and_scores_as_one_process_does(
    cli, corpus, monkeypatch
):
    run = (*command(corpus, "gvd_cvae"), "model.estimator=exact", "trainer.max_epochs=9")
    run += ("patience=1", "monitor=val/perplexity", "monitor_mode=max", "evaluate_on=[val]")
    run += (extras := "extra_scores=[refined,structure]",)
    cli(*run, "out=one")
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    cli(*run, "-m", "seed=1", "trainer.devices=2", "out=two, é")
    (two,) = (path.parent for path in Path("two, é").glob("*/metrics.json"))
    assert_same_weights("one", two, rtol=0, atol=2e-4)
    assert read(two / "metrics.json")["train/updates_at_stop"] == 6

    alone = ("task=evaluate", *NO_JAVA, "split=val", "data.eval_batch_images=4", "out=alone")
    cli(*alone, extras, f"checkpoint={two}")
    together = {k: v for k, v in read(two / "metrics.json").items() if k.startswith("val/")}
    assert read("alone/metrics.json") == pytest.approx(together, abs=1e-9)
    assert read("alone/captions_val.json") == read(two / "captions_val.json")
    assert Path("alone/figures/tsne.png").stat().st_size
