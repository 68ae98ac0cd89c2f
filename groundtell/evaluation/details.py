"""What lies behind one split's scores, image by image: the files of a result's `details/`."""

import json
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Generic, TypeVar

from pydantic import TypeAdapter, ValidationError

from groundtell.data.ids import json_id
from groundtell.data.info import Annotation, Box, Reference
from groundtell.data.sentence import GroundedPhrase, GroundedSentence
from groundtell.errors import InputError
from groundtell.metrics.boxes.misses import JudgedImage
from groundtell.metrics.boxes.trials import Trials, read_trials, write_trials
from groundtell.storage.files import read_json, reading, replacing, write_json

T = TypeVar("T")
FILES = {
    "per_image": "per_image_{}.json",
    "per_class": "per_class_{}.json",
    "bleu_counts": "bleu_counts_{}.json",
    "trials": "trials_{}.npz",
    "ratios": "ratios_{}.npz",
    "best_sentences": "best_sentences_{}.jsonl",
    "sentences": "sentences_{}.jsonl",
    "reference_captions": "reference_captions_{}.json",
    "references": "references_{}.json",
    "judged": "phrases_{}.jsonl",
    "gallery": "gallery_{}.json",
}
# An image, its size, the caption's words, its text if they do not spell it, and its phrases: each
# one's text, first word, last word + 1, the box that counts, and the boxes that are drawn.
_PhraseLine = tuple[str, int, int, Box | None, list[Box]]
_SentenceLine = tuple[str, tuple[int, int] | None, list[str], str | None, list[_PhraseLine]]


@dataclass
class JsonLines(Generic[T]):
    """A file's records, which are read anew at each pass, as a large split's would fill memory."""

    path: Path | None
    kind: Any
    convert: Callable[[Any], T] = lambda record: record

    def __bool__(self) -> bool:
        return self.path is not None

    def __iter__(self) -> Iterator[T]:
        if self.path is None:
            return
        adapter = TypeAdapter(self.kind)
        with reading(self.path) as file:
            for number, line in enumerate(file, 1):
                try:
                    yield self.convert(adapter.validate_json(line))
                except (ValidationError, IndexError):
                    raise InputError(
                        f"{self.path}, line {number}: damaged. Delete the file."
                    ) from None


class Details:
    """One split's values image by image, its sentences and its references.

    An evaluator assigns each part. A loaded result reads it from `folder` on first use, and it is
    empty if there is no such file. Tables go by the images' ids.
    """

    def __init__(self, split: str, folder: Path | None = None) -> None:
        self.split, self.folder = split, folder

    @cached_property
    def per_image(self) -> dict[str, dict[str, float]]:
        """Each image's value, by metric."""
        return self._json(self._file("per_image"), dict[str, dict[str, float]]) or {}

    @cached_property
    def per_class(self) -> dict[str, dict[str, float]]:
        """Each class's value, by metric."""
        return self._json(self._file("per_class"), dict[str, dict[str, float]]) or {}

    @cached_property
    def bleu_counts(self) -> dict[str, list[int]]:
        """The counts whose sums over any set of images give its BLEU."""
        return self._json(self._file("bleu_counts"), dict[str, list[int]]) or {}

    @cached_property
    def trials(self) -> Trials | None:
        """The hits and misses behind box accuracy and F1."""
        return read_trials(path) if (path := self._file("trials")) else None

    @cached_property
    def ratios(self) -> Trials | None:
        """For a score that pools its trials, each image's hits and trials, as [2, images]."""
        return read_trials(path) if (path := self._file("ratios")) else None

    @cached_property
    def sentences(self) -> Iterable[GroundedSentence]:
        """The generated captions. Their phrases have the boxes that were scored."""
        return JsonLines(self._file("sentences"), _SentenceLine, _sentence)

    @cached_property
    def best_sentences(self) -> Iterable[GroundedSentence]:
        """The same captions with the best boxes that the model has, as task=caption draws them.
        A system that has one way to point has none."""
        return JsonLines(self._file("best_sentences"), _SentenceLine, _sentence)

    @cached_property
    def reference_captions(self) -> Mapping[str, Sequence[str]]:
        """The texts that each generated caption was scored against."""
        return self._json(self._file("reference_captions"), dict[str, list[str]]) or {}

    @cached_property
    def references(self) -> Mapping[str, Sequence[Reference]]:
        """The references with their annotated words, where those were scored."""
        if not (path := self._file("references")):
            return {}
        try:
            images = read_json(path)["annotations"]
            return {str(i["image_id"]): [*map(_reference, i["captions"])] for i in images}
        except (KeyError, TypeError):
            raise _damaged(path) from None

    @cached_property
    def judged(self) -> Iterable[JudgedImage]:
        """The references' phrases, each with its first box and the kind of its miss."""
        return JsonLines(self._file("judged"), JudgedImage, JudgedImage.in_order)

    @cached_property
    def gallery(self) -> list[dict[str, Any]]:
        """A few images with their pictures, and the regions behind every word."""
        return self._json(self._file("gallery"), list[dict[str, Any]]) or []

    @cached_property
    def images(self) -> frozenset[str] | None:
        """The ids of the images that were scored, or None if that is not known."""
        if self.per_image:
            return frozenset(next(iter(self.per_image.values())))
        trials = self.trials or self.ratios
        return trials and frozenset(trials.images)

    def save(self, folder: Path) -> None:
        for name, part in [(name, getattr(self, name)) for name in FILES]:
            path = folder / "details" / FILES[name].format(self.split)
            if not part:
                continue
            if isinstance(part, Trials):
                write_trials(path, part)
            elif name == "references":
                write_json(path, {"annotations": [*map(_official_image, part, part.values())]})
            elif path.suffix == ".jsonl":
                write_lines(path, part if name == "judged" else map(_line, part))
            else:
                write_json(path, part)

    def _file(self, name: str) -> Path | None:
        path = self.folder and self.folder / "details" / FILES[name].format(self.split)
        return path if path and path.is_file() else None

    @staticmethod
    def _json(path: Path | None, kind: type[T]) -> T | None:
        try:
            return TypeAdapter(kind).validate_python(read_json(path)) if path else None
        except ValidationError:
            raise _damaged(path) from None


def write_lines(path: Path, records: Iterable[object]) -> None:
    """Writes JSON lines, one record at a time."""
    with replacing(path) as partial, partial.open("w", encoding="ascii", newline="") as file:
        file.writelines(json.dumps(record) + "\n" for record in records)


def _damaged(path: Path | None) -> InputError:
    return InputError(f"{path}: damaged. Delete it, or repeat that command.")


def _line(sentence: GroundedSentence) -> _SentenceLine:
    phrases = [(p.phrase, *p.span, p.box, [*p.instances]) for p in sentence.phrases]
    words = [word.word for word in sentence.words]
    return sentence.image, sentence.size, words, sentence.written, phrases


def _sentence(line: _SentenceLine) -> GroundedSentence:
    image, size, words, written, parts = line
    phrases = (
        GroundedPhrase(text, [box] if box else [], [], instances, (start, stop))
        for text, start, stop, box, instances in parts
    )
    return GroundedSentence.of_phrases(words, phrases, image=image, size=size, written=written)


def _official_image(image: str, references: Sequence[Reference]) -> dict[str, Any]:
    """An image's references as GVD's scorer reads them."""
    captions = [
        {
            "tokens": reference.tokens,
            "process_clss": [word.name for word in reference.annotations],
            "process_idx": [word.position for word in reference.annotations],
            "process_bnd_box": [word.box for word in reference.annotations],
        }
        for reference in references
    ]
    return {"image_id": json_id(image), "captions": captions}


def _reference(caption: Mapping[str, Any]) -> Reference:
    columns = (caption[f"process_{key}"] for key in ("idx", "idx", "clss", "bnd_box"))
    return Reference(" ".join(caption["tokens"]), [*map(Annotation, *columns)])
