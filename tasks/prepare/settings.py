"""The keys of task=prepare."""

from typing import Literal, Self

from pydantic import model_validator

from groundtell.data.identity import NameKind
from groundtell.datamodules.readers.boxes.columns import BoxFormat
from groundtell.datamodules.readers.captions.rows import CaptionSettings
from groundtell.datamodules.readers.splits import HELD_OUT_SHARE
from groundtell.errors import InputError
from groundtell.settings import BelowOne, Count, Node, PathText, RequiredPath, Section, Seed, Share
from groundtell.tasks.inference.extractors import ExtractorSettings
from groundtell.tasks.settings import TaskSettings


class MatchBy(Section):
    features: NameKind | None = None
    images: NameKind | None = None
    splits: NameKind | None = None
    boxes: NameKind | None = None
    detections: NameKind | None = None
    annotations: NameKind | None = None
    references: NameKind | None = None
    extras: NameKind | None = None


class Settings(CaptionSettings, TaskSettings):
    extractor: ExtractorSettings = ExtractorSettings()
    captions: RequiredPath
    features: PathText | None = None
    images: PathText | None = None
    splits: PathText | None = None
    boxes: PathText | None = None
    annotations: PathText | None = None
    references: PathText | None = None
    classes: PathText | None = None
    detections: PathText | None = None
    label_names: PathText | None = None
    word_vectors: PathText | None = None
    text_encoder: PathText | None = None
    extras: dict[str, Node | None] = {}
    out: PathText = "corpus.h5"
    match_by: MatchBy = MatchBy()
    box_format: BoxFormat | None = None
    ambiguous_words: Literal["skip", "union"] = "skip"
    seed: Seed = 0
    val_share: BelowOne = HELD_OUT_SHARE
    test_share: BelowOne = HELD_OUT_SHARE
    tokenizer: Literal["ptb", "neuraltalk", "given"] | None = None
    min_count: Count = 4
    min_score: Share | None = None
    skip_bad: bool = False
    batch_images: Count = 8
    cache: PathText | None = None

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if not (self.features or self.images):
            raise InputError("Give features=PATH, or images=DIR to extract them.")
        if self.word_vectors and self.text_encoder:
            raise InputError("word_vectors= and text_encoder= both give the vectors. Give one.")
        if self.val_share + self.test_share >= 1:
            raise InputError("val_share and test_share must leave images to train on. Lower them.")
        return self
