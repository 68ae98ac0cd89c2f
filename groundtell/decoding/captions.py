"""Generates captions by beam search or sampling, and aligns their words with regions."""

from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.utils import parametrize

from groundtell.data.batch import Regions, Sentences
from groundtell.decoding.sampling import sample_captions
from groundtell.decoding.search import Candidate, best_captions
from groundtell.errors import InputError
from groundtell.networks.captioner import Captioner, Encoded
from groundtell.settings.training import Search


class Generated(NamedTuple):
    candidates: list[list[Candidate]]  # K or fewer for each image
    sentences: Sentences  # the same, as a batch
    alignment: Tensor  # [B, K, T, M]


@torch.no_grad()
@parametrize.cached()
def generate(
    network: Captioner[Any],
    images: Encoded,
    regions: Regions,
    beam_size: int,
    max_words: int,
    bonus: Tensor | None,
    search: Search,
    count: int = 1,
) -> list[Generated]:
    """`count` captions of each image: samples, or else one for each of the network's `views` of the
    image, or else the beam's best. There is an entry for each view."""
    views = None if search.sample or count == 1 else network.views(images, count)
    if not (search.sample or views or count <= beam_size):
        raise InputError(
            f"n_best={count} needs a beam_size of at least {count}, or search.sample=true."
        )
    generated = []
    for view in views or [images]:
        if search.sample:
            found = sample_captions(network, view, regions, max_words, bonus, search, count)
        else:
            each = 1 if views else count
            found = best_captions(network, view, beam_size, max_words, bonus, search, each)
        sentences = Sentences.of([[c.words for c in own] for own in found]).to(images.mask.device)
        generated.append(Generated(found, sentences, network.align_generated(view, sentences)))
    return generated
