"""Karpathy's dataset_coco.json, dataset_flickr30k.json and dataset_flickr8k.json."""

from pathlib import Path
from typing import Any

from groundtell.data.ids import is_picture_name
from groundtell.datamodules.records import Caption, CaptionSet
from groundtell.errors import InputError
from groundtell.readers.cells import field
from groundtell.readers.columns import ImageNames
from groundtell.readers.problems import Problems, progress
from groundtell.readers.split_names import split_name
from groundtell.text.words import is_unspaced


def karpathy_names(record: Any) -> ImageNames:
    """COCO's images go by their cocoid, and all others by their file."""
    if not (isinstance(record, dict) and (record.get("cocoid") or record.get("filename"))):
        raise InputError("has no filename. Add it; docs/data.md shows the format.")
    file, folder = record.get("filename"), record.get("filepath")
    if is_picture_name(file) and folder and not is_picture_name(folder):
        file = f"{folder}/{file}"
    if record.get("cocoid"):
        return ImageNames(
            record["cocoid"], "cocoid", {"file_name": file, "imgid": record.get("imgid")}
        )
    return ImageNames(file, "file_name", {"imgid": record.get("imgid")})


def read_karpathy(document: dict[str, Any], path: Path, problems: Problems) -> CaptionSet:
    """`restval` joins the training split."""
    caption_set = CaptionSet("Karpathy's JSON")
    for number, record in enumerate(progress(document["images"], "Captions"), 1):
        place, sentences = f"{path}, image {number}", list[Any]()
        with problems.at(place):
            name, kind, others = karpathy_names(record)
            split = split_name(record["split"]) if "split" in record else None
            uncaptioned = split == "test" and not record.get("sentences")
            listed = [] if uncaptioned else field(record, "sentences", list)
            image = caption_set.new_image(name, kind, **others)
            image.split, sentences = split, listed
        for k, sentence in enumerate(sentences, 1):
            with problems.at(f"{place}, sentence {k}"):
                has_raw = isinstance(sentence, dict) and "raw" in sentence
                tokens = sentence.get("tokens") if has_raw else field(sentence, "tokens", list)
                words = (
                    [str(token).lower() for token in tokens] if isinstance(tokens, list) else None
                )
                text = sentence["raw"] if has_raw else " ".join(words or [])
                if words and isinstance(text, str) and is_unspaced(text):
                    text = " ".join(words)  # only the tokens are segmented
                caption = Caption.of(text, problems.for_scoring, problems.tokenizer)
                caption.words = words
                image.captions.append(caption)
    return caption_set
