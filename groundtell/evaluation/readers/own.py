"""The files that task=caption and task=ground write, which have a box for each word."""

import logging
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import product

from groundtell.data.info import Box, Reference
from groundtell.data.sentence import GroundedSentence, GroundedWord
from groundtell.errors import InputError, examples
from groundtell.evaluation.readers.base import Options, Reader, RowsByImage, at
from groundtell.evaluation.readers.captions import checked_caption, written_text
from groundtell.evaluation.readers.official import with_word_boxes
from groundtell.evaluation.readers.sizes import require_the_pictures_size
from groundtell.evaluation.references import GroundTruth
from groundtell.readers.cells import is_box
from groundtell.readers.columns import Row
from groundtell.text.words import split_words, without_markers, word_at

log = logging.getLogger(__name__)


def own_reader(rows: Sequence[Row], options: Options) -> Reader | None:
    """None unless groundtell wrote these rows."""
    if not {"alignment", "words"} <= {*rows[0].columns}:
        return None
    if (given := rows[0].get("given")) is None:  # the first release's rows do not say
        is_repeated = len({str(row.get("imageid")) for row in rows}) < len(rows)
        given = is_repeated or options.path.name.startswith("groundings")
    return OwnGroundings(options) if given else OwnCaptions(options)


def _words(row: Row) -> list[GroundedWord]:
    words = row.get("words")
    if not isinstance(words, list) or not all(isinstance(word, dict) for word in words):
        raise InputError("its words are no list of objects. Give groundtell's file unchanged.")
    if not all(word.get("box") is None or is_box(word["box"]) for word in words):
        raise InputError("a word's box is not four numbers. Give groundtell's file unchanged.")
    return [GroundedWord(str(w.get("word")), w.get("box") and tuple(w["box"])) for w in words]


class OwnCaptions(Reader):
    """The captions.json of task=caption. Of an image's `n_best` captions, the best counts."""

    has_captions = needs_every_image = True

    def begin(self, rows: RowsByImage, truth: GroundTruth) -> None:
        super().begin(rows, truth)
        self.measures = {"captions"}
        for row in (row for image_rows in rows.values() for row in image_rows):
            with at(row.place):
                if any(word.box for word in _words(row)):
                    self.measures.add("f1")
                    return

    def sentences(self, image: str, rows: Sequence[Row]) -> Iterator[GroundedSentence]:
        if all(type(row.get("score")) in (int, float) for row in rows):
            rows = [max(rows, key=lambda row: (row.get("score"), str(row.get("caption"))))]
        sentence = self.the_one(image, rows, self._sentence)
        if any(word.box for word in sentence.words):
            require_the_pictures_size(rows, image, self.truth, by_groundtell=True)
        yield sentence

    def _sentence(self, row: Row) -> GroundedSentence:
        if row.get("given"):
            raise InputError("is of task=ground. Score the two kinds of row as two files.")
        text = checked_caption(written_text(row, "caption"), row)
        return GroundedSentence(_words(row) if text else [], written=text)


class OwnGroundings(Reader):
    """The groundings.json of task=ground, whose sentences are paired with the references by their
    words."""

    counts_missing_images = True
    measures = {"box_acc"}

    def __init__(self, options: Options) -> None:
        super().__init__(options)
        self.answered, self.unanswered = 0, list[str]()  # the annotated references

    def sentences(self, image: str, rows: Sequence[Row]) -> Iterator[GroundedSentence]:
        require_the_pictures_size(rows, image, self.truth, by_groundtell=True)
        by_text = defaultdict[str, list[Row]](list)
        for row in rows:
            with at(row.place):
                by_text[" ".join(word.word for word in _words(row))].append(row)
        sentences = {text: self.the_one(image, same, _words) for text, same in by_text.items()}
        self.repeated.clear()  # references may repeat a sentence
        for reference in self.truth.references[image]:
            boxes = _boxes_of(reference, sentences)
            self.answered += bool(boxes)
            self.unanswered += [reference.text] if reference.annotations and not boxes else []
            yield with_word_boxes(reference, boxes)

    def finish(self) -> None:
        if not self.answered or self.options.mode == "generated":
            raise InputError(
                f"{self.path}: is the output of task=ground, whose sentences were given, so it has "
                "no caption scores. Its boxes are scored with mode=given, against references that "
                "have ground-truth boxes for the same sentences."
            )
        if self.unanswered:
            log.warning(
                "%d annotated references were not grounded, and count as misses: %s",
                len(self.unanswered),
                examples(self.unanswered, 2),
            )


def _boxes_of(reference: Reference, sentences: Mapping[str, list[GroundedWord]]) -> dict[int, Box]:
    """By the positions of its annotated words, whichever tokeniser the model has."""
    forms = (reference.text, 0), without_markers(reference.text)
    for (text, gone), tokenizer in product(forms, ("ptb", "neuraltalk")):
        if words := sentences.get(" ".join(split_words(text, tokenizer))):
            positions = (word.position for word in reference.annotations)
            inside = (k for k in positions if 0 <= k - gone <= text.count(" "))
            places = ((k, word_at(text, k - gone, tokenizer)) for k in inside)
            return {k: box for k, w in places if w < len(words) and (box := words[w].box)}
    return {}
