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
    """The learning rate."""
    decay: Annotated[_UpToOne, _SCHEDULED] = 1.0
    """What the step schedule multiplies the rate by."""
    decay_every: Annotated[Count, _SCHEDULED] = 1
    """How often it does so."""
    decay_unit: Annotated[Literal["epoch", "step"], _SCHEDULED] = "epoch"
    """The unit of decay_every."""


class Scheduler(Section, extra="allow"):
    """Beside a `_target_` and its own keys."""

    interval: Literal["epoch", "step"] = "epoch"
    """When the scheduler takes a step."""
    monitor: str | None = None
    """For a scheduler that watches a score: its name."""


class ScheduledSampling(Section):
    most: Share = 0.0
    """The highest probability that an input word is the model's own sample."""
    increase: Annotated[Share, _NEVER_SAMPLED] = 0.05
    """What that probability rises by."""
    every: Annotated[Count, _NEVER_SAMPLED] = 5
    """Epochs between its rises."""


class SelfCritical(Section):
    epochs: Extendable[Whole] = 0
    """Epochs of a last stage, on the CIDEr-D of sampled captions."""
    lr: Annotated[Positive, _NO_STAGE] = 5e-5
    """That stage's learning rate."""
    samples: Annotated[Count, _NO_STAGE] = 5
    """Captions drawn for each image."""
    temperature: Annotated[Positive, _NO_STAGE] = 1.0
    """Of the policy that is sampled."""
    baseline: Annotated[Literal["samples", "greedy"], _NO_STAGE] = "samples"
    """What a reward is compared with: the other samples', or the greedy caption's."""
    class_reward: Annotated[NotNegative, _NO_STAGE] = 0.0
    """The weight of a reward for naming the references' rare classes."""
    rare_bonus: Annotated[NotNegative, _NO_STAGE] = 0.0
    """The bonus for rare classes in the policy that is sampled."""


class LossTerm(Section, extra="allow"):
    """Beside a `function` of sampled objects or a `_target_`, and their own keys."""

    weight: NotNegative = 1.0
    """Of this term in the loss."""


class Losses(Section):
    terms: dict[str, LossTerm | None] = {}
    """An added loss, by its name."""
    objects: Annotated[int, Ge(3), Le(20_000), _NO_TERMS] = 500
    """Objects that are sampled from a batch for the losses on objects."""
    include_unk: Annotated[bool, _NO_TERMS] = False
    """Whether unlabelled objects are sampled too."""


class Pointing(Section):
    box_prior: bool | None = False
    """Favours large regions that the detector is sure of."""
    expected_iou: bool | None = False
    """Takes the region with the highest expected IoU, not the likeliest."""
    plural_union: bool | None = False
    """Gives a plural the union of its likely regions."""
    detector: bool | None = False
    """Multiplies an alignment by the detector's answer for the phrase."""


class Search(Section, extra="forbid"):
    """How captions are found, beside the beam's size. The defaults are plain beam search."""

    sample: bool = False
    """Draws each word at random."""
    temperature: Annotated[Positive, _NO_SAMPLE] = 1.0
    """Divides the logits before a word is drawn."""
    top_k: Annotated[Count | None, _NO_SAMPLE] = None
    """Draws among so many of the likeliest words."""
    top_p: Annotated[_UpToOne, _NO_SAMPLE] = 1.0
    """Draws among the likeliest words that together have this probability."""
    seed: Annotated[Seed, _NO_SAMPLE] = 0
    """Of the draws."""
    length_penalty: Annotated[NotNegative, Le(10)] = 0.0
    """α, which favours longer captions in a beam."""
    length_form: Annotated[Literal["power", "wu"], _NO_PENALTY] = "power"
    """A score is divided by length^α, or for wu by ((5 + length) / 6)^α."""
    no_repeat_ngram: Whole = 0
    """No run of so many words may come twice; 0 allows any."""
    groups: Count = 1
    """Divides the beam into so many diverse groups."""
    diversity: Annotated[NotNegative, _ONE_GROUP] = 0.5
    """What a word loses for each beam of an earlier group that took it."""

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


class CheckpointSearch(Search):
    """For a model that is trained already."""

    no_repeat_ngram: Whole | None = 0  # type: ignore[assignment]
    """No run of so many words may come twice; null takes the checkpoint's."""


class Decoding(Section):
    beam_size: BeamSize = 1
    """Prefixes kept in search. Validation uses it, so it chooses the checkpoint."""
    pointing: Scoring[Pointing] = Field(default_factory=Pointing)
    """How an alignment becomes a box; all are off in the papers."""
    rare_bonus: Scoring[NotNegative | None] = 0.0
    """Favours rare classes in decoding, where the detector sees them; 0 in the papers."""
    search: Scoring[Search] = Field(default_factory=Search)
    """How captions are found; validation during training uses none of it."""


class Training(Decoding):
    optim: Optim = Field(default_factory=Optim)
    """The learning rate and its step schedule."""
    optimizer: Node = {"_target_": "torch.optim.Adam"}
    """Any torch optimiser, as a _target_ and its arguments."""
    scheduler: Scheduler = Field(default_factory=Scheduler)
    """Any torch scheduler, as a _target_ and its arguments."""
    label_smoothing: BelowOne = 0.0
    """The share of each word's target that is spread over the vocabulary."""
    scheduled_sampling: ScheduledSampling = Field(default_factory=ScheduledSampling)
    """Feeds the decoder some of its own words."""
    self_critical: SelfCritical = Field(default_factory=SelfCritical)
    """A last stage that trains on a reward."""
    losses: Losses = Field(default_factory=Losses)
    """Terms added to the model's own."""
    in_first_stage: bool = False
    """Set by a stage, for a network that trains a part of itself first."""
    cuda_graphs: Incidental[AutoSwitch] = "auto"
    """On CUDA, replays recorded training and decoding steps."""


def monitors_in(config: Node) -> list[str]:
    """The scores that steer a run: its `monitor`, and any stage's, callback's or scheduler's."""
    keys = leaves({key: value for key, value in config.items() if key != "provenance"})
    return sorted({v for k, v in keys if k.rpartition(".")[2] == "monitor" and isinstance(v, str)})
