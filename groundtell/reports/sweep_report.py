"""Writes the report of one or more sweeps, in every format."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from groundtell.errors import InputError, nearest
from groundtell.metrics.boxes.misses import OUTCOMES
from groundtell.metrics.phrases import FIRST_MERGED
from groundtell.reports import caption_statistics as captions
from groundtell.reports.comparable import scored_alike
from groundtell.reports.curves import sweep_curves
from groundtell.reports.differences import Differences, differing_settings
from groundtell.reports.explorer import Explorer
from groundtell.reports.figures import figure_files, save_figure
from groundtell.reports.gallery import Scene, gallery_pictures, scenes
from groundtell.reports.miss_figures import case_figure, kinds_figure
from groundtell.reports.misses import Analysis, Choice, analyse
from groundtell.reports.page import write_page
from groundtell.reports.panels import Panels, Plot
from groundtell.reports.per_class import ByClass, accuracy_by_class
from groundtell.reports.runs import Run
from groundtell.reports.setting_plots import setting_plot, swept_settings
from groundtell.reports.sources import Pictures, Sources
from groundtell.reports.tables import SweepResults
from groundtell.reports.text_formats import CSV_HEADER, TextTable, as_csv, latex, markdown, records
from groundtell.storage.files import write_text

_EXAMPLES, _EXAMPLES_IN_TEXT = 12, 4  # images in captions.csv, and in Markdown and LaTeX


class _Section(NamedTuple):
    """What the page shows of one sweep."""

    sweep: SweepResults
    differences: dict[str, Differences]
    against: dict[str, list[Plot]]  # by setting
    curves: list[Plot]
    by_class: ByClass
    gallery: list[Scene]
    misses: Analysis | None
    chosen: list[Plot]  # the sentences that the user chose


def report_files(sweeps: Iterable[str], sentences: bool = False) -> list[str]:
    """Glob patterns for all that the report of these sweeps may write. Figures of single
    `sentences` are written only where the user chose some."""
    figures = ["curves_{}", "misses_{}", "against_{}_*", *(["{}_*_[0-9]*"] if sentences else [])]
    return [
        *(f"report.{kind}" for kind in ("html", "md", "tex", "csv")),
        *("captions.csv", "caption_statistics.csv", "misses.csv"),
        *(file for name in sweeps for own in figures for file in figure_files(own.format(name))),
    ]


def write_sweep_report(
    folder: Path,
    sweeps: Sequence[SweepResults],
    sources: Sources,
    choice: Choice,
    against: Sequence[str],
) -> None:
    """`against` names the settings to plot the scores against, by default the swept ones."""
    split, rows = sweeps[0].split, dict[str, Run]()
    for label, run in (pair for sweep in sweeps for pair in sweep.first_runs().items()):
        rows.setdefault(label, run)
    pictures = sources.pictures.or_else(gallery_pictures(rows.values(), split))
    sources = sources._replace(pictures=pictures)
    # All that may be refused comes before the first file.
    analyses = [_analysis(sweep, choice, pictures) for sweep in sweeps]
    differences = [differing_settings(sweep.first_runs(), sweep.arguments()) for sweep in sweeps]
    plots = [dict(_plots(*pair, against)) for pair in zip(sweeps, differences, strict=True)]
    _require_plotted(against, plots, differences)
    statistics = captions.caption_statistics(rows, split, sources)

    problems = list(dict.fromkeys(line for sweep in sweeps for line in sweep.problems()))
    _write_tables(folder, sweeps, problems, statistics, _examples(rows, split, pictures))
    parts = zip(sweeps, differences, plots, analyses, strict=True)
    sections = [_section(folder, *own) for own in parts]
    analysed = [(own.sweep.name, own.misses) for own in sections if own.misses]
    if counts := [[name, *line] for name, misses in analysed for line in misses.records()]:
        write_text(folder / "misses.csv", as_csv(("sweep", "row", "by", "name", *OUTCOMES), counts))
    write_page(
        folder,
        "sweep.html",
        title=", ".join(sweep.name for sweep in sweeps),
        synthetic=any(sweep.synthetic for sweep in sweeps),
        sections=sections,
        problems=problems,
        statistics=statistics,
        statistics_note=captions.NOTE,
        explorer=Explorer(rows, split, sources),
    )


def _write_tables(
    folder: Path,
    sweeps: Sequence[SweepResults],
    problems: Sequence[str],
    statistics: Mapping[str, captions.CaptionStatistics],
    examples: Sequence[list[tuple[str, str, str]]],
) -> None:
    tables, others = [table for sweep in sweeps for table in sweep.tables], list[TextTable]()
    if statistics:
        others.append(captions.statistics_table(statistics))
        text = as_csv(captions.CSV_HEADER, captions.statistics_records(statistics))
        write_text(folder / "caption_statistics.csv", text)
    if few := [line for image in examples[:_EXAMPLES_IN_TEXT] for line in image]:
        lines = [("Image", "By", "Caption"), *few]
        others.append(TextTable("Example captions", lines, columns=r"llp{0.6\linewidth}"))
    write_text(folder / "report.md", markdown(tables, problems, others))
    write_text(folder / "report.tex", latex(tables, others))
    write_text(folder / "report.csv", as_csv(CSV_HEADER, records(tables)))
    every = (line for image in examples for line in image)
    write_text(folder / "captions.csv", as_csv(("image", "by", "caption"), every))


def _examples(
    rows: Mapping[str, Run], split: str, pictures: Pictures
) -> list[list[tuple[str, str, str]]]:
    """For a few images: the image, the writer and the caption, a reference's first."""
    references, found = dict[str, str](), dict[str, list[tuple[str, str, str]]]()
    for label, run in rows.items():
        if not found:
            ids = pictures.first(image.image for image in run.sentences(split))
            found = {image: [] for image in ids[:_EXAMPLES]}
        for image in (image for image in run.sentences(split) if image.image in found):
            found[image.image].append((image.image, label, image.caption))
            if image.references:
                references.setdefault(image.image, image.references[0])
    for name, text in references.items():
        found[name].insert(0, (name, "reference", text))
    return [*found.values()]


def _plots(
    sweep: SweepResults, differences: Mapping[str, Differences], against: Sequence[str]
) -> Iterator[tuple[str, Panels]]:
    """Each is of the first table whose lines vary the setting."""
    varied = [*dict.fromkeys(key for own in differences.values() for key in own)]
    for key in against or swept_settings(sweep.first_runs(), differences):
        plots = (setting_plot(table, key, varied, sweep.synthetic) for table in sweep.tables)
        if plot := next(filter(None, plots), None):
            yield key, plot


def _require_plotted(
    against: Sequence[str],
    plots: Sequence[Mapping[str, Panels]],
    differences: Sequence[Mapping[str, Differences]],
) -> None:
    keys = {key for rows in differences for own in rows.values() for key in own}
    for key in (key for key in against if not any(key in own for own in plots)):
        others = keys - {key}
        remedy = f"Did you mean {nearest(key, others)}?" if others else "Leave it out."
        raise InputError(f"against= names {key}, in which no table's rows differ. {remedy}")


def _file_name(text: str) -> str:
    """An id or a key is text, not a path."""
    return re.sub(r"[^\w-]", "_", text)[:60]


def _section(
    folder: Path,
    sweep: SweepResults,
    differences: dict[str, Differences],
    plots: Mapping[str, Panels],
    misses: Analysis | None,
) -> _Section:
    name, runs, chosen = sweep.name, sweep.runs, list[Plot]()
    labelled = {sweep.marked_label(row): runs[row.name, row.scenario] for row in sweep.rows}
    baselines = [line.runs for line in sweep.tables[0].lines if line.kind == "baseline"]
    baseline = next((label for label, own in labelled.items() if own in baselines), None)
    curves = sweep_curves(labelled, baseline if len(labelled) > 1 else None, sweep.synthetic)
    if misses:
        save_figure(kinds_figure(misses, sweep.synthetic), folder, f"misses_{name}")
        for case in misses.cases:
            file = f"{name}_{_file_name(case.image)}_{case.caption}"
            title = f"Image {case.image}: {' '.join(case.tokens)}"
            chosen.append(Plot(title, save_figure(case_figure(case), folder, file)))
    finished = [(row, run) for (row, _), own in runs.items() for run in own if run.scores]
    first = {row: next(run for own, run in finished if own == row) for row, _ in finished}
    return _Section(
        sweep,
        differences,
        {key: own.save(folder, f"against_{name}_{_file_name(key)}") for key, own in plots.items()},
        curves.save(folder, f"curves_{name}") if curves else [],
        accuracy_by_class(sweep),
        scenes(first, sweep.split, sweep.sweep.gallery),
        misses,
        chosen,
    )


def _analysis(sweep: SweepResults, choice: Choice, pictures: Pictures) -> Analysis | None:
    runs = sweep.first_runs()
    if not scored_alike([*runs.values()], sweep.split, FIRST_MERGED):
        if choice.is_made:
            raise InputError(
                "The rows were scored on different images or phrases, so their misses cannot be "
                "set side by side. List in runs=[...] only rows with the same ones."
            )
        return None
    found = analyse(runs, sweep.split, choice, pictures)
    if found is None and choice.is_made:
        raise InputError(
            "No row has phrase scores for images= or miss= to choose from. Leave both out."
        )
    return found
