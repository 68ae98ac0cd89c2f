"""The three questions that every captioner answers."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar, Generic, NamedTuple, TypeVar

from torch import Tensor, nn

from groundtell.batch import Regions, Sentences

State = tuple[Tensor, ...]  # each part is [B, K, ...], for K sentences per image


@dataclass
class Encoded:
    """A batch's images, encoded once for all of their sentences."""

    objects: Tensor  # [B, M, D] the projected regions, before dropout
    mask: Tensor  # [B, M]


class Reading(NamedTuple):
    """What a captioner makes of given sentences."""

    log_likelihood: Tensor  # [B, K, T]
    alignments: dict[str, Tensor]  # each [B, K, T, M], log-probabilities over regions


E = TypeVar("E", bound=Encoded)


class Captioner(nn.Module, ABC, Generic[E]):
    """A subclass takes a `CorpusInfo` and JSON-plain settings, which a checkpoint stores."""

    kinds: ClassVar[dict[str, type["Captioner[Any]"]]] = {}

    embedding: nn.Embedding
    given_alignment: str  # grounds the words of a given sentence
    generated_alignment: str  # grounds the words that the model writes
    needs_labels = False  # whether it reads the regions' labels

    def __init_subclass__(cls) -> None:
        # A checkpoint names its class by a key of this table, never by something to import.
        super().__init_subclass__()
        Captioner.kinds[cls.__name__] = cls

    def region_inputs(self, regions: Regions) -> Tensor:  # [B, M, F]
        """The regions before any projection."""
        return regions.features.to(self.embedding.weight.dtype)

    @abstractmethod
    def encode(self, regions: Regions) -> E: ...

    @abstractmethod
    def loss_terms(self, images: E, sentences: Sentences) -> dict[str, Tensor]:
        """Named scalars, each summed over the sentences."""

    @abstractmethod
    def initial_state(self, images: E, per_image: int) -> State: ...

    @abstractmethod
    def step(self, images: E, state: State, previous: Tensor) -> tuple[Tensor, State]:
        """The next word's log-probabilities [B, K, V] after the words `previous` [B, K]."""

    @abstractmethod
    def read(self, images: E, sentences: Sentences) -> Reading: ...
