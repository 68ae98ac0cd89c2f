"""Joins captions and features into a corpus."""

import logging
import tempfile
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import chain, islice
from pathlib import Path

from groundtell.acceleration.cpus import usable_cpus
from groundtell.data.ids import image_id, image_key
from groundtell.data.info import Annotation, CorpusInfo, Reference
from groundtell.data.pictures import open_picture, upright_size
from groundtell.data.regions import ImageRegions
from groundtell.data.word_vectors import WordVectors
from groundtell.datamodules import marks
from groundtell.datamodules.prepare.extras import Extra
from groundtell.datamodules.prepare.progress import progress
from groundtell.datamodules.prepare.writer import CorpusImage, Spool, write_corpus
from groundtell.datamodules.records import (
    Caption,
    CaptionedImage,
    CaptionSet,
    FeatureRow,
    FeatureSet,
    Problems,
)
from groundtell.errors import InputError, examples
from groundtell.storage.files import replacing
from groundtell.text.lemmas import ClassMatcher, lemma
from groundtell.text.vocabulary import SPECIAL_WORDS, Vocabulary
from groundtell.text.words import word_at

log = logging.getLogger(__name__)
# An image's regions and which optional parts its file gave, or None if it is not wanted.
_Loaded = tuple[ImageRegions, dict[str, bool]] | None
_Size = tuple[int, int]
_ROWS_PER_JOB, _MOST_THREADS = 8, 16
_WORTH_THREADS = 2**14  # numbers in an image's features


@dataclass
class LeftOut:
    """Ids of the images that did not reach the corpus."""

    without_captions: list[str] = field(default_factory=list)
    without_features: list[str] = field(default_factory=list)
    without_split: list[str] = field(default_factory=list)
    only_in_splits: list[str] = field(default_factory=list)


@dataclass
class CorpusBuilder:
    captions: CaptionSet
    features: FeatureSet
    problems: Problems
    # Gives the split of every image that has both captions and features, by key.
    assign_splits: Callable[[Mapping[str, CaptionedImage]], Mapping[str, str]]
    min_count: int = 4
    relabel: Callable[[str, ImageRegions], ImageRegions] | None = None
    pictures: Mapping[str, Path | bytes] = field(default_factory=dict)
    aliases: Mapping[str, str] = field(default_factory=dict)  # features' keys → captions' keys
    synthetic: bool = False
    show_progress: bool = True
    word_vectors: Callable[[CorpusInfo], WordVectors | None] = lambda _: None
    matches: Mapping[str, str] | None = None  # feature rows' ids → captions' keys, if joined
    extras: Sequence[Extra] = ()
    # Gives words their true boxes, from the images' sizes by key, and returns their classes.
    annotate: Callable[[Mapping[str, _Size | None]], list[str]] = lambda _: []
    scored_against: Mapping[str, Sequence[str]] = field(default_factory=dict)  # by key
    left_out: LeftOut = field(default_factory=LeftOut, init=False)
    _unnamed_labels: bool = field(default=False, init=False)
    _parts: dict[str, bool] = field(default_factory=dict, init=False)
    _sizes: dict[str, _Size | None] = field(default_factory=dict, init=False)  # None if guessed
    _content: dict[str, tuple[int | None, int | None]] = field(default_factory=dict, init=False)
    _classless: Counter[str] = field(default_factory=Counter, init=False)

    def build(self, path: Path) -> None:
        with replacing(path) as partial, tempfile.TemporaryFile(dir=path.parent) as scratch:
            for extra in self.extras:
                extra.spool(scratch, self.captions.roster.names, self.problems)
            spool = Spool(scratch)
            self._spool_features(spool)
            images = self._split_images(spool)
            annotated = self.annotate({key: self._sizes[key] for key in images})
            training = [image for image, split in images.values() if split == "train"]
            info = self._describe(training, spool, annotated)
            match = ClassMatcher(info.classes)
            keys = progress(images, "Words", shown=self.show_progress)
            entries = [self._entry(key, *images[key], info, match) for key in keys]
            self._add_scoring_references(entries)
            self._add_marks(entries)
            if self._classless:
                log.warning(
                    "%d boxed words name no class, so their boxes are left out: %s. To keep "
                    "them, list them in classes=.",
                    self._classless.total(),
                    examples(word for word, _ in self._classless.most_common(4)),
                )
            vectors, names = self.word_vectors(info), self.captions.roster.names
            shown, first = self.show_progress, self.captions.first_pixel
            supervision = self.features.supervision
            write_corpus(
                partial,
                info,
                entries,
                spool,
                vectors,
                self.extras,
                names,
                shown,
                first,
                supervision,
            )

    def _add_marks(self, entries: list[CorpusImage]) -> None:
        files = self.captions.roster.names.get("file_name", {})
        by_name = marks.name_marks(
            [(entry.id, files.get(entry.key, "")) for entry in entries],
            [[reference.text for reference in entry.references] for entry in entries],
        )
        kinds = zip(*(self._content[entry.key] for entry in entries), strict=True)
        for entry, own, *content in zip(
            entries, by_name, *map(marks.without_placeholders, kinds), strict=True
        ):
            entry.marks, entry.known_size = [*own, *content], self._sizes[entry.key]

    def _spool_features(self, spool: Spool) -> None:
        places: dict[str, str] = {}
        loading = _in_parallel(self._load, self.features.rows)
        for row, loaded in progress(loading, "Features", self.features.count, self.show_progress):
            with self.problems.at(row.place):
                if isinstance(loaded, InputError):
                    raise loaded
                key = self._key(row) or f"{row.id}//"
                if key in places:
                    raise InputError(
                        f"image {image_id(row.id)} also stands at {places[key]}. Keep one."
                    )
                if loaded is None:
                    self.left_out.without_captions.append(image_id(row.id))
                else:
                    self._check_like_the_first(*loaded, spool)
                    spool.add(key, loaded[0])
                places[key] = row.place
        if self._unnamed_labels:
            log.warning("The features' labels have no names, so all are UNK. Add label_names=FILE.")

    def _key(self, row: FeatureRow) -> str:
        """Empty if the row is no image of the captions."""
        if self.matches is not None:
            return self.matches.get(row.id, "")
        key = image_key(row.id)
        return self.aliases.get(key, key)

    def _load(self, row: FeatureRow) -> _Loaded:
        key = self._key(row)
        captioned = self.captions.images.get(key)
        if captioned is None or not captioned.is_wanted:
            return None
        image = row.load()
        if image.size and captioned.size and image.size != captioned.size:
            raise InputError(
                f"image {captioned.id} is {image.size[0]}×{image.size[1]} here, but "
                f"{captioned.size[0]}×{captioned.size[1]} in its annotations. Boxes must be in "
                "pixels of the original image."
            )
        if image.size is None:
            image = replace(image, size=captioned.size)
        if image.size is None and isinstance(picture := self.pictures.get(key), Path):
            image = replace(image, size=upright_size(picture))
        if side := self.features.longer_side:
            if image.size is None:
                raise InputError(
                    "its boxes are for a resized picture, and the original's size is unknown. "
                    "Add images=, or captions that state it."
                )
            assert image.boxes is not None
            image = replace(image, boxes=image.boxes * (max(image.size) / side))
        image.check()
        self._sizes.setdefault(key, image.size)
        if self.features.min_score is not None and image.scores is not None:
            image = image.select(image.scores > self.features.min_score)
            if not len(image.features):
                raise InputError(
                    f"no region scores above {self.features.min_score}. Lower min_score."
                )
        names = len(self.features.label_names)
        if self.relabel:
            image = self.relabel(key, image)
        elif not names and image.labels is not None:
            self._unnamed_labels, image = True, replace(image, labels=None)
        elif (
            image.labels is not None and not -1 <= image.labels.min() <= image.labels.max() < names
        ):
            raise InputError(
                f"a label is outside the {names} label names. Give the matching names."
            )
        completed, pixels = image.completed(), None
        if isinstance(picture := self.pictures.get(key), Path):
            with suppress(InputError):
                pixels = marks.picture_mark(open_picture(picture))
        self._content.setdefault(key, (marks.feature_mark(completed.features), pixels))
        return completed, {
            "boxes": image.boxes is not None,
            "scores": image.scores is not None,
        }

    def _check_like_the_first(
        self, image: ImageRegions, parts: dict[str, bool], spool: Spool
    ) -> None:
        assert image.overview is not None
        self._parts = self._parts or parts
        widths, first = (image.features.shape[1], len(image.overview)), spool.feature_size
        if first and widths != (first, spool.overview_size):
            raise InputError(
                f"its region and image features are {widths} wide, but earlier images' are "
                f"{(first, spool.overview_size)}. Use features from one extraction."
            )
        if differing := [name for name in parts if parts[name] != self._parts[name]]:
            raise InputError(
                f"only some images have {differing[0]}. Give them for all or for none."
            )

    def _split_images(self, spool: Spool) -> dict[str, tuple[CaptionedImage, str]]:
        captioned = {key: image for key, image in self.captions.images.items() if image.is_wanted}
        self.left_out.without_features = [
            i.id for k, i in captioned.items() if k not in spool.images
        ]
        if not any(captioned[key].captions for key in spool.images):
            named = (image.id for image in captioned.values() if image.captions)
            raise InputError(
                "No image has both captions and usable features. The captions name "
                f"{examples(named) or 'none'}; the features "
                f"name {examples(self.left_out.without_captions) or 'none'}. Give files of one "
                f"data set. {examples(self.problems.skipped, 1)}"
            )
        complete = {key: captioned[key] for key in sorted(spool.images, key=lambda k: (len(k), k))}
        splits = self.assign_splits(complete)
        self.left_out.without_split = [i.id for key, i in complete.items() if key not in splits]
        self.left_out.only_in_splits += [key for key in splits if key not in self.captions.images]
        if len(self.left_out.without_split) == len(complete):
            raise InputError(
                f"The splits name none of the images ({examples(self.left_out.without_split)}). "
                "Give this data set's own splits=, or leave the option out."
            )
        kept = {
            key: (i, splits[key])
            for key, i in complete.items()
            if key in splits and self._has_extras(key)
        }
        if not kept:
            raise InputError(f"No image has all of its extras. {self.problems.skipped[-1]}")
        return kept

    def _add_scoring_references(self, entries: list[CorpusImage]) -> None:
        """One score never mixes two sources of references."""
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

    def _has_extras(self, key: str) -> bool:
        lacking = [extra.name for extra in self.extras if key not in extra.images]
        for name in lacking:
            problem = "its reader gives nothing for it. Give it an array, if need be an empty one."
            self.problems.report(f"extras.{name}, image {self.captions.images[key].id}", problem)
        return not lacking

    def _describe(
        self, training: list[CaptionedImage], spool: Spool, annotated: list[str]
    ) -> CorpusInfo:
        captions = [caption for image in training for caption in image.captions]
        counts = Counter(chain.from_iterable(c.split(self.captions.tokenizer) for c in captions))
        if self.captions.words is None:
            vocabulary = Vocabulary.frequent(counts, self.min_count)
        else:
            vocabulary = Vocabulary([*SPECIAL_WORDS, *self.captions.words])
        words, unknown = vocabulary.words, sum(n for w, n in counts.items() if w not in vocabulary)
        if captions and len(words) == len(SPECIAL_WORDS):
            raise InputError(
                f"No word occurs {self.min_count} times in the training captions. Set min_count=1."
            )
        classes = self.captions.classes
        if classes is None:
            everyone = (c for image in self.captions.images.values() for c in image.captions)
            classes = sorted({*_frequent_classes(captions or everyone, self.min_count), *annotated})
        given = self.captions.word_classes or {}
        info = CorpusInfo(
            words=words,
            word_classes=[given.get(word, -1) for word in words],
            classes=classes,
            label_names=self.features.label_names,
            feature_size=spool.feature_size,
            overview_size=spool.overview_size,
            tokenizer=self.captions.tokenizer,
            has_boxes=self._parts["boxes"],
            has_scores=self._parts["scores"],
            synthetic=self.synthetic,
            word_counts=[len(captions), unknown, *(counts[w] for w in words[len(SPECIAL_WORDS) :])],
            extractor=self.features.extractor,
        )
        return info if given else info.with_classes(classes)

    def _entry(
        self, key: str, image: CaptionedImage, split: str, info: CorpusInfo, match: ClassMatcher
    ) -> CorpusImage:
        entry = CorpusImage(key, image.id, split, picture=self.pictures.get(key))
        entry.phrases = image.phrases()
        for caption in image.captions:
            words, annotations = caption.split(info.tokenizer), []
            for position, box, name, *_ in caption.mentions:
                if box is None:
                    continue
                name = name or caption.text.split(" ")[position]
                word = word_at(caption.text, position, info.tokenizer)
                if (index := match(name)) < 0:
                    self._classless[name.lower()] += 1
                elif word < len(words):
                    annotations.append(Annotation(position, word, info.classes[index], box))
            entry.references.append(Reference(caption.text, annotations))
            entry.words.append(info.vocabulary.encode(words))
        return entry


def _frequent_classes(captions: Iterable[Caption], min_count: int) -> list[str]:
    """Phrases count whether or not they have a box: the classes reach the model, boxes must not."""
    counts = Counter(
        mention.name or lemma(caption.text.split(" ")[mention.position])
        for caption in captions
        for mention in caption.mentions
    )
    return sorted(n for n, count in counts.items() if count >= min_count and "," not in n)


def _in_parallel(
    load: Callable[[FeatureRow], _Loaded],
    rows: Iterable[FeatureRow],
) -> Iterator[tuple[FeatureRow, _Loaded | InputError]]:
    """In order, with few rows in memory. Decoding and converting arrays release the GIL."""

    def attempt(row: FeatureRow) -> tuple[FeatureRow, _Loaded | InputError]:
        try:
            return row, load(row)
        except InputError as error:
            return row, error

    workers, remaining = min(usable_cpus(), _MOST_THREADS), iter(rows)
    for row, loaded in map(attempt, remaining):  # threads would only slow small images down
        yield row, loaded
        if isinstance(loaded, tuple) and loaded[0].features.size >= _WORTH_THREADS:
            break
    with ThreadPoolExecutor(workers) as pool:
        waiting = deque[Future[list[tuple[FeatureRow, _Loaded | InputError]]]]()
        while some := list(islice(remaining, _ROWS_PER_JOB)):
            waiting.append(pool.submit(list, map(attempt, some)))
            if len(waiting) > workers:
                yield from waiting.popleft().result()
        for job in waiting:
            yield from job.result()
