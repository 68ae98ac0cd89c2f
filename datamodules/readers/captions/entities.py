"""Flickr30k Entities: Sentences/ and Annotations/ in a folder, a zip or a tar."""

import logging
import re
from itertools import islice
from pathlib import Path

from groundtell.data.ids import image_key
from groundtell.data.phrases import union
from groundtell.datamodules.readers.boxes.xml_files import Chains, parse_chains
from groundtell.datamodules.records import Caption, CaptionSet, Mention
from groundtell.errors import InputError, examples
from groundtell.readers.archives import MAX_MEMBER_BYTES, entries, holds_files, members
from groundtell.readers.problems import Problems, progress
from groundtell.storage.files import decode

log = logging.getLogger(__name__)
_OPENING = re.compile(r"\[/EN#(\d+)(/\S*)?")
_NOT_VISUAL = "0"
_FILES_TRIED = 50


def holds_entities(path: Path) -> bool:
    """Told by the first few text files, so that a large archive is not gone through for it."""
    texts = entries(path, (".txt",)) if holds_files(path) else ()
    return any(
        (path / text.name).parent.name.lower() == "sentences"
        or (text.size <= MAX_MEMBER_BYTES and _is_marked(text.read()))
        for text in islice(texts, _FILES_TRIED)
    )


def read_entities(path: Path, problems: Problems, boxes: Path | None = None) -> CaptionSet:
    """`boxes` holds the XML files, where they do not lie with the sentences."""
    files = list(members(path, (".txt", ".xml")))
    texts = [(name, data) for name, data in files if name.suffix.lower() == ".txt"]
    # Split lists and READMEs lie beside Sentences/ in the public release.
    sentences = [file for file in texts if (path / file[0]).parent.name.lower() == "sentences"]
    sentences = sentences or [
        (name, data) for name, data in texts if name.stem.isdigit() or _is_marked(data)
    ]
    if boxes is None and path.is_dir() and path.name.lower() == "sentences":
        boxes = next((p for p in path.parent.iterdir() if p.name.lower() == "annotations"), None)
    annotations = {
        image_key(name.stem): (f"{boxes or path}/{name}", data)
        for name, data in (files if boxes is None else members(boxes, (".xml",)))
        if name.suffix.lower() == ".xml"
    }

    caption_set, unboxed = CaptionSet("Flickr30k Entities", first_pixel=1), []
    for name, data in progress(sorted(sentences), "Captions"):
        chains, image, text = None, None, ""
        if image_key(name.stem) in annotations:
            place, xml = annotations[image_key(name.stem)]
            with problems.at(place):
                chains = parse_chains(xml)
        else:
            unboxed.append(name.stem)
        with problems.at(f"{path}/{name}"):
            text, image = decode(data, "the file"), caption_set.new_image(name.stem)
            image.size = chains.size if chains else None
        for number, line in enumerate(text.split("\n"), 1):
            if image is not None and line.strip():
                with problems.at(f"{path}/{name}, line {number}"):
                    image.captions.append(_parse_sentence(line, chains, problems.tokenizer))
    if unboxed:
        log.warning("%d images have no XML file, so no boxes: %s.", len(unboxed), examples(unboxed))
    return caption_set


def _is_marked(data: bytes) -> bool:
    return b"[/EN#" in data.replace(b"\0", b"")  # UTF-16 too


def _parse_sentence(line: str, chains: Chains | None, tokenizer: str) -> Caption:
    tokens: list[str] = []
    mentions, chain, start, types = [], None, 0, tuple[str, ...]()
    for token in line.split():
        if token.startswith("[/EN"):
            opening = _OPENING.fullmatch(token)
            if chain is not None or opening is None:
                raise InputError("broken phrase markup. Write [/EN#chain/type some words].")
            chain, start = opening[1], len(tokens)
            types = tuple(filter(None, (opening[2] or "").split("/")))
        elif chain is not None and "]" in token:
            word, _, rest = token.rpartition("]")
            tokens += filter(None, [word])
            if chain != _NOT_VISUAL and len(tokens) > start:
                boxes = tuple(chains.boxes.get(chain, ()) if chains else ())
                merged = union(boxes) if boxes else None
                mentions.append(Mention(len(tokens) - 1, merged, None, chain, start, boxes, types))
            tokens += filter(None, [rest])
            chain = None
        else:
            tokens.append(token)
    if chain is not None:
        raise InputError("a phrase is not closed. Add ] after its last word.")
    caption = Caption.of(" ".join(tokens), tokenizer=tokenizer)
    caption.mentions = mentions
    return caption
