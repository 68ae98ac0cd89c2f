"""Times greedy and beam search beside the usual way to decode."""

from collections.abc import Callable, Mapping
from functools import partial
from statistics import fmean
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from groundtell.acceleration import GpuTuning
from groundtell.acceleration.fixed import Kept, fixed_weights
from groundtell.bench.steps import StepTimer
from groundtell.bench.workload import Workload
from groundtell.data.batch import Regions, Sentences
from groundtell.decoding.search import Hypotheses, beam_search
from groundtell.networks.captioner import Captioner, State
from groundtell.networks.gvd_cvae import GvdCvae
from groundtell.networks.layers.recurrence import lstm_update
from groundtell.networks.literal import transformer as literal_transformer
from groundtell.networks.transformer import Transformer
from groundtell.networks.updown import UpDown
from groundtell.objectives.additive import RegionLogits
from groundtell.text.vocabulary import END, UNK

_LEAD = 12.0  # of the taught word's logit, which leaves the others about a twentieth


class _Enumerated(RegionLogits):
    def log_marginal(self, word_logits: Tensor, log_prior: Tensor) -> Tensor:
        log_p = (word_logits[:, :, None] + self.logits[:, None]).log_softmax(-1)
        return (log_prior[..., None] + log_p).logsumexp(2)


def _usual_step(
    network: Captioner[Any], images: Any, state: State, previous: Tensor
) -> tuple[Tensor, State]:
    """Up-Down's step in torch's own operations, or a Transformer's from its whole prefix. Any
    other network takes its own."""
    if isinstance(network, Transformer):
        (memory, mask), prefixes = images, torch.cat([*state, previous], 1)
        return literal_transformer.next_word(network, memory, mask, prefixes)[:, None], (prefixes,)
    if not isinstance(network, UpDown):
        return network.step(images, state, previous)
    (h1, c1, h2, c2), attention = state, network.attention

    def through(layer: nn.Linear, inputs: Tensor) -> Tensor:
        return F.linear(inputs, layer.weight, layer.bias)

    gates = through(network.word_gates, network.embed(previous)) + images.mean_gates
    h1, c1 = lstm_update(gates + through(network.attention_gates, torch.cat([h2, h1], -1)), c1)
    context = attention(h1, images.keys, images.mask).exp() @ images.regions
    h2, c2 = lstm_update(through(network.language_gates, torch.cat([context, h1, h2], -1)), c2)
    return through(network.classifier, h2).log_softmax(-1), (h1, c1, h2, c2)


@torch.no_grad()
def literal_search(
    network: Captioner[Any], regions: Regions, beams: int, max_words: int
) -> Hypotheses:
    """Each beam has its own copy of the image, and stays until the whole batch has ended. A
    latent region is summed out by a softmax for each."""
    repeated = Regions(*(part.repeat_interleave(beams, 0) for part in regions))
    copies: Any
    state: State
    if isinstance(network, Transformer):
        copies, state = (literal_transformer.encoded(network, repeated), repeated.mask), ()
    else:
        state = network.initial_state(copies := network.encode(repeated), 1)
    if isinstance(network, GvdCvae):
        copies.classifier = _Enumerated(copies.classifier.logits)
    rows = torch.arange(len(regions.mask), device=regions.mask.device)
    words = rows.new_full((len(rows), beams, max_words + 1), END)  # the first is the start
    scores = torch.full((len(rows), beams), -torch.inf, device=rows.device)
    best, best_score = words[:, 0].clone(), scores[:, 0].clone()
    scores[:, 0] = 0
    for t in range(max_words):
        log_p, state = _usual_step(network, copies, state, words[..., t].reshape(-1, 1))
        candidates = scores[..., None] + log_p.view(len(rows), beams, -1)
        candidates[..., [UNK] if t else [UNK, END]] = -torch.inf
        scores, chosen = candidates.flatten(1).topk(beams)
        parents = chosen // log_p.shape[-1]
        state = tuple(part[(rows[:, None] * beams + parents).flatten()] for part in state)
        words = words[rows[:, None], parents]
        words[..., t + 1] = chosen % log_p.shape[-1]
        ended = (words[..., t + 1] == END) | (t == max_words - 1)
        top_score, top = scores.masked_fill(~ended, -torch.inf).max(1)
        best = torch.where((top_score > best_score)[:, None], words[rows, top], best)
        best_score, scores = top_score.maximum(best_score), scores.masked_fill(ended, -torch.inf)
        if (scores.amax(1) <= best_score).all():
            break
    return Hypotheses([[word for word in row if word != END] for row in best.tolist()], best_score)


@torch.no_grad()
def teach_captions(network: Any, regions: Regions, sentences: Sentences) -> None:
    """Fits the classifier, by ridge regression, to generate each image's first caption and end it.
    An untrained network generates up to the limit, and real training would take hours."""
    layer = network.classifier if isinstance(network, UpDown) else network.state_classifier
    states = list[Tensor]()
    hook = layer.register_forward_pre_hook(lambda _, inputs: states.append(inputs[0][:, 0]))
    images = network.encode(regions)
    state = network.initial_state(images, 1)
    for previous in sentences.previous[:, :1].unbind(2):
        _, state = network.step(images, state, previous)
    hook.remove()
    real = sentences.mask[:, 0]
    seen, words = torch.stack(states, 1)[real].cpu().double(), sentences.words[:, 0][real].cpu()
    kernel = seen @ seen.T
    kernel += 1e-6 * kernel.diagonal().mean() * torch.eye(len(seen))
    rows = _LEAD * torch.linalg.solve(kernel, seen)
    layer.weight.copy_(rows.new_zeros(layer.weight.shape).index_add_(0, words, rows))


def bench_decoding(
    family: str, network: Captioner[Any], workload: Workload, timer: StepTimer, beam_size: int
) -> dict[str, float]:
    """One batch amid an evaluation, which has prepared the weights on an earlier one."""
    network, (regions, sentences) = network.to(timer.device).eval(), workload.batch(timer.device)
    teach_captions(network, regions, sentences)
    found, kept = dict[str, float](), Kept()
    GpuTuning.decoding_graphs = "cuda_graphs" in timer.parts

    @torch.no_grad()
    def fast(beams: int) -> Hypotheses:
        with timer.tuned(), timer.autocast(), fixed_weights(kept):
            return beam_search(network, network.encode(regions), beams, workload.max_words)

    for name, beams in (("greedy", 1), ("beam", beam_size)):
        literal = partial(literal_search, network, regions, beams, workload.max_words)
        times = timer.median_seconds({f"{name}_literal": literal, name: partial(fast, beams)})
        found |= timer.figures(times, family, workload.images)
        found[f"speedup/{family}_{name}"] = times[f"{name}_literal"] / times[name]
        found[f"mean_words/{family}_{name}"] = fmean(map(len, fast(beams).words))
    return found


def literal_validation_seconds(
    network: Captioner[Any],
    terms: Callable[[Any, Regions, Sentences], Mapping[str, Tensor]],
    workload: Workload,
    timer: StepTimer,
) -> float:
    """For each image: teacher forcing on the references and a greedy caption, with no scoring."""
    network, (regions, sentences) = network.to(timer.device).eval(), workload.batch(timer.device)

    @torch.no_grad()
    def run() -> None:
        terms(network, regions, sentences)
        literal_search(network, regions, 1, workload.max_words)

    once = StepTimer(timer.device, 1)
    return once.median_seconds({"literal": run})["literal"] / workload.images
