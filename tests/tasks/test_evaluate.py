"""task=evaluate, and a run that is scored again."""

from pathlib import Path

from groundtell.datamodules.demo.module import write_demo_corpus
from tests.support import SCORED, config_of, on, read


def test_an_evaluation_never_takes_anothers_place(cli, corpus):
    cli(*on(corpus), "out=run")
    first = read("run/metrics.json")
    cli(*on(corpus), "pointing.box_prior=true", "out=run")
    assert [read(path) for path in Path("run").glob("evaluations/*/metrics.json")] == [first]
    write_demo_corpus(Path("other.h5"), {"train": 3, "test": 2}, seed=5)
    run = ("task=evaluate", "checkpoint=run", *SCORED)
    for data in ((), ("data.path=other.h5",), ()):
        cli(*run, *data)
    assert sorted(len(read(p)) for p in Path("run").glob("evaluate-*/captions_test.json")) == [2, 7]
    assert config_of("run/evaluate-test-beam1")["data"]["path"] == str(corpus)
    cli("from_config=run/evaluate-test-beam1", "out=again")
    assert read("again/metrics.json") == read("run/evaluate-test-beam1/metrics.json")
    assert "the content of the corpus changed" in cli.refuses(
        *run, "data.path=other.h5", "out=run/evaluate-test-beam1"
    )
