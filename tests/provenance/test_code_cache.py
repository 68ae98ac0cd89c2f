"""A module's digest is the same whether it is parsed or read from the user's cache."""

from groundtell.provenance import code


def test_a_kept_digest_is_that_of_the_same_source_alone(tmp_path, monkeypatch):
    monkeypatch.setattr(code, "user_cache_path", lambda name: tmp_path / name)
    file, read = tmp_path / "mine.py", code._read.__wrapped__
    for source in (b"import os\nsize = 1\n", b"import re\nsize = 2\n"):
        file.write_bytes(source)
        parsed = code._parsed("mine", file, source)
        assert read("mine", file, 0) == parsed
        with monkeypatch.context() as patch:
            patch.delattr(code, "_parsed")
            assert read("mine", file, 0) == parsed
    for kept in (tmp_path / "groundtell" / "code").iterdir():
        kept.write_text('["cut')
    assert read("mine", file, 0) == parsed
