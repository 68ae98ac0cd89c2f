"""Word-by-word implementations, written straight from the equations.

They run on a fast network's own weights, as the tests' oracle and the benchmark's baseline.
As in the usual code, every caption carries its own copy of its image.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from groundtell.data.batch import Regions, Sentences
from groundtell.networks.evidence import LOGIT_UNIT, WordEvidence
from groundtell.networks.gvd_cvae import GvdCvae
from groundtell.networks.layers.attention import Attention
from groundtell.networks.updown import UpDown
from groundtell.text.vocabulary import END


def per_caption(regions: Regions, sentences: Sentences) -> tuple[Regions, Tensor, Tensor]:
    copies = Regions(*(part.repeat_interleave(sentences.words.shape[1], 0) for part in regions))
    return copies, sentences.words.flatten(0, 1), sentences.mask.flatten(0, 1)


def _cell(gates: Tensor, cell: Tensor) -> tuple[Tensor, Tensor]:
    i, f, g, o = gates.chunk(4, -1)
    cell = f.sigmoid() * cell + i.sigmoid() * g.tanh()
    return o.sigmoid() * cell.tanh(), cell


def _lstm(lstm: nn.LSTM, inputs: Tensor, state: tuple[Tensor, Tensor]) -> tuple[Tensor, Tensor]:
    w_input, w_hidden, b_input, b_hidden = lstm.parameters()
    gates = F.linear(inputs, w_input, b_input) + F.linear(state[0], w_hidden, b_hidden)
    return _cell(gates, state[1])


def attend(attention: Attention, state: Tensor, keys: Tensor, mask: Tensor) -> Tensor:
    logits = torch.tanh(attention.query(state)[:, None] + keys) @ attention.u
    return logits.masked_fill(~mask, -1e9).log_softmax(-1)


def evidence_for_pointing(part: WordEvidence, regions: Regions, e: Tensor, y: Tensor) -> Tensor:
    """[N, M]: the detector's logit for each sentence's word y, or failing that its e [N, M, V]."""
    if part.detector_queries is None:
        return e[torch.arange(len(y)), :, y]
    vector, offset = part.detector_queries[y, None, :-1], part.detector_queries[y, -1:]
    shift, scale = regions.logit_terms.to(e).unbind(-1)
    logit = ((regions.features.to(e) * vector).sum(-1) + offset + shift) * scale
    return LOGIT_UNIT * logit * part.known[y, None]


def gvd_cvae_terms(
    network: GvdCvae, regions: Regions, sentences: Sentences, noise: Tensor | None = None
) -> dict[str, Tensor]:
    """`GvdCvae.loss_terms`. The exact sums enumerate the regions; `noise` is [B, K, T, S, M]."""
    regions, words, real = per_caption(regions, sentences)
    v, x = network.encoder(regions)
    x = network.dropout(x)
    w_c = torch.cat([network.region_classifier.weight, network.state_classifier.weight], 1)
    prior_keys = network.prior.key(x)
    posterior_keys = network.posterior.key(x) if network.has_inference else prior_keys

    def with_word(y: Tensor) -> Tensor:
        return torch.cat([v, network.dropout(network.embedding(y).relu())], -1)

    part, e = network.evidence, None
    if part is not None:
        e = (regions.features.to(x) - part.mean) @ part.vectors.T  # [N, M, V]

    def nll(z: Tensor | None, s: Tensor, y: Tensor) -> Tensor:
        """-log softmax(W_c [z · x; s] + z · e)[y] for mixtures z [N, S, M], or for each region."""
        contexts = x if z is None else z @ x
        inputs = torch.cat([contexts, s[:, None].expand_as(contexts)], -1)
        logits = F.linear(inputs, w_c, network.state_classifier.bias)
        if e is not None:
            logits = logits + network.decoder_evidence * (e if z is None else z @ e)
        return -logits.log_softmax(-1)[torch.arange(len(y)), :, y]

    def from_the_end(lstm: nn.LSTM) -> list[Tensor]:
        state, states = (torch.zeros_like(v), torch.zeros_like(v)), list[Tensor]()
        for t in reversed(range(words.shape[1])):
            h, c = _lstm(lstm, with_word(words[:, t]), state)
            state = h * real[:, t, None], c * real[:, t, None]
            states.insert(0, state[0])
        return states

    later = from_the_end(network.backward_lstm) if network.backward_lstm else None

    language = inference = (torch.zeros_like(v), torch.zeros_like(v))
    previous, totals = torch.full_like(words[:, 0], END), dict[str, Tensor]()
    for t, y in enumerate(words.unbind(1)):
        language = _lstm(network.language_lstm, with_word(previous), language)
        log_p = attend(network.prior, language[0], prior_keys, regions.mask)
        s, terms, named = network.dropout(language[0]), {}, network.can_ground(y)
        if network.elbo_weight < 1:
            terms["cross_entropy"] = nll(log_p.exp()[:, None], s, y)[:, 0]
        if network.has_inference:
            inference = _lstm(network.inference_lstm, with_word(y), inference)
            h = (inference[0] + later[t]) / 2 if later else inference[0]
            log_q = attend(network.posterior, h, posterior_keys, regions.mask)
            if part is not None and e is not None:
                pointing = evidence_for_pointing(part, regions, e, y)
                log_q = (log_q + network.posterior_evidence * pointing).log_softmax(-1)
            terms["kl"] = kl = (log_q.exp() * (log_q - log_p)).sum(-1)
            if network.clipped_words == "groundable":
                terms["kl"], terms["other_kl"] = kl * named, kl * ~named
            if network.estimator == "exact":
                terms["reconstruction"] = (log_q.exp() * nll(None, s, y)).sum(-1)
            else:
                logits = log_q[:, None].expand(-1, network.samples, -1)
                if noise is None:
                    z = F.gumbel_softmax(logits, tau=network.temperature)
                else:
                    z = ((logits + noise.flatten(0, 1)[:, t]) / network.temperature).softmax(-1)
                terms["reconstruction"] = nll(z, s, y).mean(-1)
        elif network.has_latent:
            terms["marginal_nll"] = -(log_p - nll(None, s, y)).logsumexp(-1)
        for name in terms.keys() & {"reconstruction", "marginal_nll"}:
            if network.latent_words == "groundable":
                terms[name] = terms[name].where(named, nll(log_p.exp()[:, None], s, y)[:, 0])
        for name, values in terms.items():
            totals[name] = totals.get(name, 0) + (values * real[:, t]).sum()
        previous = y
    return totals


def updown_terms(network: UpDown, regions: Regions, sentences: Sentences) -> dict[str, Tensor]:
    """`UpDown.loss_terms`."""
    regions, words, real = per_caption(regions, sentences)
    z = network.dropout(network.projection(network.region_inputs(regions)))
    mean = (z * regions.mask[..., None]).sum(1) / regions.mask.sum(1, keepdim=True)
    keys = network.attention.key(z)
    parts = (network.word_gates, network.mean_gates, network.attention_gates)
    w_first = torch.cat([part.weight for part in parts], 1)

    h1 = c1 = h2 = c2 = z.new_zeros(len(z), network.classifier.in_features)
    previous, total = torch.full_like(words[:, 0], END), z.new_zeros(len(z))
    for t, y in enumerate(words.unbind(1)):
        inputs = torch.cat([network.dropout(network.embedding(previous)), mean, h2, h1], -1)
        h1, c1 = _cell(F.linear(inputs, w_first, network.word_gates.bias), c1)
        attention = attend(network.attention, h1, keys, regions.mask).exp()
        context = (attention[:, None] @ z)[:, 0]
        h2, c2 = _cell(network.language_gates(torch.cat([context, h1, h2], -1)), c2)
        logits = network.classifier(network.dropout(h2))
        total = total + F.cross_entropy(logits, y, reduction="none") * real[:, t]
        previous = y
    return {"cross_entropy": (total / real.sum(1).clamp_min(1)).sum()}
