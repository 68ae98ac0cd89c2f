"""What the readers of all formats of predictions share."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, TypeVar

from groundtell.data.info import Phrase
from groundtell.data.sentence import GroundedSentence
from groundtell.errors import InputError
from groundtell.evaluation.evaluator import Measure
from groundtell.evaluation.readers.conventions import BoxOrder, Convention
from groundtell.evaluation.readers.presets.base import Preset
from groundtell.evaluation.references import GroundTruth
from groundtell.readers.columns import Row
from groundtell.readers.problems import Problems

T = TypeVar("T")
RowsByImage = Mapping[str, Sequence[Row]]
at = Problems(for_scoring=True).at  # names a place in a refusal; no prediction may be skipped


@dataclass(frozen=True)
class Options:
    """A file of predictions, and what the user says of it. docs/scoring.md explains each."""

    path: Path
    references: str = "the references"  # for messages
    mode: Literal["auto", "given", "generated"] = "auto"
    column: str | None = None  # of the captions
    image_column: str | None = None
    questions: Path | None = None
    preset: Preset | None = None
    box_format: BoxOrder | None = None
    box_scale: Literal["pixels"] | float | None = None
    captions_only: bool = False  # its boxes are not wanted

    @property
    def convention(self) -> Convention | None:
        """The one that box_format= and box_scale= state."""
        order, scale = self.box_format, self.box_scale
        return Convention(order, scale) if order and scale else None

    def is_given(self, row: Row) -> bool:
        """Whether the row's sentence is a reference that the system was given."""
        if (said := row.get("given")) is None:
            return self.mode == "given"
        if (text := str(said).strip().lower()) not in ("true", "false", "1", "0"):
            raise InputError(f"{row.place}: its given is {text[:40]!r}. Write true or false.")
        return text in ("true", "1")


class Reader(ABC):
    """Turns the rows of one format into grounded sentences, by that format's counting rules."""

    has_captions = False  # which the system wrote
    needs_every_image = False  # or else only those with ground-truth boxes
    counts_missing_images = False  # as misses; otherwise a file that lacks some is refused
    takes_convention = False  # box_format= and box_scale=
    other_columns: Sequence[str] = ()  # those that could hold the system's caption too
    classes: list[str] | None = None  # if its sentences' words are the names of these classes
    measures: set[Measure]  # the kinds of score that it answers for, once it has begun

    def __init__(self, options: Options) -> None:
        self.options, self.path = options, options.path
        self.repeated: list[str] = []  # the images that have the same prediction twice

    def begin(self, rows: RowsByImage, truth: GroundTruth) -> None:
        """Takes the scored images' rows and references, and refuses what only all rows show."""
        self.truth = truth

    @abstractmethod
    def sentences(self, image: str, rows: Sequence[Row]) -> Iterator[GroundedSentence]:
        """The image's generated caption, and its given sentences in the references' order."""

    def finish(self) -> None:  # noqa: B027
        """Reports the faults that were counted on the way."""

    def the_one(self, image: str, rows: Sequence[Row], read: Callable[[Row], T]) -> T:
        """What all these rows say. Of two different answers, their order must not choose one."""
        answers = []
        for row in rows:
            with at(row.place):
                answers.append(read(row))
                if answers[-1] != answers[0]:
                    given = " If they are the references, add mode=given."
                    raise InputError(
                        f"is a second prediction for image {image}, and differs from the first. "
                        f"Keep the one that is to be scored.{given * self.takes_convention}"
                    )
        self.repeated += [image] * (len(answers) > 1)
        return answers[0]

    def phrases_of(self, image: str) -> Sequence[Phrase]:
        return self.truth.phrases.get(image, ()) if self.truth.phrases else ()

    def require_phrases(self) -> None:
        source = self.options.references
        if self.truth.phrases is None:
            raise InputError(
                f"{source}: is a corpus of version 1, without phrases. Prepare it again."
            )
        if not any(map(self.phrases_of, self.truth.references)):
            raise InputError(
                f"{source}: has no ground-truth boxes for these images. Give Flickr30k Entities, "
                "or a corpus prepared with boxes."
            )
