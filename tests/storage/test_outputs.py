"""The list of a task's files in an output folder, and its lock."""

import shutil
import tarfile
import threading
from pathlib import Path

import pytest

from groundtell.errors import InputError
from groundtell.storage.files import write_text
from groundtell.storage.outputs import Output, claim
from tests.support import ROOT

NAMES = ["a.txt", "b.txt", "parts/*.txt"]


@pytest.fixture
def out(tmp_path):
    return tmp_path / "new/out"


def written(out, *names, task="one", **options):
    with claim(out, task, NAMES, **options):
        for name in names:
            write_text(out / name, "ours")


def users(path):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("mine")
    return path


def test_a_task_replaces_its_own_files_also_in_a_moved_folder(out):
    written(out, "a.txt", "parts/1.txt")
    moved = out.rename(out.with_name("moved"))
    with claim(moved, "one", NAMES):
        write_text(moved / "parts/1.txt", "again")
    assert (moved / "parts/1.txt").read_text() == "again"


@pytest.mark.parametrize("name", ["a.txt", "parts/1.txt", "parts", "a.txt/inside"])
def test_a_users_file_in_the_way_is_refused_and_nothing_is_left_behind(name, out):
    users(out / name)
    before = set(out.rglob("*"))
    with pytest.raises(InputError, match=f"{name.removesuffix('/inside')} was not written by"):
        written(out)
    assert set(out.rglob("*")) == before


@pytest.mark.parametrize("name", ["a.txt", "parts"])
def test_a_broken_link_is_in_the_way_too(name, out):
    out.mkdir(parents=True)
    (out / name).symlink_to("nowhere")
    with pytest.raises(InputError, match=name):
        written(out)


def test_a_file_that_was_edited_or_became_a_link_is_the_users(out):
    written(out, "a.txt")
    (out / "a.txt").rename(out / "kept")
    (out / "a.txt").symlink_to("kept")
    with pytest.raises(InputError, match="a.txt was changed"):
        written(out)
    (out / "a.txt").unlink()
    users(out / "a.txt")
    with pytest.raises(InputError, match="a.txt was changed"):
        written(out)


def test_a_file_that_appears_meanwhile_or_was_not_named_is_kept(out):
    with claim(out, "one", NAMES):
        for name in ("a.txt", "unnamed.txt"):
            users(out / name)
            with pytest.raises(InputError, match=name):
                write_text(out / name, "ours")
            assert (out / name).read_text() == "mine"
    assert not list(out.glob(".*.partial"))


def test_another_tasks_files_stay_and_one_with_other_names_may_share_the_folder(out):
    written(out, "a.txt")
    with pytest.raises(InputError, match="task=one"):
        written(out, task="two")
    with claim(out, "three", ["c.txt"], replaces=True) as output:
        write_text(out / "c.txt", "ours")
        output.remove(out / "a.txt")
    assert {path.name for path in out.glob("*.txt")} == {"a.txt", "c.txt"}


def test_earlier_files_are_deleted_only_after_a_success(out):
    written(out, "a.txt", "b.txt")
    users(out / "notes.txt")
    with pytest.raises(KeyError), claim(out, "one", NAMES, replaces=True):
        raise KeyError
    assert (out / "b.txt").exists()
    written(out, "a.txt", replaces=True)
    assert {path.name for path in out.glob("*.txt")} == {"a.txt", "notes.txt"}
    users(out / "b.txt").write_text("ours")  # the list has forgotten the deleted file
    with pytest.raises(InputError, match="b.txt"):
        written(out)


def test_a_command_that_writes_nothing_leaves_no_folder(out, tmp_path):
    written(out)
    assert list(tmp_path.iterdir()) == []


def test_only_the_tasks_own_partial_files_are_swept_up(out):
    written(out, "a.txt")
    ours, theirs = users(out / ".a.txt.12.partial"), users(out / ".notes.txt.12.partial")
    written(out)
    assert (ours.exists(), theirs.exists()) == (False, True)


def test_a_second_command_is_refused_or_waits(out):
    second = threading.Thread(target=written, args=[out, "b.txt"], kwargs={"wait": True})
    with claim(out, "one", NAMES):
        with pytest.raises(InputError, match="another command"):
            written(out)
        second.start()
        second.join(0.2)
        write_text(out / "a.txt", "ours")
        assert not (out / "b.txt").exists()
    second.join()
    with claim(out, "one", NAMES) as output:
        assert {path.name for path in output.own_files(NAMES)} == {"a.txt", "b.txt"}


def test_two_tasks_that_write_the_same_names_cannot_begin_at_once(out):
    with claim(out, "one", NAMES), pytest.raises(InputError):
        written(out, task="two")


def test_a_list_that_a_kill_cut_short_still_opens(out):
    written(out, "a.txt")
    with (out / ".groundtell/one.jsonl").open("a") as file:
        file.write('{"file": "b.t')
    written(out, "a.txt", "b.txt")
    written(out, "b.txt", replaces=True)
    assert [path.name for path in out.glob("*.txt")] == ["b.txt"]


@pytest.mark.parametrize(
    "line",
    [
        '{"file": "../mine.txt", "digest": null}',
        '{"file": "OUTSIDE", "digest": null}',
        '{"file": 3, "digest": null}',
        '{"file": "a.txt"}',
        "[]",
        "nonsense",
    ],
)
def test_a_damaged_list_is_refused_and_reaches_nothing_outside(line, out):
    written(out, "a.txt")
    outside = users(out.parent / "mine.txt")
    with (out / ".groundtell/one.jsonl").open("a") as file:
        file.write(line.replace("OUTSIDE", str(outside)) + "\n")
    with pytest.raises(InputError, match="damaged"):
        written(out, replaces=True)
    assert outside.exists()


def test_a_list_of_a_newer_format_is_refused(out):
    users(Path(out, ".groundtell/one.jsonl")).write_text('{"format": 99, "names": []}\n')
    with pytest.raises(InputError, match="Upgrade"):
        written(out)


RUN = ["config.yaml", "best.ckpt", "metrics.json", "captions_val.json", "grounding_val_*.json"]


@pytest.fixture
def unlisted(tmp_path):
    """The folders of the last release that listed no files."""
    with tarfile.open(ROOT / "tests/data/release_2.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    return tmp_path


def test_a_run_or_a_sweep_without_a_list_goes_on_and_takes_no_file_of_the_users(unlisted):
    run = unlisted / "multirun/gvd-corpus-seed1-bdb4ed"
    by_hand = users(run / "grounding_val_by_hand.json")
    with pytest.raises(InputError, match="by_hand.json was not written"), claim(run, "train", RUN):
        pass
    by_hand.unlink()
    with claim(run, "train", RUN) as output:
        assert len(output.own_files(RUN)) == 7
    with claim(unlisted / "sweep", "multirun", ["sweeps.json", "multirun.yaml"]) as output:
        assert len(output.own_files(output.names)) == 2


def test_no_other_file_without_a_list_is_anyones(unlisted):
    users(unlisted / "copy/captions_val.json")
    shutil.copy(unlisted / "last_stage/config.yaml", unlisted / "copy")
    users(unlisted / "sweep/captions.csv")  # its report was never written
    for folder, task, name in [
        ("copy", "train", "captions_val.json"),
        ("evaluation", "train", "metrics.json"),
        ("sweep", "report", "captions.csv"),
        ("export", "export", "README.md"),
        ("captioned", "caption", "captions.json"),
    ]:
        with pytest.raises(InputError, match=f"{name} was not written"):
            Output(unlisted / folder, task, [name]).require_free()
