"""Writes the report of one or more sweeps, in every format."""

import re
from base64 import b64decode
from collections.abc import Iterable, Sequence
from pathlib import Path

from groundtell.errors import InputError
from groundtell.metrics.boxes.misses import OUTCOMES, judged_file
from groundtell.metrics.phrases import FIRST_MERGED
from groundtell.reports.comparable import scored_alike
from groundtell.reports.figures import figure_files, read_history, save_figure, sweep_figure
from groundtell.reports.gallery import example_captions, scenes
from groundtell.reports.miss_figures import case_figure, kinds_figure
from groundtell.reports.misses import Analysis, Choice, Pictures, analyse
from groundtell.reports.page import data_url, render
from groundtell.reports.per_class import accuracy_by_class
from groundtell.reports.tables import SweepResults
from groundtell.reports.text_formats import CSV_HEADER, as_csv, latex, markdown, records
from groundtell.storage.files import write_text

_CAPTIONED_IMAGES = 4  # in Markdown and LaTeX


def report_files(sweeps: Iterable[str], sentences: bool = False) -> list[str]:
    """Glob patterns for all that the report of these sweeps may write. Figures of single
    `sentences` are written only where the user chose some."""
    figures = ["curves_{}", "misses_{}", "{}_*_[0-9]*"] if sentences else ["curves_{}", "misses_{}"]
    return [
        *(f"report.{kind}" for kind in ("html", "md", "tex", "csv")),
        *("captions.csv", "misses.csv"),
        *(file for name in sweeps for own in figures for file in figure_files(own.format(name))),
    ]


def write_sweep_report(
    folder: Path,
    sweeps: Sequence[SweepResults],
    choice: Choice = Choice(),  # noqa: B008
    pictures: Pictures | None = None,
) -> None:
    analyses = {sweep.name: _analysis(sweep, choice, pictures) for sweep in sweeps}
    tables = [table for sweep in sweeps for table in sweep.tables]
    problems = list(dict.fromkeys(line for sweep in sweeps for line in sweep.problems()))
    galleries = [scenes(sweep) for sweep in sweeps]
    shown = next(filter(None, galleries), [])
    captions = example_captions(shown[:_CAPTIONED_IMAGES])
    write_text(folder / "report.md", markdown(tables, problems, captions))
    write_text(folder / "report.tex", latex(tables, captions))
    write_text(folder / "report.csv", as_csv(CSV_HEADER, records(tables)))
    write_text(folder / "captions.csv", as_csv(("image", "by", "caption"), example_captions(shown)))

    sections, counts = [], list[list[object]]()
    for sweep, gallery in zip(sweeps, galleries, strict=True):
        histories = {
            sweep.marked_label(row): [
                read_history(run.folder) for run in sweep.runs[row.name, row.scenario]
            ]
            for row in sweep.rows
        }
        figure = sweep_figure(histories, sweep.synthetic)
        curves = figure and data_url(save_figure(figure, folder, f"curves_{sweep.name}"))
        if misses := analyses[sweep.name]:
            counts += [[sweep.name, *line] for line in misses.records()]
            save_figure(kinds_figure(misses, sweep.synthetic), folder, f"misses_{sweep.name}")
            for case in misses.cases if choice.images or choice.miss else ():
                name = re.sub(r"[^\w-]", "_", case.image)[:60]  # an id is text, not a path
                save_figure(case_figure(case), folder, f"{sweep.name}_{name}_{case.caption}")
        sections.append((sweep, curves, accuracy_by_class(sweep), gallery, misses))
    if counts:
        write_text(folder / "misses.csv", as_csv(("sweep", "row", "by", "name", *OUTCOMES), counts))
    write_text(folder / "report.html", render("sweep.html", sections=sections, problems=problems))


def _analysis(sweep: SweepResults, choice: Choice, pictures: Pictures | None) -> Analysis | None:
    """Without `pictures`, it shows those that the runs' galleries hold."""
    runs = sweep.first_runs()
    files = {label: judged_file(run.folder, sweep.split) for label, run in runs.items()}
    if pictures is None:
        held = {scene.image: scene.picture for scene in scenes(sweep) if scene.picture}
        pictures = Pictures(
            held.__contains__, lambda image: b64decode(held[image].partition(",")[2])
        )
    if not scored_alike([*runs.values()], sweep.split, FIRST_MERGED):
        if choice.images or choice.miss:
            raise InputError(
                "The rows were scored on different images or phrases, so their misses cannot be "
                "set side by side. List in runs=[...] only rows with the same ones."
            )
        return None
    found = analyse(files, choice, pictures)
    if found is None and (choice.images or choice.miss):
        raise InputError(
            "No row has phrase scores for images= or miss= to choose from. Leave both out."
        )
    return found
