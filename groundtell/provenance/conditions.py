"""The conditions of scoring: what a split was scored against, as a digest for each part.

A digest is of what the scorers read. It does not depend on a file's path, on the order of images,
captions or boxes, or on how an id is spelled. A part that the references lack has no digest.
"""

from array import array
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, Protocol

from groundtell.data.ids import image_key
from groundtell.data.info import Box, CorpusInfo, Phrase, Reference
from groundtell.metrics.score import PAPERS_CLIP
from groundtell.provenance.record import Digests, digest
from groundtell.storage.digests import file_digest
from groundtell.text import split_words

IMAGES = "images"
CAPTIONS = "reference captions"
BOXES = "ground-truth boxes"  # of the words that name a class
PHRASES = "phrases"  # with their boxes
CLASSES = "classes"
TOKENISER = "tokeniser"
CHAIR_WORDS = "CHAIR's word list"
CHAIR_INSTANCES = "CHAIR's instances"
CLIP_MODEL = "CLIP model"

# By how one of the parts of a metric's name begins. The first that fits counts.
_DEPENDENCIES = {
    ("phrase",): (IMAGES, PHRASES),
    ("box_acc",): (IMAGES, BOXES),
    ("f1_", "precision_", "recall_"): (IMAGES, BOXES, CLASSES),
    ("chair_",): (IMAGES, CAPTIONS, CHAIR_WORDS, CHAIR_INSTANCES),
    ("bleu", "meteor", "rouge_l", "cider", "spice"): (IMAGES, CAPTIONS, TOKENISER),
    ("clipscore",): (IMAGES, CLIP_MODEL),
    ("refclipscore",): (IMAGES, CAPTIONS, CLIP_MODEL),
    ("mnno", "rho_vis", "c_inter", "c_intra"): (IMAGES,),
    ("perplexity", "kl", "posterior_gap", "marginal_nll", "code_share"): (IMAGES, CAPTIONS),
    ("reconstruction", "swapped_reconstruction"): (IMAGES, CAPTIONS),
}


class ScoredData(Protocol):
    """A datamodule. Its `scoring_references`, `phrases` and `scoring_info` are optional."""

    info: CorpusInfo

    def references(self, split: str) -> Mapping[str, list[Reference]]: ...


def conditions_for(metric: str) -> tuple[str, ...]:
    """The conditions that a metric's value depends on. Its name may begin with a split or with
    options, as in `test/plain/box_acc`. A user's own metric may read any part of the references."""
    parts = metric.split("/")
    for starts, names in _DEPENDENCIES.items():
        if any(part.startswith(starts) for part in parts):
            return names
    return IMAGES, CAPTIONS, BOXES


def conditions_of(
    data: ScoredData, split: str, scorer: str, images: Collection[str] | None = None
) -> Digests:
    """The conditions of a datamodule's split, or of its `images` alone."""
    references = data.references(split)
    if images is not None:
        references = {image: references[image] for image in images}
    texts = data.scoring_references(split) if hasattr(data, "scoring_references") else {}
    phrases = data.phrases() if hasattr(data, "phrases") else None
    classes = getattr(data, "scoring_info", data.info).classes
    return conditions(references, texts, phrases, classes, scorer)


def conditions(
    references: Mapping[str, Sequence[Reference]],
    texts: Mapping[str, Sequence[str]],
    phrases: Mapping[str, Sequence[Phrase]] | None,
    classes: Sequence[str],
    scorer: str,
) -> Digests:
    """The conditions of the images in `references`. Where an image has `texts`, its caption is
    scored against them instead of its own captions."""
    images, captions, boxes, boxed_phrases = list[str](), list[Any](), list[Any](), list[Any]()
    for image, its_references in references.items():
        sentences = [_words(caption.text) for caption in its_references]
        known = dict(zip((caption.text for caption in its_references), sentences, strict=True))
        others = [known.get(text) or _words(text) for text in texts.get(image, ())]
        if not (scored_against := others or sentences):
            continue  # it is captioned, but not scored
        images.append(key := image_key(image))
        captions += [(key, sentence) for sentence in scored_against]
        boxes += [
            (key, sentence, word.position, _class_name(word.name), _as_stored([word.box]))
            for sentence, caption in zip(sentences, its_references, strict=True)
            for word in caption.annotations
        ]
        boxed_phrases += [
            (key, sentences[phrase.caption], phrase.stop, _as_stored(phrase.boxes))
            for phrase in (phrases[image] if phrases else ())
        ]
    parts = {IMAGES: images, CAPTIONS: captions, BOXES: boxes, PHRASES: boxed_phrases}
    parts[CLASSES] = [line.lower() for line in classes] if boxes else []
    digests = {name: digest(sorted(rows)) for name, rows in parts.items() if rows}
    return digests | {TOKENISER: digest(scorer)}


def chair_conditions(words: Mapping[str, str], instances: Mapping[str, Iterable[str]]) -> Digests:
    """CHAIR's conditions: the class of each listed name, and the classes in each scored image."""
    shown = sorted((image_key(image), sorted(names)) for image, names in instances.items())
    return {CHAIR_WORDS: digest(words), CHAIR_INSTANCES: digest(shown)}


def clip_conditions(scoring: Mapping[str, Any]) -> Digests:
    """CLIPScore's condition: its model's name, or the content of its folder."""
    if scoring.get("clipscore", "never") == "never":
        return {}
    folder = Path(model := scoring.get("clip_model", PAPERS_CLIP)).expanduser()
    files = sorted(file for file in folder.glob("[!.]*") if file.is_file())
    return {CLIP_MODEL: digest([*map(file_digest, files)] or model)}


def _words(text: str) -> str:
    """Letter case, spacing and punctuation change no score."""
    return " ".join(split_words(text))


def _class_name(line: str) -> str:
    return line.split(",")[0].strip().lower()


def _as_stored(boxes: Sequence[Box]) -> list[list[float]]:
    """A corpus keeps boxes in float32."""
    return sorted(array("f", box).tolist() for box in boxes)
