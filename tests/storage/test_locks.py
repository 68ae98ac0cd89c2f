"""An output folder's lock on a file system without flock."""

import errno
import fcntl
import socket
import time

import pytest

from groundtell.errors import InputError
from groundtell.storage import locks
from groundtell.storage.files import write_text
from groundtell.storage.outputs import claim


@pytest.fixture(autouse=True, params=[errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP])
def no_flock(request, monkeypatch):
    def flock(*_):
        raise OSError(request.param, "No locks available")

    monkeypatch.setattr(fcntl, "flock", flock)
    monkeypatch.setattr(locks, "LEASE_SECONDS", 0.6)


def written(out, text="ours"):
    with claim(out, "one", ["a.txt"]):
        write_text(out / "a.txt", text)


def test_a_command_at_work_keeps_its_folder_for_longer_than_a_lease(tmp_path):
    with claim(tmp_path / "out", "one", ["a.txt"]), pytest.raises(InputError, match="another comm"):
        written(tmp_path / "out")
    assert list(tmp_path.iterdir()) == []
    written(tmp_path / "out")


def test_the_lock_of_a_job_that_was_killed_on_another_node_runs_out(tmp_path):
    with claim(tmp_path, "one", ["a.txt"]):
        write_text(tmp_path / "a.txt", "first")
        left = {path: path.read_text() for path in tmp_path.glob(".groundtell/one.l*")}
    assert any(socket.gethostname() in text for text in left.values())
    for path, text in left.items():
        path.write_text(text.replace(socket.gethostname(), "another-node"))
    written(tmp_path, "again")
    assert (tmp_path / "a.txt").read_text() == "again"


def test_a_job_that_wakes_to_find_its_folder_taken_writes_no_more(tmp_path):
    written(tmp_path)
    with pytest.raises(InputError, match="another command"), claim(tmp_path, "one", ["a.txt"]):
        (tmp_path / ".groundtell/one.lease").unlink()
        written(tmp_path, "the other's")
        time.sleep(locks.LEASE_SECONDS)
        write_text(tmp_path / "a.txt", "too late")
    assert (tmp_path / "a.txt").read_text() == "the other's"
