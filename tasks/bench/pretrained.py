"""The benchmark of the pretrained system, beside its two models called plainly."""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from statistics import mean
from typing import NamedTuple

import torch

from groundtell.bench.measuring import now, process_peak_megabytes
from groundtell.bench.pretrained import Plain
from groundtell.data.pictures import open_picture
from groundtell.data.sentence import GroundedPhrase
from groundtell.datamodules.readers.pictures import named_pictures
from groundtell.datamodules.records import Problems
from groundtell.metrics.phrases import HIT_IOU, overlap
from groundtell.systems import Pretrained
from groundtell.tasks.inference.images import BATCH_IMAGES


class _Turn(NamedTuple):
    seconds: float  # for a picture
    peak_mb: float
    captions: list[tuple[str, list[GroundedPhrase]]]


def bench_pretrained(
    images: Path, count: int, device: torch.device, turns: int
) -> dict[str, float]:
    """On the first `count` pictures. Each turn has a new process, which loads the models and
    captions a blank picture before its clock starts. The fastest turn counts."""
    found: dict[str, list[_Turn]] = {"plain": [], "ours": []}
    context = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, context, max_tasks_per_child=1) as pool:
        for _ in range(turns):
            for name, kind in (("plain", Plain), ("ours", Pretrained)):
                found[name].append(pool.submit(_turn, kind, images, count, device).result())
    plain, ours = (min(own, key=lambda turn: turn.seconds) for own in found.values())
    alike = [(a, b) for (x, a), (y, b) in zip(plain.captions, ours.captions, strict=True) if x == y]
    same = [_same_box(*pair) for a, b in alike for pair in zip(a, b, strict=True)]
    return {
        "seconds/pretrained/plain": plain.seconds,
        "seconds/pretrained": ours.seconds,
        "speedup/pretrained": plain.seconds / ours.seconds,
        "process_mb/pretrained/plain": plain.peak_mb,
        "process_mb/pretrained": ours.peak_mb,
        "same_captions_percent/pretrained": 100 * len(alike) / len(ours.captions),
    } | ({"same_boxes_percent/pretrained": 100 * mean(same)} if same else {})


def _same_box(one: GroundedPhrase, other: GroundedPhrase) -> bool:
    if one.box and other.box:
        return one.box == other.box or bool(overlap(one.box, other.box) >= HIT_IOU)
    return one.found == other.found


def _turn(kind: type[Pretrained], images: Path, count: int, device: torch.device) -> _Turn:
    files = [*named_pictures(images, Problems())[1].values()][:count]
    system, blank = kind().to(device), open_picture(files[0]).point(lambda _: 128)
    system.write([blank])
    system.detect([blank], [["a blank"]])
    start, captions = now(device), []
    for first in range(0, len(files), BATCH_IMAGES):
        pictures = [*map(open_picture, files[first : first + BATCH_IMAGES])]
        captions += [(own.text, own.phrases) for own in system.caption_all(pictures)]
    return _Turn((now(device) - start) / len(files), process_peak_megabytes(), captions)
