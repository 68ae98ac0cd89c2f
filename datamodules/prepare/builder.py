"""Joins captions and features into a corpus."""

import logging
import tempfile
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from groundtell.data.info import SPLITS, Annotation, CorpusInfo, Reference
from groundtell.data.word_vectors import WordVectorFile, WordVectors
from groundtell.datamodules.prepare.copies import find_copies
from groundtell.datamodules.prepare.extras import ExtraSource
from groundtell.datamodules.prepare.loading import Facts, RegionLoader
from groundtell.datamodules.prepare.words import counted_words, found_classes
from groundtell.datamodules.prepare.writer import Contents, CorpusImage, Spool, write_corpus
from groundtell.datamodules.readers.boxes.attaching import Annotations
from groundtell.datamodules.records import CaptionSet, FeatureSet
from groundtell.errors import InputError, examples
from groundtell.extraction import TextEncoder
from groundtell.readers.packed_files import PictureFile
from groundtell.readers.problems import Problems, progress
from groundtell.storage.files import replacing
from groundtell.text.lemmas import ClassMatcher
from groundtell.text.words import word_at

log = logging.getLogger(__name__)


@dataclass
class LeftOut:
    """Ids of the images that did not reach the corpus."""

    without_captions: list[str] = field(default_factory=list)
    without_features: list[str] = field(default_factory=list)
    without_split: list[str] = field(default_factory=list)
    only_in_splits: list[str] = field(default_factory=list)
    copies_of_held_out: list[str] = field(default_factory=list)


@dataclass
class CorpusBuilder:
    """Builds a corpus file from captions and features. Every mapping is by the captions' keys."""

    captions: CaptionSet
    features: FeatureSet
    problems: Problems
    # From each image's first copy, which is mostly the image itself, to each image's split.
    assign_splits: Callable[[Mapping[str, str]], Mapping[str, str]]
    min_count: int = 4
    pictures: Mapping[str, PictureFile | bytes] = field(default_factory=dict)
    synthetic: bool = False
    show_progress: bool = True
    word_vectors: TextEncoder | WordVectorFile | None = None
    image_encoder: dict[str, Any] = field(default_factory=dict)  # behind the global features
    global_word_vectors: Callable[[CorpusInfo], WordVectors] | None = None
    extras: Sequence[ExtraSource] = ()
    annotations: Annotations | None = None
    scored_against: Mapping[str, Sequence[str]] = field(default_factory=dict)
    left_out: LeftOut = field(default_factory=LeftOut)

    def build(self, path: Path) -> None:
        names = self.captions.id_index.names
        with replacing(path) as partial, tempfile.TemporaryFile(dir=path.parent) as scratch:
            for extra in self.extras:
                extra.spool(scratch, names, self.problems)
            spool = Spool(scratch)
            needs_global = bool(self.image_encoder or self.global_word_vectors)
            loader = RegionLoader(
                self.captions, self.features, self.problems, self.pictures, needs_global
            )
            loader.fill(spool, self.show_progress)
            self.left_out.without_captions += loader.uncaptioned
            images = self._split_images(loader.facts)
            if self.annotations:
                self._annotate(images, self.annotations, spool)
            for image in images:  # only now, as annotations count the words of the file's text
                for caption in self.captions.images[image.key].captions:
                    caption.drop_markers()
            info, further = self._describe(images, spool, loader.facts)
            self._add_captions(images, info, further)
            self._add_scoring_references(images)
            info, vectors = self._with_word_vectors(info, spool)
            contents = Contents(
                info,
                images,
                held_out_classes=further,
                vectors=vectors,
                global_vectors=self.global_word_vectors(info) if self.global_word_vectors else None,
                extras=self.extras,
                names=names,
                first_pixel=self.captions.first_pixel,
                supervision=self.features.supervision,
            )
            write_corpus(partial, contents, spool, self.show_progress)

    def _split_images(self, facts: Mapping[str, Facts]) -> list[CorpusImage]:
        """The corpus's images with their splits, in order of id."""
        wanted = {key: image for key, image in self.captions.images.items() if image.is_wanted}
        self.left_out.without_features = [i.id for key, i in wanted.items() if key not in facts]
        if not any(wanted[key].captions for key in facts):
            named = (image.id for image in wanted.values() if image.captions)
            raise InputError(
                "No image has both captions and usable features. The captions name "
                f"{examples(named) or 'none'}; the features "
                f"name {examples(self.left_out.without_captions) or 'none'}. Give files of one "
                f"data set. {examples(self.problems.skipped, 1)}"
            )
        keys = sorted(facts, key=lambda key: (len(key), key))
        by_features = [facts[key].feature_hash for key in keys]
        pictures = [facts[key].picture for key in keys]
        hashes, firsts = find_copies(self.captions, keys, pictures, by_features)
        splits = self.assign_splits(firsts)
        self.left_out.without_split = [wanted[key].id for key in keys if key not in splits]
        if len(self.left_out.without_split) == len(keys):
            raise InputError(
                f"The splits name none of the images ({examples(self.left_out.without_split)}). "
                "Give this data set's own splits=, or leave the option out."
            )
        images = [
            CorpusImage(
                key,
                wanted[key].id,
                splits[key],
                self.pictures.get(key),
                facts[key].size,
                hashes[key],
            )
            for key in keys
            if key in splits and self._has_extras(key)
        ]
        if not images:
            raise InputError(f"No image has all of its extras. {self.problems.skipped[-1]}")
        return self._without_leaks(images, firsts)

    def _without_leaks(
        self, images: list[CorpusImage], firsts: Mapping[str, str]
    ) -> list[CorpusImage]:
        """Keeps each picture in the last split that has a copy of it, so that no test picture
        trains a model or chooses its checkpoint, and the test split stays whole."""
        by_split = sorted(images, key=lambda image: SPLITS.index(image.split))
        last, remaining = {firsts[image.key]: image for image in by_split}, []
        for image in images:
            if (other := last[firsts[image.key]]).split != image.split:
                other.hashes += image.hashes  # for a model that trained on the copy elsewhere
                self.left_out.copies_of_held_out.append(image.id)
                self.problems.skipped.append(
                    f"{'training' if image.split == 'train' else 'validation'} image {image.id}: "
                    f"is the same picture as {other.split} image {other.id}, and so is left out."
                )
            else:
                remaining.append(image)
        return remaining

    def _has_extras(self, key: str) -> bool:
        lacking = [extra.name for extra in self.extras if key not in extra.images]
        for name in lacking:
            problem = "its reader gives nothing for it. Give it an array, if need be an empty one."
            self.problems.report(f"extras.{name}, image {self.captions.images[key].id}", problem)
        return not lacking

    def _annotate(self, images: list[CorpusImage], annotations: Annotations, spool: Spool) -> None:
        sizes = annotations.attach(
            {image.key: image.known_size for image in images},
            {image.key: spool.images[image.key].size for image in images},
        )
        for image in images:
            image.known_size = sizes[image.key]

    def _describe(
        self, images: list[CorpusImage], spool: Spool, facts: Mapping[str, Facts]
    ) -> tuple[CorpusInfo, list[str]]:
        """What a model knows of the corpus, and the classes that only held-out images have."""
        captioned, first = self.captions.images, facts[images[0].key]
        training = [c for i in images if i.split == "train" for c in captioned[i.key].captions]
        held_out = [c for i in images if i.split != "train" for c in captioned[i.key].captions]
        words, counts = counted_words(self.captions, training, self.min_count)
        classes, further = self.captions.classes, list[str]()
        if classes is None:
            classes, further = found_classes(training, held_out, self.min_count)
        given = self.captions.word_classes or {}
        info = CorpusInfo(
            words=words,
            word_classes=[given.get(word, -1) for word in words],
            classes=classes,
            label_names=self.features.label_names,
            feature_size=spool.feature_size,
            overview_size=spool.global_size,
            tokenizer=self.captions.tokenizer,
            has_boxes=first.has_boxes,
            has_scores=first.has_scores,
            synthetic=self.synthetic,
            word_counts=counts,
            extractor=self.features.extractor,
            has_global_features=any(facts[image.key].has_global_feature for image in images),
            image_encoder=self.image_encoder,
            has_global_words=self.global_word_vectors is not None,
        )
        return info if given else info.with_classes(classes), further

    def _with_word_vectors(
        self, info: CorpusInfo, spool: Spool
    ) -> tuple[CorpusInfo, WordVectors | None]:
        """The detector's word vectors, and `info` with what they allow. Its logit takes both
        the regions' terms and the words' offsets."""
        if (source := self.word_vectors) is None:
            return info, None
        vectors = source.word_vectors(info) if isinstance(source, TextEncoder) else source(info)
        if vectors.offsets is None or not spool.has_logit_terms:
            return info, vectors._replace(offsets=None)
        encoder = source.recipe(info) if isinstance(source, TextEncoder) else {}
        return replace(info, has_logits=True, text_encoder=encoder), vectors

    def _add_captions(
        self, images: list[CorpusImage], info: CorpusInfo, further: list[str]
    ) -> None:
        classes, classless = [*info.classes, *further], Counter[str]()
        in_training, in_held_out = ClassMatcher(info.classes), ClassMatcher(classes)
        for image in progress(images, "Words", shown=self.show_progress):
            match = in_training if image.split == "train" else in_held_out
            image.phrases = self.captions.images[image.key].phrases()
            for caption in self.captions.images[image.key].captions:
                words, annotations = caption.split(info.tokenizer), []
                for position, box, name, *_ in caption.mentions:
                    if box is None:
                        continue
                    name = name or caption.text.split(" ")[position]
                    word = word_at(caption.text, position, info.tokenizer)
                    if (index := match(name)) < 0:
                        classless[name.lower()] += 1
                    elif word < len(words):
                        annotations.append(Annotation(position, word, classes[index], box))
                image.references.append(Reference(caption.text, annotations))
                image.words.append(info.vocabulary.encode(words))
        if classless:
            log.warning(
                "%d boxed words name no class, so their boxes are left out: %s. To keep "
                "them, list them in classes=.",
                classless.total(),
                examples(word for word, _ in classless.most_common(4)),
            )

    def _add_scoring_references(self, entries: list[CorpusImage]) -> None:
        """Gives held-out images the captions of references=. One score never mixes
        two sources of references."""
        for split in ("val", "test"):
            images = [entry for entry in entries if entry.split == split]
            lacking = [i.id for i in images if i.references and i.key not in self.scored_against]
            if lacking and any(image.key in self.scored_against for image in images):
                raise InputError(
                    f"The references to score against cover the {split} split but for "
                    f"{len(lacking)} images ({examples(lacking)}). Give references= for all of a "
                    "split, or for none of it."
                )
            for image in images:
                image.scored_against = self.scored_against.get(image.key, ())
        if self.scored_against and not any(entry.scored_against for entry in entries):
            raise InputError("references= has no validation or test image. Check its image ids.")
