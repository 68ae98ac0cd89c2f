"""Extraction in whole batches on a device, against one picture at a time on the CPU."""

import numpy as np
import pytest
import torch
import transformers
from PIL import Image

from groundtell.extraction import OwlVitExtractor, towers
from groundtell.extraction.image_encoder import IMAGE_ENCODER
from tests import stand_ins

CUDA = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA GPU")


def stand_in_extractor(precision="float32"):
    """Writes its models into the current folder."""
    stand_ins.write_pretrained(transformers)
    settings = {"resolution": 160, "regions": 20, "nms_iou": 0.0, "precision": precision}
    return OwlVitExtractor(["dog", "hat"], image_encoder=IMAGE_ENCODER, **settings).to("cpu")


def pictures():
    noise = np.random.default_rng(0).integers(0, 255, (3, 6, 6, 3), np.uint8)
    return [Image.fromarray(values).resize((50 + 9 * n, 40)) for n, values in enumerate(noise)]


def assert_same_regions(images, expected):
    for image, plain in zip(images, expected, strict=True):
        for name in ("features", "overview", "labels", "scores", "logit_terms", "size"):
            np.testing.assert_allclose(getattr(image, name), getattr(plain, name), atol=2e-3)
        np.testing.assert_allclose(image.boxes, plain.boxes, atol=1)


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=CUDA)])
def test_a_batch_gives_what_its_pictures_give_alone(device, monkeypatch):
    extractor = stand_in_extractor()
    expected = extractor(pictures())
    assert len({len(image.features) for image in expected}) > 1
    monkeypatch.setattr(towers, "passes", lambda count, _: [slice(count)])
    assert_same_regions(extractor.to(device)(pictures()), expected)


@CUDA
def test_a_gpu_extracts_in_bfloat16_by_default():
    extractor = stand_in_extractor("auto")
    on_cpu = extractor.patches(pictures()), [image.overview for image in extractor(pictures())]
    extractor.to("cuda")
    on_gpu = extractor.patches(pictures()), [image.overview for image in extractor(pictures())]
    torch.testing.assert_close(on_gpu, on_cpu, atol=0.05, rtol=0.05)
    dtypes = {weight.dtype for weight in extractor._network.parameters()}
    assert (torch.bfloat16 in dtypes) == torch.cuda.is_bf16_supported(including_emulation=False)
