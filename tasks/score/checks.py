"""Refuses predictions that would get a wrong score against these references."""

from collections.abc import Sequence

from groundtell.datamodules.readers.captions.references import References
from groundtell.datamodules.readers.predictions.boxed import StatedSize
from groundtell.datamodules.readers.predictions.conventions import Convention
from groundtell.datamodules.readers.predictions.formats import Predictions
from groundtell.errors import InputError, examples
from groundtell.tasks.score.settings import Settings
from groundtell.text import split_words
from groundtell.text.words import require_spaced

_COPIED_SHARE = 0.9  # no captioner repeats a reference so often
_BEYOND_CHANCE = 20  # images; a few captions may all equal a reference
_OVERHANG = 0.1  # of a side, by which boxes may differ from their picture's edge


def require_fitting_keys(predictions: Predictions, settings: Settings) -> None:
    path, stated = settings.predictions, (settings.box_format, settings.box_scale)
    if (predictions.boxed or (predictions.outputs and any(stated))) and not all(stated):
        raise InputError(
            f"{path}: systems write boxes in different ways, so say how this one does. Add "
            "box_format=xyxy, yxyx, xywh or cxcywh, and box_scale=pixels, 1, 1000 or the like."
        )
    if any(stated) and not (predictions.boxed or predictions.outputs):
        raise InputError(
            f"{path}: is not in the plain format of docs/comparing.md, which box_format= and "
            "box_scale= are for. Write it so, or leave them out."
        )
    if settings.wants_clipscore and not predictions.captions:
        raise InputError(f"{path}: has no generated captions. Leave out scoring.clipscore=.")
    if settings.instances and not predictions.captions:
        raise InputError(f"{path}: has no generated captions for CHAIR. Leave out instances=.")


def require_generated_captions(
    predictions: Predictions, references: References, keys: Sequence[str], settings: Settings
) -> None:
    """Every scored image has a caption or none has, and they are not the references themselves."""
    captions = {key: predictions.captions[key] for key in keys if key in predictions.captions}
    if captions and (lacking := [references.ids[key] for key in keys if key not in captions]):
        raise InputError(
            f"{settings.predictions}: has given captions but no generated one for {len(lacking):,} "
            f"of its images ({examples(lacking)}). Add a row for each, if need be with an empty "
            "caption, or score the two kinds of row as two files."
        )
    require_spaced(captions.values(), settings.predictions)
    require_spaced([t for key in captions for t in references.texts(key)], settings.references)
    # A preset's column may be that of the boxes, which says nothing of who wrote the caption.
    is_said = settings.mode == "generated" if predictions.outputs else settings.prediction_column
    if predictions.said_to_be_generated or is_said:
        return
    if not captions or not (len(captions) >= _BEYOND_CHANCE or predictions.other_columns):
        return
    copies = len(captions)
    for key, text in captions.items():
        copies -= split_words(text) not in map(split_words, _all_texts(references, key))
        if copies < _COPIED_SHARE * len(captions):
            return
    others = examples(predictions.other_columns, 8)
    remedy = (
        'If the system was given them, add mode=given. If it wrote them, add "given": false.'
        if predictions.boxed or predictions.outputs
        else "Name the system's column with prediction_column="
        + (f"; the file also has {others}." if others else ", even if it is this one.")
    )
    raise InputError(
        f"{settings.predictions}: {copies:,} of its {len(captions):,} captions are copies of "
        f"a reference, and would be scored against themselves. {remedy}"
    )


def _all_texts(references: References, key: str) -> set[str]:
    return {*(caption.text for caption in references.captions[key]), *references.texts(key)}


def require_the_pictures_sizes(
    predictions: Predictions, references: References, keys: Sequence[str], settings: Settings
) -> None:
    """A row that states another size has boxes of another picture than the ground truth has."""
    for key in keys:
        stated = _stated_sizes(predictions, key, settings)
        if not stated or not (extent := _extent_of_boxes(references, key)):
            continue
        size = references.sizes.get(key)
        size = size or next((own.size for own in stated if own.kind == "picture"), None)
        for own in stated:
            if size and not _agrees(own, size):
                known = f"it is {size[0]}×{size[1]}"
            elif not references.sizes.get(key) and not _contains(own, extent):
                known = f"its ground-truth boxes reach to ({extent[0]:.0f}, {extent[1]:.0f})"
            else:
                continue
            raise InputError(
                f"{own.place}: gives the size of image {references.ids[key]} as "
                f"{own.size[0]}×{own.size[1]}, but {known}. Boxes must be those of the upright "
                "original picture. If it was only resized, give them as shares of its sides, "
                "with box_scale=1, and leave the size out."
            )


def _stated_sizes(predictions: Predictions, key: str, settings: Settings) -> list[StatedSize]:
    """Those that the image's boxes depend on."""
    used = [own.convention for own in predictions.outputs.get(key, ()) if own.convention]
    convention = settings.convention() or next(iter(used), Convention())
    if key in predictions.outputs and not used:
        return []
    return [
        own._replace(kind="input") if convention.may_have_resized_to(own.size) else own
        for own in predictions.sizes.get(key, ())
        if own.kind == "picture" or not convention.needs_size
    ]


def _extent_of_boxes(references: References, key: str) -> tuple[float, float] | None:
    boxes = [word.box for caption in references.captions[key] for word in caption.annotations]
    if references.phrases:
        boxes += [box for phrase in references.phrases[key] for box in phrase.boxes]
    return (max(box[2] for box in boxes), max(box[3] for box in boxes)) if boxes else None


def _agrees(stated: StatedSize, size: tuple[int, int]) -> bool:
    if stated.kind == "model":
        pairs = zip(stated.size, size, strict=True)
        return all((1 - _OVERHANG) * side <= own <= side + 1 for own, side in pairs)
    if stated.kind == "input":
        return True
    return stated.size == size or (stated.kind == "pixels" and stated.size == size[::-1])


def _contains(stated: StatedSize, extent: tuple[float, float]) -> bool:
    if stated.kind == "model":  # a guess, where the references know no better
        return True
    orders = [stated.size, stated.size[::-1]] if stated.kind == "pixels" else [stated.size]
    return any(
        all(end <= (1 + _OVERHANG) * side for end, side in zip(extent, size, strict=True))
        for size in orders
    )


def require_pixels(predictions: Predictions, settings: Settings) -> None:
    """The official formats are in pixels, where shares of a side would all be misses."""
    boxes = [b for own in predictions.groundings.values() for entry in own for b in entry["bbox"]]
    sentences = (phrases for own in predictions.ranked.values() for phrases in own.values())
    boxes += [box for phrases in sentences for ranked in phrases for box in ranked]
    if all(max(box) <= 1 + _OVERHANG for box in boxes) and any(v % 1 for b in boxes for v in b):
        raise InputError(
            f"{settings.predictions}: all its boxes lie between 0 and 1, but its format is in "
            "pixels. Multiply them by each picture's width and height."
        )
