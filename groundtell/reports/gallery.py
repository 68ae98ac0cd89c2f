"""The gallery of alignments: the few images for which runs keep the regions behind every word."""

from base64 import b64decode
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from groundtell.evaluation.result import Result
from groundtell.reports.definition import GalleryPanel
from groundtell.reports.sources import Pictures

_DEFAULT_PANELS = 4
_Entry = dict[str, Any]  # of `details/gallery_*.json`


class View(NamedTuple):
    """One sentence under one alignment."""

    label: str
    words: list[dict[str, Any]]
    boxes: list[list[float]]  # of the regions
    size: list[int]
    is_generated: bool = False  # or else it is the scene's reference


class GalleryImage(NamedTuple):
    image: str
    picture: str | None
    reference: str
    views: list[View]


def _entries(run: Result, split: str) -> dict[str, _Entry]:
    return {entry["image"]: entry for entry in run.details(split).gallery}


def _picture(entry: _Entry) -> str | None:
    """An entry's embedded picture. Any other address is dropped, as a page must fetch nothing."""
    return entry["picture"] if str(entry["picture"]).startswith("data:image/jpeg;") else None


def _name(alignment: str) -> str:
    return alignment.replace("_", " ")


def gallery_pictures(runs: Iterable[Result], split: str) -> Pictures:
    entries = (entry for run in runs for entry in run.details(split).gallery)
    held = {entry["image"]: url for entry in entries if (url := _picture(entry))}
    return Pictures(held.__contains__, lambda image: b64decode(held[image].partition(",")[2]))


def run_scenes(run: Result, split: str) -> list[GalleryImage]:
    """The reference under each alignment, and the run's own caption."""
    scenes = []
    for image, entry in _entries(run, split).items():
        regions = entry["boxes"], entry["size"]
        views = [View(_name(name), words, *regions) for name, words in entry["given"].items()]
        label = f"its own caption, by the {_name(entry['own']['generated'])}"
        views.append(View(label, entry["generated"], *regions, is_generated=True))
        scenes.append(GalleryImage(image, _picture(entry), entry["reference"], views))
    return scenes


def sweep_scenes(
    rows: Mapping[str, Result], split: str, panels: Sequence[GalleryPanel]
) -> list[GalleryImage]:
    """The reference in each panel. Without `panels`, the first few rows have one each."""
    ours = ((name, run) for name, run in rows.items() if not run.is_foreign)
    galleries = {name: entries for name, run in ours if (entries := _entries(run, split))}
    panels = [panel for panel in panels if panel.row in galleries]
    panels = (
        panels or [GalleryPanel(label=n, row=n, alignment="") for n in galleries][:_DEFAULT_PANELS]
    )

    def view(panel: GalleryPanel, entry: _Entry) -> View:
        alignment = panel.alignment if panel.alignment in entry["given"] else entry["own"]["given"]
        label = (
            panel.label if alignment == panel.alignment else f"{panel.label}, {_name(alignment)}"
        )
        return View(label, entry["given"].get(alignment, []), entry["boxes"], entry["size"])

    return [
        GalleryImage(
            image,
            _picture(entry),
            entry["reference"],
            [view(p, galleries[p.row][image]) for p in panels if image in galleries[p.row]],
        )
        for image, entry in (galleries[panels[0].row].items() if panels else ())
        if entry["given"]
    ]
