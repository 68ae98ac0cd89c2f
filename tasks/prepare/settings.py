"""The keys of task=prepare."""

from typing import Literal, Self

from pydantic import model_validator

from groundtell.data.identity import NameKind
from groundtell.datamodules.readers.captions.rows import CaptionSettings
from groundtell.datamodules.readers.splits import HELD_OUT_SHARE
from groundtell.errors import InputError
from groundtell.readers.boxes import BoxFormat
from groundtell.settings import BelowOne, Count, Node, PathText, RequiredPath, Section, Seed, Share
from groundtell.tasks.inference.extractors import ExtractorSettings
from groundtell.tasks.settings import TaskSettings


class MatchBy(Section):
    features: NameKind | None = None
    """The kind of name that pairs the images of features= with the captions'."""
    images: NameKind | None = None
    """The kind of name that pairs the images of images= with the captions'."""
    splits: NameKind | None = None
    """The kind of name that pairs the images of splits= with the captions'."""
    boxes: NameKind | None = None
    """The kind of name that pairs the images of boxes= with the captions'."""
    detections: NameKind | None = None
    """The kind of name that pairs the images of detections= with the captions'."""
    annotations: NameKind | None = None
    """The kind of name that pairs the images of annotations= with the captions'."""
    references: NameKind | None = None
    """The kind of name that pairs the images of references= with the captions'."""
    extras: NameKind | None = None
    """The kind of name that pairs the images of extras= with the captions'."""


class Settings(CaptionSettings, TaskSettings):
    extractor: ExtractorSettings = ExtractorSettings()
    """Makes the regions of images=, or says what made features=."""
    captions: RequiredPath
    """The captions, in any format that groundtell reads."""
    features: PathText | None = None
    """Stored region features; without them, images= is extracted."""
    images: PathText | None = None
    """Pictures in a folder, archive or Parquet; beside features=, only for reports."""
    splits: PathText | None = None
    """Lists of each split's images; by default the captions' own, or seeded."""
    boxes: PathText | None = None
    """Entities' XML, a folder of box arrays, or boxes to pool from images=."""
    annotations: PathText | None = None
    """Ground-truth boxes for words or phrases, to score grounding against."""
    references: PathText | None = None
    """Captions to score against, if not those of captions=."""
    classes: PathText | None = None
    """A file of the groundable classes, one a line."""
    detections: PathText | None = None
    """Labelled boxes that label the regions by overlap."""
    label_names: PathText | None = None
    """Names for the numbered labels of features=, detections= or annotations=."""
    word_vectors: PathText | None = None
    """An .npz with the detector's vector for each word."""
    text_encoder: PathText | None = None
    """The OWL-ViT that made features=, to give any word or phrase a vector."""
    image_encoder: PathText | None = None
    """The SigLIP behind the global features of features=, which gives words a vector too."""
    global_word_vectors: PathText | None = None
    """An .npz with the image encoder's vector for each word, so that it need not run."""
    extras: dict[str, Node | None] = {}
    """Per-image inputs, each as NAME: {_target_: a reader, and its arguments}."""
    out: PathText = "corpus.h5"
    """The corpus file to write."""
    match_by: MatchBy = MatchBy()
    """For each input, the kind of name that pairs its images, where two fit."""
    box_format: BoxFormat | None = None
    """Of annotations=; by default told by the columns' names."""
    ambiguous_words: Literal["skip", "union"] = "skip"
    """For a word that several ground-truth boxes could belong to."""
    seed: Seed = 0
    """Of a seeded split."""
    val_share: BelowOne = HELD_OUT_SHARE
    """The validation share of a seeded split; 0 for none."""
    test_share: BelowOne = HELD_OUT_SHARE
    """The test share of a seeded split; 0 for none."""
    tokenizer: Literal["ptb", "neuraltalk", "given"] | None = None
    """By default ptb, and given for GVD's files."""
    min_count: Count = 4
    """The times that a word must occur in the training split."""
    min_score: Share | None = None
    """Keeps the regions that score above it; 0.2 for GVD's bundle."""
    skip_bad: bool = False
    """Leaves out bad rows and lists them, and does not stop at the first."""
    batch_images: Count | None = None
    """Pictures extracted at once; by default 8 on a CPU, and 32 on a GPU."""
    cache: PathText | None = None
    """Keeps extracted features for a second try; by default <out>.cache."""

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if not (self.features or self.images):
            raise InputError("Give features=PATH, or images=DIR to extract them.")
        if self.word_vectors and self.text_encoder:
            raise InputError("word_vectors= and text_encoder= both give the vectors. Give one.")
        if self.image_encoder and not self.features:
            raise InputError(
                "image_encoder= describes features=. To extract with that model, give it as "
                "extractor.image_encoder=."
            )
        if self.val_share + self.test_share >= 1:
            raise InputError("val_share and test_share must leave images to train on. Lower them.")
        return self
