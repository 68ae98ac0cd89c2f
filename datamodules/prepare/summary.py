"""What task=prepare says of the corpus that it built."""

import numpy as np

from groundtell.data.boxes import hits
from groundtell.data.info import NO_LABEL, SPLITS
from groundtell.datamodules.corpus import Corpus
from groundtell.datamodules.prepare.builder import LeftOut
from groundtell.errors import examples
from groundtell.text.vocabulary import SPECIAL_WORDS, UNK


def summary(corpus: Corpus, left_out: LeftOut) -> str:
    info, regions = corpus.info, np.diff(corpus.region_offsets)
    sizes = ", ".join(f"{split} {len(corpus.images(split)):,}" for split in SPLITS)
    unlabelled = (corpus.dataset("regions/labels")[:] == NO_LABEL).mean()
    bare = int((np.diff(corpus.caption_offsets) == 0).sum())
    rows = {
        "images": f"{len(corpus.ids):,} ({sizes})",
        "captions": f"{len(corpus.word_offsets) - 1:,}",
        **({"uncaptioned": f"{bare:,} test images, kept for task=caption"} if bare else {}),
        "vocabulary": f"{len(info.words) - len(SPECIAL_WORDS):,} words",
        "classes": f"{len(info.classes):,}",
        "UNK words": f"{(corpus.words == UNK).mean():.1%} of all words",
        "regions per image": f"{regions.mean():.1f} ({regions.min()} to {regions.max()})",
        "feature width": f"{info.feature_size:,}",
        "UNK regions": f"{unlabelled:.1%} have no label",
        "word evidence": _evidence(corpus, unlabelled < 1),
        "oracle recall": _oracle_recall(corpus),
    }
    if further := len(corpus.held_out_classes):
        rows["classes"] += f", and {further:,} more that only held-out words are scored on"
    if info.image_encoder or info.has_global_words:
        vectors = corpus.global_word_vectors()
        model, words = info.image_encoder.get("model", "unnamed"), vectors.names if vectors else ()
        rows["image encoder"] = f"{model}, with vectors for {len(words):,} words"
    if corpus.extra_names:
        rows["extras"] = ", ".join(corpus.extra_names)
    if corpus.supervision:
        rows["supervision"] = (
            f"{' and '.join(corpus.supervision)} from ground-truth boxes, which marks every model "
            "of this corpus as supervised. Only annotations= scores without supervising"
        )
    for kind, images in vars(left_out).items():
        some = f": {examples(images)}" if images else ""
        rows[kind.replace("_", " ")] = f"{len(images):,} images{some}"
    return "\n".join(f"{name:<19}{text}" for name, text in rows.items())


def _evidence(corpus: Corpus, labelled: bool) -> str:
    if vectors := corpus.word_vectors():
        count = vectors.table(corpus.info.words).any(1).sum()
        kind = "logits" if corpus.info.has_logits else "cosines"
        return f"{count:,} words, from {vectors.source}, as {kind}"
    return "from the regions' labels" if labelled else "none: add word_vectors= or detections="


def _oracle_recall(corpus: Corpus) -> str:
    """The share of annotated words that some region would hit."""
    if not corpus.info.has_boxes:
        return "none: the regions have no boxes"
    if not len(captions := corpus.annotations("captions")):
        return "none: no word is annotated"
    annotated = corpus.annotations("boxes")[order := captions.argsort(kind="stable")]
    starts = np.searchsorted(captions[order], corpus.caption_offsets)
    boxes, offsets = corpus.dataset("regions/boxes")[:], corpus.region_offsets
    reachable = sum(
        hits(boxes[offsets[i] : offsets[i + 1]], annotated[starts[i] : starts[i + 1], None])
        .any(1)
        .sum()
        for i in np.flatnonzero(np.diff(starts))
    )
    return f"{reachable / len(annotated):.1%} of {len(annotated):,} annotated words"
