"""An evaluation's answers in the files that the official scorers read."""

from collections.abc import Iterable, Iterator, Mapping
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np

from groundtell.data.ids import json_id
from groundtell.evaluation.evaluator import Evaluator
from groundtell.storage.files import write_json


def submission_files(splits: Iterable[str]) -> list[str]:
    """Glob patterns for all that `write_submissions` may write."""
    names = (
        "captions_{}.json",
        "grounding_{}_*.json",
        "phrases_{}.json",
        "details/split_ids_{}.json",
    )
    return [name.format(split) for split in splits for name in names]


def write_submissions(
    evaluator: Evaluator, folder: Path, split: str, alignments: Mapping[str, str]
) -> None:
    """In COCO's, GVD's and MDETR's formats. `alignments` has the score's name for each alignment
    whose boxes for the references get a file."""
    images, captions = evaluator.images, evaluator.captions()
    if captions:
        entries = [{"image_id": json_id(i), "caption": s.text} for i, s in captions.items()]
        write_json(folder / f"captions_{split}.json", entries)
    files: dict[str, dict[str, list[dict[str, Any]]]] = {}
    if "f1" in evaluator.measures and captions:
        files["generated"] = {i: [_entry(evaluator.named_words(s))] for i, s in captions.items()}
    for alignment, score in alignments.items():
        if score in evaluator.answers.word_boxes:
            files[alignment] = _given_entries(evaluator, score)
    for name, results in files.items():
        submission = {
            "results": results,
            "eval_mode": "gen" if name == "generated" else "GT",
            "external_data": {"used": True, "details": "Region features from a pretrained model."},
        }
        write_json(folder / f"grounding_{split}_{name}.json", submission)
    if files:
        write_json(folder / "details" / f"split_ids_{split}.json", {split: images})
    if rankings := [*_rankings(evaluator)]:
        write_json(folder / f"phrases_{split}.json", rankings)


def _entry(words: Iterable[tuple[int, str, Any]]) -> dict[str, Any]:
    """From each word's place, class and box."""
    places, names, boxes = [*zip(*words, strict=True)] or ((), (), ())
    return {"clss": names, "idx_in_sent": places, "bbox": boxes}


def _given_entries(evaluator: Evaluator, score: str) -> dict[str, list[dict[str, Any]]]:
    truth, boxes, entries = evaluator.truth, evaluator.word_boxes(score), {}
    for image in evaluator.images:
        answers = iter(boxes[truth.words.rows_of(image)].tolist())
        entries[image] = [
            _entry(
                (word.position, word.name, box)
                for word, box in zip(reference.annotations, answers, strict=False)
                if not np.isnan(box[0])
            )
            for reference in truth.references[image]
        ]
    return entries


def _rankings(evaluator: Evaluator) -> Iterator[dict[str, Any]]:
    truth, ranked = evaluator.truth, evaluator.answers.ranked
    for image in (image for image in evaluator.images if image in ranked and truth.phrases):
        assert truth.phrases is not None
        boxes, counts = ranked[image] + truth.first_pixel, (~np.isnan(ranked[image][..., 0])).sum(1)
        answers = zip(truth.phrases[image], boxes.tolist(), counts.tolist(), strict=True)
        for caption, own in groupby(answers, lambda answer: answer[0].caption):
            lists = [each[:count] for _, each, count in own]
            yield {"image_id": json_id(image), "sentence_id": caption, "boxes": lists}
