"""task=ground: finds a box for each word of given sentences, and for phrases."""

import logging
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from groundtell.data.identity import NameKind
from groundtell.data.ids import PICTURE_SUFFIXES, image_key, json_id
from groundtell.datamodules.readers.captions.formats import is_entities, read_captions
from groundtell.datamodules.readers.captions.rows import CaptionOptions, CaptionSettings
from groundtell.datamodules.readers.containers.rows import is_parquet
from groundtell.datamodules.records import Caption, CaptionedImage, Problems
from groundtell.errors import InputError, examples
from groundtell.settings import PathText, Section
from groundtell.storage.files import existing, read_text, write_json
from groundtell.tasks.inference.images import Results, Source, SourceSettings
from groundtell.text.words import checked_words, word_at

log = logging.getLogger(__name__)


class MatchBy(Section):
    sentences: NameKind | None


class Settings(SourceSettings, CaptionSettings):
    sentences: PathText | None
    phrases: PathText | None
    alignment: str | None
    match_by: MatchBy


def check_config(config: Mapping[str, Any]) -> None:
    if config["sentences"] is None and not config.get("phrases"):
        raise InputError("sentences is required. Add sentences=..., or phrases=...")
    if config["sentences"] and config.get("phrases"):
        raise InputError(
            "phrases= are read alone. Leave out sentences=, or give only that, as Entities or "
            "MDETR's JSON, which mark their phrases."
        )


def run(config: dict[str, Any]) -> None:
    key = "phrases" if config.get("phrases") else "sentences"
    path, source = existing(config[key], key), Source(config)
    images, absent, first_pixel = _sentences(path, source)
    if not images:
        raise InputError(
            f"{path}: names none of the images ({examples(source.ids.values())}). Give a table "
            f"with the columns image and {'phrase' if key == 'phrases' else 'caption'}."
        )
    if absent:
        log.warning(
            "%d images of %s are not there, and are left out: %s",
            len(absent),
            path,
            examples(absent),
        )

    results, unknown = Results(source, "groundings.json", given=True), dict[str, None]()
    ranked = []
    for batch in source.batches(list(images)):
        for key, regions, picture in batch:
            texts = [caption.text for caption in images[key].captions]
            phrases = _phrases(images[key], source.model.tokenizer, bool(config.get("phrases")))
            found = source.model.ground_all(regions, texts, picture, config["alignment"], phrases)
            for k, sentence in enumerate(found):
                results.add(key, sentence)
                unknown |= dict.fromkeys(w.word for w in sentence.words if not w.in_vocabulary)
                if boxes := [np.add(p.boxes, first_pixel).tolist() for p in sentence.phrases]:
                    image = json_id(source.ids[key])
                    ranked.append({"image_id": image, "sentence_id": k, "boxes": boxes})
    if unknown:
        log.warning(
            "%d words are outside the vocabulary and read as UNK: %s",
            len(unknown),
            examples(unknown, 10),
        )
    results.save()
    if ranked and config["sentences"]:
        write_json(file := results.path.with_name("phrases.json"), ranked)
        print(f"Saved their phrases' boxes, in MDETR's format, to {file}")


def _phrases(image: CaptionedImage, tokenizer: str, whole: bool) -> list[list[tuple[str, int]]]:
    """Each sentence's boxed phrases, or with `whole` itself, and where their last words stand."""
    lasts = [len(checked_words(c.text, tokenizer)) - 1 for c in image.captions]
    if whole:
        return [[(c.text, last)] for c, last in zip(image.captions, lasts, strict=True)]
    found = [list[tuple[str, int]]() for _ in image.captions]
    for phrase in image.phrases():
        tokens = (text := image.captions[phrase.caption].text).split(" ")
        head = min(word_at(text, phrase.head(tokens), tokenizer), lasts[phrase.caption])
        found[phrase.caption].append((" ".join(tokens[phrase.start : phrase.stop]), head))
    return found


def _sentences(path: Path, source: Source) -> tuple[dict[str, CaptionedImage], list[str], int]:
    """The images that have sentences by the source's keys, the ids that the source lacks, and the
    file's first pixel.

    For a single picture, a file that names no image is a sentence a line.
    """
    problems = source.problems
    if len(source.ids) == 1 and path.is_file() and not (is_entities(path) or is_parquet(path)):
        ((key, name),), text = source.ids.items(), read_text(path)
        if not _names_images(path, text, name):
            plain = CaptionedImage(name)
            for number, line in enumerate(text.split("\n"), 1):
                if line.strip():
                    with problems.at(f"{path}, line {number}"):
                        plain.captions.append(Caption.of(line))
            return {key: plain} if plain.captions else {}, [], 0
    options = CaptionOptions.of(source.config)
    if source.config.get("phrases") and not options.columns:
        options = replace(options, columns=("phrase",))
    written = read_captions(path, problems, options=options)
    pairs = problems.join(source.names(), written.roster.names, path, "sentences").pairs
    captioned = {key: image for key, image in written.images.items() if image.captions}
    absent = [image.id for key, image in captioned.items() if key not in pairs]
    found = {pairs[key]: image for key, image in captioned.items() if key in pairs}
    return found, absent, written.first_pixel


def _names_images(path: Path, text: str, name: str) -> bool:
    if text.lstrip().startswith(("{", "[")) or any(s in text.lower() for s in PICTURE_SUFFIXES):
        return True
    try:
        return (
            path.suffix.lower() in (".csv", ".tsv")
            or image_key(name) in read_captions(path, Problems(skip_bad=True)).images
        )
    except InputError:
        return False
