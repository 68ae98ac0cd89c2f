"""A result that is loaded, narrowed and saved again."""

from pathlib import Path

import pytest

from groundtell.evaluation.result import Result
from tests.storage.test_migrations import unpack


def contents(result):
    splits = [result.details(split) for split in ("val", "test")]
    captions = [[(s.image, s.text) for s in d.sentences] for d in splits]
    tables = [(d.per_image, d.images, dict(d.reference_captions)) for d in splits]
    return result.scores, result.described, captions, tables


@pytest.mark.parametrize("release", [1, 2, 3])
def test_every_stored_result_can_be_saved_in_todays_layout(release, cli):
    unpack(f"release_{release}")
    folders = [path.parent for path in Path().rglob("metrics.json")]
    assert any(Result.load(folder).images("val") for folder in folders)
    for number, folder in enumerate(folders):
        Result.load(folder).save(copy := Path(f"copy{number}"))
        assert contents(Result.load(copy)) == contents(Result.load(folder))
