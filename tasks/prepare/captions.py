"""The captions, classes, references and splits that task=prepare is given."""

import logging
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from groundtell.data.info import SPLITS
from groundtell.datamodules.corpus import Corpus
from groundtell.datamodules.readers.captions.formats import read_captions
from groundtell.datamodules.readers.captions.gvd_bundle import bundle_references
from groundtell.datamodules.readers.captions.references import read_references
from groundtell.datamodules.readers.captions.rows import CaptionOptions
from groundtell.datamodules.readers.names import read_classes
from groundtell.datamodules.readers.splits import HELD_OUT_SHARE, read_split_lists, seeded_split
from groundtell.datamodules.records import CaptionSet, storable
from groundtell.errors import InputError
from groundtell.readers.archives import holds_files
from groundtell.readers.problems import Problems
from groundtell.storage.files import existing
from groundtell.tasks.prepare.regions import BoxesRole
from groundtell.tasks.prepare.settings import Settings

log = logging.getLogger(__name__)
_SEEDS_TRIED = 1000


def captions_of(settings: Settings, role: BoxesRole | None, problems: Problems) -> CaptionSet:
    boxes = existing(settings.boxes, "boxes") if settings.boxes else None
    xml = boxes if boxes and role in ("words", "pooling") and holds_files(boxes) else None
    options = CaptionOptions.of(settings)
    options = replace(options, boxes_read=settings.annotations == settings.captions)
    captions = read_captions(existing(settings.captions, "captions"), problems, xml, options)
    if settings.tokenizer:
        captions.tokenizer = settings.tokenizer
    if settings.classes:
        classes = read_classes(existing(settings.classes, "classes"))
        if classes != captions.classes:
            captions.classes, captions.word_classes = classes, None
    return captions


def scoring_references(
    settings: Settings, captions: CaptionSet, problems: Problems
) -> dict[str, list[str]]:
    """What captions are scored against if not the corpus's own, by the captions' keys."""
    if settings.references:
        path = existing(settings.references, "references")
    elif bundled := bundle_references(existing(settings.captions, "captions")):
        path = bundled
    else:
        return {}
    given = read_references(path)
    pairs = problems.join(captions.id_index.names, given.names, path, "references").pairs
    if not (shared := pairs.keys() & given.captions.keys()):
        raise InputError(f"{path}: has references for none of the images. Check its image ids.")
    log.info("Captions will be scored against %s.", path)
    return {pairs[key]: [storable(text) for text in given.texts(key)] for key in shared}


class Splitter:
    """Puts each image in the split of splits=, of the caption file, or of its name and the seed.

    It does so at once. Copies are known only later, for `assign`.
    """

    def __init__(self, settings: Settings, captions: CaptionSet, problems: Problems) -> None:
        self.captions, self.shares = captions, (settings.val_share, settings.test_share)
        self.only_listed: list[str] = []
        captioned = [image for image in captions.images.values() if image.captions]
        self.seeded = not (settings.splits or any(image.split for image in captioned))
        if self.seeded:
            for image in captioned:
                image.split = seeded_split(image.id, settings.seed, *self.shares)
        elif self.shares != (HELD_OUT_SHARE, HELD_OUT_SHARE):
            raise InputError("The files give the splits. Leave out val_share and test_share.")
        elif settings.splits:
            self._place_as_listed(existing(settings.splits, "splits"), problems)

    def _place_as_listed(self, path: Path, problems: Problems) -> None:
        listed, splits = read_split_lists(path, problems)
        joined = problems.join(self.captions.id_index.names, listed.names, path, "splits")
        for image in self.captions.images.values():
            image.split = None
        for key, split in splits.items():
            if key in joined.pairs:
                self.captions.images[joined.pairs[key]].split = split
                continue
            names = {kind: by_key[key] for kind, by_key in listed.names.items() if key in by_key}
            if joined.their_kind in names:  # the kind that the captions know this name by
                names[joined.our_kind] = names.pop(joined.their_kind)
            name = listed.id(key)
            if not (split == "test" and joined.pairs and self.captions.add_test_image(name, names)):
                self.only_listed.append(name)

    def assign(self, first_copies: Mapping[str, str]) -> dict[str, str]:
        """In a seeded split, the copies of a picture follow the one with the first id."""
        images, splits = self.captions.images, {}
        for key, first in first_copies.items():
            follows = self.seeded and images[key].captions
            if split := images[first if follows else key].split:
                splits[key] = split
        return splits

    def remarks(self, corpus: Corpus) -> list[str]:
        """Names a split that came out empty, and the way to fill it."""
        due = ["train"]
        if self.seeded:
            due += [split for split, share in zip(SPLITS[1:], self.shares, strict=True) if share]
        if not (empty := [split for split in due if not len(corpus.images(split))]):
            return []
        remedy = "splits="
        if self.seeded and len(corpus.ids) < _SEEDS_TRIED:
            for seed in range(_SEEDS_TRIED):
                if {seeded_split(name, seed, *self.shares) for name in corpus.ids} >= {*due}:
                    remedy = f"splits=, or seed={seed}"
                    break
        return [f"No image is in the {' or '.join(empty)} split. For that, give {remedy}."]
