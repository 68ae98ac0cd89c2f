"""The settings of fitting a captioner, and of turning its answers into captions and boxes."""

from typing import Annotated, Literal

from annotated_types import Ge, Le
from pydantic import Field

from groundtell.errors import InputError
from groundtell.settings import (
    AutoSwitch,
    BeamSize,
    BelowOne,
    Count,
    Extendable,
    IdleWhen,
    Incidental,
    Node,
    NotNegative,
    Positive,
    Scoring,
    Section,
    Seed,
    Share,
    Whole,
)
from groundtell.settings.dotted import leaves
from groundtell.settings.parts import settings_of

_OWN_RATE = IdleWhen(lambda s: s["optimizer"]["lr"], "optimizer.lr takes its place")
_SCHEDULED = IdleWhen(lambda s: s["scheduler"], "scheduler= takes the step decay's place")
_NEVER_SAMPLED = IdleWhen(lambda s: not s["most"], "scheduled_sampling.most is 0")
_NO_STAGE = IdleWhen(lambda s: not s["epochs"], "self_critical.epochs is 0")
_NO_TERMS = IdleWhen(lambda s: not s["terms"], "there is no loss on objects")
_NO_SAMPLE = IdleWhen(lambda s: not s["sample"], "search.sample is false")
_NO_PENALTY = IdleWhen(lambda s: not s["length_penalty"], "search.length_penalty is 0")
_ONE_GROUP = IdleWhen(lambda s: s["groups"] == 1, "search.groups is 1")
_UpToOne = Annotated[Positive, Le(1)]


class Optim(Section):
    lr: Annotated[Positive, _OWN_RATE] = 5e-4
    decay: Annotated[_UpToOne, _SCHEDULED] = 1.0
    decay_every: Annotated[Count, _SCHEDULED] = 1
    decay_unit: Annotated[Literal["epoch", "step"], _SCHEDULED] = "epoch"


class Scheduler(Section, extra="allow"):
    """Beside a `_target_` and its own keys."""

    interval: Literal["epoch", "step"] = "epoch"
    monitor: str | None = None  # for a scheduler that watches a score


class ScheduledSampling(Section):
    most: Share = 0.0
    increase: Annotated[Share, _NEVER_SAMPLED] = 0.05
    every: Annotated[Count, _NEVER_SAMPLED] = 5


class SelfCritical(Section):
    epochs: Extendable[Whole] = 0
    lr: Annotated[Positive, _NO_STAGE] = 5e-5
    samples: Annotated[Count, _NO_STAGE] = 5
    temperature: Annotated[Positive, _NO_STAGE] = 1.0
    baseline: Annotated[Literal["samples", "greedy"], _NO_STAGE] = "samples"
    class_reward: Annotated[NotNegative, _NO_STAGE] = 0.0
    rare_bonus: Annotated[NotNegative, _NO_STAGE] = 0.0


class LossTerm(Section, extra="allow"):
    """Beside a `function` of sampled objects or a `_target_`, and their own keys."""

    weight: NotNegative = 1.0


class Losses(Section):
    terms: dict[str, LossTerm | None] = {}
    objects: Annotated[int, Ge(3), Le(20_000), _NO_TERMS] = 500
    include_unk: Annotated[bool, _NO_TERMS] = False


class Pointing(Section):
    box_prior: bool | None = False
    expected_iou: bool | None = False
    plural_union: bool | None = False
    detector: bool | None = False


class Search(Section, extra="forbid"):
    """How captions are found, beside the beam's size. The defaults are plain beam search."""

    sample: bool = False
    temperature: Annotated[Positive, _NO_SAMPLE] = 1.0
    top_k: Annotated[Count | None, _NO_SAMPLE] = None
    top_p: Annotated[_UpToOne, _NO_SAMPLE] = 1.0
    seed: Annotated[Seed, _NO_SAMPLE] = 0
    length_penalty: Annotated[NotNegative, Le(10)] = 0.0
    length_form: Annotated[Literal["power", "wu"], _NO_PENALTY] = "power"
    no_repeat_ngram: Whole = 0
    groups: Count = 1
    diversity: Annotated[NotNegative, _ONE_GROUP] = 0.5

    def length_divisor(self, length: int) -> float:
        base = (5 + length) / 6 if self.length_form == "wu" else length
        return float(base**self.length_penalty)

    def check(self, beam_size: int) -> None:
        for name, setting in settings_of(Search).items():
            for idle in setting.marked(IdleWhen):
                if getattr(self, name) != setting.default and idle.holds(vars(self)):
                    raise InputError(f"search.{name} does nothing: {idle.reason}. Leave it out.")
        if self.sample and beam_size > 1:
            raise InputError("Sampling has no beam. Leave out search.sample or beam_size.")
        if beam_size % self.groups:
            raise InputError(
                f"beam_size={beam_size} cannot be shared among search.groups={self.groups}. Give "
                "a beam_size that is a multiple of it."
            )


class Decoding(Section):
    beam_size: BeamSize = 1  # validation uses it, and so it chooses the checkpoint
    pointing: Scoring[Pointing] = Field(default_factory=Pointing)
    rare_bonus: Scoring[NotNegative | None] = 0.0
    search: Scoring[Search] = Field(default_factory=Search)


class Training(Decoding):
    optim: Optim = Field(default_factory=Optim)
    optimizer: Node = {"_target_": "torch.optim.Adam"}
    scheduler: Scheduler = Field(default_factory=Scheduler)
    label_smoothing: BelowOne = 0.0
    scheduled_sampling: ScheduledSampling = Field(default_factory=ScheduledSampling)
    self_critical: SelfCritical = Field(default_factory=SelfCritical)
    losses: Losses = Field(default_factory=Losses)
    in_first_stage: bool = False  # set by a stage, for a network that trains a part of itself first
    cuda_graphs: Incidental[AutoSwitch] = "auto"


def monitors_in(config: Node) -> list[str]:
    """The scores that steer a run: its `monitor`, and any stage's, callback's or scheduler's."""
    keys = leaves({key: value for key, value in config.items() if key != "provenance"})
    return sorted({v for k, v in keys if k.rpartition(".")[2] == "monitor" and isinstance(v, str)})
