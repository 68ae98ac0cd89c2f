"""Runs that start from a detector or a language model, whose files are needed only then."""

import shutil

import numpy as np
import pytest
import torch
from pytorch_lightning import Trainer
from torch.utils.data import DataLoader

import groundtell
from groundtell.data.batch import Sentences
from groundtell.datamodules.corpus_module import CorpusModule
from groundtell.lightning_modules.gvd_cvae import GvdCvaeModule
from groundtell.lightning_modules.transformer import LatentTransformerModule, TransformerModule
from groundtell.networks.language_model import decoder_shape, start_from_language_model
from groundtell.networks.transformer import Transformer
from tests.support import (
    INFO,
    logged,
    on,
    random_regions,
    weights,
)


@pytest.fixture
def gpt2(tmp_path):
    """A tiny one, whose tokens are letters."""
    import transformers

    tokens = ["<|endoftext|>", "Ġ", *"abcdefghijklmnopqrstuvwxyz<>"]
    shape = {"n_embd": 8, "n_head": 2, "n_layer": 2, "initializer_range": 0.5}
    config = transformers.GPT2Config(vocab_size=len(tokens), eos_token_id=0, **shape)
    (model := transformers.GPT2Model(config).eval()).save_pretrained(tmp_path / "gpt2")
    vocabulary = {token: place for place, token in enumerate(tokens)}
    transformers.GPT2Tokenizer(vocab=vocabulary, merges=[]).save_pretrained(tmp_path / "gpt2")
    return model, vocabulary, tmp_path / "gpt2"


def test_the_decoder_starts_as_the_language_model(gpt2):
    source, vocabulary, folder = gpt2
    model = Transformer(INFO, encoder_layers=1, **decoder_shape(str(folder))).eval()
    start_from_language_model(model, str(folder), INFO)
    spelled = [["<|endoftext|>"], "Ġa", "Ġdog"]
    vectors = [source.wte.weight[[vocabulary[t] for t in word]].mean(0) for word in spelled]
    expected = source(inputs_embeds=torch.stack(vectors)[None]).last_hidden_state
    states, _ = model.decode(model.encode(random_regions((4,))), Sentences.of([[[2, 3]]]))
    torch.testing.assert_close(states[:, :3], expected, atol=1e-5, rtol=1e-5)


def fit(module, data, epochs, **options):
    trainer = Trainer(
        accelerator="cpu",
        max_epochs=epochs,
        limit_val_batches=0,
        logger=False,
        enable_checkpointing=False,
        enable_progress_bar=False,
        enable_model_summary=False,
    )
    trainer.fit(module, data, **options)
    return trainer


@pytest.fixture
def detector(tmp_path):
    shapes = {"fc7_w": (64, 75), "fc7_b": (64,), "cls_score_w": (15, 64), "cls_score_b": (15,)}
    arrays = {name: torch.randn(shape) for name, shape in shapes.items()}
    np.savez(tmp_path / "detector.npz", **arrays)
    return arrays, tmp_path / "detector.npz"


def test_a_run_from_a_detector_opens_and_goes_on_without_it(cli, corpus, detector):
    arrays, path = detector
    run = (*on(corpus), f"model.detector_weights={path}", "evaluate_on=[]")
    assert "fc7_w of shape (8, 75)" in cli.refuses(*run, "model.appearance_size=8", "out=no")
    cli(*run, "out=run")
    trained = weights("run/last.ckpt")
    # Three steps of Adam at a tenth of 3e-3.
    for ours, theirs in (("appearance.0.weight", "fc7_w"), ("classes.weight", "cls_score_w")):
        assert 0 < (trained[f"network.encoder.{ours}"] - arrays[theirs]).abs().max() < 1e-3
    path.unlink()
    opened = GvdCvaeModule.load_from_checkpoint("run/last.ckpt")
    torch.testing.assert_close(opened.state_dict(), trained, rtol=0, atol=0)
    cli(*run, "trainer.max_epochs=2", "out=run")
    assert len(logged("run", "train/loss")) == 6


@pytest.mark.parametrize("as_batches", [False, True])
def test_an_own_trainer_reads_the_detector_for_a_new_run_alone(as_batches, corpus, detector):
    (arrays, path), data = detector, CorpusModule(corpus)
    sizes = {"hidden_size": 8, "embedding_size": 8, "attention_size": 8, "appearance_size": 64}
    given = (
        DataLoader([data.sample_batch()], batch_size=None, collate_fn=lambda batch: batch)
        if as_batches
        else data
    )
    first = GvdCvaeModule(data.info, detector_weights=str(path), **sizes)
    fit(first, given, 1).save_checkpoint(saved := path.with_name("first.ckpt"))
    path.unlink()
    second = GvdCvaeModule(data.info, detector_weights=str(path), **sizes)
    assert fit(second, given, 2, ckpt_path=saved).current_epoch == 2
    assert 0 < (second.network.encoder.appearance[0].weight - arrays["fc7_w"]).abs().max() < 1e-3


def test_a_run_from_a_language_model_opens_and_goes_on_without_it(cli, corpus, gpt2):
    start = (*on(corpus), "model=latent_transformer", "evaluate_on=[]", "data.max_words=5")
    run = (*start, f"model.language_model={gpt2[2]}", "out=run")
    cli(*run, "self_critical.epochs=1")
    shutil.rmtree(gpt2[2])
    cli(*run, "self_critical.epochs=2")
    assert len(logged("run", "train/reward")) == 6
    opened = LatentTransformerModule.load_from_checkpoint("run/best.ckpt")
    assert opened.network.embedding.embedding_dim == 8
    cli("task=export", "checkpoint=run", "out=shared")
    assert groundtell.load("shared").network.embedding.embedding_dim == 8
    assert "cannot be loaded" in cli.refuses(*start, f"model.language_model={gpt2[2]}", "out=no")


def test_an_own_trainer_gives_the_network_the_language_models_shape(corpus, gpt2):
    (source, _, folder), data = gpt2, CorpusModule(corpus)
    sizes = {"hidden_size": 4, "heads": 1, "feed_forward_size": 4, "encoder_layers": 1}
    module = TransformerModule(data.info, language_model=str(folder), **sizes)
    fit(module, data, 1)
    assert 0 < (module.network.positions.weight - source.wpe.weight).abs().max() < 2e-3


def test_a_language_model_without_its_tokeniser_is_refused(cli, corpus, gpt2):
    for path in gpt2[2].iterdir():
        if path.name not in ("config.json", "model.safetensors"):
            path.unlink()
    run = (*on(corpus), "model=transformer", f"model.language_model={gpt2[2]}", "out=run")
    assert "tokeniser" in cli.refuses(*run)
