"""Captions and boxes for pictures: `load(path).caption(picture)`, or `load()` for pretrained."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, overload

from groundtell.errors import InputError
from groundtell.extraction import Extractor
from groundtell.storage.ensembles import load_ensemble
from groundtell.systems import Pretrained, System
from groundtell.systems.model import Model as Model
from groundtell.systems.system import Joined


@overload
def load(*, device: str | None = None, **system: Any) -> System: ...
@overload
def load(checkpoint: str | Path, *, grounder: str, **others: Any) -> System: ...
@overload
def load(
    checkpoint: str | Path,
    extractor: Extractor | None = None,
    device: str | None = None,
    imports: Iterable[str] | str = (),
    ensemble: Sequence[str | Path] | str | Path = (),
    ensemble_weights: Sequence[float] | None = None,
) -> Model: ...
def load(  # type: ignore[misc]
    checkpoint: str | Path | None = None,
    extractor: Extractor | None = None,
    device: str | None = None,
    imports: Iterable[str] | str = (),
    ensemble: Sequence[str | Path] | str | Path = (),
    ensemble_weights: Sequence[float] | None = None,
    **system: Any,
) -> System:
    """Loads a trained model, or without a `checkpoint` the pretrained system.

    `system` holds the latter's settings, such as `captioner` and `grounder`. Beside a checkpoint,
    `grounder` finds the boxes for that model's captions.

    `extractor` is for a model whose features came from a file: the one that made them. `device` is
    for every model. `imports` names the modules that define a captioner of one's own. `ensemble`
    lists more checkpoints that work together with the first.
    """
    if checkpoint is None:
        if extractor or ensemble or ensemble_weights:
            raise InputError("extractor and ensemble are for a checkpoint. Give one.")
        return Pretrained(**system).to(device)
    if unread := sorted(system.keys() - {"grounder", "min_score"}):
        raise InputError(f"Nothing reads {unread[0]} beside a checkpoint. Leave it out.")
    paths = [checkpoint, *([ensemble] if isinstance(ensemble, str | Path) else ensemble)]
    model = Model(load_ensemble(paths, ensemble_weights, imports), extractor, device)
    return Joined(model, Pretrained(None, **system).to(device)) if system else model
