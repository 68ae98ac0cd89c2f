"""How a part says, in its signature, what values a setting may take and what it decides.

    def __init__(self, info: CorpusInfo, size: Count = 64, chunk: Incidental[Count] = 8): ...

A setting decides the weights unless it is marked `Scoring` or `Incidental`, or its class has
another `decides`. A run is its settings of the first kind and its corpus. An evaluation is a run
and its `Scoring` settings. pydantic's constrained types state ranges too. `--help` shows what
the part's docstrings say of each setting: see `descriptions`.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from enum import Enum
from typing import Annotated, Any, Literal, Self, TypeVar

from annotated_types import Ge, Gt, Le, Lt
from pydantic import BaseModel, ConfigDict, FiniteFloat, ValidationError

from groundtell.errors import InputError

T = TypeVar("T")
Node = dict[str, Any]  # of a config: a `_target_`, and the arguments to call it with


class Section(BaseModel):
    """Typed keys of a config, which nothing changes once they are validated."""

    model_config = ConfigDict(frozen=True, coerce_numbers_to_str=True, defer_build=True)

    @classmethod
    def of(cls, values: Mapping[str, Any]) -> Self:
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            fault = error.errors()[0]
        if isinstance(cause := fault.get("ctx", {}).get("error"), InputError):
            raise cause
        name = ".".join(map(str, fault["loc"]))
        if fault["type"] == "missing":
            raise InputError(f"{name} is required. Add {name}=...")
        raise InputError(f"{name}={fault['input']} is out of range. {fault['msg']}.")


class Decides(Enum):
    WEIGHTS = "weights"
    SCORES = "scores"
    NOTHING = "nothing"  # only where and how the work is carried out


class Mark(Enum):
    PATH = "path"  # the command line takes the value as text, whatever characters it holds
    EXTENDABLE = "extendable"  # a stored run may go on with a higher value
    REQUIRED = "required"  # null does not do


@dataclass(frozen=True)
class IdleWhen:
    """Other settings can switch this one off. Typing it is then refused, and it is no part of a
    run. `holds` gets the part's own settings, and behind them the config's root."""

    holds: Callable[[Mapping[str, Any]], object]
    reason: str


@dataclass(frozen=True)
class TakenBy:
    """A node without a `_target_` holds this part's keys: a dotted name, which is imported only
    when needed, or a function from the node to the part. A later one may restate a setting."""

    part: str | Callable[[Mapping[str, Any]], Any]


def always(_: object) -> bool:
    return True


def never(reason: str) -> IdleWhen:
    """For an argument that a config must leave alone."""
    return IdleWhen(always, reason)


Scoring = Annotated[T, Decides.SCORES]
Incidental = Annotated[T, Decides.NOTHING]
Extendable = Annotated[T, Mark.EXTENDABLE]

PathText = Annotated[str, Mark.PATH]
RequiredPath = Annotated[str, Mark.PATH, Mark.REQUIRED]
Count = Annotated[int, Ge(1)]
Whole = Annotated[int, Ge(0)]
Seed = Annotated[Whole, Le(2**32 - 1)]
BeamSize = Annotated[Count, Le(1000)]
Positive = Annotated[FiniteFloat, Gt(0)]
NotNegative = Annotated[FiniteFloat, Ge(0)]
Share = Annotated[NotNegative, Le(1)]
BelowOne = Annotated[NotNegative, Lt(1)]
AutoSwitch = Literal["auto", True, False]
Split = Literal["train", "val", "test"]
