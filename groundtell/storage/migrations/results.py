"""Reads the result folders of earlier releases as today's."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

from groundtell.data.ids import json_id
from groundtell.data.info import Box
from groundtell.data.sentence import GroundedPhrase, GroundedSentence
from groundtell.evaluation.about import LAYOUT, About
from groundtell.evaluation.details import Details, JsonLines
from groundtell.storage.files import read_json
from groundtell.text import split_words

# An image, its size, its references, its caption, and the caption's parts with their boxes.
_Line = tuple[str, tuple[int, int] | None, list[str], str, list[tuple[str, list[Box]]]]
_Table = dict[str, dict[str, float]]


def stored_about(folder: Path, about: About | None) -> About | None:
    """Format 2 of task=score told only in coverage.json that it had left images out."""
    path = folder / "coverage.json"
    if not (about and about.scored_split and path.is_file()) or (folder / "config.yaml").is_file():
        return about
    scored = stored_details(folder, about.scored_split, about).images or frozenset()
    whole = len(scored.union(read_json(path).get("missing", ())))
    partial = {about.scored_split: (len(scored), whole)}
    return replace(about, partial=partial) if whole > len(scored) else about


def stored_details(folder: Path, split: str, about: About | None) -> Details:
    if about and about.layout == LAYOUT:
        return Details(split, folder)
    return _OlderDetails(split, folder, about)


class _OlderDetails(Details):
    """task=score kept two tables outside `details/`, and a user's metrics had a file of their
    own. One file held the captions, their references, and a network's best boxes."""

    folder: Path

    def __init__(self, split: str, folder: Path, about: About | None) -> None:
        super().__init__(split, folder)
        self._is_of_file = bool(about and about.scored_split == split)
        self._is_of_network = not (
            (about and about.scored_split) or (folder / f"answers_{split}.jsonl").is_file()
        )

    def _table(self, *names: str) -> _Table:
        paths = filter(Path.is_file, (self.folder / name for name in names))
        return {k: v for path in paths for k, v in (self._json(path, _Table) or {}).items()}

    @cached_property
    def per_image(self) -> _Table:
        names = (f"details/{kind}_{self.split}.json" for kind in ("per_image", "own_metrics"))
        return self._table(*["per_image.json"] if self._is_of_file else names)

    @cached_property
    def per_class(self) -> _Table:
        return self._table("per_class.json") if self._is_of_file else super().per_class

    @cached_property
    def reference_captions(self) -> Mapping[str, Sequence[str]]:
        lines: Iterable[_Line] = JsonLines(self._file("sentences"), _Line)
        return {image: references for image, _, references, *_ in lines if references}

    @cached_property
    def best_sentences(self) -> Iterable[GroundedSentence]:
        return JsonLines(self._file("sentences") if self._is_of_network else None, _Line, _sentence)

    @cached_property
    def sentences(self) -> Iterable[GroundedSentence]:
        """A network's scored boxes are in its files for the official scorers."""
        if not self._is_of_network:
            return JsonLines(self._file("sentences"), _Line, _sentence)
        if not (path := self.folder / f"captions_{self.split}.json").is_file():
            return []
        grounded = self.folder / f"grounding_{self.split}_generated.json"
        named = read_json(grounded)["results"] if grounded.is_file() else {}
        ids: dict[Any, str] = {json_id(image): image for image in self.images or ()}
        sizes, sentences = {best.image: best.size for best in self.best_sentences}, []
        for entry in read_json(path):
            image = ids.get(entry["image_id"], str(entry["image_id"]))
            words = entry["caption"].split()
            phrases = (
                GroundedPhrase(words[at], [(*box,)], [], [(*box,)], (at, at + 1))
                for boxed in named.get(image, ())
                for at, box in zip(boxed["idx_in_sent"], boxed["bbox"], strict=True)
            )
            sentences.append(
                GroundedSentence.of_phrases(words, phrases, image=image, size=sizes.get(image))
            )
        return sentences


def _sentence(line: _Line) -> GroundedSentence:
    """The parts were stored without their places, in the caption's order."""
    image, size, _, caption, parts = line
    words, phrases, stop = split_words(caption), [], 0
    for text, boxes in parts:
        part = split_words(text)
        ends = range(max(stop + 1, len(part)), len(words) + 1)
        if end := next((at for at in ends if part and words[at - len(part) : at] == part), 0):
            phrases.append(GroundedPhrase(text, boxes[:1], [], boxes, (end - len(part), end)))
            stop = end
    return GroundedSentence.of_phrases(words, phrases, image=image, size=size, written=caption)
