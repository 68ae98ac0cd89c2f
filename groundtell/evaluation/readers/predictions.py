"""Anyone's predictions: finds their format, and gives their grounded sentences."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace

from groundtell.data.identity import IdIndex
from groundtell.data.sentence import GroundedSentence
from groundtell.errors import InputError
from groundtell.evaluation.readers.answer_files import answer_rows, prediction_content
from groundtell.evaluation.readers.base import Options, Reader, at
from groundtell.evaluation.readers.captions import Captions, require_generated_captions
from groundtell.evaluation.readers.official import RankedBoxes, Submission, submission_rows
from groundtell.evaluation.readers.outputs import ModelOutputs, fits, model_outputs
from groundtell.evaluation.readers.own import own_reader
from groundtell.evaluation.readers.plain import PlainFormat, has_boxed_phrases
from groundtell.evaluation.readers.presets import own_presets
from groundtell.evaluation.readers.presets.base import Preset
from groundtell.evaluation.references import GroundTruth
from groundtell.provenance.record import digest
from groundtell.readers.columns import Row, image_of

log = logging.getLogger(__name__)
_SAMPLED_ROWS = 500  # in which the presets look for their markup


@dataclass
class Predictions:
    """A file's rows by their images' keys, and the reader of its format."""

    reader: Reader
    rows: dict[str, list[Row]] = field(default_factory=dict)
    id_index: IdIndex = field(default_factory=IdIndex, repr=False)
    digest: str = ""  # of what was read, since a pipe cannot be read again

    def sentences(self, ids: Mapping[str, str], truth: GroundTruth) -> Iterator[GroundedSentence]:
        """Those of the images in `truth`. `ids` has its id for each of their keys in this file.
        The rows are let go as they are read, so this can be gone through once."""
        rows = {image: self.rows[key] for key, image in ids.items() if image in truth.references}
        self.reader.begin(rows, truth)
        return self._sentences(rows, truth)

    def _sentences(
        self, rows: Mapping[str, list[Row]], truth: GroundTruth
    ) -> Iterator[GroundedSentence]:
        captions: dict[str, str] = {}
        is_said = all(row.get("given") is not None for same in rows.values() for row in same)
        sample = _sample([row for image_rows in rows.values() for row in image_rows])
        with _naming_presets(sample, self.reader.options.preset):
            for image in filter(rows.__contains__, truth.references):
                for sentence in self.reader.sentences(image, rows[image]):
                    sentence.image = image
                    captions |= {} if sentence.given else {image: sentence.text}
                    yield sentence
                rows[image].clear()
        if "captions" in self.reader.measures:
            require_generated_captions(captions, is_said, self.reader)
        self.reader.finish()


def read_predictions(options: Options) -> Predictions:
    """Reads captions with or without boxes, GVD's submission, MDETR's ranked boxes, a large model's
    output, or what task=caption or task=ground wrote."""
    content, reader = prediction_content(options), None
    if rows := [] if options.preset else submission_rows(content.document, options.path):
        reader = Submission(options)
    elif not (rows := answer_rows(content, options)):
        raise InputError(
            f"{options.path}: holds no predictions. Give a list of {{image_id, caption}}, or "
            '{"results": {image id: [{clss, idx_in_sent, bbox}]}}.'
        )
    with _naming_presets(rows, options.preset):
        predictions = Predictions(reader or _reader_of(rows, options))
    _require_fitting_keys(predictions.reader, options)
    for row in rows:
        with at(row.place):
            name, kind, others = image_of(row, "prediction_image_column")
            key = predictions.id_index.add(name, kind, **others)
        predictions.rows.setdefault(key, []).append(row)
    predictions.digest = digest(sorted(digest(row.values) for row in rows))
    return predictions


def _reader_of(rows: list[Row], options: Options) -> Reader:
    preset = options.preset
    if reader := own_reader(rows, options):
        return reader
    if RankedBoxes.has_format(rows[0]) and not (preset and fits(preset, rows[:1])):
        return RankedBoxes(options)
    if not preset and options.convention:  # then any model's markup will do
        preset = next(iter(_fitting_presets(rows, None)), None)
    if preset and (outputs := model_outputs(rows, replace(options, preset=preset))):
        return outputs
    reader = (PlainFormat if any(map(has_boxed_phrases, rows)) else Captions)(rows, options)
    if preset:
        log.warning("%s: the preset finds no box in it.", options.path)
    if any(row.get("predmasks", "masks") for row in rows):
        log.warning("%s: its masks are not scored. Give their boxes to score those.", options.path)
    return reader


def _require_fitting_keys(reader: Reader, options: Options) -> None:
    stated = options.box_format, options.box_scale
    if any(stated) and not reader.takes_convention:
        raise InputError(
            f"{options.path}: is not in the plain format of docs/comparing.md, which box_format= "
            "and box_scale= are for. Write it so, or leave them out."
        )
    needs_both = any(stated) if isinstance(reader, ModelOutputs) else reader.takes_convention
    if needs_both and not (all(stated) or options.captions_only):
        raise InputError(
            f"{options.path}: systems write boxes in different ways, so say how this one does. Add "
            "box_format=xyxy, yxyx, xywh or cxcywh, and box_scale=pixels, 1, 1000 or the like."
        )


@contextmanager
def _naming_presets(rows: Sequence[Row], tried: Preset | None) -> Iterator[None]:
    """Adds to a refusal the presets that would read these rows."""
    try:
        yield
    except InputError as error:
        if keys := " or ".join(f"preset={p.name}" for p in _fitting_presets(rows, tried)):
            raise InputError(f"{error} This file fits {keys}.") from None
        raise


def _sample(rows: Sequence[Row]) -> Sequence[Row]:
    return rows[:: max(1, len(rows) // _SAMPLED_ROWS)]


def _fitting_presets(rows: Sequence[Row], tried: Preset | None) -> list[Preset]:
    """None if the fault lies elsewhere, since the one that was `tried` does fit."""
    sample = _sample(rows)
    if any(map(has_boxed_phrases, sample)) or (tried and fits(tried, sample)):
        return []
    return [preset for preset in own_presets() if fits(preset, sample)]
