"""task=evaluate for a system that reads pictures."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path

from tqdm import tqdm

from groundtell.datamodules.corpus_module import CorpusModule
from groundtell.errors import InputError
from groundtell.evaluation.details import write_lines
from groundtell.evaluation.evaluator import Evaluator
from groundtell.evaluation.references import GroundTruth
from groundtell.evaluation.result import Result
from groundtell.evaluation.submissions import write_submissions
from groundtell.evaluation.system_answers import SystemAnswers, measures_of
from groundtell.metrics.per_image import built_metrics
from groundtell.metrics.text.suite import CaptionSuite
from groundtell.systems import System
from groundtell.tasks import score
from groundtell.tasks.inference.split_pictures import checked_picture
from groundtell.tasks.score.inputs import Inputs
from groundtell.tasks.settings import EvaluationSettings


def captions_in(
    predictions: str, column: str | None, data: CorpusModule, split: str
) -> dict[str, str]:
    """Anyone's, from a file as task=score reads it, by the ids of the split's images."""
    keys = {"predictions": predictions, "prediction_column": column, "split": split}
    settings = score.Settings.of(keys | {"references": str(data.corpus.path)})
    inputs = Inputs(settings, captions_only=True)
    found: dict[str, str] = {}
    if inputs.predictions.reader.has_captions:
        truth = inputs.references.ground_truth(inputs.whole)
        sentences = inputs.predictions.sentences(inputs.ids, truth)
        found = {sentence.image: sentence.text for sentence in sentences if not sentence.given}
    if lacking := [
        image for image, own in data.references(split).items() if own and image not in found
    ]:
        raise InputError(
            f"{predictions}: lacks a caption for {len(lacking):,} of the {split} images, such as "
            f"{lacking[0]}. Give one for each, or narrow the images with images=."
        )
    return found


def score_system(
    system: System,
    captions: Mapping[str, str] | None,
    data: CorpusModule,
    split: str,
    settings: EvaluationSettings,
    folder: Path,
) -> Result:
    """`captions` take the place of the system's own. It writes the answers into `folder`."""
    corpus, images = data.corpus, [*data.references(split)]
    sizes = {i: size for i in images if (size := corpus.known_size(corpus.positions[i]))}
    truth = replace(GroundTruth.of(data, split), sizes=sizes)
    evaluator = Evaluator(
        truth,
        measures_of(system, truth, captions is not None),
        suite=CaptionSuite(settings.scorer, **settings.scoring),
        metrics=built_metrics(settings.metrics),
        pictures=data.picture,
    )
    shown = (settings.callbacks.get("gallery") or {}).get("images", 0)
    answers = SystemAnswers(evaluator, system, partial(checked_picture, data), captions, shown)
    images = [image for image in images if captions is None or image in captions]
    with tqdm(total=len(images), unit=" images", leave=False, mininterval=1, disable=None) as bar:
        for start in range(0, len(images), data.eval_batch_images):
            answers.update(batch := images[start : start + data.eval_batch_images])
            bar.update(len(batch))
    write_lines(folder / f"answers_{split}.jsonl", answers.rows)
    write_submissions(evaluator, folder, split, {"detector": "box_acc"})
    result = evaluator.compute(split)
    result.details(split).gallery = answers.gallery
    return result
