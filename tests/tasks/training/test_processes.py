"""Several processes within a run."""

import json
import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from groundtell.tasks.multirun.jobs import claimed_gpus
from tests.support import NO_JAVA, ROOT, assert_same_weights, logged, on, read, weights

# One for each network class.
MODELS = [
    "gvd_cvae model.estimator=exact",
    "gvd_cvae_plus",
    "updown_cluster_perceptual",
    "gvd_supervised",
    "butd",
    "cyclical first_stage.epochs=1",
    "dpa first_stage.epochs=1",
    "pos_scan first_stage.epochs=1",
    "transformer model.region_dropout=0",
    "latent_transformer model.region_dropout=0",
    "sub_gc model.sub_graphs=1",
]
SAMPLED = ["gvd_cvae model.samples=2 beta_target_kl=0.5", "gvd_cvae self_critical.epochs=1"]
WATCHED = "gvd_supervised"
# One pair of processes runs every command, which saves importing torch for each.
_DRIVER = """
import json, os, sys
from groundtell.tasks.cli import main
for arguments in json.loads(sys.argv[1]):
    os.environ["WORLD_SIZE"], sys.argv = "2", ["groundtell", *arguments]
    main()
"""


def command(corpus, model):
    own = ["model.dropout=0", "data.max_words=8", "evaluate_on=[]"]
    if model == WATCHED:
        own.append("trainer.max_epochs=2")
    return [*on(corpus), *f"model={model}".split(), *own]


@pytest.fixture(scope="module")
def two_nodes(corpus, tmp_path_factory):
    """Each model's folder, trained by two processes that are started as two nodes would be."""
    root = tmp_path_factory.mktemp("nodes")
    folders = {model: root / str(index) for index, model in enumerate(MODELS + SAMPLED)}
    runs = [
        [*command(corpus, model), "trainer.num_nodes=2", "trainer.strategy=ddp", f"out={folder}"]
        for model, folder in folders.items()
    ]
    runs[MODELS.index(WATCHED)] += ["callbacks.watch._target_=tests.helpers.Exchanges"]
    with socket.create_server(("127.0.0.1", 0)) as free:
        place = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free.getsockname()[1])}
    shared = {**os.environ, **place, "LOCAL_RANK": "0", "OMP_NUM_THREADS": "1"}
    nodes = [
        subprocess.Popen(
            [sys.executable, "-c", _DRIVER, json.dumps(runs)],
            cwd=ROOT,
            env={**shared, "NODE_RANK": str(node), "RANK": str(node)},
            stdout=subprocess.DEVNULL,
        )
        for node in range(2)
    ]
    try:
        assert [node.wait(600) for node in nodes] == [0, 0]
    finally:
        for node in nodes:
            node.kill()
    return folders


@pytest.mark.parametrize("model", MODELS)
def test_two_processes_train_to_the_weights_of_one(model, two_nodes, cli, corpus):
    """33 images: the last batch leaves one process without any."""
    cli(*command(corpus, model), "out=one")
    one, two = (
        torch.cat([w.flatten() for w in weights(f"{folder}/last.ckpt").values()])
        for folder in ("one", two_nodes[model])
    )
    # Adam turns the rounding of a gradient that should be zero into a whole step of 3e-3.
    assert ((one - two).abs() > 1e-4).float().mean() < 0.005
    ours = logged(two_nodes[model], "val/perplexity")
    assert ours == pytest.approx(logged("one", "val/perplexity"), rel=1e-3)


@pytest.mark.parametrize("model", SAMPLED)
def test_two_processes_train_the_models_that_draw_samples(model, two_nodes):
    assert read(two_nodes[model] / "metrics.json")["train/updates_at_stop"] == 3
    assert logged(two_nodes[model], "val/perplexity")[-1] < 30


def test_a_step_has_no_barrier_and_a_slow_scorer_meets_no_timeout(two_nodes):
    found = read(two_nodes[WATCHED] / "exchanges.json")
    assert found == {"barriers": 0, "scored_first": [True, True]}


@pytest.mark.exhaustive
def test_a_multirun_of_two_process_jobs_stops_and_scores_as_one_process_does(
    cli, corpus, monkeypatch
):
    run = (*command(corpus, "gvd_cvae"), "model.estimator=exact", "trainer.max_epochs=9")
    run += ("patience=1", "monitor=val/perplexity", "monitor_mode=max", "evaluate_on=[val]")
    cli(*run, "out=one")
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    cli(*run, "-m", "seed=1", "trainer.devices=2", "out=two, é")
    (two,) = (path.parent for path in Path("two, é").glob("*/metrics.json"))
    assert_same_weights("one", two, rtol=0, atol=2e-4)
    assert read(two / "metrics.json")["train/updates_at_stop"] == 6

    alone = ("task=evaluate", *NO_JAVA, "split=val", "data.eval_batch_images=4", "out=alone")
    cli(*alone, f"checkpoint={two}")
    together = {k: v for k, v in read(two / "metrics.json").items() if k.startswith("val/")}
    assert read("alone/metrics.json") == pytest.approx(together, abs=1e-9)
    assert read("alone/captions_val.json") == read(two / "captions_val.json")
    assert Path("alone/figures/tsne.png").stat().st_size


def test_jobs_side_by_side_claim_different_gpus(tmp_path):
    with claimed_gpus(tmp_path, 2, 4) as first:
        with claimed_gpus(tmp_path, 2, 4) as second, claimed_gpus(tmp_path, 2, 4) as third:
            assert [first, second, third] == [[0, 1], [2, 3], [0, 1]]
        with claimed_gpus(tmp_path, 2, 4) as freed:
            assert freed == [2, 3]
