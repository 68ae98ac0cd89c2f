"""Writes the report of one or more sweeps, in every format."""

import io
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain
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
from groundtell.reports.comparable import as_typed, differing_settings, scored_alike
from groundtell.reports.curves import sweep_curves
from groundtell.reports.explorer import Explorer
from groundtell.reports.figures import Panels, SavedFigure, figure_files, save_figure
from groundtell.reports.gallery import gallery_pictures, sweep_scenes
from groundtell.reports.ground_truth import Classes, truth_of
from groundtell.reports.misses import Analysis, Choice, accuracy_by_class, analyse
from groundtell.reports.page import PAGE, picture_url, write_page
from groundtell.reports.paper_figures import generated_figure, kinds_figure, reference_figure
from groundtell.reports.setting_plots import setting_plot, swept_settings
from groundtell.reports.sources import Pictures, Sources
from groundtell.reports.sweep_tables import SweepResults
from groundtell.reports.tables import ABSENT, score_cell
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


class _Section:
    """What the page shows of one sweep."""

    def __init__(
        self, sweep: SweepResults, choice: Choice, pictures: Pictures, against: Sequence[str]
    ) -> None:
        self.sweep, self._images, self._pictures = sweep, choice.images, pictures
        self.misses, self.by_class = _analysis(sweep, choice, pictures), accuracy_by_class(sweep)
        first = dict[str, Result]()
        for row in filter(sweep.finished, sweep.rows):
            first.setdefault(row.name, sweep.finished(row)[0])
        self.gallery = sweep_scenes(first, sweep.split, sweep.sweep.gallery)
        self.differences = differing_settings(sweep.first_runs(), sweep.arguments())
        self.varied = [*dict.fromkeys(chain(*self.differences.values()))]
        self.plots: dict[str, Panels] = {}  # by setting, of the first table whose lines vary it
        for key in against or swept_settings(sweep.first_runs(), self.differences):
            plots = (setting_plot(t, key, self.varied, sweep.synthetic) for t in sweep.tables)
            if plot := next(filter(None, plots), None):
                self.plots[key] = plot

    def write_figures(self, folder: Path) -> None:
        """Saves the figures, and keeps them for the page as `against`, `curves` and `chosen`."""
        sweep, name = self.sweep, self.sweep.name
        self.against = {
            key: plot.save(folder, f"against_{name}_{_file_name(key)}")
            for key, plot in self.plots.items()
        }
        rows = {sweep.full_label(row): sweep.runs(row) for row in sweep.rows}
        baselines = [line.runs for line in sweep.tables[0].lines if line.kind == "baseline"]
        baseline = next((label for label, runs in rows.items() if runs in baselines), None)
        curves = sweep_curves(rows, baseline if len(rows) > 1 else None, sweep.synthetic)
        self.curves = curves and curves.save(folder, f"curves_{name}")
        if self.misses:
            save_figure(kinds_figure(self.misses, sweep.synthetic), folder, f"misses_{name}")
        self.chosen = []
        for ending, title, figure in self._chosen_figures():
            png = save_figure(figure, folder, f"{name}_{ending}", dpi=140)
            url = picture_url(Image.open(io.BytesIO(png)), longest_side=4000, quality=90)
            self.chosen.append(SavedFigure(f"{name}_{ending}", [(title, url)]))

    def _chosen_figures(self) -> Iterator[tuple[str, str, Figure]]:
        """The figures of chosen images, each with the end of its files' name and its title."""
        sweep, images = self.sweep, self._images
        titles = {label: f"{label}, {seed}" for label, seed in sweep.first_seeds().items()}
        if images:
            rows = {label: run.details(sweep.split) for label, run in sweep.first_runs().items()}
            sentences: dict[str, dict[str, GroundedSentence]] = {image: {} for image in images}
            for label, details in rows.items():
                for sentence in (said for said in details.sentences if said.image in sentences):
                    sentences[sentence.image][titles.get(label, label)] = sentence
            truth, classes = truth_of(rows.values(), images), Classes(rows.values())
            for image in filter(sentences.get, images):
                picture = self._pictures.open(image)
                figure = generated_figure(sentences[image], picture, truth.get(image, []), classes)
                yield f"{_file_name(image)}_generated", f"Image {image}: generated captions", figure
        for case in self.misses.cases if self.misses else ():
            panels = {titles.get(label, label): phrases for label, phrases in case.panels.items()}
            title = f"Image {case.image}: {' '.join(case.tokens)}"
            figure = reference_figure(case._replace(panels=panels))
            yield f"{_file_name(case.image)}_{case.caption}", title, figure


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
    split, rows, seeds = sweeps[0].split, dict[str, Result](), dict[str, str]()
    for sweep in sweeps:
        seeds |= {label: seed for label, seed in sweep.first_seeds().items() if label not in rows}
        rows |= {label: run for label, run in sweep.first_runs().items() if label not in rows}
    pictures = sources.pictures.or_else(gallery_pictures(rows.values(), split))
    sources = sources._replace(pictures=pictures)
    # All that may be refused comes before the first file.
    choice = choice._replace(images=_known_ids(choice.images, rows.values(), split))
    sections = [_Section(sweep, choice, pictures, against) for sweep in sweeps]
    for key in (key for key in against if not any(key in part.plots for part in sections)):
        others = {name for part in sections for name in part.varied} - {key}
        remedy = f"Did you mean {nearest(key, others)}?" if others else "Leave it out."
        raise InputError(f"against= names {key}, in which no table's rows differ. {remedy}")
    statistics = captions.caption_statistics(rows, split, sources)

    problems = list(dict.fromkeys(line for sweep in sweeps for line in sweep.problems()))
    texts = _table_files(sections, problems, statistics, _examples(rows, split, pictures))
    for name, text in texts.items():
        write_text(folder / name, text)
    for section in sections:
        section.write_figures(folder)
    write_page(
        folder,
        "sweep.html",
        title=", ".join(sweep.name for sweep in sweeps),
        synthetic=any(sweep.synthetic for sweep in sweeps),
        sections=sections,
        problems=problems,
        as_typed=as_typed,
        run_lines=lambda sweep: _run_lines(sweep, folder),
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
    sections: Sequence[_Section],
    problems: Sequence[str],
    statistics: Mapping[str, captions.CaptionStatistics],
    samples: Sequence[list[tuple[str, str, str]]],
) -> dict[str, str]:
    """The text of each file of tables, by its name."""
    sweeps, texts, others = [section.sweep for section in sections], {}, list[TextTable]()
    tables = [table for sweep in sweeps for table in sweep.tables]
    if statistics:
        others.append(captions.statistics_table(statistics))
        described = captions.statistics_records(statistics)
        texts["caption_statistics.csv"] = as_csv(captions.CSV_HEADER, described)
    if few := [*chain(*samples[:_EXAMPLES_IN_TEXT])]:
        lines = [("Image", "By", "Caption"), *few]
        others.append(TextTable("Example captions", lines, columns=r"llp{0.6\linewidth}"))
    if counts := [[s.sweep.name, *n] for s in sections if s.misses for n in s.misses.records()]:
        texts["misses.csv"] = as_csv(("sweep", "row", "by", "name", *OUTCOMES), counts)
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
        "captions.csv": as_csv(("image", "by", "caption"), chain(*samples)),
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


def _file_name(text: str) -> str:
    """An id or a key as a part of a file's name."""
    return re.sub(r"[^\w-]", "_", text)[:60]


def _run_lines(sweep: SweepResults, folder: Path) -> Iterator[_RunLine]:
    split, metrics = sweep.tables[0].split, sweep.columns.values()
    for row in sweep.rows:
        for run in sweep.runs(row):
            scores = [score_cell([run], split, metric, sweep.bootstrap).text for metric in metrics]
            page = run.folder.resolve() / PAGE
            address = quote(os.path.relpath(page, folder.resolve())) if page.is_file() else None
            has_seed = run.seed or len(row.folders) > 1 or run.config.get("task") == "train"
            seed = str(run.seed) if has_seed else ABSENT
            yield _RunLine(sweep.full_label(row), seed, scores, run.state, address)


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
