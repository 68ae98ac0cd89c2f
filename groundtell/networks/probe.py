"""A fingerprint of what a network's code makes of its weights.

A checkpoint stores it, so that weights are not used under code that reads them differently.
"""

import copy
import pickle
import random
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from groundtell.acceleration.fixed import fixed_weights
from groundtell.acceleration.kernels import without_autocast, without_tf32
from groundtell.data.batch import Regions, Sentences
from groundtell.data.info import NO_LABEL, CorpusInfo
from groundtell.networks.captioner import Captioner

# Far above what float32 differs by between devices and kernels.
TOLERANCE = 1e-3


def probe(network: Captioner[Any], info: CorpusInfo) -> list[float] | None:
    """Word log-probabilities on a fixed synthetic image, by `read` and then by `step`.

    It is None for a network that needs other inputs than regions, or whose answers are random.
    """
    if network.needs_extras:
        return None
    try:
        found = word_log_probabilities(network, *_synthetic_input(info))
    except Exception:  # a user's network may insist on the shapes of its own corpus
        return None
    if found is None or not (values := torch.cat(found)).isfinite().all():
        return None
    return values.tolist()


def same_answers(first: Sequence[float], second: Sequence[float]) -> bool:
    """Whether two results of `probe` differ by no more than rounding."""
    return len(first) == len(second) and np.allclose(first, second, TOLERANCE / 10, TOLERANCE)


def word_log_probabilities(
    network: Captioner[Any], regions: Regions, sentences: Sentences
) -> tuple[Tensor, Tensor] | None:
    """Of each real word, by teacher forcing (`read`) and one word at a time (`step`): [N] twice.

    The network runs in evaluation mode and float32, and is left as it was. The result is None
    if it draws random numbers even so.
    """
    device = network.embedding.weight.device
    regions, sentences = regions.to(device), sentences.to(device)
    with _evaluating(network) as network, _keeping_random_state(device):
        before = _random_state(device)
        images = network.encode(regions)
        forced = network.read(images, sentences).log_likelihood
        state, steps = network.initial_state(images, sentences.words.shape[1]), []
        pairs = zip(sentences.previous.unbind(2), sentences.words.unbind(2), strict=True)
        for previous, word in pairs:
            log_p, state = network.step(images, state, previous)
            steps.append(log_p.gather(2, word[..., None])[..., 0])
        if _random_state(device) != before:
            return None
    return forced[sentences.mask].float(), torch.stack(steps, 2)[sentences.mask].float()


def _synthetic_input(info: CorpusInfo) -> tuple[Regions, Sentences]:
    """One image with three regions and two captions. Stored checkpoints depend on every value."""

    def vectors(count: int, width: int) -> Tensor:
        angles = torch.arange(1, count * width + 1, dtype=torch.float64).square()
        return F.normalize(angles.sin().view(count, width) + 0.5, dim=1).float()

    labels = [i % len(info.label_names) if info.label_names else NO_LABEL for i in range(3)]
    regions = Regions(
        vectors(3, info.feature_size)[None],
        vectors(1, info.overview_size),
        torch.tensor([[[5.0, 10, 60, 70], [30, 20, 95, 55], [40, 35, 70, 75]]]),
        torch.tensor([labels]),
        torch.tensor([[0.9, 0.6, 0.4]]),
        torch.ones(1, 3, dtype=torch.bool),
        torch.tensor([[100, 80]]),
        torch.tensor([[[-0.5, 8.0], [-0.7, 6.0], [-0.9, 7.0]]]),
    )
    last = len(info.words) - 1
    captions = [[min(2, last), last, last // 2], [last // 3, min(3, last)]]
    return regions, Sentences.of([captions])


@contextmanager
def _evaluating(network: Captioner[Any]) -> Iterator[Captioner[Any]]:
    weight = network.embedding.weight
    if weight.dtype != torch.float32:
        network = copy.deepcopy(network).float()
    modes = {part: part.training for part in network.modules()}
    try:
        with torch.no_grad(), without_autocast(weight), without_tf32(), fixed_weights(None):
            yield network.eval()
    finally:
        for part, training in modes.items():
            part.training = training


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Seeds the random draws of a CPU for a while, and then lets them go on as before."""
    with _keeping_random_state(torch.device("cpu")):
        for seed_with in (torch.default_generator.manual_seed, random.seed, np.random.seed):
            seed_with(seed)
        yield


@contextmanager
def _keeping_random_state(device: torch.device) -> Iterator[None]:
    python, numpy = random.getstate(), np.random.get_state()
    accelerators = [] if device.type == "cpu" else [device]
    try:
        with torch.random.fork_rng(accelerators, device_type=device.type):
            yield
    finally:
        random.setstate(python)
        np.random.set_state(numpy)


def _random_state(device: torch.device) -> list[object]:
    states = [torch.get_rng_state()]
    if device.type != "cpu":
        states.append(torch.get_device_module(device).get_rng_state(device))
    numpy = pickle.dumps(np.random.get_state())  # as bytes, which compare as a whole
    return [random.getstate(), numpy, *(state.numpy().tobytes() for state in states)]
