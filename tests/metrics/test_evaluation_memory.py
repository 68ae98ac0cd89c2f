"""What evaluation streams or packs to save memory equals its plain form."""

import pytest

from groundtell.datamodules import corpus_module, packed_references
from groundtell.storage.files import write_json
from groundtell.storage.streamed import OnDemand, stream_json


def test_a_streamed_file_has_the_bytes_of_a_written_one(tmp_path):
    whole = {"é": {"a": ["a", 0.1], 'b"': ['b"', 0.1]}, "list": [{"x": 1}, None], "none": []}
    members = OnDemand(["a", 'b"'], lambda name: [name, 0.1])
    write_json(tmp_path / "whole", whole)
    stream_json(
        tmp_path / "streamed", {"é": members, "list": iter(whole["list"]), "none": iter([])}
    )
    assert (tmp_path / "streamed").read_bytes() == (tmp_path / "whole").read_bytes()


@pytest.mark.parametrize("split", ["train", "test"])
def test_packed_references_are_those_in_the_file(split, corpus, monkeypatch):
    monkeypatch.setattr(corpus_module, "PACKED_ABOVE", 2)
    monkeypatch.setattr(packed_references, "_TEXTS_AT_ONCE", 7)
    data = corpus_module.CorpusModule(corpus)
    stored, texts = data.corpus, data.corpus.texts()
    annotations = [[] for _ in texts]
    names = "captions", "positions", "words", "classes", "boxes"
    columns = (stored.dataset(f"annotations/{name}")[:].tolist() for name in names)
    for caption, position, word, kind, box in zip(*columns, strict=True):
        annotations[caption].append((position, word, data.info.classes[kind], tuple(box)))
    assert isinstance(packed := data.references(split), packed_references.PackedReferences)
    assert list(packed.items()) == [
        (stored.ids[image], [(texts[c], annotations[c]) for c in stored.captions(image)])
        for image in stored.images(split)
    ]
