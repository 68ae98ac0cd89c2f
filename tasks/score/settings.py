"""The keys of task=score."""

import math
from typing import Annotated, Any, Literal, Self

from pydantic import model_validator

from groundtell.data.identity import NameKind
from groundtell.datamodules.readers.captions.rows import CaptionSettings
from groundtell.datamodules.readers.predictions.boxed import BoxOrder
from groundtell.datamodules.records import Problems
from groundtell.errors import InputError
from groundtell.settings import PathText, RequiredPath, Section, Split
from groundtell.settings.ranges import Range
from groundtell.tasks.settings import ScorerSettings

_SCALE = Range(
    "pixels, or the number that stands for a picture's far edge, such as 1 or 1000",
    lambda v: v in (None, "pixels") or (type(v) in (int, float) and 0 < v < math.inf),
)


class MatchBy(Section):
    predictions: NameKind | None = None
    splits: NameKind | None = None
    instances: NameKind | None = None


class Settings(CaptionSettings, ScorerSettings):
    predictions: RequiredPath
    prediction_column: PathText | None = None
    references: RequiredPath
    splits: PathText | None = None
    split: Split | None = None
    partial: bool = False
    mode: Literal["auto", "given", "generated"] = "auto"
    box_format: BoxOrder | None = None
    box_scale: Annotated[Any, _SCALE] = None
    instances: PathText | None = None
    synonyms: PathText | None = None
    name: PathText | None = None
    match_by: MatchBy = MatchBy()
    out: PathText = "runs/score"

    @model_validator(mode="after")
    def _synonyms_need_instances(self) -> Self:
        if self.synonyms and not self.instances:
            raise InputError("synonyms= is for CHAIR. Add instances=, or leave it out.")
        return self

    def problems(self) -> Problems:
        return Problems(for_scoring=True, match_by=dict(self.match_by))
