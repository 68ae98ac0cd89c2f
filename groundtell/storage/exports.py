"""A trained model as a small folder to share: weights, description and a model card."""

import hashlib
import re
from collections.abc import Mapping
from contextlib import ExitStack
from functools import cache, partial
from json import dumps, loads
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch
from torch import Tensor

from groundtell.errors import InputError
from groundtell.provenance.record import digest
from groundtell.storage.files import read_json, replacing
from groundtell.storage.pretrained import PATIENCE

VERSION = 3
WEIGHTS, CONFIG, VOCABULARY, EXTRACTOR, CARD = FILES = (
    "model.safetensors",
    "config.json",
    "vocabulary.json",
    "extractor.json",
    "README.md",
)
_TRAINED_ON = "groundtell.trained_on"  # among the weights, so that no copy of them lacks it


def is_export(path: Path) -> bool:
    return not (path / "best.ckpt").is_file() and any(
        (path / name).is_file() for name in (WEIGHTS, VOCABULARY)
    )


def is_hub_name(name: str | Path) -> bool:
    """Whether it is `owner/name` or `owner/name@revision`. Where `owner` is a folder here, it is a
    mistyped path, which must not fetch a stranger's model."""
    match = re.fullmatch(r"(\w[\w.-]*)/\w[\w.-]*(@[\w./-]+)?", Path(name).as_posix())
    return bool(match) and not (str(name).endswith(".ckpt") or Path(Path(name).parts[0]).exists())


@cache
def fetched(name: str) -> Path:
    """An export's folder in the Hub's cache. Its config comes first, as other models are large."""
    from huggingface_hub import model_info, snapshot_download

    repository, _, revision = name.partition("@")
    fetch = partial(snapshot_download, repository, revision=revision or None)
    try:
        model_info(repository, timeout=PATIENCE)  # one try, where a download makes many
    except Exception:
        fetch = partial(fetch, local_files_only=True)
    try:
        config = read_json(Path(fetch(allow_patterns=[CONFIG])) / CONFIG)
        if isinstance(config, dict) and "export" in config:
            return Path(fetch(allow_patterns=[*FILES]))
    except Exception as error:  # the Hub's client raises its HTTP library's errors too
        raise InputError(
            f"{name}: no such file or folder, and no export on the Hugging Face Hub "
            f"({str(error).strip().partition(chr(10))[0][:120]}). Check the path given as "
            "checkpoint, and the network."
        ) from None
    raise InputError(
        f"{name}: is on the Hub, but is no export of groundtell's. Give a pretrained model as "
        "system.captioner= or system.grounder=."
    )


def write_export(
    folder: Path, described: Mapping[str, Any], weights: Mapping[str, Tensor], card: str
) -> None:
    """Writes an export from a checkpoint's header, `described`, either whole or not at all."""
    rest, corpus = dict(described), dict(described["corpus"])
    # Tied weights are one tensor under two names, which the format refuses.
    tensors = {name: tensor.contiguous().clone() for name, tensor in weights.items()}
    if (hashes := rest.pop("trained_on", None)) is not None:
        tensors[_TRAINED_ON] = hashes
    del rest["corpus"]
    packed = safetensors.torch.save(tensors)
    described = {EXTRACTOR: corpus.pop("extractor"), VOCABULARY: corpus, CONFIG: rest}
    checksums = _checksums(packed, loads(dumps(described)))
    contents = {
        WEIGHTS: packed,
        EXTRACTOR: dumps(described[EXTRACTOR]).encode(),
        VOCABULARY: dumps(corpus).encode(),
        CONFIG: dumps({"export": VERSION, "checksums": checksums, **rest}, indent=2).encode(),
        CARD: card.encode(errors="backslashreplace"),
    }
    with ExitStack() as stack:
        for name, content in contents.items():
            stack.enter_context(replacing(folder / name)).write_bytes(content)


def _checksums(weights: bytes, documents: Mapping[str, Any]) -> dict[str, str]:
    """Each file's checksum. JSON counts by its values, as an editor may change its layout."""
    checksums = {name: digest(values) for name, values in documents.items()}
    return checksums | {WEIGHTS: hashlib.sha256(weights).hexdigest()}


def read_export(folder: Path) -> tuple[dict[str, Any], dict[str, Tensor]]:
    """The header, and the network's weights."""
    if missing := [name for name in FILES if name != CARD and not (folder / name).is_file()]:
        raise InputError(f"{folder}: the export lacks {missing[0]}. Copy the whole folder again.")
    config, corpus, extractor = (read_json(folder / n) for n in (CONFIG, VOCABULARY, EXTRACTOR))
    try:
        if (version := config.pop("export")) > VERSION:
            raise InputError(f"{folder}: exported by a newer groundtell. Upgrade groundtell.")
        packed = (folder / WEIGHTS).read_bytes()
        stated = config.pop("checksums") if version >= 3 else {}  # earlier ones had none
        computed = _checksums(packed, {EXTRACTOR: extractor, VOCABULARY: corpus, CONFIG: config})
        if damaged := [name for name in computed if stated and stated[name] != computed[name]]:
            raise InputError(
                f"{folder / damaged[0]}: is damaged or edited, as its checksum shows. Copy the "
                "export again."
            )
        weights = safetensors.torch.load(packed)
        config["trained_on"] = weights.pop(_TRAINED_ON, None)
        return config | {"corpus": corpus | {"extractor": extractor}}, weights
    except (safetensors.SafetensorError, KeyError, TypeError, AttributeError):
        raise InputError(f"{folder}: not a whole export of groundtell's. Copy it again.") from None
