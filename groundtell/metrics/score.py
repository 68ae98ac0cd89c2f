"""A score's description, which checkpoint selection, tables, the bootstrap and W&B read."""

from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Literal, SupportsFloat

from pydantic import TypeAdapter, ValidationError

from groundtell.errors import InputError
from groundtell.storage.files import read_json, write_json

PAPERS_CLIP = "openai/clip-vit-base-patch32"  # the model that defines CLIPScore
_FILE = Path("details", "scores.json")


@dataclass(frozen=True)
class Score:
    name: str  # without the split; `NAME/*` describes every score that begins with `NAME/`
    label: str = ""
    direction: Literal["max", "min"] | None = "max"  # None where neither is better
    scale: float = 1.0  # what the metric's own value is multiplied by in every report
    digits: int = 1
    needs: tuple[Literal["boxes", "annotations"], ...] = ()  # beside reference captions
    # How a resample of the images gives it: not at all, as a mean of the images' scores, or from
    # BLEU's counts, or from the hits of a box accuracy or an F1, or from pooled hits and trials.
    resampling: Literal["seeds", "mean", "bleu", "classes", "f1", "ratio"] = "seeds"
    parts: tuple[str, ...] = ()  # BLEU's order, or the trials that an F1 is made of
    family: str = ""  # of a box accuracy: the model's own under the same options
    reads: tuple[str, ...] = ()  # config keys that change it, beside its metric's own
    least_images: int = 1  # with fewer it cannot tell two models apart
    headline: int = 0  # its place, from 1, in a run's closing summary
    listed: bool = True  # whether a run's page lists it
    note: str = ""
    bounds: tuple[float | None, float | None] = (None, None)  # as reported; no interval leaves them


def percent(scores: Mapping[str, SupportsFloat]) -> dict[str, float]:
    """Times 100, as the papers print them."""
    return {name: 100 * float(value) for name, value in scores.items()}


def find(name: str, described: Iterable[Score]) -> Score | None:
    by_name = {score.name: score for score in described}
    return by_name.get(name) or by_name.get(f"{name.rpartition('/')[0]}/*")


def write_descriptions(folder: Path, described: Iterable[Score]) -> None:
    """So that a report needs none of the code that computed the scores."""
    write_json(folder / _FILE, [asdict(score) for score in described])


def read_descriptions(folder: Path) -> list[Score] | None:
    if not (path := folder / _FILE).is_file():
        return None
    try:
        return TypeAdapter(list[Score]).validate_python(read_json(path))
    except ValidationError:
        raise InputError(f"{path}: damaged. Delete it, or repeat that run.") from None
