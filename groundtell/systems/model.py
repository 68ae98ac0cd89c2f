"""A trained checkpoint as a system, which captions and grounds new images."""

import copy
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from PIL import Image

from groundtell.acceleration.kernels import without_tf32
from groundtell.data.batch import Regions, Sentences
from groundtell.data.info import NO_LABEL
from groundtell.data.regions import MAX_REGIONS, ImageRegions, check_boxes, stack_regions
from groundtell.data.sentence import GroundedPhrase, GroundedSentence
from groundtell.decoding.asked import Asked
from groundtell.decoding.drawn_boxes import DrawnBoxes
from groundtell.decoding.instances import with_distinct_mentions
from groundtell.decoding.pointing import PointingOptions
from groundtell.decoding.predictor import Predictor
from groundtell.errors import InputError
from groundtell.extraction import Extractor, from_recipe
from groundtell.extraction.extractor import Boxes
from groundtell.settings import BeamSize
from groundtell.settings.dotted import get
from groundtell.settings.ranges import require_in_range
from groundtell.settings.training import Search
from groundtell.storage.checkpoint import Trained
from groundtell.systems.pictures import picture_of
from groundtell.systems.system import AnyImage, Detection, ImageInput, System
from groundtell.text.words import checked_words

_SENTENCES_AT_ONCE = 64


class Model(System):
    """A trained network with its extractor. It also takes `ImageRegions` in a picture's place."""

    def __init__(
        self, trained: Trained, extractor: Extractor | None = None, device: str | None = None
    ) -> None:
        self.trained, self.info, self.network = trained, trained.info, trained.network
        self.to(device)
        self._extractor, info, config = extractor, self.info, trained.config
        self._predictors = {  # by whether the regions have logits
            has: Predictor(self.network, replace(info, has_logits=has and info.has_logits))
            for has in (True, False)
        }
        pointing = PointingOptions(**config.get("pointing", {}))
        self.protocol = self._predictors[True].best_protocol(pointing, trained.best_alignment)
        self.rare_bonus, self.beam_size, self.n_best = config.get("rare_bonus", 0.0), 1, 1
        self.search = Search(no_repeat_ngram=get(config, "search.no_repeat_ngram", 0))
        # Typed sentences are not tokenised yet, whatever the corpus's were.
        self.tokenizer = info.tokenizer.replace("given", "ptb")
        if extractor and (
            reason := trained.mismatch(replace(self.info, extractor=extractor.recipe()))
        ):
            raise InputError(
                f"The extractor does not match the checkpoint: {reason}. Leave it out."
            )
        if extractor and device:
            extractor.to(self.device)

    @property
    def extractor(self) -> Extractor:
        if self._extractor is None and not self.info.extractor:
            raise InputError(
                "The checkpoint's features came from a file, so it does not know how to compute "
                "them from a picture. Name the extractor that made them (extractor=owlvit or roi, "
                "with its settings), or use a corpus's images."
            )
        self._extractor = self._extractor or from_recipe(self.info.extractor).to(self.device)
        return self._extractor

    def with_options(
        self,
        beam_size: BeamSize = 1,
        n_best: BeamSize = 1,
        alignment: str | None = None,
        **search: Any,
    ) -> Self:
        """The same model, decoding otherwise. `search` holds the settings of
        `groundtell.settings.training.Search`, such as `sample=True, top_p=0.9`."""
        require_in_range(Model.with_options, {"beam_size": beam_size, "n_best": n_best})
        if search.get("no_repeat_ngram") is None:
            search["no_repeat_ngram"] = get(self.trained.config, "search.no_repeat_ngram", 0)
        model = copy.copy(self)
        model.beam_size, model.n_best, model.search = beam_size, n_best, Search.of(search)
        model.search.check(beam_size)
        model.protocol = self.protocol._replace(alignment=alignment or self.protocol.alignment)
        return model

    def caption(
        self,
        picture: AnyImage,
        beam_size: BeamSize = 1,
        boxes: ArrayLike | None = None,
        **search: Any,
    ) -> GroundedSentence:
        """The best caption. `boxes` [M, 4] is for a model that was trained on given boxes."""
        return self.captions(picture, 1, beam_size, boxes, **search)[0]

    def captions(
        self,
        picture: AnyImage,
        n_best: BeamSize,
        beam_size: BeamSize = 1,
        boxes: ArrayLike | None = None,
        **search: Any,
    ) -> list[GroundedSentence]:
        """The beam's `n_best` best captions, or so many samples, each with its score and boxes."""
        image = self.open(picture, boxes)  # first, so that this model keeps the extractor
        return self.with_options(beam_size, n_best, **search).caption_images([image])[0]

    def ground(
        self,
        picture: AnyImage,
        sentence: str,
        alignment: str | None = None,
        boxes: ArrayLike | None = None,
    ) -> GroundedSentence:
        image = self.open(picture, boxes)
        return System.ground(self.with_options(alignment=alignment), image, sentence)

    def ground_phrases(
        self,
        picture: AnyImage,
        phrases: Sequence[str] | str,
        sentence: str | None = None,
        alignment: str | None = None,
        boxes: ArrayLike | None = None,
    ) -> list[GroundedPhrase]:
        image, model = self.open(picture, boxes), self.with_options(alignment=alignment)
        return System.ground_phrases(model, image, phrases, sentence)

    def write(self, pictures: Sequence[Image.Image]) -> list[str]:
        return [caption.text for caption in self.caption_all(pictures)]

    def detect(
        self, pictures: Sequence[Image.Image], phrases: Sequence[Sequence[str]]
    ) -> list[list[Detection]]:
        return [
            [Detection(p.boxes, p.probabilities, p.instances) for p in self.ground_phrases(*pair)]
            for pair in zip(pictures, phrases, strict=True)
        ]

    def open(self, image: AnyImage, boxes: ArrayLike | None = None) -> ImageInput:
        """The image with its regions, which are extracted unless they are given."""
        if isinstance(image, ImageRegions):
            return ImageInput(None, image)
        if isinstance(image, ImageInput) and image.regions is not None:
            return image
        extractor, given = self.extractor, None
        picture = picture_of(image.picture if isinstance(image, ImageInput) else image)
        if boxes is not None:
            if not extractor.needs_boxes or self.network.needs_labels:
                raise InputError("This model cannot use bare boxes. Leave boxes out.")
            check_boxes(corners := _corners(boxes), picture.size)
            given = [Boxes(corners, np.full(len(corners), NO_LABEL), np.ones(len(corners)))]
        return ImageInput(picture, extractor([picture], given)[0])

    @torch.no_grad()
    @without_tf32()
    def caption_images(self, images: Sequence[ImageInput]) -> list[list[GroundedSentence]]:
        predictor, regions = self._stacked(images)
        longest = self.trained.config["data"]["max_words"]
        bonus = predictor.bonus(self.rare_bonus, regions)
        options = self.beam_size, longest, self.search, bonus, self.n_best
        captions: list[list[GroundedSentence]] = [[] for _ in images]
        for view in predictor.caption(self.network.encode(regions), regions, *options):
            for b, sentences in enumerate(view.sentences(self.protocol)):
                captions[b] += (replace(s, picture=images[b].picture) for s in sentences)
        return captions

    def ground_images(
        self,
        images: Sequence[ImageInput],
        sentences: Sequence[Sequence[str]],
        asked: Sequence[Sequence[Sequence[Asked]]] | None = None,
    ) -> list[list[GroundedSentence]]:
        if not self.info.has_boxes:
            raise InputError(
                "The model's features have no boxes to point at. Train on some that do."
            )
        return [
            self._grounded(image, sentences[b], asked[b] if asked else None)
            for b, image in enumerate(images)
        ]

    @torch.no_grad()
    @without_tf32()
    def _grounded(
        self, image: ImageInput, sentences: Sequence[str], asked: Sequence[Sequence[Asked]] | None
    ) -> list[GroundedSentence]:
        split = [checked_words(sentence, self.tokenizer) for sentence in sentences]
        (predictor, regions), name = self._stacked([image]), str(self.protocol.alignment)
        encoded, grounded = self.network.encode(regions), []
        for first in range(0, len(split), _SENTENCES_AT_ONCE):
            texts = split[first : (last := first + _SENTENCES_AT_ONCE)]
            batch = Sentences.of([[*map(self.info.vocabulary.encode, texts)]]).to(self.device)
            phrases = {
                (0, k, phrase.stop - 1): phrase.text.lower()
                for k, of_sentence in enumerate((asked or ())[first:last])
                for phrase in of_sentence
            }
            aligned, _ = predictor.read(encoded, regions, batch, [texts], phrases)
            pointed = predictor.point(aligned, name, self.protocol.pointing)
            drawn = DrawnBoxes(self.info, regions, pointed, name)
            for k, words in enumerate(texts):
                wanted = asked[first + k] if asked else None
                sentence = drawn.sentence((0, k), words, sentences[first + k], wanted)
                grounded.append(replace(with_distinct_mentions(sentence), picture=image.picture))
        return grounded

    def _stacked(self, images: Sequence[ImageInput]) -> tuple[Predictor, Regions]:
        opened = (self.open(image).regions for image in images)
        regions = [self._fitting(each) for each in opened if each is not None]
        has_logits = all(each.logit_terms is not None for each in regions)
        return self._predictors[has_logits], stack_regions(regions).to(self.device)

    def _fitting(self, image: ImageRegions) -> ImageRegions:
        image.check()
        if missing := [name for name in self.network.needs_extras if name not in image.extras]:
            raise InputError(
                f"This model reads the per-image input {missing[0]}, which the image lacks. Use a "
                "corpus that has it, or give ImageRegions with extras=."
            )
        extras = {name: np.asarray(image.extras[name]) for name in self.network.needs_extras}
        complete = replace(image, extras=extras).completed()
        assert complete.overview is not None
        described = replace(
            self.info,
            feature_size=complete.features.shape[1],
            overview_size=len(complete.overview),
            has_boxes=self.info.has_boxes and image.boxes is not None,
            has_logits=image.logit_terms is not None,
            label_names=[] if image.labels is None else self.info.label_names,
        )
        if reason := self.trained.mismatch(described):
            raise InputError(
                f"The image does not match the checkpoint: {reason}. Use the extractor and the "
                "settings that made the training corpus."
            )
        return complete


def _corners(boxes: ArrayLike) -> NDArray[np.float32]:
    try:
        corners = np.asarray(boxes, np.float32).reshape(-1, 4)
    except (ValueError, TypeError):
        corners = np.empty((0, 4), np.float32)
    if not (0 < len(corners) <= MAX_REGIONS and np.isfinite(corners).all()):
        raise InputError(f"boxes is out of range. Give 1 to {MAX_REGIONS} rows of x1, y1, x2, y2.")
    return corners
