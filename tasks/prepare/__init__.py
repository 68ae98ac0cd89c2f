"""task=prepare: builds a corpus file from the user's files."""

import gc
import inspect
import logging
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, Literal

from hydra.utils import get_method

from groundtell.data.identity import NameKind, Roster
from groundtell.data.info import CorpusInfo
from groundtell.data.labelling import labels_by_overlap
from groundtell.data.regions import ImageRegions
from groundtell.data.word_vectors import WordVectorFile, WordVectors
from groundtell.datamodules.corpus import Corpus, is_corpus
from groundtell.datamodules.prepare.builder import CorpusBuilder, LeftOut
from groundtell.datamodules.prepare.extracting import Extraction, named_pictures
from groundtell.datamodules.prepare.extras import Extra
from groundtell.datamodules.prepare.summary import summary
from groundtell.datamodules.readers.arrays import SUFFIXES
from groundtell.datamodules.readers.boxes.annotations import read_annotations
from groundtell.datamodules.readers.boxes.columns import BoxFormat
from groundtell.datamodules.readers.boxes.detections import Detections, read_detections
from groundtell.datamodules.readers.captions.formats import is_entities, read_captions
from groundtell.datamodules.readers.captions.gvd_bundle import bundle_references
from groundtell.datamodules.readers.captions.references import read_references
from groundtell.datamodules.readers.captions.rows import CaptionOptions, CaptionSettings
from groundtell.datamodules.readers.containers.archives import visible_files
from groundtell.datamodules.readers.features.formats import read_features
from groundtell.datamodules.readers.features.projection import has_projection
from groundtell.datamodules.readers.names import read_classes, read_names
from groundtell.datamodules.readers.splits import HELD_OUT_SHARE, read_split_lists, seeded_splits
from groundtell.datamodules.records import (
    CaptionedImage,
    CaptionSet,
    FeatureSet,
    Problems,
    storable,
)
from groundtell.errors import InputError
from groundtell.extraction import from_recipe
from groundtell.settings import BelowOne, Count, PathText, RequiredPath, Section, Seed, Share
from groundtell.storage.files import existing, write_text
from groundtell.tasks.inference.extractors import ExtractorNode, make_extractor
from groundtell.tasks.settings import TaskSettings

log = logging.getLogger(__name__)
_INPUTS = (
    "captions", "images", "splits", "boxes", "classes", "detections", "label_names", "annotations",
    "references",
)  # fmt: skip


class MatchBy(Section):
    features: NameKind | None
    images: NameKind | None
    splits: NameKind | None
    boxes: NameKind | None
    detections: NameKind | None
    annotations: NameKind | None
    references: NameKind | None
    extras: NameKind | None


class Settings(CaptionSettings, TaskSettings):
    extractor: ExtractorNode
    captions: RequiredPath
    features: PathText | None
    images: PathText | None
    splits: PathText | None
    boxes: PathText | None
    annotations: PathText | None
    references: PathText | None
    classes: PathText | None
    detections: PathText | None
    label_names: PathText | None
    word_vectors: PathText | None
    extras: dict[str, dict[str, Any]]
    out: PathText
    match_by: MatchBy
    box_format: BoxFormat | None
    ambiguous_words: Literal["skip", "union"]
    seed: Seed
    val_share: BelowOne
    test_share: BelowOne
    tokenizer: Literal["ptb", "neuraltalk", "given"] | None
    min_count: Count
    min_score: Share | None
    skip_bad: bool
    batch_images: Count
    cache: PathText | None


def run(config: dict[str, Any]) -> None:
    out = Path(config["out"]).expanduser()
    paths = {key: existing(config[key], key) for key in _INPUTS if config.get(key)}
    if not (config["features"] or config["images"]):
        raise InputError("Give features=PATH, or images=DIR to extract them.")
    if out.is_dir() or (out.exists() and out.stat().st_size and not is_corpus(out)):
        raise InputError(f"{out}: exists and is no corpus, so it stays. Give out= a new file name.")
    problems = Problems(config["skip_bad"], False, config["tokenizer"], config.get("match_by"))
    with _seldom_collecting():
        builder = _builder(paths, config, problems)
        log.info(
            "Reading captions as %s, and features as %s.",
            builder.captions.format,
            builder.features.format,
        )
        builder.build(out)
    corpus = Corpus(out)
    print(summary(corpus, builder.left_out))
    if not len(corpus.images("train")):
        log.warning("No image is in the training split. To train on this corpus, give splits=.")
    listing = out.with_name(out.name + ".skipped.txt")
    listing.unlink(missing_ok=True)
    if problems.skipped:
        write_text(listing, "\n".join(problems.skipped) + "\n")
        print(f"Skipped {len(problems.skipped):,}, all listed in {listing}:")
        print(*problems.skipped[:10], sep="\n")
    print(f"Saved: {out}")


@contextmanager
def _seldom_collecting() -> Iterator[None]:
    """Millions of captions stay alive to the end, and each full collection would visit them all."""
    before = gc.get_threshold()
    gc.set_threshold(100_000, 50, 100)
    try:
        yield
    finally:
        gc.set_threshold(*before)


def _builder(
    paths: dict[str, Path], config: Mapping[str, Any], problems: Problems
) -> CorpusBuilder:
    given, left_out = config.get("word_vectors"), LeftOut()
    vectors = WordVectorFile(existing(given, "word_vectors")) if given else None
    extras = [_extra(name, node) for name, node in (config.get("extras") or {}).items() if node]
    role = _boxes_role(paths, config)
    captions = _captions(paths, config, role, problems)
    assign_splits = _splitter(paths, config, captions, problems, left_out)
    pictures, strangers = (
        _pictures(paths["images"], captions, problems) if "images" in paths else ({}, [])
    )
    names = read_names(paths["label_names"]) if "label_names" in paths else None
    if config["features"]:
        features = _stored_features(paths, config, role, names)
        matches = _matches(features, config["features"], captions, problems)
    else:
        features = _extracted_features(paths, config, role, captions, pictures, names, problems)
        matches, left_out.without_captions = {key: key for key in pictures}, strangers
    if config["min_score"] is not None:
        features.min_score = config["min_score"]
    builder = CorpusBuilder(
        captions, features, problems, assign_splits, config["min_count"], pictures=pictures
    )
    builder.matches, builder.extras, builder.left_out = matches, extras, left_out
    builder.word_vectors = vectors or partial(_computed_vectors, features)
    if path := paths.get("references") or bundle_references(paths["captions"]):
        builder.scored_against = _scoring_references(path, captions, problems)
    if "annotations" in paths:
        unite = config.get("ambiguous_words") == "union"
        form = config.get("box_format")
        builder.annotate = read_annotations(
            paths["annotations"], problems, captions, form, unite
        ).attach
    if "detections" in paths:
        option = "boxes" if role == "labels" else "detections"
        detections = read_detections(paths["detections"], problems, captions, names, option)
        _require_overlap(detections, captions, paths["detections"])
        if detections.is_ground_truth:
            features.supervision.append("labels")
        features.label_names, builder.relabel = (
            detections.label_names,
            partial(_relabel, detections),
        )
    return builder


def _scoring_references(
    path: Path, captions: CaptionSet, problems: Problems
) -> dict[str, list[str]]:
    """By the captions' keys."""
    given = read_references(path)
    pairs = problems.join(captions.roster.names, given.names, path, "references").pairs
    if not (shared := pairs.keys() & given.captions.keys()):
        raise InputError(f"{path}: has references for none of the images. Check its image ids.")
    log.info("Captions will be scored against %s.", path)
    return {pairs[key]: [storable(text) for text in given.texts(key)] for key in shared}


def _extra(name: str, node: Any) -> Extra:
    if not name.isidentifier() or not isinstance(node, Mapping) or "_target_" not in node:
        raise InputError(
            f"extras.{name}: needs a name of letters, digits and _, and its reader as _target_."
        )
    arguments = {key: value for key, value in node.items() if key != "_target_"}
    try:
        read = get_method(node["_target_"])
        inspect.signature(read).bind(**arguments)
    except (ImportError, ValueError, TypeError) as error:
        reason = str(error).splitlines()[0].rstrip(":")
        raise InputError(
            f"extras.{name}: {node['_target_']} cannot be called ({reason}). Correct it."
        ) from None
    return Extra(name, partial(read, **arguments))


def _computed_vectors(features: FeatureSet, info: CorpusInfo) -> WordVectors | None:
    try:
        return from_recipe(features.extractor).word_vectors(info) if features.extractor else None
    except InputError as error:  # stored features need no model for anything else
        log.warning("The corpus gets no word vectors. %s", error)
        return None


def _boxes_role(paths: Mapping[str, Path], config: Mapping[str, Any]) -> str | None:
    """What boxes= is for here: `words`, `arrays`, `pooling` or `labels`."""
    if "boxes" not in paths:
        return None
    boxes, entities = paths["boxes"], is_entities(paths["captions"]) and is_entities(paths["boxes"])
    if visible_files(boxes, SUFFIXES) if boxes.is_dir() else boxes.suffix.lower() == ".npy":
        return "arrays"
    if not config["features"] and (config["extractor"]["kind"] == "roi" or not entities):
        return "pooling"
    return "words" if entities else "labels"


def _captions(
    paths: dict[str, Path], config: Mapping[str, Any], role: str | None, problems: Problems
) -> CaptionSet:
    xml = paths["boxes"] if role in ("words", "pooling") and is_entities(paths["boxes"]) else None
    captions = read_captions(paths["captions"], problems, xml, CaptionOptions.of(config))
    if role == "labels":
        if "detections" in paths:
            raise InputError("boxes= and detections= would both label the regions. Give one.")
        paths["detections"] = paths["boxes"]
        log.warning(
            "Beside features=, boxes= labels the regions as detections= does, and models train on "
            "those labels. If these are true boxes, no model is then weakly supervised: give them "
            "as annotations=, which only scores grounding."
        )
    if config["tokenizer"]:
        captions.tokenizer = config["tokenizer"]
    if "classes" in paths:
        classes = read_classes(paths["classes"])
        if classes != captions.classes:
            captions.classes, captions.word_classes = classes, None
    return captions


def _splitter(
    paths: Mapping[str, Path],
    config: Mapping[str, Any],
    captions: CaptionSet,
    problems: Problems,
    left_out: LeftOut,
) -> Callable[[Mapping[str, CaptionedImage]], Mapping[str, str]]:
    shares = [config.get(key, HELD_OUT_SHARE) for key in ("val_share", "test_share")]
    if not (min(shares) >= 0 and sum(shares) < 1):
        raise InputError("val_share and test_share must leave images to train on. Lower them.")
    if "splits" in paths:
        _place_in_listed_splits(paths["splits"], captions, problems, left_out)
    given = "splits" in paths or any(i.split and i.captions for i in captions.images.values())
    if given and shares != [HELD_OUT_SHARE] * 2:
        raise InputError("The files give the splits. Leave out val_share and test_share.")

    def assign(images: Mapping[str, CaptionedImage]) -> Mapping[str, str]:
        own = {key: image.split for key, image in images.items() if image.split}
        captioned = [key for key, image in images.items() if image.captions]
        if "splits" in paths or not own.keys().isdisjoint(captioned):
            return own
        return own | seeded_splits(captioned, config["seed"], *shares)

    return assign


def _place_in_listed_splits(
    path: Path, captions: CaptionSet, problems: Problems, left_out: LeftOut
) -> None:
    roster, splits = read_split_lists(path, problems)
    joined = problems.join(captions.roster.names, roster.names, path, "splits")
    for image in captions.images.values():
        image.split = None
    for key, split in splits.items():
        if key in joined.pairs:
            captions.images[joined.pairs[key]].split = split
            continue
        names = {kind: own[key] for kind, own in roster.names.items() if key in own}
        if joined.their_kind in names:  # the kind that the captions know this name by
            names[joined.our_kind] = names.pop(joined.their_kind)
        if not (
            split == "test" and joined.pairs and captions.add_test_image(roster.id(key), names)
        ):
            left_out.only_in_splits.append(roster.id(key))


def _pictures(
    folder: Path, captions: CaptionSet, problems: Problems
) -> tuple[dict[str, Path], list[str]]:
    """The wanted pictures by the captions' keys, and the names of the others."""
    roster, found = named_pictures(folder, problems)
    pairs = problems.join(captions.roster.names, roster.names, folder, "images").pairs
    pairs = {key: own for key, own in pairs.items() if captions.images[own].is_wanted}
    others = [path.name for key, path in found.items() if key not in pairs]
    return {pairs[key]: path for key, path in found.items() if key in pairs}, others


def _matches(
    features: FeatureSet, source: str, captions: CaptionSet, problems: Problems
) -> dict[str, str]:
    """The captions' key for each row's id."""
    roster, images = Roster(), captions.images.items()
    keys = {}
    for name in [row.id for row in features.rows] if features.names is None else features.names:
        with problems.at(source):
            keys[name] = roster.add(name)
    wholes = [
        [key for key, image in images if image.captions],
        [key for key, image in images if image.is_wanted],
    ]
    pairs = problems.join(captions.roster.names, roster.names, source, "features", wholes).pairs
    return {name: pairs[key] for name, key in keys.items() if key in pairs}


def _stored_features(
    paths: Mapping[str, Path], config: Mapping[str, Any], role: str | None, names: list[str] | None
) -> FeatureSet:
    arrays = paths["boxes"] if role == "arrays" else None
    features = read_features(config["features"], arrays)
    if names and features.label_count:
        if len(names) - features.label_count not in (0, 1):
            raise InputError(
                f"{paths['label_names']}: has {len(names)} names, but the features have "
                f"{features.label_count} classes and the background. Give the detector's own."
            )
        names = names[-features.label_count :]  # one more is the background, which comes first
    features.label_names = names or features.label_names
    if config["extractor_chosen"]:  # the user says what made the file
        node, path = dict(config["extractor"]), Path(config["features"]).expanduser()
        if node["kind"] == "owlvit" and not node["projection"] and has_projection(path):
            node["projection"] = str(path)
        features.extractor = make_extractor(node, features.label_names, False).recipe()
    return features


def _extracted_features(
    paths: Mapping[str, Path],
    config: Mapping[str, Any],
    role: str | None,
    captions: CaptionSet,
    pictures: Mapping[str, Path],
    names: list[str] | None,
    problems: Problems,
) -> FeatureSet:
    node, boxes = config["extractor"], None
    if role == "arrays":
        raise InputError(
            f"{paths['boxes']}: box arrays go with features=. Give a COCO file instead."
        )
    if role == "pooling":
        boxes = read_detections(paths["boxes"], problems, captions, names, "boxes")
        _require_overlap(boxes, captions, paths["boxes"])
        node = node if config["extractor_chosen"] else {"kind": "roi"}
    extractor = make_extractor(node, captions.classes or [], boxes is not None)
    if not pictures:
        raise InputError(
            f"{paths['images']}: none of its pictures has a caption. Check their names."
        )
    cache = Path(config["cache"] or f"{config['out']}.cache").expanduser()
    log.info("Extracted features are kept in %s, which you may delete afterwards.", cache)
    rows = Extraction(extractor, problems, boxes, cache, config["batch_images"]).rows(pictures)
    labels = boxes.label_names if boxes else extractor.label_names()
    found = FeatureSet(
        f"{extractor.kind} extraction", rows, len(pictures), labels, extractor.recipe()
    )
    if boxes and boxes.is_ground_truth:
        found.supervision.append("regions")
    return found


def _require_overlap(detections: Detections, captions: CaptionSet, path: Path) -> None:
    if captions.images.keys().isdisjoint(detections.images):
        raise InputError(
            f"{path}: has boxes for none of the captioned images. Check its image ids."
        )


def _relabel(detections: Detections, key: str, image: ImageRegions) -> ImageRegions:
    if image.boxes is None:
        raise InputError("its regions have no boxes to match detections with. Give boxes=.")
    boxes, labels, _ = detections.arrays(key)
    return replace(image, labels=labels_by_overlap(image.boxes, boxes, labels))
