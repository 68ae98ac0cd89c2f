"""The keys of task=score."""

import math
from typing import Annotated, Any, Literal, Self

from pydantic import model_validator

from groundtell.data.identity import NameKind
from groundtell.datamodules.readers.captions.rows import CaptionSettings
from groundtell.errors import InputError
from groundtell.evaluation.readers.base import Options
from groundtell.evaluation.readers.conventions import BoxOrder
from groundtell.evaluation.readers.presets.base import Preset
from groundtell.readers.problems import Problems
from groundtell.settings import Node, PathText, RequiredPath, Scoring, Section, Split, TakenBy
from groundtell.settings.parts import build
from groundtell.settings.ranges import Range
from groundtell.storage.files import existing
from groundtell.tasks.settings import ScorerSettings

_SCALE = Range(
    "pixels, or the number that stands for a picture's far edge, such as 1 or 1000",
    lambda v: v in (None, "pixels") or (type(v) in (int, float) and 0 < v < math.inf),
)


class MatchBy(Section):
    predictions: NameKind | None = None
    """The kind of name that the predictions give their images."""
    splits: NameKind | None = None
    """The kind of name in splits=."""
    instances: NameKind | None = None
    """The kind of name in instances=."""
    images: NameKind | None = None
    """The kind of name that the pictures' files have."""


class Settings(CaptionSettings, ScorerSettings):
    predictions: RequiredPath
    """Captions with or without boxes, a grounding submission, or MDETR's ranked boxes."""
    prediction_column: PathText | None = None
    """The column of the system's captions; by default found by its name."""
    prediction_image_column: PathText | None = None
    """The column that names each prediction's image; by default found by its name."""
    preset: Scoring[Annotated[Node, TakenBy(lambda _: Section)]] = {}
    """The large model whose markup and box convention the predictions have."""
    questions: PathText | None = None
    """For LLaVA's answers: the questions, which name each question_id's image."""
    references: RequiredPath
    """A corpus, any caption file, official grounding references, or Flickr30k Entities."""
    splits: PathText | None = None
    """Which images are in which split, where the references do not say."""
    split: Split | None = None
    """By default the split that holds the predicted images."""
    partial: bool = False
    """Score only the predicted images, if they are part of the split."""
    mode: Literal["auto", "given", "generated"] = "auto"
    """Whether the system was given the grounded sentences, or wrote them."""
    box_format: BoxOrder | None = None
    """For captions with boxes: the order of a box's four numbers."""
    box_scale: Annotated[Any, _SCALE] = None
    """For captions with boxes: pixels, or the number at a picture's far edge."""
    images: PathText | None = None
    """The pictures, for CLIPScore; by default those of a corpus."""
    instances: PathText | None = None
    """COCO's instances, for CHAIR."""
    synonyms: PathText | None = None
    """CHAIR's official word list; with our own, the scores are chair_*_unofficial."""
    name: PathText | None = None
    """The system's name in a report; by default its file's."""
    match_by: MatchBy = MatchBy()
    """Settles how a file names its images, where two kinds of name fit."""
    out: PathText | None = None
    """The folder for the scores; by default a new one in runs/score."""

    @model_validator(mode="after")
    def _has_what_keys_are_for(self) -> Self:
        if self.synonyms and not self.instances:
            raise InputError("synonyms= is for CHAIR. Add instances=, or leave it out.")
        if self.images and not self.wants_clipscore:
            raise InputError("images= is for CLIPScore. Add scoring.clipscore=final, or drop it.")
        return self

    @property
    def wants_clipscore(self) -> bool:
        return bool(self.scoring.get("clipscore", "never") != "never")

    def reading(self, captions_only: bool = False) -> Options:
        """How the predictions are to be read."""
        preset = build(self.preset) if self.preset else None
        if self.preset and not isinstance(preset, Preset):
            raise InputError(f"{self.preset['_target_']} is no Preset. Make it a subclass of one.")
        return Options(
            existing(self.predictions, "predictions"),
            self.references,
            self.mode,
            self.prediction_column,
            self.prediction_image_column,
            existing(self.questions, "questions") if self.questions else None,
            preset,
            self.box_format,
            self.box_scale,
            captions_only,
        )

    def problems(self) -> Problems:
        return Problems(for_scoring=True, match_by=dict(self.match_by))
