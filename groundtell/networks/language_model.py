"""Starts a Transformer's decoder from a pretrained GPT-2.

The decoder keeps the corpus's vocabulary. A word's embedding starts as the mean of its tokens', so
a word of several tokens has one position, one probability and one box.
"""

from typing import Any

import torch
from torch import nn

from groundtell.data.info import CorpusInfo
from groundtell.errors import InputError
from groundtell.networks.transformer import TransformerBody
from groundtell.storage.pretrained import load_config, load_network, load_tokenizer
from groundtell.text.vocabulary import END, UNK

_NEED = "model.language_model"
# What our layers take for granted.
_GPT2 = {
    "model_type": "gpt2",
    "activation_function": "gelu_new",
    "layer_norm_epsilon": 1e-5,
    "scale_attn_weights": True,
    "scale_attn_by_inverse_layer_idx": False,
}
SHAPE = ("hidden_size", "heads", "feed_forward_size", "decoder_layers", "style")


def decoder_shape(name: str) -> dict[str, Any]:
    """The `SHAPE` settings of a `TransformerBody` that can take this model's weights."""
    config = load_config(name, _NEED)
    if odd := [key for key, value in _GPT2.items() if getattr(config, key, None) != value]:
        raise InputError(f"{name}: its {odd[0]} is not GPT-2's. Give {_NEED}= a GPT-2.")
    inner = config.n_inner or 4 * config.n_embd
    values = config.n_embd, config.n_head, inner, config.n_layer, "gpt2"
    return dict(zip(SHAPE, values, strict=True))


@torch.no_grad()
def start_from_language_model(network: TransformerBody[Any], name: str, info: CorpusInfo) -> None:
    """The cross-attention's output starts at zero, so the decoder is at first that model."""
    source, tokenizer = load_network(name, "GPT2Model", _NEED), load_tokenizer(name, _NEED)
    spelled = tokenizer([f" {word}" for word in info.words], add_special_tokens=False).input_ids
    if not all(spelled) or len({tuple(tokens) for tokens in spelled}) == 1:
        raise InputError(
            f"{name}: its tokeniser does not spell the corpus's words. Save the model's tokeniser "
            "into the same folder."
        )
    vectors = torch.stack([source.wte.weight[tokens].mean(0) for tokens in spelled])
    vectors[UNK], vectors[END] = vectors.mean(0), source.wte.weight[tokenizer.eos_token_id]
    network.embedding.weight.copy_(vectors)
    network.state_classifier.weight.copy_(vectors)
    nn.init.zeros_(network.state_classifier.bias)
    assert network.positions is not None
    known = min(len(source.wpe.weight), len(network.positions.weight))
    network.positions.weight[:known] = source.wpe.weight[:known]
    network.decoder_norm.load_state_dict(source.ln_f.state_dict())
    for layer, block in zip(network.layers, source.h, strict=True):
        layer.self_norm.load_state_dict(block.ln_1.state_dict())
        layer.feed_norm.load_state_dict(block.ln_2.state_dict())
        ours = layer.self_in, layer.self_out, layer.feed_in, layer.feed_out
        theirs = block.attn.c_attn, block.attn.c_proj, block.mlp.c_fc, block.mlp.c_proj
        for linear, given in zip(ours, theirs, strict=True):
            linear.load_state_dict({"weight": given.weight.T, "bias": given.bias})
        nn.init.zeros_(layer.cross_out.weight)
        nn.init.zeros_(layer.cross_out.bias)
