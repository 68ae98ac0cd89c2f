"""Every model on a device other than the CPU. test_devices.py runs this file in a process of its
own; alone, it runs by `pytest -n0 tests/on_second_device.py`."""

import numpy as np
import pytest
import torch
from PIL import Image
from pytorch_lightning import Trainer

import groundtell
from groundtell.acceleration import GpuTuning, Kernel
from groundtell.acceleration.devices import training_step
from groundtell.datamodules.corpus import Corpus
from groundtell.datamodules.corpus_module import CorpusModule
from groundtell.datamodules.demo.module import write_demo_corpus
from groundtell.extraction import RoiExtractor
from groundtell.extraction.extractor import Boxes
from groundtell.objectives.additive import RegionLogits
from groundtell.storage.checkpoint import load_trained
from tests import second_device
from tests.conftest import call_main
from tests.extraction import test_devices as extraction
from tests.helpers import SABOTAGE
from tests.modules import MODULES, trained
from tests.second_device import DEVICE, TRAINER, StepWaits
from tests.support import NO_JAVA, TINY_CHECK, on, read

REWARDED = "pos_scan first_stage.epochs=1 self_critical.epochs=1"
REWARDED_PLUS = "gvd_cvae_plus self_critical.epochs=1"
OPTIONS = "gvd_cvae model.samples=2 model.inference=sentence scheduled_sampling.most=0.5 "
OPTIONS += "scheduled_sampling.every=1 label_smoothing=0.1 trainer.max_epochs=2 "
OPTIONS += "data.resident=false data.workers=0"


@pytest.fixture(scope="module")
def few(tmp_path_factory):
    write_demo_corpus(
        path := tmp_path_factory.mktemp("few") / "few.h5", {"train": 8, "val": 2, "test": 2}
    )
    return path


def watch_steps():
    StepWaits.found, StepWaits.steps = [], 0
    second_device.float64_products.clear()


def assert_steps_neither_waited_nor_used_float64():
    assert StepWaits.steps >= 2
    assert StepWaits.found == []
    assert [place for place in second_device.float64_products if "objectives" in place] == []


@pytest.mark.parametrize("name", MODULES)
def test_each_network_trains_without_waiting_and_predicts_as_on_the_cpu(name, few):
    data = CorpusModule(few, batch_images=2, max_words=5)
    there = {"accelerator": "second", "strategy": "second", "inference_mode": False}
    watch_steps()
    module, trainer = trained(name, data, callbacks=[StepWaits()], **there)
    assert_steps_neither_waited_nor_used_float64()
    (found,) = trainer.predict(module, datamodule=data)
    (expected,) = Trainer(accelerator="cpu", barebones=True).predict(module, datamodule=data)
    assert [image.words for image in found] == [image.words for image in expected]
    ours, theirs = (
        [[w.probability for w in i.sentence.words] for i in b] for b in (found, expected)
    )
    assert sum(ours, []) == pytest.approx(sum(theirs, []), abs=1e-4)


@pytest.mark.parametrize(
    "model",
    [
        "gvd_cvae",
        *(
            pytest.param(model, marks=pytest.mark.exhaustive)
            for model in (REWARDED, REWARDED_PLUS, OPTIONS)
        ),
    ],
)
def test_a_run_trains_resumes_evaluates_and_captions(model, cli, few, monkeypatch):
    run = [*on(few), *TRAINER, "data.batch_images=2", "data.max_words=5", "evaluate_on=[test]"]
    run += [
        "trainer.log_every_n_steps=99",
        "callbacks.waits._target_=tests.second_device.StepWaits",
    ]
    run += [*f"model={model}".split(), SABOTAGE, "out=run"]
    watch_steps()
    with monkeypatch.context() as patch:
        patch.setenv("SABOTAGE", "SIGTERM:1")
        patch.setenv("SABOTAGE_ONLY", "run")
        assert call_main(*run) == 143
    assert "Resuming" in cli(*run)
    assert_steps_neither_waited_nor_used_float64()

    corpus = Corpus(few)
    here, there = (
        [model.caption(corpus.regions(image)).text for image in corpus.images("test")]
        for model in (groundtell.load("run", device=name) for name in ("cpu", str(DEVICE)))
    )
    assert here == there == captions("run/captions_test.json")


def captions(path):
    return [entry["caption"] for entry in read(path)]


@pytest.mark.exhaustive
def test_the_commands_evaluate_and_caption_a_run_of_the_cpu(cli, quick_run):
    scoring = (*NO_JAVA, "callbacks.structure.maps=false", "callbacks.gallery.images=1")
    cli("task=evaluate", f"checkpoint={quick_run}", *scoring, *TRAINER, "out=scored")
    cli("task=caption", f"checkpoint={quick_run}", "draw=false", f"device={DEVICE}", "out=written")
    expected = captions(quick_run / "captions_test.json")
    assert captions("scored/captions_test.json") == captions("written/captions.json") == expected


def test_the_device_notes_a_wait_and_refuses_a_tensor_from_the_cpu():
    values = torch.arange(3.0, device=DEVICE)
    for wait in (
        lambda: float(values.sum()),
        lambda: values[values > 0],
        lambda: torch.ones(2).to(DEVICE),
    ):
        second_device.waits.clear()
        wait()
        assert second_device.waits
    with pytest.raises(RuntimeError, match="on the CPU and on"):
        values + torch.ones(3)


def test_sums_that_float32_cannot_hold_stop_a_step_unless_float64_is_chosen(monkeypatch):
    a, b = torch.tensor([[[0.0, -200]]]), torch.tensor([[[-200.0, 0]]])

    def log_p():
        words = torch.zeros(1, 1, dtype=torch.long, device=DEVICE)
        return float(RegionLogits(b.to(DEVICE)).log_likelihood(a.to(DEVICE), words))

    assert log_p() == pytest.approx(np.log(0.5), abs=1e-4)  # evaluation may look at the spread
    with training_step():
        assert np.isnan(log_p())
        monkeypatch.setattr(GpuTuning, "float64_sums", True)
        assert log_p() == pytest.approx(np.log(0.5), abs=1e-4)


@pytest.mark.exhaustive
def test_replayed_steps_and_compiled_stages_stay_on_the_device(cli, few, monkeypatch):
    compiled_for = set()

    def recording(function, **_):
        return lambda *inputs: compiled_for.add(inputs[0].device.type) or function(*inputs)

    monkeypatch.setattr(torch, "compile", recording)
    run = (*on(few), *TRAINER, "model=cyclical", "first_stage.epochs=1", "evaluate_on=[]")
    assert "Replayed 1 steps" in cli(*run, "compile=true", "cuda_graphs=true", "data.max_words=5")
    assert (compiled_for, Kernel.compiling) == ({"second"}, False)


@pytest.mark.exhaustive
def test_load_takes_the_extractor_to_its_device(tmp_path, quick_run):
    import transformers

    config = transformers.ResNetConfig(embedding_size=4, hidden_sizes=[8], depths=[1])
    transformers.ResNetModel(config).save_pretrained(tmp_path)
    extractor, trained = RoiExtractor(str(tmp_path), 32, None), load_trained(quick_run)
    given = (
        [Image.effect_noise((40, 30), 50).convert("RGB")],
        [Boxes(np.float32([[1, 1, 20, 20]]), np.zeros(1), np.ones(1))],
    )
    expected = extractor(*given)[0].features
    trained.info.extractor = extractor.recipe()
    assert groundtell.Model(trained, device=str(DEVICE)).extractor.device == DEVICE
    groundtell.Model(trained, extractor, str(DEVICE))
    assert next(extractor._backbone.parameters()).device == DEVICE
    np.testing.assert_allclose(extractor(*given)[0].features, expected, atol=1e-5)


@pytest.mark.exhaustive
def test_the_check_passes_a_sound_device_and_fails_a_faulty_one(cli, monkeypatch):
    check = (
        *TINY_CHECK,
        f"check.device={DEVICE}",
        "check.models=[soft_attention]",
        "check.parts=[]",
    )
    assert cli(*check).count("Safe here: gpu_tuning=false") == 1
    sound = second_device.compute

    def faulty(operation, args, kwargs):
        result = sound(operation, args, kwargs)
        if operation is torch.ops.aten.tanh_backward.default:
            result.values_.mul_(1.2)
        return result

    monkeypatch.setattr(second_device, "compute", faulty)
    assert "soft_attention: a gradient differs" in cli.refuses(*check)
    assert read("runs/check/check.json")["safe_settings"] is None


def test_extraction_queues_all_of_its_work_before_it_reads_a_result(cli):
    extractor, pictures = extraction.stand_in_extractor(), extraction.pictures()
    expected = extractor(pictures)
    extraction.assert_same_regions(extractor.to(DEVICE)(pictures), expected)
    second_device.waits.clear()
    extractor(pictures)
    assert len(second_device.waits) == 7  # a copy for each part of the whole batch's results
