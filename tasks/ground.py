"""task=ground: finds a box for each word of given sentences, and for phrases."""

import logging
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Self

import numpy as np
from pydantic import model_validator

from groundtell.data.identity import NameKind
from groundtell.data.ids import PICTURE_SUFFIXES, image_key, json_id
from groundtell.data.sentence import GroundedSentence
from groundtell.datamodules.readers.captions.formats import is_text_file, read_captions
from groundtell.datamodules.readers.captions.rows import CaptionOptions, CaptionSettings
from groundtell.datamodules.records import Caption, CaptionedImage
from groundtell.decoding.asked import annotated_phrases, asked_of
from groundtell.errors import InputError, examples
from groundtell.readers.problems import Problems
from groundtell.settings import PathText, Section
from groundtell.storage.files import existing, json_start, read_text, write_json
from groundtell.systems.system import lacks
from groundtell.tasks.inference.images import ImageSource, Item, SourceSettings
from groundtell.tasks.inference.sentence_files import SentenceFiles
from groundtell.tasks.inference.systems import NO_CHECKPOINT
from groundtell.text.words import require_spaced

log = logging.getLogger(__name__)
_RANKED = "phrases.json"


class MatchBy(Section):
    sentences: NameKind | None = None
    """The kind of name by which its file means the images, where two fit."""


class Settings(SourceSettings, CaptionSettings):
    sentences: PathText | None = None
    """Any caption file; for one picture, also plain lines."""
    phrases: PathText | None = None
    """In its place: rows of an image and a phrase; for one picture, also plain lines."""
    alignment: Annotated[str | None, NO_CHECKPOINT] = None
    """Which of the model's alignments points; by default its best."""
    match_by: MatchBy = MatchBy()
    """How a file's images are paired with the pictures."""
    out: PathText = "runs/ground"

    @model_validator(mode="after")
    def _one_file(self) -> Self:
        if not (self.sentences or self.phrases):
            raise InputError("sentences is required. Add sentences=..., or phrases=...")
        if self.sentences and self.phrases:
            raise InputError(
                "phrases= are read alone. Leave out sentences=, or give only that, as Entities or "
                "MDETR's JSON, which mark their phrases."
            )
        if self.checkpoint and self.system:
            raise InputError("Both checkpoint and system would find the boxes. Leave one out.")
        return self


def run(settings: Settings) -> None:
    alone, option = bool(settings.phrases), "phrases" if settings.phrases else "sentences"
    path = existing(getattr(settings, option), option)
    problems = Problems(settings.skip_bad, match_by=dict(settings.match_by))
    source = ImageSource(settings, problems, alignment=settings.alignment)
    if not source.system.does("detect"):
        raise lacks("detect")
    images, first_pixel = _sentences(path, source, settings)
    if not images:
        raise InputError(
            f"{path}: names none of the images ({examples(source.ids.values())}). Give a table "
            f"with the columns image and {'phrase' if alone else 'caption'}."
        )
    for caption in (caption for image in images.values() for caption in image.captions):
        caption.drop_markers()  # as task=prepare does
    counts = {key: len(image.captions) for key, image in images.items()}
    results = SentenceFiles(source, "groundings.json", counts, given=True)
    marked = not alone and any(image.phrases() for image in images.values())
    ranked, unknown = [], dict[str, None]()
    with results.claimed("ground", [_RANKED] if marked else []):
        for batch in source.batches(list(images)):
            captioned = [images[item.key] for item in batch]
            grounded = _grounded(source, batch, captioned, marked, settings)
            for item, sentences in zip(batch, grounded, strict=True):
                for k, sentence in enumerate(sentences):
                    results.add(item.key, sentence)
                    unknown |= dict.fromkeys(w.word for w in sentence.words if not w.in_vocabulary)
                    if marked and sentence.phrases:
                        boxes = [np.add(p.boxes, first_pixel).tolist() for p in sentence.phrases]
                        image = json_id(source.ids[item.key])
                        ranked.append({"image_id": image, "sentence_id": k, "boxes": boxes})
        if unknown:
            log.warning(
                "%d words are outside the vocabulary and read as UNK: %s",
                len(unknown),
                examples(unknown, 10),
            )
        results.save([_RANKED] if marked else [])
        if marked:
            write_json(file := results.path.with_name(_RANKED), ranked)
            print(f"Saved their phrases' boxes, in MDETR's format, to {file}")


def _grounded(
    source: ImageSource,
    batch: list[Item],
    images: list[CaptionedImage],
    marked: bool,
    settings: Settings,
) -> list[list[GroundedSentence]]:
    """Each image's sentences with their boxes. `marked` says that the file marks its phrases."""
    tokenizer = source.system.tokenizer
    texts, asked = [[caption.text for caption in image.captions] for image in images], None
    if settings.phrases:
        asked = [asked_of(lines, None, tokenizer)[1] for lines in texts]
    elif marked:
        pairs = zip(texts, images, strict=True)
        asked = [annotated_phrases(lines, image.phrases(), tokenizer) for lines, image in pairs]
    return source.system.ground_images([item.image for item in batch], texts, asked)


def _sentences(
    path: Path, source: ImageSource, settings: Settings
) -> tuple[dict[str, CaptionedImage], int]:
    """The images that have sentences by the source's keys, and the file's first pixel.

    For a single picture, a file that names no image is a sentence a line.
    """
    problems = source.problems
    if len(source.ids) == 1 and is_text_file(path):
        ((key, name),), text = source.ids.items(), read_text(path)
        if not _names_images(path, text, name):
            plain = CaptionedImage(name)
            for number, line in enumerate(text.split("\n"), 1):
                if line.strip():
                    with problems.at(f"{path}, line {number}"):
                        plain.captions.append(Caption.of(line))
            require_spaced([caption.text for caption in plain.captions], path)
            return {key: plain} if plain.captions else {}, 0
    options = CaptionOptions.of(settings)
    if settings.phrases and not options.columns:
        options = replace(options, columns=("phrase",))
    written = read_captions(path, problems, options=options)
    pairs = problems.join(source.names(), written.id_index.names, path, "sentences").pairs
    captioned = {key: image for key, image in written.images.items() if image.captions}
    absent = [image.id for key, image in captioned.items() if key not in pairs]
    present = {pairs[key]: image for key, image in captioned.items() if key in pairs}
    if present and absent:
        log.warning(
            "%d images of %s are not there, and are left out: %s",
            len(absent),
            path,
            examples(absent),
        )
    return present, written.first_pixel


def _names_images(path: Path, text: str, name: str) -> bool:
    if json_start(text) or any(suffix in text.lower() for suffix in PICTURE_SUFFIXES):
        return True
    try:
        return (
            path.suffix.lower() in (".csv", ".tsv")
            or image_key(name) in read_captions(path, Problems(skip_bad=True)).images
        )
    except InputError:
        return False
