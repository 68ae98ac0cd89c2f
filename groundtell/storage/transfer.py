"""Starts a network from weights that were trained with other words, classes or labels."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from groundtell.data.info import CorpusInfo
from groundtell.errors import InputError
from groundtell.networks.captioner import Captioner
from groundtell.networks.evidence import WordEvidence
from groundtell.networks.layers.global_feature import GlobalPresence, Standardised
from groundtell.storage.checkpoint import KEY, Trained, require_fit

log = logging.getLogger(__name__)
_LISTS = ("words", "classes", "label_names")
# An extractor's settings that choose regions and labels, and leave a region's feature as it is.
_CHOICE_OF_REGIONS = "queries", "regions", "nms_iou", "detector", "detector_resolution", "min_score"


def _named_axes(
    network: Captioner[Any], settings: Mapping[str, Any], info: CorpusInfo
) -> dict[tuple[str, int], tuple[str, int]]:
    """For each weight's axis that follows one of the lists: that list, and where it begins.

    They are found by building the network with lists of other lengths, so that no network has to
    declare them. A list is taken to fill the end of its axis.
    """

    def shapes(more: int) -> tuple[CorpusInfo, dict[str, torch.Size]]:
        longer: Any = {
            name: [*getattr(info, name), *(f"<{i}>" for i in range(1 + more * step))]
            for step, name in enumerate(_LISTS, 1)
        }
        added = len(longer["words"]) - len(info.words)
        longer_info = replace(info, word_classes=info.word_classes + [-1] * added, **longer)
        longer_info.word_counts = info.word_counts and info.word_counts + [0] * added
        with torch.random.fork_rng([]):
            built = type(network)(longer_info, **settings)
        return longer_info, {name: values.shape for name, values in built.state_dict().items()}

    (base, before), (_, after), axes = shapes(0), shapes(1), {}
    for name, shape in before.items():
        for axis, (size, grown) in enumerate(zip(shape, after[name], strict=True)):
            if 0 < grown - size <= len(_LISTS):
                kind = _LISTS[grown - size - 1]
                axes[name, axis] = kind, size - len(getattr(base, kind))
    return axes


def _is_of_logits(name: str) -> bool:
    return name.rpartition(".")[2] in WordEvidence.LOGIT_BUFFERS


def _is_of_image_encoder(name: str) -> bool:
    """Whether it belongs to a part that a network has only if its corpus has an image encoder."""
    return not {"standardised", "global_tokens", "global_presence"}.isdisjoint(name.split("."))


def _not_inherited(network: Captioner[Any], weights: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """What keeps this corpus's start: its detector's logits, and what the other corpus lacked."""
    return {
        name: values
        for name, values in network.state_dict().items()
        if _is_of_logits(name) or (_is_of_image_encoder(name) and name not in weights)
    }


def _shared(old: Sequence[str], new: Sequence[str], start: int) -> tuple[Tensor, Tensor]:
    places = {name: start + index for index, name in enumerate(old)}
    pairs = [(i, i) for i in range(start)]
    pairs += [(places[name], start + index) for index, name in enumerate(new) if name in places]
    source, target = torch.tensor(pairs, dtype=torch.long).reshape(-1, 2).unbind(1)
    return source, target


@torch.no_grad()
def transfer(
    weights: Mapping[str, Tensor],
    old: CorpusInfo,
    network: Captioner[Any],
    settings: Mapping[str, Any],
    new: CorpusInfo,
) -> None:
    """What both corpora name keeps its weights, and a new class or label keeps its random start.

    A new word starts at the mean of the rarer half of the old ones. From a random start it would
    be far likelier than the trained words, and fill the captions.
    """
    fresh = _not_inherited(network, weights)
    targets = {name: v for name, v in network.state_dict().items() if name not in fresh}
    axes = _named_axes(network, settings, new)
    if odd := targets.keys() ^ weights.keys():
        raise InputError(f"only one of them has {min(odd)}")
    evidence = [(part, part.vectors.clone()) for part in network.evidence_parts()]
    presences = [(p, p.vectors.clone()) for p in network.modules() if isinstance(p, GlobalPresence)]
    counts = torch.tensor(old.word_counts or [0] * len(old.words))
    rare = counts.argsort(descending=True, stable=True)[len(counts) // 2 :]
    for name, target in targets.items():
        source, places = weights[name], []
        for axis, size in enumerate(target.shape):
            if (name, axis) in axes:
                kind, start = axes[name, axis]
                taken, put = _shared(getattr(old, kind), getattr(new, kind), start)
                if len(taken) and taken.max() >= source.shape[axis]:
                    raise InputError(f"{name} is {[*source.shape]} there")
                if kind == "words" and source.is_floating_point():
                    typical = source.index_select(axis, rare + start).mean(axis, keepdim=True)
                    source = torch.cat([source, typical], axis)
                    rows = torch.full((size,), source.shape[axis] - 1)
                    taken, put = rows.index_copy(0, put, taken), torch.arange(size)
                source = source.index_select(axis, taken)
            elif source.ndim != target.ndim or source.shape[axis] != size:
                raise InputError(
                    f"{name} is {[*weights[name].shape]} there, and {[*target.shape]} here"
                )
            else:
                put = torch.arange(size)
            places.append(put.view(-1, *[1] * (target.ndim - 1 - axis)))
        target[tuple(places)] = source.to(target.dtype)
    # A shared word may have a vector in the new corpus alone. Its logit was trained without one, so
    # only a word that must be grounded takes it.
    groundable = torch.tensor(new.groundable_words())
    unseen = torch.tensor([word not in old.vocabulary for word in new.words])
    for part, fitted in evidence:
        part.vectors.copy_(
            fitted.where((unseen | (groundable & ~part.known))[:, None], part.vectors)
        )
    for presence, fitted in presences:
        presence.vectors.copy_(fitted.where(unseen.to(fitted.device)[:, None], presence.vectors))


def _features_of(info: CorpusInfo) -> CorpusInfo:
    """Without what fine-tuning may change: the labels, and the way that regions were chosen."""
    extractor = {k: v for k, v in info.extractor.items() if k not in _CHOICE_OF_REGIONS}
    return replace(info, label_names=[], extractor=extractor, has_logits=False)


def start_from(
    stored: dict[str, Any],
    network: Captioner[Any],
    settings: Mapping[str, Any],
    info: CorpusInfo,
    path: object,
) -> None:
    """Gives `network` the weights of a checkpoint of the same model, from any corpus that has the
    same kind of features."""
    described, prefix = stored[KEY], "network."
    old = CorpusInfo(**described["corpus"])
    weights = {
        k.removeprefix(prefix): v for k, v in stored["state_dict"].items() if k.startswith(prefix)
    }
    if reason := Trained(network, _features_of(old), {}).mismatch(_features_of(info)):
        raise InputError(
            f"{path}: was trained on other features than this corpus has: {reason}. Prepare the "
            f"corpus with extractor.like={path} or that model's features, or leave out start_from."
        )
    weights = {name: values for name, values in weights.items() if not _is_of_logits(name)}
    if not info.has_global_words:
        weights = {k: v for k, v in weights.items() if not k.startswith("global_presence.")}
    # An encoder that learned from the global feature as it is stored goes on reading it so.
    standardised = getattr(getattr(network, "encoder", None), "standardised", None)
    if isinstance(standardised, Standardised) and not old.has_global_features:
        standardised.load_state_dict(Standardised(info).state_dict())
    if all(getattr(old, name) == getattr(info, name) for name in _LISTS):
        weights |= _not_inherited(network, weights)
        state = {prefix + name: values for name, values in weights.items()}
        require_fit(stored | {"state_dict": state}, network, info, path)
        network.load_state_dict(weights)
        return
    try:
        transfer(weights, old, network, settings, info)
    except InputError as error:
        raise InputError(
            f"{path}: holds a {described.get('network')} that does not fit this "
            f"{type(network).__name__}: {error}. Repeat the model= and the sizes of its run."
        ) from None
    shared = len({*old.words} & {*info.words})
    log.info(
        "%d of this corpus's %d words keep their weights from %s.", shared, len(info.words), path
    )
