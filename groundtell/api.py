"""Captions and boxes for pictures: `load(path).caption(picture)`, or `load()` for pretrained."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, overload

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from PIL import Image

from groundtell.acceleration.devices import named_device
from groundtell.acceleration.kernels import without_tf32
from groundtell.data.batch import Sentences
from groundtell.data.info import NO_LABEL
from groundtell.data.pictures import PictureSource
from groundtell.data.regions import MAX_REGIONS, ImageRegions, check_boxes, stack_regions
from groundtell.decoding.captions import generate
from groundtell.decoding.grounded import (
    Asked,
    GroundedPhrase,
    GroundedSentence,
    asked_of,
    picture_of,
    require_text,
)
from groundtell.decoding.grounder import Grounder
from groundtell.decoding.pointing import PointingOptions
from groundtell.decoding.rarity import RareClasses
from groundtell.decoding.showing import Showing, best_options
from groundtell.errors import InputError
from groundtell.extraction import Extractor, from_recipe
from groundtell.extraction.extractor import Boxes
from groundtell.settings import BeamSize
from groundtell.settings.dotted import get
from groundtell.settings.ranges import require_in_range
from groundtell.settings.training import Search
from groundtell.storage.checkpoint import Trained
from groundtell.storage.ensembles import load_ensemble
from groundtell.systems import Pretrained, System
from groundtell.text.words import checked_words, require_spaced

_SENTENCES_AT_ONCE = 64


class Model:
    """An image is a path, a PIL image, a picture file's bytes, or `ImageRegions`."""

    def __init__(
        self, trained: Trained, extractor: Extractor | None = None, device: str | None = None
    ) -> None:
        self.trained, self.info = trained, trained.info
        self.device = named_device(device)
        self.network = trained.network.to(self.device)
        self.pointing = best_options(
            PointingOptions(**trained.config.get("pointing", {})), self.info
        )
        self.rare_bonus = trained.config.get("rare_bonus", 0.0)
        self._extractor = extractor
        self._grounders = {  # by whether the regions have logits
            has: Grounder(self.network, replace(self.info, has_logits=has and self.info.has_logits))
            for has in (True, False)
        }
        # Typed sentences are not tokenised yet, whatever the corpus's were.
        self.tokenizer = self.info.tokenizer.replace("given", "ptb")
        self._rare_classes = RareClasses(self.info).to(self.device)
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

    def caption(
        self,
        image: PictureSource | ImageRegions,
        beam_size: BeamSize = 1,
        boxes: ArrayLike | None = None,
        **search: Any,
    ) -> GroundedSentence:
        """`boxes` [M, 4] is for a model that was trained on given boxes. `search` holds the
        settings of `groundtell.settings.training.Search`, such as `sample=True, top_p=0.9`."""
        return self.captions(image, 1, beam_size, boxes, **search)[0]

    def captions(
        self,
        image: PictureSource | ImageRegions,
        n_best: BeamSize,
        beam_size: BeamSize = 1,
        boxes: ArrayLike | None = None,
        **search: Any,
    ) -> list[GroundedSentence]:
        """The beam's `n_best` best captions, or so many samples, each with its score and boxes."""
        regions, picture = self.regions(image, boxes)
        return self.captions_of_all([regions], [picture], n_best, beam_size, **search)[0]

    def ground(
        self,
        image: PictureSource | ImageRegions,
        sentence: str,
        alignment: str | None = None,
        boxes: ArrayLike | None = None,
    ) -> GroundedSentence:
        require_spaced([require_text(sentence)], "sentence")
        regions, picture = self.regions(image, boxes)
        return self.ground_all(regions, [sentence], picture, alignment)[0]

    def ground_phrases(
        self,
        image: PictureSource | ImageRegions,
        phrases: Sequence[str] | str,
        sentence: str | None = None,
        alignment: str | None = None,
        boxes: ArrayLike | None = None,
    ) -> list[GroundedPhrase]:
        """Each phrase's ranked boxes. It is read within `sentence`, or else alone."""
        sentences, asked = asked_of(phrases, sentence, self.tokenizer)
        if not sentences:
            return []
        found = self.ground_all(self.regions(image, boxes)[0], sentences, None, alignment, asked)
        return [phrase for own in found for phrase in own.phrases]

    def regions(
        self, image: PictureSource | ImageRegions, boxes: ArrayLike | None = None
    ) -> tuple[ImageRegions, Image.Image | None]:
        """An image's regions, which `caption` and `ground` take too, and its picture."""
        if isinstance(image, ImageRegions):
            return image, None
        extractor, given, picture = self.extractor, None, picture_of(image)
        if boxes is not None:
            if not extractor.needs_boxes or self.network.needs_labels:
                raise InputError("This model cannot use bare boxes. Leave boxes out.")
            check_boxes(corners := _corners(boxes), picture.size)
            given = [Boxes(corners, np.full(len(corners), NO_LABEL), np.ones(len(corners)))]
        return extractor([picture], given)[0], picture

    @torch.no_grad()
    @without_tf32()
    def captions_of_all(
        self,
        images: Sequence[ImageRegions],
        pictures: Sequence[Image.Image | None],
        n_best: BeamSize,
        beam_size: BeamSize = 1,
        **search: Any,
    ) -> list[list[GroundedSentence]]:
        require_in_range(Model.captions, {"beam_size": beam_size, "n_best": n_best})
        if search.get("no_repeat_ngram") is None:
            search["no_repeat_ngram"] = get(self.trained.config, "search.no_repeat_ngram", 0)
        (options := Search.of(search)).check(beam_size)
        images = [self._fitting(image) for image in images]
        regions, longest = (
            stack_regions(images).to(self.device),
            self.trained.config["data"]["max_words"],
        )
        weight, name = self.rare_bonus, self.network.given_alignment
        bonus = self._rare_classes.bonus(weight, self.network, regions) if weight else None
        encoded = self.network.encode(regions)
        found: list[list[GroundedSentence]] = [[] for _ in images]
        wanted = beam_size, longest, bonus, options, n_best
        views, grounder = generate(self.network, encoded, regions, *wanted), self._grounder(images)
        for candidates, sentences, in_view in views:
            texts = [[self.info.vocabulary.decode(c.words) for c in own] for own in candidates]
            if len(views) > 1:  # each caption is of a part of the image, and points within it
                pointed = grounder.point(self.pointing, in_view, regions, sentences.words)
            else:
                pointed = grounder(self.pointing, encoded, regions, sentences, texts)
            showing = Showing(self.info, regions, pointed, name)
            for b, own in enumerate(candidates):
                for k, (_, log_p, score) in enumerate(own):
                    sentence = showing.sentence((b, k), texts[b][k])
                    found[b].append(
                        replace(sentence, picture=pictures[b], log_probability=log_p, score=score)
                    )
        return found

    @torch.no_grad()
    @without_tf32()
    def ground_all(
        self,
        image: ImageRegions,
        sentences: Sequence[str],
        picture: Image.Image | None = None,
        alignment: str | None = None,
        asked: Sequence[Sequence[Asked]] | None = None,
    ) -> list[GroundedSentence]:
        """`asked` has each sentence's phrases, by default its noun phrases."""
        if not self.info.has_boxes:
            raise InputError(
                "The model's features have no boxes to point at. Train on some that do."
            )
        split = [checked_words(sentence, self.tokenizer) for sentence in sentences]
        regions = stack_regions([self._fitting(image)]).to(self.device)
        encoded, name = self.network.encode(regions), alignment or self.network.given_alignment
        grounder, found = self._grounder([image]), []
        for first in range(0, len(split), _SENTENCES_AT_ONCE):
            texts = split[first : (last := first + _SENTENCES_AT_ONCE)]
            batch = Sentences.of([[*map(self.info.vocabulary.encode, texts)]]).to(self.device)
            phrases = {
                (0, k, phrase.stop - 1): phrase.text.lower()
                for k, own in enumerate((asked or ())[first:last])
                for phrase in own
            }
            pointed = grounder(self.pointing, encoded, regions, batch, [texts], name, phrases)
            showing = Showing(self.info, regions, pointed, name)
            for k, words in enumerate(texts):
                own = asked[first + k] if asked else None
                sentence = showing.sentence((0, k), words, sentences[first + k], own)
                found.append(replace(sentence, picture=picture))
        return found

    def _grounder(self, images: Sequence[ImageRegions]) -> Grounder:
        return self._grounders[all(image.logit_terms is not None for image in images)]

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


class _WithDetector(Pretrained):
    """A trained model's captions, with a pretrained detector's boxes."""

    writer: Model

    def write(self, pictures: Sequence[Image.Image]) -> list[str]:
        return [self.writer.caption(picture).text for picture in pictures]


@overload
def load(*, device: str | None = None, **system: Any) -> System: ...
@overload
def load(checkpoint: str | Path, *, grounder: str, **others: Any) -> System: ...
@overload
def load(
    checkpoint: str | Path,
    extractor: Extractor | None = None,
    device: str | None = None,
    imports: Iterable[str] | str = (),
    ensemble: Sequence[str | Path] | str | Path = (),
    ensemble_weights: Sequence[float] | None = None,
) -> Model: ...
def load(  # type: ignore[misc]
    checkpoint: str | Path | None = None,
    extractor: Extractor | None = None,
    device: str | None = None,
    imports: Iterable[str] | str = (),
    ensemble: Sequence[str | Path] | str | Path = (),
    ensemble_weights: Sequence[float] | None = None,
    **system: Any,
) -> Model | System:
    """Without a `checkpoint`, the pretrained system, whose settings `system` holds, such as
    `captioner` and `grounder`. Beside one, `grounder` finds the boxes for that model's captions.

    `extractor` is for a model whose features came from a file: the one that made them. `device` is
    for every model. `imports` names the modules that define a captioner of one's own. `ensemble`
    lists more checkpoints that work together with the first."""
    if checkpoint is None:
        if extractor or ensemble or ensemble_weights:
            raise InputError("extractor and ensemble are for a checkpoint. Give one.")
        return Pretrained(**system).to(device)
    if unread := sorted(system.keys() - {"grounder", "min_score"}):
        raise InputError(f"Nothing reads {unread[0]} beside a checkpoint. Leave it out.")
    paths = [checkpoint, *([ensemble] if isinstance(ensemble, str | Path) else ensemble)]
    model = Model(load_ensemble(paths, ensemble_weights, imports), extractor, device)
    if not system:
        return model
    joined = _WithDetector(None, **system).to(device)
    joined.writer = model
    return joined
