"""The captions, classes and references that task=prepare is given."""

import logging
from dataclasses import replace

from groundtell.datamodules.readers.captions.formats import read_captions
from groundtell.datamodules.readers.captions.gvd_bundle import bundle_references
from groundtell.datamodules.readers.captions.references import read_references
from groundtell.datamodules.readers.captions.rows import CaptionOptions
from groundtell.datamodules.readers.containers.archives import holds_files
from groundtell.datamodules.readers.names import read_classes
from groundtell.datamodules.records import CaptionSet, Problems, storable
from groundtell.errors import InputError
from groundtell.storage.files import existing
from groundtell.tasks.prepare.regions import BoxesRole
from groundtell.tasks.prepare.settings import Settings

log = logging.getLogger(__name__)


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
