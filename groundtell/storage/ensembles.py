"""Several checkpoints as one model."""

import sys
from collections.abc import Iterable, Sequence
from numbers import Real
from pathlib import Path

from groundtell.errors import InputError
from groundtell.networks.ensemble import Ensemble
from groundtell.storage.checkpoint import Trained, load_trained


def load_ensemble(
    paths: Sequence[str | Path],
    weights: Sequence[float] | None = None,
    imports: Iterable[str] | str = (),
) -> Trained:
    """The first checkpoint gives the data, the extractor and the pointing options."""
    if weights is not None and (
        len(weights) != len(paths)
        or not all(isinstance(w, Real) and 0 < w <= sys.float_info.max for w in weights)
    ):
        raise InputError(
            f"ensemble_weights={list(weights)} does not fit {len(paths)} checkpoints. Give a "
            "number above 0 for the checkpoint, and one for each of ensemble."
        )
    first, *others = members = [load_trained(str(path), imports) for path in paths]
    for path, other in zip(paths[1:], others, strict=True):
        reason = first.mismatch(other.info) or other.mismatch(first.info)
        if other.info.words != first.info.words:
            reason = "its vocabulary differs"
        elif other.network.needs_labels != first.network.needs_labels:
            reason = "only one of them reads features"
        if reason:
            raise InputError(
                f"{path}: cannot join {paths[0]} in an ensemble, as {reason}. Use models that were "
                "trained on one corpus."
            )
    if not others:
        return first
    networks = [member.network for member in members]
    best = [member.best_alignment or member.network.given_alignment for member in members]
    # As shares of the largest, so that their sum cannot overflow, nor a share of it vanish.
    weights = [1.0] * len(paths) if weights is None else weights
    shares = [max(weight / max(weights), 1e-300) for weight in weights]
    ensemble = Ensemble(networks, shares, best).eval()
    return first._replace(network=ensemble, best_alignment=ensemble.best_alignment)
