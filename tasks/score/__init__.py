"""task=score: the same evaluator for anyone's captions or groundings."""

import logging
import re
from collections import Counter
from dataclasses import replace
from pathlib import Path

from groundtell.datamodules.readers.captions.references import read_references
from groundtell.errors import InputError
from groundtell.evaluation.about import About
from groundtell.evaluation.evaluator import Evaluator
from groundtell.evaluation.readers.predictions import read_predictions
from groundtell.evaluation.result import Result
from groundtell.metrics import built_in
from groundtell.metrics.text.suite import CaptionSuite
from groundtell.needs import require_needs
from groundtell.provenance.code import code_digests
from groundtell.provenance.conditions import CLASSES, chair_conditions, clip_conditions, conditions
from groundtell.provenance.record import Code, Record, digest, record_in
from groundtell.reports.scores import score_table, type_table
from groundtell.settings import Decides
from groundtell.storage.files import write_json
from groundtell.storage.outputs import claim
from groundtell.storage.run_folder import write_config
from groundtell.tasks.garbage import seldom_collecting
from groundtell.tasks.score.inputs import Inputs
from groundtell.tasks.score.settings import Settings

log = logging.getLogger(__name__)
WRITES = ["config.yaml", "coverage.json", "invented.json", *Result.files()]
_UNNAMED_SPLIT = "test"  # in the names of files, where the references have no splits


@seldom_collecting()
def run(settings: Settings) -> None:
    suite = CaptionSuite(settings.scorer, **settings.scoring)
    require_needs([suite], None)
    inputs = Inputs(settings)
    folder = Path(settings.out).expanduser() if settings.out else _default_folder(inputs, settings)
    with claim(folder, "score", WRITES, replaces=True) as output:
        evaluator = evaluator_of(inputs, settings, suite)
        coverage = inputs.coverage(evaluator.captions())
        result = _result(evaluator, inputs, settings)
        # metrics.json vouches for the rest, so it goes first and comes back last.
        output.remove(output.folder / "metrics.json")
        write_config(folder, settings.config | {"provenance": result.record.model_dump()})
        write_json(folder / "coverage.json", coverage, indent=2)
        if evaluator.chair:
            write_json(folder / "invented.json", evaluator.invented)
        result.save(folder)
    scores = {name.partition("/")[2]: value for name, value in result.scores.items()}
    print(score_table(scores, result.described), *type_table(scores), sep="\n\n")
    print(f"\nScored against {inputs.described}.\nSaved: {folder / 'metrics.json'}")


def _default_folder(inputs: Inputs, settings: Settings) -> Path:
    """Only the same predictions, scored with the same keys, get the same one."""
    name = re.sub(r"[^\w-]", "_", settings.name or Path(settings.predictions).stem)[:60]
    keys = settings.model_dump(exclude={"from_config"})
    return Path("runs", "score", f"{name}-{digest([inputs.predictions.digest, keys])[:8]}")


def evaluator_of(inputs: Inputs, settings: Settings, suite: CaptionSuite) -> Evaluator:
    """An evaluator that has been given all the predictions."""
    truth, reader = inputs.scored(), inputs.predictions.reader
    sentences = inputs.predictions.sentences(inputs.ids, truth)
    if "captions" not in reader.measures and (settings.wants_clipscore or settings.instances):
        key = "instances" if settings.instances else "scoring.clipscore"
        raise InputError(f"{settings.predictions}: has no generated captions. Leave out {key}=.")
    evaluator = Evaluator(
        truth if reader.classes is None else replace(truth, classes=reader.classes),
        reader.measures,
        suite=suite,
        pictures=inputs.pictures(truth),
        chair=inputs.chair(truth),
        class_of=None if reader.classes is None else str,
    )
    given = Counter[str]()  # how many of each image's references have been answered
    for sentence in sentences:
        if sentence.given:
            evaluator.update_given(sentence, given[sentence.image])
            given[sentence.image] += 1
        else:
            evaluator.update(sentence)
    return evaluator


def _result(evaluator: Evaluator, inputs: Inputs, settings: Settings) -> Result:
    split = inputs.split or _UNNAMED_SPLIT
    record = _record(evaluator, inputs, split, settings)
    result = evaluator.compute(split)
    if refusal := next((line for line in result.notes if line.startswith("CLIP")), None):
        raise InputError(refusal)
    for line in result.notes:
        log.warning(line)
    if {"f1", "box_acc"} & {*evaluator.measures} and not result.details(split).trials:
        source = settings.references
        log.warning("No box accuracy or F1: %s has no boxed words with classes.", source)
    # A run's notes speak of its alignment and its options.
    result.described = [replace(s, note="") if s in built_in.ALL else s for s in result.described]
    scored, whole = len(evaluator.images), len(inputs.whole)
    result.record = record
    result.about = About(
        settings.name or Path(settings.predictions).name,
        inputs.described,
        scored_split=split,
        split_is_known=inputs.split is not None,
        partial={split: (scored, whole)} if scored < whole else {},
    )
    return result


def _record(evaluator: Evaluator, inputs: Inputs, split: str, settings: Settings) -> Record:
    truth, references = evaluator.truth, inputs.references
    digests = conditions(
        truth.references, truth.texts, truth.phrases, references.classes, settings.scorer
    )
    reader = inputs.predictions.reader
    matches_words = "f1" in reader.measures and reader.classes is None
    if not (references.lists_classes or matches_words or reader.takes_convention):
        digests.pop(CLASSES, None)  # the system chose its own, and the references have no list
    digests |= clip_conditions(settings.scoring)
    if evaluator.chair:
        digests |= chair_conditions(evaluator.chair[0].classes, evaluator.chair[1])
    parts = [Inputs, read_predictions, read_references, evaluator_of, Evaluator]
    scores = code_digests([*parts, *settings.identity.parts[Decides.SCORES]])  # a user's preset
    code = inputs.origin.get("code", Code()).model_copy(update={"scores": scores})
    return record_in(settings.config).stamped(
        **inputs.origin | {"code": code},
        inputs={"predictions": inputs.predictions.digest, "references": digest(digests)},
        conditions={split: digests},
    )
