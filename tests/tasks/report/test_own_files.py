"""A report replaces only its own files, and a final evaluation names all of its own."""

from pathlib import Path

import pytest

from groundtell.tasks import report
from groundtell.tasks.training import final
from tests.tasks.report.folders import REPORT, copy_run, score_captions


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


@pytest.mark.parametrize("name", ["captions.csv", "report.md", "figures/curves_runs.png"])
def test_a_users_file_in_the_way_is_a_refusal(name, cli, quick_run):
    copy_run(quick_run, "run")
    Path("figures").mkdir()
    Path(name).write_text("image,caption\n1,mine\n")
    before = contents(".")
    assert name in cli.refuses(*REPORT, "runs=.")
    assert contents(".") == before


def test_other_files_stay_and_an_edited_report_is_the_users(cli, quick_run):
    copy_run(quick_run, "run")
    for name in ("conf/config.yaml", "figures/curves_mine.png", "notes.csv"):
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_text("mine: 1")
    before = contents(".")
    for _ in range(2):
        cli(*REPORT, "runs=.")
    assert before.items() < contents(".").items()
    Path("report.tex").write_text("polished")
    assert "report.tex" in cli.refuses(*REPORT, "runs=.")
    assert Path("report.tex").read_text() == "polished"


@pytest.mark.exhaustive
def test_a_report_leaves_nothing_of_an_earlier_one(cli, quick_run):
    cli(*REPORT, f"runs={quick_run}", "examples=0", "out=out")
    written = {path for path in contents("out") if ".groundtell" not in path.parts}
    assert written == {path for name in report.WRITES for path in Path("out").glob(name)}
    assert Path("out/misses.csv") in written
    score_captions(cli, "scored")
    cli(*REPORT, "runs=scored", "out=out")
    assert not [*Path("out").glob("misses.csv"), *Path("out").glob("figures/*")]


def test_a_final_evaluation_names_every_file_that_it_writes(quick_run):
    named = {path for name in final.writes(["val", "test"]) for path in quick_run.glob(name)}
    patterns = ("[!.]*.json", "*.html", "details/*.[jn]*", "figures/*")
    assert named == {path for pattern in patterns for path in quick_run.glob(pattern)}
