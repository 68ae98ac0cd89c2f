"""Karpathy's dataset_coco.json, dataset_flickr30k.json and dataset_flickr8k.json."""

from pathlib import Path
from typing import Any

from groundtell.datamodules.prepare.progress import progress
from groundtell.datamodules.readers.containers.documents import field, karpathy_names, whole_number
from groundtell.datamodules.readers.splits import split_name
from groundtell.datamodules.records import Caption, CaptionSet, Problems


def read_karpathy(document: dict[str, Any], path: Path, problems: Problems) -> CaptionSet:
    """`restval` joins the training split."""
    found = CaptionSet("Karpathy's JSON")
    for number, record in enumerate(progress(document["images"], "Captions"), 1):
        place, sentences = f"{path}, image {number}", list[Any]()
        with problems.at(place):
            name, kind, others = karpathy_names(record)
            split = split_name(record["split"]) if "split" in record else None
            uncaptioned = split == "test" and not record.get("sentences")
            listed = [] if uncaptioned else field(record, "sentences", list)
            image = found.new_image(name, kind, **others)
            image.split, image.file_name, sentences = split, record.get("filename"), listed
            if "imgid" in record and "cocoid" not in record:
                image.serial = whole_number(record["imgid"], "imgid")
        for k, sentence in enumerate(sentences, 1):
            with problems.at(f"{place}, sentence {k}"):
                has_raw = isinstance(sentence, dict) and "raw" in sentence
                tokens = sentence.get("tokens") if has_raw else field(sentence, "tokens", list)
                words = (
                    [str(token).lower() for token in tokens] if isinstance(tokens, list) else None
                )
                text = sentence["raw"] if has_raw else " ".join(words or [])
                caption = Caption.of(text, problems.for_scoring, problems.tokenizer)
                caption.words = words
                image.captions.append(caption)
    return found
