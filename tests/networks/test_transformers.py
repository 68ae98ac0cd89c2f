"""What the Transformers have beyond the tests that all networks share."""

import shutil

import pytest
import torch

import groundtell
from groundtell.bench.decoding import literal_search
from groundtell.data.batch import Sentences
from groundtell.decoding.search import beam_search
from groundtell.networks.language_model import decoder_shape, start_from_language_model
from groundtell.networks.literal import transformer as literal_transformer
from groundtell.networks.transformer import Transformer
from groundtell.objectives.schedules import WarmUp
from tests.support import INFO, QUICK, network, random_regions, read


@pytest.mark.parametrize("name", ["transformer", "transformer_gpt2"])
@pytest.mark.parametrize("beams", [1, 3])
def test_cached_decoding_equals_uncached(name, beams):
    model, regions = network(name), random_regions()
    cached = beam_search(model, model.encode(regions), beams, 7)
    uncached = literal_search(model, regions, beams, 7)
    assert cached.words == uncached.words
    torch.testing.assert_close(cached.log_p, uncached.log_p)


def test_the_alignments_are_the_attention_that_the_layers_use():
    model, regions, batch = network("transformer"), random_regions(), Sentences.of([[[2, 3]]] * 3)
    found = model.read(model.encode(regions), batch).alignments
    memory = literal_transformer.encoded(model, regions)
    _, layers = literal_transformer.decoded(model, memory, regions.mask, batch.previous[:, 0])
    torch.testing.assert_close(found["attention"][:, 0].exp(), layers[-1].mean(1))
    torch.testing.assert_close(found["all_layers"][:, 0].exp(), torch.stack(layers).mean((0, 2)))


def test_the_exact_posterior_is_bayes_rule_over_the_regions():
    model, batch = network("latent_marginal"), Sentences.of([[[2, 3]]])
    images = model.encode(random_regions((4,)))
    found = model.read(images, batch).alignments
    a = model.state_classifier(model.decode(images, batch)[0][0, 1])
    joint = found["prior"][0, 0, 1].exp() * (a + images.classifier.logits[0]).softmax(-1)[:, 3]
    torch.testing.assert_close(found["exact_posterior"][0, 0, 1].exp(), joint / joint.sum())


def test_the_warm_up_is_the_published_schedule():
    adam = torch.optim.Adam([torch.zeros(1, requires_grad=True)], lr=(512 * 5) ** -0.5)
    schedule = WarmUp(adam, 5)
    for t in range(1, 12):
        assert adam.param_groups[0]["lr"] == pytest.approx(512**-0.5 * min(t**-0.5, t * 5**-1.5))
        adam.step()
        schedule.step()


@pytest.fixture
def gpt2(tmp_path):
    """A tiny one, whose tokens are letters."""
    transformers = pytest.importorskip("transformers")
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


def test_a_run_from_a_language_model_opens_without_it(cli, gpt2):
    run = (*QUICK, "model=latent_transformer", "evaluate_on=[test]")
    cli(*run, f"model.language_model={gpt2[2]}", "out=run")
    shutil.rmtree(gpt2[2])
    cli("task=export", "checkpoint=run", "out=shared")
    assert groundtell.load("shared").network.embedding.embedding_dim == 8
    cli("task=caption", "checkpoint=shared", "draw=false", "out=written")
    for entry in read("written/captions.json"):
        assert [word["word"] for word in entry["words"]] == entry["caption"].split()
    assert "cannot be loaded" in cli.refuses(*run, f"model.language_model={gpt2[2]}/no", "out=no")


@pytest.mark.parametrize("model", ["transformer", "latent_transformer", "sub_gc"])
def test_an_export_writes_the_runs_captions(model, cli):
    cli(*QUICK, f"model={model}", "evaluate_on=[test]", "out=run")
    cli("task=export", "checkpoint=run", "out=shared")
    cli("task=caption", "checkpoint=shared", "draw=false", "out=written")
    ours, theirs = (read(path) for path in ("written/captions.json", "run/captions_test.json"))
    assert [entry["caption"] for entry in ours] == [entry["caption"] for entry in theirs]
