"""From a corpus to batches."""

import pytest
import torch
from torch.overrides import TorchFunctionMode

from groundtell.datamodules.batches import Batches, ResidentRegions, TrainingSampler
from tests.formats import CAPTIONS, COUNTS, prepared
from tests.support import write


def test_a_batch_holds_each_image_once_with_some_of_its_captions():
    corpus = prepared(splits=write("s.json", {"train": list(CAPTIONS)}))
    options = {"batch_images": 3, "captions_per_image": 1, "max_words": 2, "seed": 0}
    batches = list(TrainingSampler(corpus, **options, epoch=lambda: 0))
    assert sorted(image for indices in batches for image in indices.images) == [0, 1, 2, 3]
    streamed, resident = (
        Batches(corpus, held)[batches[0]]
        for held in (None, ResidentRegions(corpus, torch.device("cpu")))
    )
    assert streamed.sentences.words.shape == (3, 1, 3)
    assert streamed.regions.mask.sum(1).tolist() == [COUNTS[int(image)] for image in streamed.ids]
    assert all((a == b).all() for a, b in zip(streamed.regions, resident.regions, strict=True))


@pytest.mark.parametrize(("device", "non_blocking"), [("mps", False), ("cuda", True)])
def test_only_cuda_copies_indices_without_waiting(device, non_blocking):
    copies = []

    class RecordedCopies(TorchFunctionMode):
        def __torch_function__(self, function, types, arguments=(), keywords=None):
            if function is torch.Tensor.to:
                copies.append(keywords.get("non_blocking", False))
                return arguments[0]
            return function(*arguments, **keywords or {})

    regions = ResidentRegions(prepared(), torch.device("cpu"))
    regions.device = torch.device(device)
    with RecordedCopies():
        regions([0, 2])
    assert copies == [non_blocking]
