"""Writes the report of one or more sweeps, in every format."""

import io
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote

from matplotlib.figure import Figure
from PIL import Image

from groundtell.data.ids import image_key
from groundtell.data.sentence import GroundedSentence
from groundtell.errors import InputError, examples, nearest
from groundtell.evaluation.result import Result
from groundtell.metrics.boxes.misses import OUTCOMES
from groundtell.metrics.phrases import FIRST_MERGED
from groundtell.reports import caption_statistics as captions
from groundtell.reports.comparable import Differences, as_typed, differing_settings, scored_alike
from groundtell.reports.curves import sweep_curves
from groundtell.reports.explorer import Explorer
from groundtell.reports.figures import Panels, SavedFigure, figure_files, save_figure
from groundtell.reports.gallery import Scene, gallery_pictures, sweep_scenes
from groundtell.reports.ground_truth import Classes, truth_of
from groundtell.reports.misses import Analysis, ByClass, Choice, accuracy_by_class, analyse
from groundtell.reports.page import PAGE, picture_url, write_page
from groundtell.reports.paper_figures import generated_figure, kinds_figure, reference_figure
from groundtell.reports.setting_plots import setting_plot, swept_settings
from groundtell.reports.sources import Pictures, Sources
from groundtell.reports.sweep_tables import SweepResults
from groundtell.reports.tables import ABSENT, number
from groundtell.reports.text_formats import CSV_HEADER, TextTable, as_csv, latex, markdown, records
from groundtell.storage.files import write_text

_EXAMPLES, _EXAMPLES_IN_TEXT = 12, 4  # images in captions.csv, and in Markdown and LaTeX
_TABLE_FILES = (
    "report.tex", "report.md", "report.csv", "runs.csv", "misses.csv", "captions.csv",
    "caption_statistics.csv",
)  # fmt: skip


class _RunLine(NamedTuple):
    """A line of the page's table of runs."""

    label: str
    seed: str
    scores: list[str]  # in the first table's columns
    state: str
    page: str | None  # the address of the run's page


class _Section(NamedTuple):
    """What the page shows of one sweep."""

    sweep: SweepResults
    differences: dict[str, Differences]
    runs: list[_RunLine]
    against: dict[str, SavedFigure]  # by setting
    curves: SavedFigure | None
    by_class: ByClass
    gallery: list[Scene]
    misses: Analysis | None
    chosen: list[SavedFigure]  # of the images and sentences that the user chose


def report_files(sweeps: Iterable[str], chosen: bool = False) -> list[str]:
    """Glob patterns for all that the report of these sweeps may write. Figures of single images
    are written only where the user has `chosen` some."""
    figures = ["curves_{}", "misses_{}", "against_{}_*"]
    figures += ["{}_*_[0-9]*", "{}_*_generated"] if chosen else []
    names = (figure.format(sweep) for sweep in sweeps for figure in figures)
    return [PAGE, *_TABLE_FILES, *(file for name in names for file in figure_files(name))]


def write_sweep_report(
    folder: Path,
    sweeps: Sequence[SweepResults],
    sources: Sources,
    choice: Choice,
    against: Sequence[str],
) -> None:
    """Writes the page, tables and figures. `against` names the settings to plot scores against."""
    split, rows = sweeps[0].split, dict[str, Result]()
    seeds = dict[str, str]()
    for sweep in sweeps:
        new = {label: run for label, run in sweep.first_runs().items() if label not in rows}
        rows |= new
        seeds |= {label: seed for label, seed in sweep.first_seeds().items() if label in new}
    pictures = sources.pictures.or_else(gallery_pictures(rows.values(), split))
    sources = sources._replace(pictures=pictures)
    # All that may be refused comes before the first file.
    choice = choice._replace(images=_known_ids(choice.images, rows.values(), split))
    analyses = [_analysis(sweep, choice, pictures) for sweep in sweeps]
    differences = [differing_settings(sweep.first_runs(), sweep.arguments()) for sweep in sweeps]
    plots = [dict(_plots(*pair, against)) for pair in zip(sweeps, differences, strict=True)]
    _require_plotted(against, plots, differences)
    statistics = captions.caption_statistics(rows, split, sources)

    problems = list(dict.fromkeys(line for sweep in sweeps for line in sweep.problems()))
    texts = _table_files(sweeps, problems, statistics, _examples(rows, split, pictures))
    parts = zip(sweeps, differences, plots, analyses, strict=True)
    sections = [_section(folder, *part, choice.images, pictures) for part in parts]
    analysed = [(section.sweep.name, section.misses) for section in sections if section.misses]
    if counts := [[name, *line] for name, misses in analysed for line in misses.records()]:
        texts["misses.csv"] = as_csv(("sweep", "row", "by", "name", *OUTCOMES), counts)
    for name, text in texts.items():
        write_text(folder / name, text)
    write_page(
        folder,
        "sweep.html",
        title=", ".join(sweep.name for sweep in sweeps),
        synthetic=any(sweep.synthetic for sweep in sweeps),
        sections=sections,
        problems=problems,
        as_typed=as_typed,
        statistics=statistics,
        statistics_note=captions.NOTE,
        files=[name for name in _TABLE_FILES if name in texts],
        explorer=Explorer(rows, split, sources, seeds),
    )


def _known_ids(names: Sequence[str], runs: Iterable[Result], split: str) -> list[str]:
    """The ids of the images that the user named, as the rows spell them."""
    ids: dict[object, str] = {}
    for details in (run.details(split) for run in runs if names):
        ids |= {image_key(sentence.image): sentence.image for sentence in details.sentences}
        ids |= {image_key(judged.image): judged.image for judged in details.judged}
    if lacking := [name for name in names if image_key(name) not in ids]:
        remedy = f"Choose among the split's images, such as {examples(ids.values())}"
        raise InputError(
            f"image_ids= names {examples(lacking)}, for which no row has a caption or a phrase. "
            f"{remedy if ids else 'Leave it out'}."
        )
    return [*dict.fromkeys(ids[image_key(name)] for name in names)]


def _table_files(
    sweeps: Sequence[SweepResults],
    problems: Sequence[str],
    statistics: Mapping[str, captions.CaptionStatistics],
    samples: Sequence[list[tuple[str, str, str]]],
) -> dict[str, str]:
    """Each file's text, by its name."""
    tables, others = [table for sweep in sweeps for table in sweep.tables], list[TextTable]()
    texts = {}
    if statistics:
        others.append(captions.statistics_table(statistics))
        described = captions.statistics_records(statistics)
        texts["caption_statistics.csv"] = as_csv(captions.CSV_HEADER, described)
    if few := [line for image in samples[:_EXAMPLES_IN_TEXT] for line in image]:
        lines = [("Image", "By", "Caption"), *few]
        others.append(TextTable("Example captions", lines, columns=r"llp{0.6\linewidth}"))
    scores = (
        (sweep.name, sweep.label(row), run.seed, *score)
        for sweep in sweeps
        for row in sweep.rows
        for run in sweep.runs(row)
        for score in run.scores.items()
    )
    return texts | {
        "report.md": markdown(tables, problems, others),
        "report.tex": latex(tables, others),
        "report.csv": as_csv(CSV_HEADER, records(tables)),
        "runs.csv": as_csv(("sweep", "row", "seed", "metric", "value"), scores),
        "captions.csv": as_csv(
            ("image", "by", "caption"), (n for sample in samples for n in sample)
        ),
    }


def _examples(
    rows: Mapping[str, Result], split: str, pictures: Pictures
) -> list[list[tuple[str, str, str]]]:
    """For a few images: the image, the writer and the caption, a reference's first."""
    lines = dict[str, list[tuple[str, str, str]]]()
    for label, run in rows.items():
        details = run.details(split)
        if not lines:
            for image in pictures.first(said.image for said in details.sentences)[:_EXAMPLES]:
                references = details.reference_captions.get(image, ())
                lines[image] = [(image, "reference", text) for text in references[:1]]
        for sentence in (said for said in details.sentences if said.image in lines):
            lines[sentence.image].append((sentence.image, label, sentence.text))
    return [*lines.values()]


def _plots(
    sweep: SweepResults, differences: Mapping[str, Differences], against: Sequence[str]
) -> Iterator[tuple[str, Panels]]:
    """For each setting, a plot of the first table whose lines vary it."""
    varied = [*dict.fromkeys(key for settings in differences.values() for key in settings)]
    for key in against or swept_settings(sweep.first_runs(), differences):
        plots = (setting_plot(table, key, varied, sweep.synthetic) for table in sweep.tables)
        if plot := next(filter(None, plots), None):
            yield key, plot


def _require_plotted(
    against: Sequence[str],
    plots: Sequence[Mapping[str, Panels]],
    differences: Sequence[Mapping[str, Differences]],
) -> None:
    keys = {key for rows in differences for settings in rows.values() for key in settings}
    for key in (key for key in against if not any(key in plotted for plotted in plots)):
        others = keys - {key}
        remedy = f"Did you mean {nearest(key, others)}?" if others else "Leave it out."
        raise InputError(f"against= names {key}, in which no table's rows differ. {remedy}")


def _file_name(text: str) -> str:
    """An id or a key as a part of a file's name."""
    return re.sub(r"[^\w-]", "_", text)[:60]


def _section(
    folder: Path,
    sweep: SweepResults,
    differences: dict[str, Differences],
    plots: Mapping[str, Panels],
    misses: Analysis | None,
    images: Sequence[str],
    pictures: Pictures,
) -> _Section:
    name, labelled = sweep.name, {sweep.full_label(row): sweep.runs(row) for row in sweep.rows}
    baselines = [line.runs for line in sweep.tables[0].lines if line.kind == "baseline"]
    baseline = next((label for label, runs in labelled.items() if runs in baselines), None)
    curves = sweep_curves(labelled, baseline if len(labelled) > 1 else None, sweep.synthetic)
    if misses:
        save_figure(kinds_figure(misses, sweep.synthetic), folder, f"misses_{name}")
    chosen = []
    for ending, title, figure in _chosen_figures(sweep, images, pictures, misses):
        png = save_figure(figure, folder, f"{name}_{ending}", dpi=140)
        url = picture_url(Image.open(io.BytesIO(png)), longest_side=4000, quality=90)
        chosen.append(SavedFigure(f"{name}_{ending}", [(title, url)]))
    first = dict[str, Result]()
    for row in filter(sweep.finished, sweep.rows):
        first.setdefault(row.name, sweep.finished(row)[0])
    return _Section(
        sweep,
        differences,
        [*_run_lines(sweep, folder)],
        {
            key: plot.save(folder, f"against_{name}_{_file_name(key)}")
            for key, plot in plots.items()
        },
        curves.save(folder, f"curves_{name}") if curves else None,
        accuracy_by_class(sweep),
        sweep_scenes(first, sweep.split, sweep.sweep.gallery),
        misses,
        chosen,
    )


def _run_lines(sweep: SweepResults, folder: Path) -> Iterator[_RunLine]:
    for row in sweep.rows:
        for run in sweep.runs(row):
            scores = []
            for metric in sweep.columns.values():
                value = run.scores.get(metric, run.scores.get(f"{sweep.split}/{metric}"))
                scores.append(
                    ABSENT if value is None else number(value, run.describe(metric).digits)
                )
            page = run.folder.resolve() / PAGE
            address = quote(os.path.relpath(page, folder.resolve())) if page.is_file() else None
            has_seed = run.seed or len(row.folders) > 1 or run.config.get("task") == "train"
            seed = str(run.seed) if has_seed else ABSENT
            yield _RunLine(sweep.full_label(row), seed, scores, run.state, address)


def _chosen_figures(
    sweep: SweepResults, images: Sequence[str], pictures: Pictures, misses: Analysis | None
) -> Iterator[tuple[str, str, Figure]]:
    """The figures of chosen images, each with the end of its files' name and its title."""
    seeds = sweep.first_seeds()
    titles = {label: f"{label}, {seed}" for label, seed in seeds.items()}
    if images:
        rows = {label: run.details(sweep.split) for label, run in sweep.first_runs().items()}
        sentences: dict[str, dict[str, GroundedSentence]] = {image: {} for image in images}
        for label, details in rows.items():
            for sentence in (said for said in details.sentences if said.image in sentences):
                sentences[sentence.image][titles.get(label, label)] = sentence
        truth, classes = truth_of(rows.values(), images), Classes(rows.values())
        for image, by_row in (pair for pair in sentences.items() if pair[1]):
            figure = generated_figure(by_row, pictures.open(image), truth.get(image, []), classes)
            yield f"{_file_name(image)}_generated", f"Image {image}: generated captions", figure
    for case in misses.cases if misses else ():
        panels = {titles.get(label, label): phrases for label, phrases in case.panels.items()}
        title = f"Image {case.image}: {' '.join(case.tokens)}"
        figure = reference_figure(case._replace(panels=panels))
        yield f"{_file_name(case.image)}_{case.caption}", title, figure


def _analysis(sweep: SweepResults, choice: Choice, pictures: Pictures) -> Analysis | None:
    runs = sweep.first_runs()
    if not scored_alike([*runs.values()], sweep.split, FIRST_MERGED):
        if choice.miss:
            raise InputError(
                "The rows were scored on different images or phrases, so their misses cannot be "
                "set side by side. List in runs=[...] only rows with the same ones."
            )
        return None
    analysis = analyse(runs, sweep.split, choice, pictures)
    if analysis is None and choice.miss:
        raise InputError("No row has phrase scores for miss= to choose from. Leave it out.")
    return analysis
