"""The few images for which runs keep the regions behind every word."""

from base64 import b64decode
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from groundtell.reports.definition import Panel
from groundtell.reports.runs import Run
from groundtell.reports.sources import Pictures

_DEFAULT_PANELS = 4
_Entry = dict[str, Any]  # of `details/gallery_*.json`


class View(NamedTuple):
    label: str
    given: list[dict[str, Any]]  # the reference's words
    generated: list[dict[str, Any]]
    boxes: list[list[float]]
    size: list[int]


class Scene(NamedTuple):
    image: str
    picture: str | None
    reference: str
    views: list[View]


def _entries(run: Run, split: str) -> dict[str, _Entry]:
    return {entry["image"]: entry for entry in run.detail(f"gallery_{split}") or ()}


def _picture(entry: _Entry) -> str | None:
    """A run folder may come from someone else, and the page must fetch nothing."""
    return entry["picture"] if str(entry["picture"]).startswith("data:image/jpeg;") else None


def gallery_pictures(runs: Iterable[Run], split: str) -> Pictures:
    entries = (entry for run in runs for entry in _entries(run, split).values())
    held = {entry["image"]: url for entry in entries if (url := _picture(entry))}
    return Pictures(held.__contains__, lambda image: b64decode(held[image].partition(",")[2]))


def run_scenes(run: Run, split: str) -> list[Scene]:
    """With a panel for each alignment."""
    names = dict.fromkeys(
        name for entry in _entries(run, split).values() for name in entry["given"]
    )
    panels = [Panel(label=name.replace("_", " "), row="", alignment=name) for name in names]
    return scenes({"": run}, split, panels)


def scenes(rows: Mapping[str, Run], split: str, panels: Sequence[Panel]) -> list[Scene]:
    """Without `panels`, the first few rows have one each."""
    ours = ((name, run) for name, run in rows.items() if not run.is_foreign)
    galleries = {name: own for name, run in ours if (own := _entries(run, split))}
    panels = [panel for panel in panels if panel.row in galleries]
    panels = panels or [Panel(label=n, row=n, alignment="") for n in galleries][:_DEFAULT_PANELS]

    def view(panel: Panel, entry: _Entry) -> View:
        alignment = panel.alignment if panel.alignment in entry["given"] else entry["own"]["given"]
        names = [panel.label] if alignment == panel.alignment else [panel.label, alignment]
        label, given = ", ".join(filter(None, names)), entry["given"].get(alignment, [])
        return View(label, given, entry["generated"], entry["boxes"], entry["size"])

    return [
        Scene(
            image,
            _picture(entry),
            entry["reference"],
            [view(p, galleries[p.row][image]) for p in panels if image in galleries[p.row]],
        )
        for image, entry in (galleries[panels[0].row].items() if panels else ())
    ]
