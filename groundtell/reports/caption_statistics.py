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
    """What one row's captions are like. Shares are percentages of the captions."""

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
    """Whether a caption repeats its words, as "a red shirt and a red shirt" does."""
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
    """The statistics of some captions, or None if there are none."""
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
    """The classes that the references box, the commonest first."""
    for trials in filter(None, (run.details(split).trials for run in runs)):
        for metric in ("box_acc", "recall_all"):  # each has a trial for every annotated word
            if metric in trials.by_metric:
                counts = Counter(trials.by_metric[metric][1].tolist())
                return [trials.classes[kind] for kind, _ in counts.most_common()]
    return []


def caption_statistics(
    rows: Mapping[str, Result], split: str, sources: Sources
) -> dict[str, CaptionStatistics]:
    """Each row's statistics, and lastly those of the references, which people wrote."""
    classes, by_row = _boxed_classes(rows.values(), split), {}
    for label, run in rows.items():
        captions = (sentence.text for sentence in run.details(split).sentences)
        by_row[label] = describe_captions(captions, classes, sources.training_captions(run))
    for run in rows.values():
        texts = (
            captions[0] for captions in run.details(split).reference_captions.values() if captions
        )
        if theirs := describe_captions(texts, classes, sources.training_captions(run)):
            by_row[_REFERENCES] = theirs._replace(of_references=True)
            break
    return {label: row for label, row in by_row.items() if row}


def _openings(row: CaptionStatistics, most: int = _OPENINGS) -> str:
    return ", ".join(f"{text} ({share:.0f}%)" for text, share in row.openings[:most])


def statistics_table(by_row: Mapping[str, CaptionStatistics]) -> TextTable:
    header = ["", "Words", "Repeating (%)", "Vocabulary", "Distinct (%)", "Copied (%)"]
    rows = [
        [
            *(label, f"{row.words:.1f}", f"{row.repeating:.1f}", f"{row.vocabulary:,}"),
            *(f"{row.distinct:.1f}", "–" if row.copied is None else f"{row.copied:.1f}"),
            f"{len(row.never_named)} of {row.classes}" if row.classes else "–",
            _openings(row, 1),
        ]
        for label, row in by_row.items()
    ]
    header += ["Classes never named", "Commonest opening"]
    return TextTable("Captions", [header, *rows], NOTE, "lrrrrrrl")


def statistics_records(by_row: Mapping[str, CaptionStatistics]) -> Iterator[list[object]]:
    """A record for each row, under CSV_HEADER."""
    for label, row in by_row.items():
        yield [label, *row[:6], _openings(row), row.classes, ", ".join(row.never_named)]
