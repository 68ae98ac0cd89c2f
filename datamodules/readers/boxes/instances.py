"""Which classes each image shows, from COCO's instances. Crowds count too."""

from pathlib import Path

from groundtell.data.identity import IdIndex, Names
from groundtell.errors import InputError
from groundtell.readers.cells import field, optional_list, whole_number
from groundtell.readers.problems import Problems
from groundtell.storage.files import read_json


def read_instance_classes(path: Path, problems: Problems, names: Names) -> dict[str, set[str]]:
    """By the keys of `names`."""
    document, index, found = read_json(path), IdIndex(), dict[str, set[str]]()
    with problems.at(str(path)):
        records, listed = (field(document, key, list) for key in ("annotations", "categories"))
        classes = {
            whole_number(field(c, "id"), "id"): str(field(c, "name")).lower() for c in listed
        }
    for number, image in enumerate(optional_list(document, "images", path), 1):
        with problems.at(f"{path}, image {number}"):
            found[index.add(field(image, "id"), file_name=image.get("file_name"))] = set()
    for number, record in enumerate(records, 1):
        with problems.at(f"{path}, annotation {number}"):
            if (kind := whole_number(field(record, "category_id"), "category_id")) not in classes:
                raise InputError(f"category {kind} has no name. Add it to categories.")
            found.setdefault(index.add(field(record, "image_id")), set()).add(classes[kind])
    pairs = problems.join(names, index.names, path, "instances").pairs
    return {pairs[key]: own for key, own in found.items() if key in pairs}
