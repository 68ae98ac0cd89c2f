"""A captioner must generate from the distribution that it is trained on."""

import pytest
import torch
import torch.nn.functional as F
from pytorch_lightning import Trainer

from groundtell.data.batch import Batch
from groundtell.datamodules.corpus_module import CorpusModule
from groundtell.errors import InputError
from groundtell.lightning_modules.captioner import CaptionerModule
from groundtell.networks.agreement import require_agreement
from groundtell.networks.butd import Butd
from tests.support import INFO, NETWORKS, RIVALS, network, on, random_regions, sentences

SIZES = {"hidden_size": 8, "embedding_size": 5, "attention_size": 4}


class Forgetful(Butd):
    def step(self, images, state, previous):
        return super().step(images, self.initial_state(images, previous.shape[1]), previous)


class NotANumber(Butd):
    def step(self, images, state, previous):
        log_p, state = super().step(images, state, previous)
        return log_p * torch.nan, state


class Sampling(Butd):
    def embed(self, words):
        return F.dropout(super().embed(words))  # in evaluation too


def batch():
    return Batch(["a", "b", "c"], random_regions(), sentences(), 5)


@pytest.mark.parametrize("name", [*NETWORKS, *RIVALS, "plus", "sub_gc"])
def test_steps_give_the_likelihood_of_teacher_forcing(name):
    model, given = network(name).eval(), sentences()
    images = model.encode(random_regions())
    state, steps = model.initial_state(images, 2), []
    for previous, words in zip(given.previous.unbind(2), given.words.unbind(2), strict=True):
        log_p, state = model.step(images, state, previous)
        torch.testing.assert_close(log_p.exp().sum(-1), torch.ones(3, 2).double())
        steps.append(log_p.gather(2, words[..., None]))
    expected = model.read(images, given).log_likelihood
    torch.testing.assert_close(torch.cat(steps, 2)[given.mask], expected[given.mask])


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_dropout_sampling_and_rounding_are_no_disagreement(dtype):
    refused = []
    for kind in (Butd, Sampling, Forgetful, NotANumber):
        try:
            with torch.autocast("cpu", torch.bfloat16):
                require_agreement(kind(INFO, dropout=0.5, **SIZES).to(dtype), batch())
        except InputError:
            refused.append(kind)
    assert refused == [Forgetful, NotANumber]


def test_a_run_of_a_captioner_that_disagrees_is_refused(cli, corpus, tmp_path):
    run = (*on(corpus), "model=butd", f"model._target_={__name__}.Forgetful", "out=run")
    assert "Forgetful.read and .step" in cli.refuses(*run)
    assert not list(tmp_path.rglob("*.ckpt"))


def test_an_own_trainer_refuses_it_too(corpus):
    data = CorpusModule(corpus)
    trainer = Trainer(accelerator="cpu", max_steps=1, barebones=True)
    with pytest.raises(InputError, match="Forgetful.read and .step"):
        trainer.fit(CaptionerModule(data.info, network_class=Forgetful, **SIZES), data)
    assert trainer.global_step == 0
