"""Cheap folders to report, and what a report's files hold."""

import csv
import shutil
from pathlib import Path

import yaml

from tests.support import NO_JAVA, write

REPORT = ("task=report", "logger=csv", "resamples=100")
CAPTIONS = {1: "a dog on a bed", 2: "a puppy in the grass", 3: "the blue sky"}


def rows_of(path):
    with Path(path).open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def column(folder, metric):
    """By line."""
    return {row["line"]: row for row in rows_of(f"{folder}/report.csv") if row["metric"] == metric}


def caption_file(name, captions):
    return write(name, [{"image_id": image, "caption": text} for image, text in captions.items()])


def score_captions(cli, out, references=CAPTIONS, *options):
    files = caption_file("said.json", CAPTIONS), caption_file("references.json", references)
    given = f"predictions={files[0]}", f"references={files[1]}", f"name={out}", f"out={out}"
    return cli("task=score", *given, *NO_JAVA, *options)


def copy_run(run, folder, seed=None, edit=None):
    """Without what is slow to draw. `edit` changes the stored config in place."""
    slow = shutil.ignore_patterns("logs", "phrases_*", "gallery_*", "*.ckpt")
    shutil.copytree(run, folder, ignore=slow)
    config = yaml.safe_load((path := Path(folder, "config.yaml")).read_text("utf-8"))
    if seed:
        config["seed"] = seed
    if edit:
        edit(config)
    path.write_text(yaml.safe_dump(config, sort_keys=False))
    return Path(folder)
