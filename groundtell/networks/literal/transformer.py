"""The Transformers straight from their equations, on a fast network's own weights.

As in the usual code, every caption encodes its own copy of its image, and nothing is cached.
"""

import math
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from groundtell.data.batch import Regions, Sentences
from groundtell.networks.evidence import LOGIT_UNIT, WordEvidence
from groundtell.networks.latent_transformer import LatentTransformer
from groundtell.networks.layers.global_feature import GlobalPresence
from groundtell.networks.layers.rare_words import PresenceTerm
from groundtell.networks.layers.transformer import EncoderLayer
from groundtell.networks.literal.recurrent import attend, evidence_for_pointing, per_caption
from groundtell.networks.transformer import Transformer, TransformerBody, box_features
from groundtell.text.vocabulary import END


def _through(layer: nn.Linear, x: Tensor) -> Tensor:
    return F.linear(x, layer.weight, layer.bias)


def _dropped(dropout: Any, x: Tensor) -> Tensor:
    return F.dropout(x, dropout.p, dropout.training)


def _attention(
    layer: EncoderLayer, q: Tensor, k: Tensor, v: Tensor, allowed: Tensor
) -> tuple[Tensor, Tensor]:
    q, k, v = (part.unflatten(-1, (layer.heads, -1)).transpose(1, 2) for part in (q, k, v))
    weights = (q @ k.mT / math.sqrt(q.shape[-1])).masked_fill(~allowed, -1e9).softmax(-1)
    return (_dropped(layer.dropout, weights) @ v).transpose(1, 2).flatten(2), weights


def _self_attention(layer: EncoderLayer, x: Tensor, allowed: Tensor) -> Tensor:
    q, k, v = _through(layer.self_in, layer.self_norm(x)).chunk(3, -1)
    seen, _ = _attention(layer, q, k, v, allowed)
    return x + _dropped(layer.dropout, _through(layer.self_out, seen))


def _feed_forward(layer: EncoderLayer, x: Tensor) -> Tensor:
    inner = layer.activation(_through(layer.feed_in, layer.feed_norm(x)))
    return x + _dropped(layer.dropout, _through(layer.feed_out, _dropped(layer.dropout, inner)))


def encoded(network: TransformerBody[Any], regions: Regions) -> Tensor:  # [N, M, D]
    x = _through(network.projection, network.region_inputs(regions))
    if network.location is not None:
        x = x + _through(network.location, box_features(regions).to(x))
    x = _dropped(network.region_dropout, x.relu())
    for layer in network.encoder:
        assert isinstance(layer, EncoderLayer)
        x = _feed_forward(layer, _self_attention(layer, x, regions.mask[:, None, None]))
    normalised: Tensor = network.encoder_norm(x)
    return normalised


def decoded(
    network: TransformerBody[Any], memory: Tensor, mask: Tensor, previous: Tensor
) -> tuple[Tensor, list[Tensor]]:
    """The state after each of the words [N, T], and each layer's attention [N, H, T, M]."""
    x, places = network.embedding(previous), torch.arange(previous.shape[1], device=mask.device)
    if network.positions is None:
        i = torch.arange(width := x.shape[-1], device=mask.device, dtype=x.dtype)
        angles = places[:, None] * 10_000 ** (-(i - i % 2) / width)
        x = x * math.sqrt(width) + torch.where(i % 2 == 0, angles.sin(), angles.cos())
    else:
        x = x + network.positions(places)
    x, attentions = _dropped(network.dropout, x), []
    for layer in network.layers:
        x = _self_attention(layer, x, places[:, None] >= places)
        k, v = _through(layer.cross_in, memory).chunk(2, -1)
        q = _through(layer.cross_query, layer.cross_norm(x))
        seen, weights = _attention(layer, q, k, v, mask[:, None, None])
        x = _feed_forward(layer, x + _dropped(layer.dropout, _through(layer.cross_out, seen)))
        attentions.append(weights)
    return network.decoder_norm(x), attentions


def next_word(network: Transformer, memory: Tensor, mask: Tensor, previous: Tensor) -> Tensor:
    """Its log-probabilities [N, V], from the whole prefix [N, t]."""
    states, _ = decoded(network, memory, mask, previous)
    return _through(network.state_classifier, states[:, -1]).log_softmax(-1)


def transformer_terms(
    network: Transformer, regions: Regions, sentences: Sentences
) -> dict[str, Tensor]:
    """`Transformer.loss_terms`, as a mean."""
    regions, words, real = per_caption(regions, sentences)
    previous = F.pad(words[:, :-1], (1, 0), value=END)
    memory = _with_tokens(network, regions, encoded(network, regions), regions.mask)
    states, _ = decoded(network, *memory, previous)
    logits = _through(network.state_classifier, states).flatten(0, 1)
    losses = F.cross_entropy(logits, words.flatten(), reduction="none")
    return {"cross_entropy": (losses * real.flatten()).sum() / real.sum()}


def _with_tokens(
    network: TransformerBody[Any], regions: Regions, seen: Tensor, mask: Tensor
) -> tuple[Tensor, Tensor]:
    """What the decoder attends to, without the tokens' dropout."""
    if (part := network.global_tokens) is None:
        return seen, mask
    g = (regions.overview.to(seen) - part.standardised.mean) / part.standardised.spread
    for token in _through(part.projection, g).chunk(part.count, -1):
        seen = torch.cat([seen, part.norm(token)[:, None]], 1)
        mask = torch.cat([mask, torch.ones_like(mask[:, :1])], 1)
    return seen, mask


def _piecewise(term: PresenceTerm, y: int, z: Tensor) -> Tensor:
    first, second, third = term.weights[0] + term.rareness[y] * term.weights[1]
    gain: Tensor = first * z + second * (z - 1).clamp_min(0) + third * (z - 2.5).clamp_min(0)
    return gain


def _global_term(part: GlobalPresence, regions: Regions) -> Tensor:
    g = (regions.overview.to(part.mean) - part.mean) / part.spread
    return torch.stack([_piecewise(part.term, y, g @ t) for y, t in enumerate(part.vectors)], 1)


def _presence_term(term: PresenceTerm, part: WordEvidence, regions: Regions, e: Tensor) -> Tensor:
    if part.usual_peaks is None:
        return torch.zeros_like(e[:, 0])
    columns = []
    for y, (mean, deviation) in enumerate(part.usual_peaks):
        logits = evidence_for_pointing(part, regions, e, torch.full((len(e),), y)) / LOGIT_UNIT
        z = (logits.where(regions.mask, -torch.inf).amax(1) - mean) / deviation
        columns.append(_piecewise(term, y, z) if part.known[y] else torch.zeros_like(z))
    return torch.stack(columns, 1)


def latent_transformer_terms(
    network: LatentTransformer, regions: Regions, sentences: Sentences
) -> dict[str, Tensor]:
    """`LatentTransformer.loss_terms` without dropout, with a softmax for each word and region."""
    regions, words, real = per_caption(regions, sentences)
    seen = x = encoded(network, regions)
    shown = mask = regions.mask
    if network.layers_see == "overview":
        seen, shown = (mask / mask.sum(1, keepdim=True).to(x))[:, None] @ x, mask[:, :1]
    seen, shown = _with_tokens(network, regions, seen, shown)
    states, _ = decoded(network, seen, shown, F.pad(words[:, :-1], (1, 0), value=END))
    assert network.evidence is not None
    e = (regions.features.to(x) - network.evidence.mean) @ network.evidence.vectors.T
    b = _through(network.region_classifier, x) + network.decoder_evidence * e
    if network.presence is not None:
        b = b + _presence_term(network.presence, network.evidence, regions, e)[:, None]
    if network.global_presence is not None:
        b = b + _global_term(network.global_presence, regions)[:, None]
    rows, totals = torch.arange(len(words)), dict[str, Tensor]()
    for s, y, counts in zip(states.unbind(1), words.unbind(1), real.unbind(1), strict=True):
        a, named = _through(network.state_classifier, s)[:, None], network.can_ground(y)
        log_p = attend(network.prior, s, network.prior.key(x), mask)
        each = -(a + b).log_softmax(-1)[rows, :, y]
        at_mean = -(a + log_p.exp()[:, None] @ b).log_softmax(-1)[rows, 0, y]
        latent = named | (network.latent_words == "all")
        terms = {"cross_entropy": at_mean}
        if network.has_inference:
            h = torch.cat([s, F.layer_norm(network.embedding(y), s.shape[-1:])], -1)
            log_q = attend(network.posterior, h, network.posterior.key(x), mask)
            pointing = evidence_for_pointing(network.evidence, regions, e, y)
            log_q = (log_q + network.posterior_evidence * pointing).log_softmax(-1)
            kl = (log_q.exp() * (log_q - log_p)).sum(-1)
            terms |= {"kl": kl * named, "other_kl": kl * ~named}
            terms["reconstruction"] = (log_q.exp() * each).sum(-1).where(latent, at_mean)
        else:
            terms["marginal_nll"] = (-(log_p - each).logsumexp(-1)).where(latent, at_mean)
        for name, values in terms.items():
            totals[name] = totals.get(name, 0) + (values * counts).sum()
    return totals
