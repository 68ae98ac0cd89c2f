"""What a module's checkpoint holds, and what a module that is loaded from one may do."""

import pytest
import torch
from pytorch_lightning import Trainer

from groundtell.datamodules.corpus_module import CorpusModule
from groundtell.datamodules.demo.module import write_demo_corpus
from groundtell.errors import InputError
from groundtell.lightning_modules.captioner import CaptionerModule
from groundtell.networks.updown import UpDown

SIZES = {"hidden_size": 8, "embedding_size": 8, "attention_size": 8, "object_size": 8}


def trainer():
    return Trainer(accelerator="cpu", max_steps=1, limit_val_batches=0, barebones=True)


def fitted(module, data, path):
    (own := trainer()).fit(module, data)
    own.save_checkpoint(path)
    return torch.load(path, weights_only=True)


def marks(data):
    return set(data.corpus.image_hashes("train")[1].view("int64").tolist())


@pytest.mark.parametrize("as_loader", [False, True])
def test_a_checkpoint_knows_the_images_of_every_fit_behind_it(as_loader, corpus, tmp_path):
    write_demo_corpus(tmp_path / "other.h5", {"train": 3}, seed=5)
    first, second = CorpusModule(corpus), CorpusModule(tmp_path / "other.h5")
    second.read_as(first.info)
    module = CaptionerModule(first.info, network_class=UpDown, **SIZES)
    stored = fitted(module, first.train_dataloader() if as_loader else first, tmp_path / "1.ckpt")
    assert set(stored["groundtell"]["trained_on"].tolist()) == marks(first)
    module = CaptionerModule.load_from_checkpoint(tmp_path / "1.ckpt")
    stored = fitted(module, second, tmp_path / "2.ckpt")
    assert set(stored["groundtell"]["trained_on"].tolist()) == marks(first) | marks(second)
    assert marks(second) - marks(first)


@pytest.mark.parametrize(
    "part",
    [
        {"losses": {"terms": {"own": {"_target_": "elsewhere.Part"}}}},
        {"optimizer": {"_target_": "elsewhere.Part"}},
        {"scheduler": {"_target_": "elsewhere.Part"}},
    ],
)
def test_without_a_part_of_its_training_a_module_predicts_but_does_not_train(
    part, corpus, tmp_path
):
    data, path = CorpusModule(corpus), tmp_path / "model.ckpt"
    stored = fitted(CaptionerModule(data.info, network_class=UpDown, **SIZES), data, path)
    stored["groundtell"]["config"] |= part
    torch.save(stored, path)
    module = CaptionerModule.load_from_checkpoint(path)
    assert len(trainer().predict(module, datamodule=data)[0]) == 7
    with pytest.raises(InputError, match="elsewhere.Part, which is not imported"):
        trainer().fit(module, data)
    otherwise = CaptionerModule.load_from_checkpoint(path, config={})
    assert fitted(otherwise, data, path)["global_step"] == 1


def test_weights_are_not_loaded_under_code_that_reads_them_otherwise(corpus, tmp_path, monkeypatch):
    data, path = CorpusModule(corpus), tmp_path / "model.ckpt"
    stored = fitted(CaptionerModule(data.info, network_class=UpDown, **SIZES), data, path)
    stored["groundtell"]["network_code"] = {"groundtell.networks.updown": "as it was"}
    torch.save(stored, path)
    unchanged = CaptionerModule.load_from_checkpoint(path).state_dict()
    torch.testing.assert_close(unchanged, stored["state_dict"])
    monkeypatch.setattr(UpDown, "embed", lambda self, words: -self.embedding(words))
    with pytest.raises(InputError, match="model.ckpt"):
        CaptionerModule.load_from_checkpoint(path)
