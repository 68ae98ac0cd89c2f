"""References to score against: a corpus, or any caption file."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from groundtell.data.identity import Names
from groundtell.data.info import SPLITS, Annotation, Phrase, Reference
from groundtell.datamodules.corpus import Corpus, is_corpus
from groundtell.datamodules.readers.captions.formats import read_captions
from groundtell.datamodules.readers.captions.rows import BY_CONTENT, CaptionOptions
from groundtell.errors import InputError
from groundtell.evaluation.references import GroundTruth
from groundtell.readers.problems import Problems
from groundtell.text.words import composed, without_markers


@dataclass
class References:
    """By the images' keys. An image without captions has only its names and its split."""

    captions: dict[str, list[Reference]]
    ids: dict[str, str]
    splits: dict[str, str]
    names: Names = field(default_factory=dict)
    scored_against: dict[str, list[str]] = field(default_factory=dict)  # a corpus may have others
    # These two go by the images' ids. A corpus of version 1 has no phrases; no size is guessed.
    phrases: Mapping[str, list[Phrase]] | None = None
    sizes: dict[str, tuple[int, int]] = field(default_factory=dict)
    classes: list[str] = field(default_factory=list)
    lists_classes: bool = True  # or else `classes` are only those that it annotates
    first_pixel: int = 0  # of the file that the ground-truth boxes came from

    def texts(self, key: str) -> list[str]:
        """What a caption of the image is scored against."""
        texts = self.scored_against.get(key) or [caption.text for caption in self.captions[key]]
        return [composed(without_markers(text)[0]) for text in texts]

    def ground_truth(self, keys: Sequence[str]) -> GroundTruth:
        """That of these images, by their ids."""
        captions = {self.ids[key]: self.captions[key] for key in keys}
        texts = {self.ids[key]: self.texts(key) for key in keys}
        return GroundTruth(
            captions, self.classes, texts, self.phrases, self.sizes, self.first_pixel
        )


def read_references(path: Path, options: CaptionOptions = BY_CONTENT) -> References:
    if is_corpus(path):
        corpus = Corpus(path)
        keys, references = corpus.keys, References({}, {}, {}, corpus.image_names())
        for split in SPLITS:
            for name, captions in corpus.references(split).items():
                references.splits[key := keys[corpus.positions[name]]] = split
                if captions:
                    references.captions[key], references.ids[key] = captions, name
            for name, texts in corpus.scoring_references(split).items():
                references.scored_against[key := keys[corpus.positions[name]]] = texts
                references.ids[key] = name
                references.captions.setdefault(key, [])
        if (stored := corpus.phrases()) is not None:
            references.phrases, references.first_pixel = stored, stored.first_pixel
        sizes = (
            (name, corpus.known_size(corpus.positions[name])) for name in references.ids.values()
        )
        references.sizes = {name: size for name, size in sizes if size}
        references.classes = corpus.classes
        return references
    written = read_captions(path, Problems(for_scoring=True), options=options)
    references = References({}, {}, {}, written.id_index.names)
    for key, image in written.images.items():
        if image.split:
            references.splits[key] = image.split
        for caption in image.captions:
            boxed = [(m.position, m.name, m.box) for m in caption.mentions if m.box and m.name]
            annotations = [Annotation(at, at, name, box) for at, name, box in boxed]
            references.captions.setdefault(key, []).append(Reference(caption.text, annotations))
            references.ids[key] = image.id
    if not references.captions:
        raise InputError(f"{path}: holds no captions. Give the references' own file.")
    names = {
        w.name
        for sentences in references.captions.values()
        for c in sentences
        for w in c.annotations
    }
    references.classes, references.first_pixel = (
        written.classes or sorted(names),
        written.first_pixel,
    )
    references.lists_classes = bool(written.classes)
    references.phrases = {image.id: image.phrases() for image in written.images.values()}
    references.sizes = {image.id: image.size for image in written.images.values() if image.size}
    return references
