"""Training on a captioner's own words: self-critical training and scheduled sampling."""

from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.utils import parametrize

from groundtell.data.batch import PromptedSentences, Sentences
from groundtell.networks.captioner import Captioner, Encoded, Mean
from groundtell.text.vocabulary import END


class Rollout(NamedTuple):
    """S captions that a network wrote for each image, with their log-probabilities."""

    words: Tensor  # [B, S, T]
    mask: Tensor  # [B, S, T] up to and with the first END
    log_p: Tensor  # [B, S, T]


def _draw(log_p: Tensor) -> Tensor:
    """A sample of each row. torch.multinomial would wait for the device to check its input."""
    waits = torch.empty_like(log_p).exponential_().clamp_min(torch.finfo(log_p.dtype).tiny)
    return (log_p.detach().exp() / waits).argmax(-1)


@parametrize.cached()
def roll_out(
    network: Captioner[Any],
    images: Encoded,
    count: int,
    max_words: int,
    greedy: bool = False,
    temperature: float = 1.0,
    bonus: Tensor | None = None,
) -> Rollout:
    """`count` captions for each image, of at most `max_words` words and END. `bonus`, [V] or
    [B, 1, V], is added to the words' logits."""
    state, steps = network.initial_state(images, count), []
    words = torch.full((len(images.mask), count), END, device=images.mask.device)
    going = torch.ones_like(words, dtype=torch.bool)
    for _ in range(max_words + 1):
        log_p, state = network.step(images, state, words)
        if bonus is not None:
            log_p = (log_p + bonus).log_softmax(-1)
        if temperature != 1:
            log_p = (log_p / temperature).log_softmax(-1)
        words = (log_p.argmax(-1) if greedy else _draw(log_p)).where(going, END)
        steps.append((words, going, log_p.gather(2, words[..., None])[..., 0]))
        going = words != END
        if going.device.type == "cpu" and not going.any():
            break
    return Rollout(*(torch.stack(parts, 2) for parts in zip(*steps, strict=True)))


def self_critical_terms(
    rollout: Rollout, rewards: Tensor, baseline: Tensor | None, counted: Tensor
) -> dict[str, Mean]:
    """-(r - baseline) log p over the sampled words of the `counted` [B] images.

    Without a `baseline` [B, 1], each sample has the mean reward of its image's other samples.
    """
    samples = rewards.shape[1]
    if baseline is None:
        baseline = (rewards.sum(1, keepdim=True) - rewards) / (samples - 1)
    mask = rollout.mask & counted[:, None, None]
    gain = (rewards - baseline)[..., None] * rollout.log_p.where(mask, 0)
    return {
        "policy": Mean(-gain.sum(), mask.sum()),
        "reward": Mean((rewards * counted[:, None]).sum(), samples * counted.sum()),
    }


@torch.no_grad()
def with_sampled_inputs(
    network: Captioner[Any], images: Encoded, sentences: Sentences, probability: float
) -> Sentences:
    """Each input after the first is, with `probability`, a sample of the step before it."""
    given = sentences.previous.unbind(2)
    state, inputs = network.initial_state(images, sentences.words.shape[1]), [given[0]]
    for word in given[1:]:
        log_p, state = network.step(images, state, inputs[-1])
        replaced = torch.rand(word.shape, device=word.device) < probability
        inputs.append(torch.where(replaced, _draw(log_p), word))
    torch.clear_autocast_cache()  # casts made without a gradient would be reused
    prompted = PromptedSentences(*sentences)
    prompted.inputs = torch.stack(inputs, 2)
    return prompted
