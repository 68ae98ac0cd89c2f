"""task=prepare: builds a corpus file from the user's files."""

import glob
import logging
from pathlib import Path

from groundtell.datamodules.corpus import Corpus, is_corpus
from groundtell.datamodules.prepare.builder import CorpusBuilder, LeftOut
from groundtell.datamodules.prepare.summary import summary
from groundtell.datamodules.readers.boxes.annotations import read_annotations
from groundtell.datamodules.readers.names import read_names
from groundtell.errors import InputError
from groundtell.readers.problems import Problems
from groundtell.storage.files import existing, write_text
from groundtell.storage.outputs import claim
from groundtell.tasks.garbage import seldom_collecting
from groundtell.tasks.prepare.captions import Splitter, captions_of, scoring_references
from groundtell.tasks.prepare.regions import RegionSource, boxes_role, extras_of
from groundtell.tasks.prepare.settings import Settings

__all__ = ["Settings", "run"]
log = logging.getLogger(__name__)
_INPUTS = (
    "captions", "images", "splits", "boxes", "classes", "detections", "label_names", "annotations",
    "references", "word_vectors", "global_word_vectors",
)  # fmt: skip


def run(settings: Settings) -> None:
    out = Path(settings.out).expanduser()
    listing = out.parent / f"{out.name}.skipped.txt"
    for key in _INPUTS:
        if path := getattr(settings, key):
            existing(path, key)
    if out.exists() and not (out.is_file() and is_corpus(out)):
        raise InputError(f"{out}: exists and is no corpus, so it stays. Give out= a new file name.")
    problems = Problems(settings.skip_bad, False, settings.tokenizer, dict(settings.match_by))
    names = [glob.escape(path.name) for path in (out, listing)]
    with claim(out.parent, f"prepare {out.name}", names) as output, seldom_collecting():
        captions = captions_of(settings, boxes_role(settings), problems)
        splitter = Splitter(settings, captions, problems)
        builder = _builder(settings, splitter, problems)
        log.info(
            "Reading captions as %s, and features as %s.", captions.format, builder.features.format
        )
        builder.build(out)
        corpus = Corpus(out)
        print(summary(corpus, builder.left_out), *splitter.remarks(corpus), sep="\n")
        if problems.skipped:
            write_text(listing, "\n".join(problems.skipped) + "\n")
            print(f"Skipped {len(problems.skipped):,}, all listed in {listing}:")
            print(*problems.skipped[:10], sep="\n")
        else:
            output.remove(output.folder / listing.name)
    print(f"Saved: {out}")


def _builder(settings: Settings, splitter: Splitter, problems: Problems) -> CorpusBuilder:
    captions, extras, annotations = splitter.captions, extras_of(settings), None
    references = scoring_references(settings, captions, problems)
    if settings.annotations:
        path = existing(settings.annotations, "annotations")
        unite = settings.ambiguous_words == "union"
        listed = settings.label_names
        names = read_names(existing(listed, "label_names")) if listed else None
        annotations = read_annotations(path, problems, captions, settings.box_format, unite, names)
    regions = RegionSource(settings, captions, problems)
    return CorpusBuilder(
        captions,
        regions.features,
        problems,
        splitter.assign,
        min_count=settings.min_count,
        pictures=regions.pictures,
        word_vectors=regions.word_vectors,
        image_encoder=regions.image_encoder,
        global_word_vectors=regions.global_word_vectors,
        extras=extras,
        annotations=annotations,
        scored_against=references,
        left_out=LeftOut(regions.uncaptioned, only_in_splits=splitter.only_listed),
    )
