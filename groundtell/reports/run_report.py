"""Writes the page of one run or evaluation, from what its folder holds."""

from collections.abc import Sequence

from groundtell.evaluation.result import Result
from groundtell.reports import caption_statistics
from groundtell.reports.curves import run_curves
from groundtell.reports.explorer import Explorer
from groundtell.reports.gallery import run_scenes
from groundtell.reports.headline import grouped_scores, headline
from groundtell.reports.misses import Choice, analyse
from groundtell.reports.page import write_page
from groundtell.reports.remarks import SPLIT_NAMES, remarks
from groundtell.reports.sources import Sources


def write_run_report(
    run: Result,
    split: str,
    notes: Sequence[str],
    sources: Sources,
    synthetic: bool,
    with_curves: bool = True,
    maps: bytes | None = None,
) -> None:
    """`notes` are the evaluation's, such as why a score is absent. `maps` is t-SNE's PNG."""
    title = run.about and run.about.name or run.folder.name
    rows, curves = {title: run}, run_curves(run, synthetic) if with_curves else None
    # A test split without references has captions to show, and no scores.
    scored = split if any(key.startswith(f"{split}/") for key in run.scores) else "val"
    write_page(
        run.folder,
        "run.html",
        title=title,
        run=run,
        split=scored,
        split_name=SPLIT_NAMES[scored],
        synthetic=synthetic,
        headline=headline(run, scored),
        groups=grouped_scores(run),
        remarks=remarks(run.record, run.about),
        notes=notes,
        curves=curves.save(run.folder, "curves") if curves else None,
        statistics=caption_statistics.caption_statistics(rows, split, sources),
        statistics_note=caption_statistics.NOTE,
        misses=analyse(rows, split, Choice(), sources.pictures),
        gallery=run_scenes(run, split),
        maps=maps,
        explorer=Explorer(rows, split, sources),
    )
