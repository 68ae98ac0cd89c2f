"""Finds the pictures and the training captions that belong to a report's rows."""

from collections.abc import Container, Iterator, Sequence
from contextlib import contextmanager
from functools import cache, reduce
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from groundtell.data.ids import image_key
from groundtell.data.info import SPLITS
from groundtell.datamodules.corpus import Corpus, is_corpus
from groundtell.datamodules.demo.module import write_demo_corpus
from groundtell.datamodules.readers.pictures import named_pictures
from groundtell.evaluation.result import Result
from groundtell.readers.problems import Problems
from groundtell.reports.sources import Pictures, Sources
from groundtell.settings.dotted import get
from groundtell.storage.files import existing
from groundtell.tasks.stored import find_corpus
from groundtell.text.matching import letters

_TEXTS_AT_ONCE = 4096


def corpus_pictures(corpus: Corpus) -> Pictures:
    return Pictures(lambda i: i in corpus.positions and corpus.has_picture(i), corpus.picture)


def training_captions(corpus: Corpus) -> Container[str] | None:
    """The `letters` of each caption in the training split, or None if there is none."""
    trained = np.repeat(corpus.splits == SPLITS.index("train"), np.diff(corpus.caption_offsets))
    texts, captions = corpus.dataset("captions/texts").asstr(), set[str]()
    for start in range(0, len(trained), _TEXTS_AT_ONCE):
        if trained[part := slice(start, start + _TEXTS_AT_ONCE)].any():
            captions.update(map(letters, texts[part][trained[part]]))
    return captions or None


def _pictures_in(path: Path) -> Pictures:
    if is_corpus(path):
        return corpus_pictures(Corpus(path))
    _, files = named_pictures(path, Problems(skip_bad=True))
    return Pictures(lambda i: image_key(i) in files, lambda i: files[image_key(i)].read_bytes())


@contextmanager
def sources_of(runs: Sequence[Result], pictures: str | None, most: int) -> Iterator[Sources]:
    """The corpora that the runs' configs name, where they are now. The demo set is
    drawn again. `pictures` names a folder or a corpus to take the pictures from instead."""
    with TemporaryDirectory(prefix="groundtell-demo-") as scratch:

        @cache
        def stored(path: Path) -> Corpus | None:
            return Corpus(path) if is_corpus(path) else None

        @cache
        def demo(seed: int, *sizes: int) -> Corpus:
            path = Path(scratch, f"{seed} {sizes}.h5")
            write_demo_corpus(path, dict(zip(SPLITS, sizes, strict=True)), seed)
            return Corpus(path)

        def corpus_of(run: Result) -> Corpus | None:
            if (seed := get(run.config, "data.demo_seed")) is not None:
                drawn = demo(seed, *(get(run.config, f"data.{s}_images", 0) for s in SPLITS))
                return drawn if drawn.fingerprint == run.record.inputs.get("corpus") else None
            key = "references" if run.scored_split else "data.path"
            name = find_corpus(run.config, run.folder, key) or get(run.config, key)
            return stored(Path(name).expanduser()) if isinstance(name, str | Path) else None

        corpora, captions_in = {run: corpus_of(run) for run in runs}, cache(training_captions)

        def training(run: Result) -> Container[str] | None:
            """The training captions of a run, unless its corpus has been prepared again since."""
            corpus, then = corpora.get(run), run.record.inputs.get("corpus")
            return captions_in(corpus) if corpus and then in (None, corpus.fingerprint) else None

        if pictures:
            places = [_pictures_in(existing(pictures, "images"))]
        else:
            places = [
                corpus_pictures(corpus) for corpus in dict.fromkeys(corpora.values()) if corpus
            ]
            folders = dict.fromkeys(str(run.config.get("images") or "") for run in runs)
            places += [_pictures_in(Path(name)) for name in folders if name and Path(name).is_dir()]
        yield Sources(reduce(Pictures.or_else, places, Pictures()), most, training)
