"""When results may be reused, averaged, compared and called held out. Each rule lists what stands
against it, and what is not known of a result never counts as a difference."""

import math
import re
from collections.abc import Collection, Mapping
from itertools import zip_longest
from pathlib import Path
from typing import Literal, Protocol

import numpy as np
from numpy.typing import NDArray

from groundtell.errors import InputError, examples
from groundtell.provenance.record import Digests, Record


def changed(then: Digests | None, now: Digests | None) -> list[str]:
    """The names that both know, with another content."""
    return [name for name, old in (then or {}).items() if (now or {}).get(name, old) != old]


def differing(then: Digests, now: Digests) -> list[str]:
    """The names that have another content, or that only one of them has."""
    return [name for name in then | now if then.get(name) != now.get(name)]


def changed_code(one: Record, other: Record, kind: Literal["weights", "scores"]) -> list[str]:
    """For results of any two models: the modules that both use, and that were edited since."""
    sources = one.code.sources, other.code.sources
    unedited = sources[0].keys() & sources[1].keys() - {*changed(*sources)}
    return _named([name for name in _changed_modules(one, other, kind) if name not in unedited])


def _changed_modules(one: Record, other: Record, kind: Literal["weights", "scores"]) -> list[str]:
    digests = [getattr(record.code, kind) for record in (one, other)]
    earlier = [getattr(record.code, f"earlier_{kind}") for record in (one, other)]
    comparable = all(digests) or all(earlier)
    if kind == "weights" and one.knows_code and other.knows_code and not comparable:
        return ["another release"]
    return changed(*earlier) + changed(*digests)


def _named(modules: list[str]) -> list[str]:
    return [f"the code of {examples([*dict.fromkeys(modules)])}"] if modules else []


def changed_checks(then: Mapping[str, float], now: Mapping[str, float]) -> list[str]:
    """The values that differ by more than rounding."""
    pairs = {name: (then.get(name, math.inf), now.get(name, math.inf)) for name in {**then, **now}}
    return [n for n, pair in pairs.items() if not np.isclose(*pair, 1e-4, 1e-7, equal_nan=True)]


def idle_checks(checks: Mapping[str, float]) -> list[str]:
    """The values that are about 0, as a hinge loss may be, and so would not show an edit."""
    return [name for name, value in checks.items() if abs(value) < 1e-6]


def changed_precision(then: Record, now: Record) -> list[str]:
    if None in (then.precision, now.precision) or then.precision == now.precision:
        return []
    return [f"the precision was {then.precision}, is {now.precision}"]


def changed_settings(then: Record, now: Record) -> list[str]:
    """The keys that differ. A path does not count where both know the content of its file."""
    keys = (key for key in then.settings | now.settings if key not in known_inputs(then, now))
    return [key for key in keys if then.settings.get(key) != now.settings.get(key)]


def known_inputs(one: Record, other: Record) -> set[str]:
    return one.inputs.keys() & other.inputs.keys()


def changed_inputs(then: Record, now: Record, apart_from: Collection[str] = ()) -> list[str]:
    names = (name for name in changed(then.inputs, now.inputs) if name not in apart_from)
    return [f"the content of {'the corpus' if name == 'corpus' else name}" for name in names]


def why_not_compared(
    one: Record, other: Record, split: str, among: Collection[str] | None = None
) -> list[str]:
    """The conditions of scoring that differ, of all or of those `among`."""
    names = changed(one.conditions.get(split), other.conditions.get(split))
    return [name for name in names if among is None or name in among]


def why_scored_otherwise(one: Record, other: Record) -> list[str]:
    conditions = (f"the {n}" for s in one.conditions for n in why_not_compared(one, other, s))
    return [*_named(_changed_modules(one, other, "scores")), *dict.fromkeys(conditions)]


def why_not_averaged(one: Record, other: Record) -> list[str]:
    """What two runs differ in besides their seed, which alone may differ within an average."""
    seeded = {key for key in one.settings | other.settings if _follows_seed(key, one, other)}
    modules = _changed_modules(one, other, "weights")
    if one.code.weights and other.code.weights:
        modules += differing(one.code.weights, other.code.weights)
    return [
        *(key for key in changed_settings(one, other) if key not in seeded),
        *(["the precision"] if changed_precision(one, other) else []),
        *_named(modules),
        *changed_inputs(one, other, seeded),
        *why_scored_otherwise(one, other),
    ]


def _follows_seed(key: str, one: Record, other: Record) -> bool:
    """Whether a key derives from the seed, as `start_from: base/seed${seed}` does. An older record
    has only the value that it gave."""
    if key.rpartition(".")[2] == "seed":
        return True
    if one.knows_code and other.knows_code:
        template = one.interpolations.get(key, "")
        return "${seed}" in template and template == other.interpolations.get(key)
    pieces = (re.split(r"(\d+)", str(record.settings.get(key))) for record in (one, other))
    seeds = str(one.settings.get("seed")), str(other.settings.get("seed"))
    differing = {pair for pair in zip_longest(*pieces) if pair[0] != pair[1]}
    return isinstance(one.settings.get(key), str) and differing == {seeds}


class HashedImages(Protocol):
    """A corpus."""

    path: Path
    ids: list[str]

    def images(self, split: str) -> NDArray[np.int64]: ...

    def image_hashes(self, split: str) -> tuple[NDArray[np.int64], NDArray[np.uint64]]: ...


def trained_images(trained_on: NDArray[np.uint64], corpus: HashedImages, split: str) -> list[str]:
    """The ids of the split's images that have one of the hashes `trained_on`."""
    images, hashes = corpus.image_hashes(split)
    return [corpus.ids[image] for image in np.unique(images[np.isin(hashes, trained_on)])]


def require_held_out(
    trained_on: NDArray[np.uint64], corpus: HashedImages, split: str, model: str
) -> None:
    """Refuses a validation or test split with images that `model` trained on."""
    if split != "train" and (seen := trained_images(trained_on, corpus, split)):
        raise InputError(
            f"{corpus.path}: {len(seen):,} of its {len(corpus.images(split)):,} {split} images "
            f"({examples(seen)}) are among those that {model} trained on, by name or by content, "
            "so they cannot be scored as held out. Prepare the corpus again, with splits= that put "
            "them in train or leave them out."
        )
