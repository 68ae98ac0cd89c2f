"""Where a multirun stands, and the time that it has left."""

from types import SimpleNamespace

from groundtell.tasks.multirun import folder as tally


def test_the_time_left_follows_the_jobs_that_worked_and_how_many_run_at_once(tmp_path, monkeypatch):
    clock, said = [0], []
    monkeypatch.setattr(tally, "time", SimpleNamespace(monotonic=lambda: clock[0]))
    monkeypatch.setattr(tally, "start_logging", lambda: None)
    monkeypatch.setattr(tally.log, "info", lambda text, *values, **_: said.append(text % values))

    def lasting(seconds, worked=True):
        return lambda: clock.__setitem__(0, clock[0] + seconds) or worked

    with tally.tallied(tmp_path, 7) as jobs:
        jobs.run(0, lasting(1, worked=False), tmp_path)
        jobs.run(1, lasting(100), tmp_path)
        jobs.run(2, lasting(20), tmp_path)
        jobs.run(3, lambda: jobs.run(4, lasting(60), tmp_path), tmp_path)
    assert said == [
        "Run 1 of 7",
        "Run 2 of 7",
        "Run 3 of 7, with about 0:08:20 left in all",
        "Run 4 of 7, with about 0:04:00 left in all",
        "Run 5 of 7, with about 0:02:00 left in all",
    ]
    assert not list(tmp_path.glob("*/*"))
