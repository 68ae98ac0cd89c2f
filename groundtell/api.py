"""A trained model, for pictures: `load(path).caption(picture)`."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike
from PIL import Image

from groundtell.acceleration.devices import named_device
from groundtell.acceleration.kernels import without_tf32
from groundtell.data.batch import Sentences
from groundtell.data.info import NO_LABEL
from groundtell.data.phrases import find_phrases
from groundtell.data.pictures import PictureSource, open_picture
from groundtell.data.regions import ImageRegions, check_boxes, stack_regions
from groundtell.decoding.captions import generate
from groundtell.decoding.grounded import GroundedPhrase, GroundedSentence
from groundtell.decoding.pointing import Pointed, Pointer, PointingOptions
from groundtell.decoding.prediction import Pointing
from groundtell.decoding.rarity import rarity
from groundtell.errors import InputError
from groundtell.extraction import Extractor, from_recipe
from groundtell.extraction.extractor import Boxes
from groundtell.metrics.phrases import DEPTHS
from groundtell.settings.training import Search
from groundtell.storage.checkpoint import Trained
from groundtell.storage.ensembles import load_ensemble
from groundtell.text.words import checked_words, require_spaced


class Model:
    """An image is a path, a PIL image, a picture file's bytes, or `ImageRegions`."""

    def __init__(
        self, trained: Trained, extractor: Extractor | None = None, device: str | None = None
    ) -> None:
        self.trained, self.info = trained, trained.info
        self.device = named_device(device)
        self.network = trained.network.to(self.device)
        self.pointing = PointingOptions(**trained.config.get("pointing", {}))
        self.rare_bonus = trained.config.get("rare_bonus", 0.0)
        self._extractor, self._pointer = extractor, Pointer(self.info)
        # Typed sentences are not tokenised yet, whatever the corpus's were.
        self.tokenizer = self.info.tokenizer.replace("given", "ptb")
        self._rarity = rarity(self.info).to(self.device)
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
        beam_size: int = 1,
        boxes: ArrayLike | None = None,
        **search: Any,
    ) -> GroundedSentence:
        """`boxes` [M, 4] is for a model that was trained on given boxes. `search` holds the
        settings of `groundtell.settings.training.Search`, such as `sample=True, top_p=0.9`."""
        return self.captions(image, 1, beam_size, boxes, **search)[0]

    def captions(
        self,
        image: PictureSource | ImageRegions,
        n_best: int,
        beam_size: int = 1,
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
        require_spaced([sentence], "sentence")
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
        phrases = [phrases] if isinstance(phrases, str) else list(phrases)
        words = [checked_words(phrase, self.tokenizer) for phrase in phrases]
        if sentence is None:
            sentences, heads = (
                phrases,
                [[(p, len(w) - 1)] for p, w in zip(phrases, words, strict=True)],
            )
        else:
            ends = find_phrases(phrases, checked_words(sentence, self.tokenizer), self.tokenizer)
            if None in ends:
                raise InputError(
                    f'The sentence lacks "{phrases[ends.index(None)]}", or has it more often. Copy '
                    "each phrase from it, once for each of its places."
                )
            sentences = [sentence]
            heads = [[(phrase, end - 1) for phrase, end in zip(phrases, ends, strict=True) if end]]
        if not phrases:
            return []
        found = self.ground_all(self.regions(image, boxes)[0], sentences, None, alignment, heads)
        return [phrase for own in found for phrase in own.phrases]

    def regions(
        self, image: PictureSource | ImageRegions, boxes: ArrayLike | None = None
    ) -> tuple[ImageRegions, Image.Image | None]:
        """An image's regions, which `caption` and `ground` take too, and its picture."""
        if isinstance(image, ImageRegions):
            return image, None
        extractor, given = self.extractor, None
        try:
            picture = open_picture(image)
        except InputError as error:
            raise InputError(
                f"{image}: {error}" if isinstance(image, str | Path) else error
            ) from None
        if boxes is not None:
            if not extractor.needs_boxes or self.network.needs_labels:
                raise InputError("This model cannot use bare boxes. Leave boxes out.")
            corners = np.asarray(boxes, np.float32).reshape(-1, 4)
            check_boxes(corners, picture.size)
            given = [Boxes(corners, np.full(len(corners), NO_LABEL), np.ones(len(corners)))]
        return extractor([picture], given)[0], picture

    @torch.no_grad()
    @without_tf32()
    def captions_of_all(
        self,
        images: Sequence[ImageRegions],
        pictures: Sequence[Image.Image | None],
        n_best: int,
        beam_size: int = 1,
        **search: Any,
    ) -> list[list[GroundedSentence]]:
        for key, value in (("beam_size", beam_size), ("n_best", n_best)):
            if value < 1:
                raise InputError(f"{key}={value} is out of range. Give a whole number from 1.")
        (options := Search.of(search)).check(beam_size)
        images = [self._fitting(image) for image in images]
        regions, longest = (
            stack_regions(images).to(self.device),
            self.trained.config["data"]["max_words"],
        )
        bonus = self.rare_bonus * self._rarity if self.rare_bonus else None
        encoded, name = self.network.encode(regions), self.network.generated_alignment
        found: list[list[GroundedSentence]] = [[] for _ in images]
        wanted = beam_size, longest, bonus, options, n_best
        for candidates, sentences, alignment in generate(self.network, encoded, regions, *wanted):
            pointed = self._pointer(self.pointing, alignment, regions, sentences.words)
            for b, own in enumerate(candidates):
                for k, (ids, log_p, score) in enumerate(own):
                    words = self.info.vocabulary.decode(ids)
                    sentence = self._sentence(words, pointed, (b, k), name, images[b], pictures[b])
                    found[b].append(replace(sentence, log_probability=log_p, score=score))
        return found

    @torch.no_grad()
    @without_tf32()
    def ground_all(
        self,
        image: ImageRegions,
        sentences: Sequence[str],
        picture: Image.Image | None = None,
        alignment: str | None = None,
        phrases: Sequence[Sequence[tuple[str, int]]] = (),
    ) -> list[GroundedSentence]:
        """`phrases` has each sentence's, with the place of their last word."""
        if not self.info.has_boxes:
            raise InputError(
                "The model's features have no boxes to point at. Train on some that do."
            )
        split = [checked_words(sentence, self.tokenizer) for sentence in sentences]
        image, name = self._fitting(image), alignment or self.network.given_alignment
        batch = Sentences.of([[self.info.vocabulary.encode(words) for words in split]]).to(
            self.device
        )
        regions = stack_regions([image]).to(self.device)
        alignments = self.network.read(self.network.encode(regions), batch).alignments
        if name not in alignments:
            raise InputError(
                f"This model has no alignment {name}. Choose from {', '.join(alignments)}."
            )
        pointed = self._pointer(self.pointing, alignments[name], regions, batch.words)
        found = [
            self._sentence(words, pointed, (0, k), name, image, picture)
            for k, words in enumerate(split)
        ]
        count = min(max(DEPTHS), len(image.features))
        boxes, p = (part[0].cpu().double() for part in pointed.ranked(regions, count))
        for k, own in enumerate(phrases):
            found[k].phrases = [
                GroundedPhrase(
                    text, [*map(tuple, boxes[k, t].round(decimals=2).tolist())], p[k, t].tolist()
                )
                for text, t in own
            ]
        return found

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
            label_names=[] if image.labels is None else self.info.label_names,
        )
        if reason := self.trained.mismatch(described):
            raise InputError(
                f"The image does not match the checkpoint: {reason}. Use the extractor and the "
                "settings that made the training corpus."
            )
        return complete

    def _sentence(
        self,
        words: list[str],
        pointed: Pointed,
        place: tuple[int, int],
        name: str,
        image: ImageRegions,
        picture: Image.Image | None,
    ) -> GroundedSentence:
        assert image.size is not None
        regions, boxes, p = (part[place][: len(words)].cpu() for part in pointed)
        pointing = Pointing(list(range(len(words))), p.gather(1, regions[:, None])[:, 0].tolist())
        return GroundedSentence.of(
            words, pointing, name, boxes.numpy(), image.size, self.info, picture
        )


def load(
    checkpoint: str | Path,
    extractor: Extractor | None = None,
    device: str | None = None,
    imports: Iterable[str] | str = (),
    ensemble: Sequence[str | Path] | str | Path = (),
    ensemble_weights: Sequence[float] | None = None,
) -> Model:
    """`extractor` is for a model whose features came from a file: the one that made them.
    `device` is for the captioner and the extractor. `imports` names the modules that define a
    captioner of one's own. `ensemble` lists more checkpoints that work together with the first."""
    paths = [checkpoint, *([ensemble] if isinstance(ensemble, str | Path) else ensemble)]
    return Model(load_ensemble(paths, ensemble_weights, imports), extractor, device)
