"""Batches that are padded to the shapes of recorded steps."""

import pytest
import torch

from groundtell.acceleration.buckets import Buckets, Shape, padded
from groundtell.data.batch import Batch
from tests.support import (
    NETWORKS,
    RIVALS,
    assert_same_with_gradients,
    means,
    network,
    random_regions,
    sentences,
)


@pytest.mark.parametrize(
    "name",
    sorted({*NETWORKS, *RIVALS, "plus"} - {"gumbel", "evidence_gumbel", "evidence_all_words"}),
)
def test_a_bucket_changes_no_loss_and_a_step_reads_nothing_back(name):
    model, batch = network(name), Batch(["a", "b", "c"], random_regions((5, 1, 3)), sentences(), 5)
    wider = padded(batch, Buckets(max_words=9).choose(Shape.of(batch)))
    assert Shape.of(wider) == (3, 2, 8, 8, 16, 48)
    plain, bucketed = (
        sum(means(model.loss_terms(model.encode(b.regions), b.sentences)).values())
        for b in (batch, wider)
    )
    assert_same_with_gradients(bucketed, plain, list(model.parameters()))
    meta = torch.device("meta")
    terms = model.to(meta).loss_terms(
        model.encode(wider.regions.to(meta)), wider.sentences.to(meta)
    )
    assert sum(means(terms).values()).is_meta


def test_closed_buckets_add_no_shape():
    buckets, small, large = Buckets(20), Shape(4, 5, 36, 9, 30, 100), Shape(4, 5, 36, 21, 90, 300)
    first, buckets.open = buckets.choose(large), False
    assert buckets.choose(small) == first
    assert buckets.choose(large._replace(slots=100)) is None
    assert buckets.shapes == [first]
