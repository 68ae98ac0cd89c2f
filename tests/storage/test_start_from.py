"""`start_from` takes weights only to a corpus with the same kind of features."""

from dataclasses import replace
from pathlib import Path

import pytest
import torch

from groundtell.errors import InputError
from groundtell.networks.sub_gc import SubGc
from groundtell.networks.updown import UpDown
from groundtell.storage.checkpoint import KEY, header
from groundtell.storage.transfer import start_from
from tests.support import INFO, on

SIZES = {"hidden_size": 8, "embedding_size": 5, "attention_size": 4}
OLD = replace(INFO, extractor={"kind": "roi", "backbone": "a"})


def started(kind, new, **settings):
    """The source's and the new network's embeddings."""
    source, network = (kind(info, **SIZES, **settings) for info in (OLD, new))
    weights = {f"network.{name}": values for name, values in source.state_dict().items()}
    stored = {KEY: header(source, SIZES | settings, OLD, {}), "state_dict": weights}
    start_from(stored, network, SIZES | settings, new, "old.ckpt")
    return source.embedding.weight, network.embedding.weight


@pytest.mark.parametrize(("kind", "labels"), [(UpDown, INFO.label_names), (SubGc, ["okapi"])])
@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"extractor": {"kind": "owlvit"}}, "another kind"),
        ({"extractor": {"kind": "roi", "backbone": "b"}}, "another backbone"),
        ({"overview_size": 9}, "wide"),
        ({"has_boxes": False}, "region boxes"),
    ],
)
def test_other_features_are_refused(kind, labels, change, reason):
    with pytest.raises(InputError, match=f"old.ckpt: .*other features.*{reason}"):
        started(kind, replace(OLD, label_names=labels, **change))


@pytest.mark.parametrize(
    ("kind", "change", "settings"),
    [
        (SubGc, {"label_names": ["okapi", "dog"]}, {}),
        (UpDown, {"extractor": OLD.extractor | {"regions": 9, "queries": ["okapi"]}}, {}),
        (UpDown, {"extractor": {}}, {}),  # a file does not say what made its features
        (UpDown, {"extractor": {"kind": "owlvit"}, "feature_size": 9}, {"one_hot": True}),
    ],
)
def test_other_labels_and_features_that_are_not_read_are_no_obstacle(kind, change, settings):
    assert torch.equal(*started(kind, replace(OLD, **change), **settings))


def test_the_command_refuses_another_extractors_model_before_it_trains(cli, corpus, quick_run):
    stored = torch.load(quick_run / "best.ckpt", weights_only=True)
    stored[KEY]["corpus"]["extractor"] = {"kind": "owlvit"}
    torch.save(stored, "other.ckpt")
    run = (*on(corpus), "start_from=other.ckpt", "evaluate_on=[]", "out=run")
    assert "its extractor has another kind" in cli.refuses(*run)
    assert not list(Path().glob("run/*.ckpt"))
