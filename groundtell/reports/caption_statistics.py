"""What generated captions are like, apart from how well they score."""

from collections import Counter
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from groundtell.evaluation.result import Result
from groundtell.reports.sources import Sources
from groundtell.reports.text_formats import TextTable
from groundtell.text import split_words
from groundtell.text.lemmas import ClassMatcher
from groundtell.text.matching import letters

_RUN_OF_WORDS, _OPENINGS = 3, 3
_REFERENCES = "References, one for each image"
NOTE = (
    "Of each row's first finished seed. A caption repeats itself if it has the same three words "
    "twice, or one or two words twice in a row, with or without “and”. It is copied if the "
    "corpus's training split has it, whatever its case and punctuation. The classes are those "
    "that the references box."
)
CSV_HEADER = (
    "row", "captions", "words", "repeating", "vocabulary", "distinct", "copied", "openings",
    "classes", "never_named",
)  # fmt: skip


class CaptionStatistics(NamedTuple):
    """Shares are percentages of the captions."""

    captions: int
    words: float  # in the mean
    repeating: float
    vocabulary: int
    distinct: float
    copied: float | None  # None without the training captions
    openings: list[tuple[str, float]]  # the commonest first
    classes: int
    never_named: list[str]  # the commonest in the references first
    of_references: bool = False


def repeats_itself(words: Sequence[str]) -> bool:
    """As "a red shirt and a red shirt" does."""
    runs = [tuple(words[at : at + _RUN_OF_WORDS]) for at in range(len(words) - _RUN_OF_WORDS + 1)]
    return len(set(runs)) < len(runs) or any(
        words[at - size : at] == words[after : after + size]
        for at, word in enumerate(words)
        for after in ((at, at + 1) if word == "and" else (at,))
        for size in (1, 2)
        if at >= size
    )


def describe_captions(
    captions: Iterable[str], classes: Sequence[str], training: Container[str] | None
) -> CaptionStatistics | None:
    """None if there are no captions."""
    lengths, vocabulary, openings = list[int](), set[str](), Counter[str]()
    texts, repeating = Counter[str](), 0
    for caption in captions:
        lengths.append(len(words := split_words(caption)))
        vocabulary.update(words)
        texts[letters(caption)] += 1
        openings[" ".join(words[:_RUN_OF_WORDS])] += 1
        repeating += repeats_itself(words)
    if not (count := len(lengths)):
        return None
    named = set(map(ClassMatcher(classes), vocabulary)) if classes else set()
    copied = sum(n for text, n in texts.items() if text in (training or ()))
    return CaptionStatistics(
        captions=count,
        words=sum(lengths) / count,
        repeating=100 * repeating / count,
        vocabulary=len(vocabulary),
        distinct=100 * len(texts) / count,
        copied=None if training is None else 100 * copied / count,
        openings=[(text, 100 * n / count) for text, n in openings.most_common(_OPENINGS)],
        classes=len(classes),
        never_named=[name.split(",")[0] for at, name in enumerate(classes) if at not in named],
    )


def _boxed_classes(runs: Iterable[Result], split: str) -> list[str]:
    """The commonest first."""
    for trials in filter(None, (run.details(split).trials for run in runs)):
        for metric in ("box_acc", "recall_all"):  # each has a trial for every annotated word
            if metric in trials.by_metric:
                counts = Counter(trials.by_metric[metric][1].tolist())
                return [trials.classes[kind] for kind, _ in counts.most_common()]
    return []


def caption_statistics(
    rows: Mapping[str, Result], split: str, sources: Sources
) -> dict[str, CaptionStatistics]:
    """By row, and lastly of the references, which show what people's captions are like."""
    classes, found = _boxed_classes(rows.values(), split), {}
    for label, run in rows.items():
        captions = (sentence.text for sentence in run.details(split).sentences)
        found[label] = describe_captions(captions, classes, sources.training_captions(run))
    for run in rows.values():
        texts = (own[0] for own in run.details(split).reference_captions.values() if own)
        if own := describe_captions(texts, classes, sources.training_captions(run)):
            found[_REFERENCES] = own._replace(of_references=True)
            break
    return {label: own for label, own in found.items() if own}


def _openings(own: CaptionStatistics, most: int = _OPENINGS) -> str:
    return ", ".join(f"{text} ({share:.0f}%)" for text, share in own.openings[:most])


def statistics_table(found: Mapping[str, CaptionStatistics]) -> TextTable:
    header = ["", "Words", "Repeating (%)", "Vocabulary", "Distinct (%)", "Copied (%)"]
    rows = [
        [
            *(label, f"{own.words:.1f}", f"{own.repeating:.1f}", f"{own.vocabulary:,}"),
            *(f"{own.distinct:.1f}", "–" if own.copied is None else f"{own.copied:.1f}"),
            f"{len(own.never_named)} of {own.classes}" if own.classes else "–",
            _openings(own, 1),
        ]
        for label, own in found.items()
    ]
    header += ["Classes never named", "Commonest opening"]
    return TextTable("Captions", [header, *rows], NOTE, "lrrrrrrl")


def statistics_records(found: Mapping[str, CaptionStatistics]) -> Iterator[list[object]]:
    """Under CSV_HEADER."""
    for label, own in found.items():
        yield [label, *own[:6], _openings(own), own.classes, ", ".join(own.never_named)]
