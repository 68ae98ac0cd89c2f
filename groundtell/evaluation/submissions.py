"""An evaluation's answers in the files that the official scorers read."""

import json
from collections.abc import Iterable, Iterator, Mapping
from itertools import chain, groupby
from pathlib import Path
from typing import Any

import numpy as np

from groundtell.data.ids import json_id
from groundtell.evaluation.evaluator import Evaluator
from groundtell.storage.files import replacing, write_json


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
    """Writes the answers in COCO's, GVD's and MDETR's formats. `alignments` has the score's name
    for each alignment whose boxes for the references get a file."""
    if captions := evaluator.captions():
        entries = [{"image_id": json_id(i), "caption": s.text} for i, s in captions.items()]
        write_json(folder / f"captions_{split}.json", entries)
    names = ["generated"] if "f1" in evaluator.measures and captions else []
    names += [name for name, score in alignments.items() if score in evaluator.answers.word_boxes]
    for name in names:
        if name == "generated":
            results = {i: [_entry(evaluator.named_words(s))] for i, s in captions.items()}
        else:
            results = _given_entries(evaluator, alignments[name])
        submission = {
            "results": results,
            "eval_mode": "gen" if name == "generated" else "GT",
            "external_data": {"used": True, "details": "Region features from a pretrained model."},
        }
        write_json(folder / f"grounding_{split}_{name}.json", submission)
        del results, submission  # before the next, which is as large
    if names:
        write_json(folder / "details" / f"split_ids_{split}.json", {split: evaluator.images})
    rankings = map(json.dumps, _rankings(evaluator))
    if first := next(rankings, None):  # a sentence at a time: a phrase has forty numbers
        with replacing(folder / f"phrases_{split}.json") as partial, partial.open("w") as file:
            file.writelines(chain(["[", first], (f", {text}" for text in rankings), ["]\n"]))


def _entry(words: Iterable[tuple[int, str, Any]]) -> dict[str, Any]:
    """A sentence in GVD's format, from each word's place, class and box."""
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
    """Each reference's phrases with their ranked boxes, in MDETR's format."""
    truth, ranked = evaluator.truth, evaluator.answers.ranked
    for image in (image for image in evaluator.images if image in ranked):
        boxes, counts = ranked[image] + truth.first_pixel, (~np.isnan(ranked[image][..., 0])).sum(1)
        answers = zip((truth.phrases or {})[image], boxes.tolist(), counts.tolist(), strict=True)
        for caption, phrases in groupby(answers, lambda answer: answer[0].caption):
            lists = [each[:count] for _, each, count in phrases]
            yield {"image_id": json_id(image), "sentence_id": caption, "boxes": lists}
