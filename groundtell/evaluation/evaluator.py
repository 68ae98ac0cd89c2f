"""Scores grounded sentences against their references, whoever wrote them."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from groundtell.data.boxes import NO_BOX, hits
from groundtell.data.sentence import GroundedPhrase, GroundedSentence, GroundedWord
from groundtell.evaluation.details import Details
from groundtell.evaluation.references import GroundTruth
from groundtell.evaluation.result import Result
from groundtell.metrics import built_in
from groundtell.metrics.boxes.annotated import Boxes, Ints
from groundtell.metrics.boxes.misses import Judge, JudgedImage
from groundtell.metrics.boxes.scorer import NAMED, GroundingScorer, TrialArray
from groundtell.metrics.boxes.trials import Trials
from groundtell.metrics.chair import Chair
from groundtell.metrics.per_image import Described, ImageMetric
from groundtell.metrics.phrases import DEPTHS, Flags, TruePhrases, padded_boxes
from groundtell.metrics.score import Score, find, percent
from groundtell.metrics.text.suite import CaptionSuite, Pictures
from groundtell.text.lemmas import ClassMatcher

Measure = Literal["captions", "f1", "box_acc", "phrases"]
_IMAGES_AT_ONCE = 32  # each of their phrases is compared with every other


@dataclass
class Answers:
    """All that a system has answered so far, as plain values that processes can exchange."""

    # By the start of their scores' names, such as `plain/`, and then by image.
    sentences: defaultdict[str, dict[str, GroundedSentence]] = field(
        default_factory=lambda: defaultdict(dict)
    )
    # By score: some of the split's annotated words, and a box for each.
    word_boxes: defaultdict[str, list[tuple[Ints | slice, Boxes]]] = field(
        default_factory=lambda: defaultdict(list)
    )
    # By image: the ranked boxes [n, k, 4] of its phrases, and whether any region would be a hit.
    ranked: dict[str, NDArray[Any]] = field(default_factory=dict)
    reachable: dict[str, Flags] = field(default_factory=dict)
    # Some images, and each score's hits and trials [2, images] in them.
    counts: list[tuple[Sequence[str], Mapping[str, NDArray[Any]]]] = field(default_factory=list)
    best_sentences: dict[str, GroundedSentence] = field(default_factory=dict)
    images: set[str] = field(default_factory=set)

    def include(self, other: "Answers") -> None:
        """Adds another process's answers. An image that both have counts once."""
        for variant, sentences in other.sentences.items():
            self.sentences[variant] = sentences | self.sentences[variant]
        for name, parts in other.word_boxes.items():
            self.word_boxes[name] = parts + self.word_boxes[name]
        self.ranked, self.reachable = other.ranked | self.ranked, other.reachable | self.reachable
        self.counts = other.counts + self.counts
        self.best_sentences = other.best_sentences | self.best_sentences
        self.images |= other.images


class Evaluator:
    """Call `update` with each generated sentence and `update_given` with each grounded reference,
    and then `compute`. An image that gets no answer counts as misses, as in the official scorers.

    Args:
        truth: The references of the images to score.
        measures: The kinds of score that the system answers for.
        suite: The caption metrics.
        metrics: A user's own.
        pictures: An image's file by its id, for CLIPScore.
        chair: CHAIR's scorer, and the classes that each image shows.
        class_of: The class that a generated word names, or None; by default found by its lemma.
        only_answered: Leaves out the images that got no answer.
        final: False for a validation during training, which skips the slow scorers and details.
    """

    def __init__(
        self,
        truth: GroundTruth,
        measures: Collection[Measure],
        *,
        suite: CaptionSuite | None = None,
        metrics: Sequence[ImageMetric] = (),
        pictures: Pictures = lambda _: None,
        chair: tuple[Chair, Mapping[str, Collection[str]]] | None = None,
        class_of: Callable[[str], str | None] | None = None,
        only_answered: bool = False,
        final: bool = True,
    ) -> None:
        self.truth, self.measures, self.suite = truth, measures, suite or CaptionSuite()
        self.metrics, self.pictures, self.chair = metrics, pictures, chair
        self.class_of = class_of or _by_lemma(truth.classes)
        self.only_answered, self.final = only_answered, final
        self.answers = Answers()

    def update(self, sentence: GroundedSentence, variant: str = "") -> None:
        """Takes the caption that was generated for `sentence.image`. A `variant`, such as `plain/`,
        is a second answer under other options, and begins its scores' names."""
        self.answers.sentences[variant].setdefault(sentence.image, sentence)
        self.answers.images.add(sentence.image)

    def update_best(self, sentence: GroundedSentence) -> None:
        """Takes a caption again with the best boxes that its model has, which reports can draw.
        The other ranks are let go, as a large split's would fill memory."""
        phrases = [p._replace(boxes=p.boxes[:1], probabilities=()) for p in sentence.phrases]
        words = [GroundedWord(word.word) for word in sentence.words]
        best = replace(sentence, words=words, phrases=phrases)
        self.answers.best_sentences[sentence.image] = best

    def update_given(self, sentence: GroundedSentence, reference: int) -> None:
        """Takes the boxes for one of the references of `sentence.image`, by its number. The
        sentence has that reference's tokens and boxed phrases, as `on_reference` gives it."""
        image, words = sentence.image, sentence.words
        self.answers.images.add(image)
        if "box_acc" in self.measures:
            annotated = self.truth.references[image][reference].annotations
            places = (word.position for word in annotated)
            boxes = [(0 <= at < len(words) and words[at].box) or NO_BOX for at in places]
            rows = self.truth.words.rows_of(image, reference)
            self.update_words("box_acc", rows, np.array(boxes, np.float32).reshape(-1, 4))
        if "phrases" in self.measures and sentence.phrases and self.truth.phrases is not None:
            phrases = self.truth.phrases[image]
            ranked = self.answers.ranked.setdefault(image, _unanswered(len(phrases)))
            given = padded_boxes([phrase.boxes[: max(DEPTHS)] for phrase in sentence.phrases])
            ranked[[phrase.caption == reference for phrase in phrases], : given.shape[1]] = given

    def update_words(self, score: str, rows: Ints | slice, boxes: Boxes) -> None:
        """`update_given` for a network's batch: a box for each of these rows of `truth.words`,
        under a name such as `box_acc/prior`."""
        self.answers.word_boxes[score].append((rows, boxes))

    def update_phrases(self, image: str, ranked: NDArray[Any], reachable: Flags) -> None:
        """`update_given` for a network: the ranked boxes [n, k, 4] of all of an image's phrases,
        and whether any of its regions would have been a hit."""
        self.answers.ranked[image] = padded = _unanswered(len(ranked))
        padded[:, : ranked.shape[1]], self.answers.reachable[image] = ranked, reachable

    def update_counts(self, images: Sequence[str], counts: Mapping[str, NDArray[Any]]) -> None:
        """Takes the hits and trials [2, images] of scores that pool them, such as a baseline's."""
        self.answers.counts.append((images, counts))

    @property
    def images(self) -> list[str]:
        """The ids of the images that are scored."""
        answered = self.answers.images
        return [i for i in self.truth.references if i in answered or not self.only_answered]

    def compute(self, split: str) -> Result:
        self._scores, self._notes = dict[str, float](), list[str]()
        self._details, self._counts = Details(split), [*self.answers.counts]
        if {"f1", "box_acc"} & {*self.measures}:
            self._score_words()
        if "phrases" in self.measures:
            self._score_phrases()
        if self.chair:
            self._score_invented_objects(*self.chair)
        self._pool_counts()
        if "captions" in self.measures:
            self._score_captions(split)  # late, as Java's scorers are slow
            self._score_by_users_metrics()
        if self.final:
            self._keep_sentences()
        scores = {f"{split}/{name}": value for name, value in self._scores.items()}
        return Result(scores, self.described(), [self._details], self._notes)

    def described(self) -> list[Score]:
        described = [*built_in.ALL, *(metric.described() for metric in self.metrics)]
        if self.chair and not (self.chair[0].is_variant or self.chair[0].has_official_list):
            for at, score in enumerate(described):
                if score.name in ("chair_i", "chair_s"):
                    label = f"{score.label}, custom word list"
                    described[at] = replace(score, label=label, note="custom word list")
        return described

    def captions(self, variant: str = "") -> dict[str, GroundedSentence]:
        """The generated sentences, in the references' order."""
        sentences = self.answers.sentences.get(variant, {})
        return {image: sentences[image] for image in self.truth.references if image in sentences}

    def word_boxes(self, score: str) -> Boxes:
        """A box for each row of `truth.words`, and NaN where there is none."""
        boxes = np.full_like(self.truth.words.box, np.nan)
        for rows, answered in self.answers.word_boxes[score]:
            boxes[rows] = answered
        return boxes

    def named_words(self, sentence: GroundedSentence) -> list[tuple[int, str, Sequence[float]]]:
        """The place, class and box of each boxed word that names a class. F1 scores these."""
        return [
            (at, name, word.box)
            for at, word in enumerate(sentence.words)
            if word.box and (name := self.class_of(word.word))
        ]

    def _score_captions(self, split: str) -> None:
        references, generated = self.truth.captions, self.captions()
        texts = {
            image: generated[image].text for image in references.captions if image in generated
        }
        if unscored := len(generated) - len(texts):
            self._notes.append(
                f"{unscored} {split} images have no reference: captioned, not scored."
            )
        if not texts:
            return
        references = references.subset(texts)
        results = self.suite.score(references, texts, self.final, self.pictures)
        overall, per_image, captions = results.overall, results.per_image, [*texts.values()]
        for variant, sentences in self.answers.sentences.items():
            if variant and find(name := f"{variant}cider", built_in.CAPTIONS):
                overall[name], per_image[name] = overall["cider"], per_image["cider"]
                if (others := [sentences[image].text for image in texts]) != captions:
                    scored = references.score(others)
                    overall[name] = scored.overall["cider"]
                    per_image[name] = dict(zip(texts, scored.per_image["cider"], strict=True))
        if self.final and len(texts) == 1:
            self._notes.append(f"No {split} CIDEr: it is meaningless for a single image.")
            for name in [name for name in overall if name.endswith("cider")]:
                del overall[name], per_image[name]
        self._notes += results.missing
        self._scores = percent(overall) | self._scores
        if self.final:
            self._details.per_image = {name: percent(values) for name, values in per_image.items()}
            self._details.bleu_counts = results.bleu_counts

    def _score_by_users_metrics(self) -> None:
        described = {
            image: Described([word.word for word in sentence.words], references, sentence)
            for image, sentence in (self.captions() if self.metrics else {}).items()
            if (references := self.truth.references[image])
        }
        for metric in self.metrics if described else ():
            values, score = [float(metric(image)) for image in described.values()], metric.score
            self._scores[score.name] = score.scale * metric.overall(values)
            if np.isfinite(values).all():
                scaled = (score.scale * value for value in values)
                self._details.per_image[score.name] = dict(zip(described, scaled, strict=True))

    def _score_words(self) -> None:
        """Box accuracy and F1."""
        words, trials = self.truth.words, dict[str, TrialArray]()

        def among(images: Collection[str]) -> Flags:
            return np.array([image in images for image in words.ids], bool)

        scored, per_class = among({*self.images}), {}
        if not len((scorer := GroundingScorer(words, scored)).rows):
            return
        for name in self.answers.word_boxes or (["box_acc"] if "box_acc" in self.measures else ()):
            trials[name] = scorer.given_trials(
                hits(self.word_boxes(name)[words.judged_by], words.box)
            )
            accuracy, per_class[name] = scorer.box_accuracy(trials[name])
            self._scores[name] = 100 * accuracy
        for variant, sentences in self.answers.sentences.items() if "f1" in self.measures else ():
            if not (scorer := GroundingScorer(words, scored, ~among(sentences))).classes:
                continue
            named = [
                (words.places[image], at, words.kinds[name], box)
                for image, sentence in self.captions(variant).items()
                for at, name, box in self.named_words(sentence)
            ]
            outcomes = scorer.generated_trials(np.array(named, NAMED))
            scores, rates = scorer.f1(outcomes)
            self._scores |= {
                variant + name: value
                for name, value in percent(scores).items()
                if find(variant + name, built_in.GROUNDING)
            }
            trials |= {variant + name: outcome for name, outcome in outcomes.items()}
            per_class |= {} if variant else rates
        if self.final and trials:
            self._details.trials = Trials(scorer.images, words.classes, trials)
            self._details.references = {i: self.truth.references[i] for i in scorer.images}
            self._details.per_class = {
                name: percent(rates)
                for name, rates in per_class.items()
                if not name.startswith(tuple(filter(None, built_in.OPTIONS)))
            }

    def _score_phrases(self) -> None:
        """Recall and the pointing game, and the kind of each miss."""
        phrases, answers, images = self.truth.phrases or {}, self.answers, self.images
        judge, judged = Judge(self.truth.classes), list[JudgedImage]()
        for start in range(0, len(images), _IMAGES_AT_ONCE):
            ids = images[start : start + _IMAGES_AT_ONCE]
            truth = TruePhrases([phrases.get(image, ()) for image in ids])
            parts = zip(ids, map(len, truth.images), strict=True)
            ranked = np.concatenate([answers.ranked.get(i, _unanswered(n)) for i, n in parts])
            self._counts.append((ids, truth.counts(truth.hits(ranked), by_type=True)))
            if not self.final:
                continue
            known = [answers.reachable[image] for image in ids if image in answers.reachable]
            references = [self.truth.references[image] for image in ids]
            outcomes = judge(truth, references, ranked[:, 0], np.hstack(known) if known else None)
            for image, captions, outcome in zip(ids, references, outcomes, strict=True):
                texts = [reference.text for reference in captions]
                judged.append(JudgedImage(image, self._size(image), texts, outcome).in_order())
        self._details.judged = judged if any(image.phrases for image in judged) else []

    def _score_invented_objects(self, chair: Chair, shown: Mapping[str, Collection[str]]) -> None:
        end, counts, captions = "_unofficial" if chair.is_variant else "", [], self.captions()
        self.invented = dict[str, list[str]]()  # by image
        for image, sentence in captions.items():
            texts = [reference.text for reference in self.truth.references[image]]
            texts = texts or self.truth.captions.captions[image]
            invented, mentions = chair.invented(sentence.text, shown[image], texts)
            counts.append([len(invented), mentions, bool(invented), 1])
            self.invented |= {image: invented} if invented else {}
        table = np.array(counts, np.int32).reshape(-1, 4).T
        self._counts.append(([*captions], {f"chair_i{end}": table[:2], f"chair_s{end}": table[2:]}))
        if not table[1].any():
            self._notes.append(f"No chair_i{end}: no caption names an object.")

    def _pool_counts(self) -> None:
        """Scores the ratios of hits to trials. One without any trial is absent."""
        places = {image: at for at, image in enumerate(self.images)}
        tables = defaultdict[str, NDArray[np.int32]](lambda: np.zeros((2, len(places)), np.int32))
        for images, counts in self._counts:
            columns = [places[image] for image in images]
            for name, values in counts.items():
                tables[name][:, columns] = values
        sums = {name: table.sum(1).tolist() for name, table in tables.items()}
        if scores := {name: 100 * won / tried for name, (won, tried) in sums.items() if tried}:
            self._scores |= scores
            self._details.ratios = Trials([*places], [], dict(tables))

    def _keep_sentences(self) -> None:
        if "captions" not in self.measures:
            return
        captions, references = self.captions(), self.truth.captions.captions
        self._details.sentences = [*map(self._as_scored, captions.values())]
        best = self.answers.best_sentences
        self._details.best_sentences = [best[image] for image in captions if image in best]
        self._details.reference_captions = {i: references[i] for i in captions if i in references}

    def _as_scored(self, sentence: GroundedSentence) -> GroundedSentence:
        """A sentence as a result stores it: a boxed word that names a class becomes a phrase."""
        phrases = sentence.phrases or [
            GroundedPhrase(sentence.words[at].word, [box], [], [box], (at, at + 1))
            for at, _, scored in self.named_words(sentence)
            for box in [_rounded(scored)]
        ]
        return replace(sentence, phrases=phrases, size=self._size(sentence.image), picture=None)

    def _size(self, image: str) -> tuple[int, int] | None:
        sentence = self.answers.sentences.get("", {}).get(image)
        return self.truth.sizes.get(image) or (sentence.size if sentence else None)


def _by_lemma(classes: Sequence[str]) -> Callable[[str], str | None]:
    match = ClassMatcher(classes)
    return cache(lambda word: classes[kind] if classes and (kind := match(word)) >= 0 else None)


def _unanswered(phrases: int) -> NDArray[np.float64]:
    return np.full((phrases, max(DEPTHS), 4), np.nan)


def _rounded(box: Iterable[float]) -> Any:
    return tuple(round(value, 2) for value in box)
