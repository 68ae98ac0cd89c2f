"""benchmarks/, at tiny sizes."""

import pytest

from benchmarks.__main__ import main
from tests.support import ROOT, needs_java, read

KINDS = ("scored", "prepared", "small", "reported")


def measured(folder, part, *more):
    sizes = [f"{kind}_images=20" for kind in KINDS]
    main([f"parts=[{part}]", "repeats=1", "evaluated_images=2", *sizes, f"out={folder}", *more])
    assert [path.name for path in folder.iterdir()] == ["benchmarks.json"]
    return read(folder / "benchmarks.json")


@pytest.mark.exhaustive
def test_another_checkout_is_timed_on_the_same_files(tmp_path):
    figures = measured(tmp_path, "prepare", f"baseline={ROOT}")
    slow, fast = (figures[f"cpu_seconds/prepare_small/{side}"] for side in ("baseline", "ours"))
    assert figures["speedup_in_cpu_seconds/prepare_small"] == slow / fast


@needs_java
@pytest.mark.exhaustive
def test_the_timed_scorers_agree(tmp_path):
    assert measured(tmp_path, "scoring")["largest_difference/scoring"] < 1e-9


@pytest.mark.parametrize(
    ("arguments", "named"),
    [
        ("parts=[score,pictures] checkpoint=.", "images="),
        ("baseline=nowhere", "no checkout"),
        ("parts=[steps]", "no part steps"),
        ("repeat=1", "lists the keys"),
    ],
)
def test_a_bad_setting_is_refused_before_any_timing(arguments, named, tmp_path):
    with pytest.raises(SystemExit, match=named):
        main([*arguments.split(), f"out={tmp_path / 'out'}"])
    assert not (tmp_path / "out").exists()
