"""Pictures inside a container give the corpus that their own files give."""

from pathlib import Path

import transformers

from groundtell.datamodules.corpus import Corpus
from groundtell.tasks import prepare
from tests import formats
from tests.containers import PICTURES, beside, hub_rows, packed, parquet
from tests.support import write


def test_extraction_reads_containers_and_the_corpus_finds_their_pictures(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    config = transformers.ResNetConfig(embedding_size=4, hidden_sizes=[8], depths=[1])
    transformers.ResNetModel(config).save_pretrained("cnn")
    boxes = [{"image_id": i, "category_id": 18, "bbox": [5, 5, 30, 30]} for i in PICTURES]
    settings = {"boxes": write("boxes.json", boxes), "splits": formats.splits(), "min_count": 1}
    settings["extractor"] = {"kind": "roi", "backbone": "cnn", "resolution": 32}
    sources = [packed(name, beside()) for name in ("loose", "0.zip", "0.tar", "0.tar.gz")]
    fingerprints = set()
    for source in [*sources, parquet("train.parquet", hub_rows(), group_rows=3)]:
        prepare.run(prepare.Settings.of(settings | {"captions": source, "images": source}))
        corpus = Corpus("corpus.h5")
        fingerprints.add(corpus.fingerprint)
        assert {int(name): corpus.picture(name) for name in corpus.ids} == PICTURES
    assert len(fingerprints) == 1
    Path("train.parquet").unlink()
    assert not corpus.has_picture("101") and corpus.picture("101") is None
