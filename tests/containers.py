"""The small data set of `formats`, with its pictures, in the containers that people share."""

import io
import json
import tarfile
import zipfile
from pathlib import Path

import pyarrow
import pyarrow.parquet

from tests.formats import CAPTIONS, SPLITS, noise

FOLDERS = {"train": "train", "val": "validation", "test": "test"}


def picture(seed, kind="PNG"):
    noise(seed).save(content := io.BytesIO(), kind)
    return content.getvalue()


PICTURES = {image: picture(image) for image in CAPTIONS}


def as_bytes(content):
    if isinstance(content, dict | list):
        content = json.dumps(content)
    return content.encode() if isinstance(content, str) else content


def packed(name, files):
    """A folder, a zip or a tar, by its name."""
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    if name.endswith(".zip"):
        with zipfile.ZipFile(name, "w") as archive:
            for member, content in files.items():
                archive.writestr(member, as_bytes(content))
    elif ".tar" in name:
        with tarfile.open(name, "w:gz" if name.endswith("gz") else "w") as tar:
            for member, content in files.items():
                info = tarfile.TarInfo(member)
                info.size = len(as_bytes(content))
                tar.addfile(info, io.BytesIO(as_bytes(content)))
    else:
        for member, content in files.items():
            Path(name, member).parent.mkdir(parents=True, exist_ok=True)
            Path(name, member).write_bytes(as_bytes(content))
    return name


def beside(texts="{i}.txt", pictures="{i}.png", spell="\n".join, images=tuple(CAPTIONS)):
    """Each picture, and a file with its captions."""
    files = {}
    for i in images:
        names = {"i": i, "split": FOLDERS[SPLITS[i]]}
        if pictures:
            files[pictures.format(**names)] = PICTURES[i]
        files[texts.format(**names)] = spell(CAPTIONS[i])
    return files


def in_split(split):
    return [image for image in CAPTIONS if SPLITS[image] == split]


def parquet(name, rows, group_rows=None):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), name, row_group_size=group_rows)
    return name


def hub_rows(path="{}.png".format, images=tuple(CAPTIONS)):
    """A row for each caption, as most of the Hub's caption sets have."""
    return [
        {"image": {"bytes": PICTURES[i], "path": path(i)}, "text": text}
        for i in images
        for text in CAPTIONS[i]
    ]
