"""The entries of a result's gallery: a few images, with the regions behind every word."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from groundtell.data.sentence import GroundedSentence
from groundtell.reports.page import picture_url

if TYPE_CHECKING:
    from torch import Tensor

_REGIONS_PER_WORD = 5


def gallery_entry(
    generated: GroundedSentence,
    given: Sequence[GroundedSentence],
    reference: str,
    regions: Sequence[Sequence[float]],
    probabilities: Mapping[str | None, "Tensor"],
    given_alignment: str,
) -> dict[str, Any]:
    """One image of a gallery. `given` has its first reference under each alignment. The `regions`'
    `probabilities` [T, M] go by the alignment, and under None for the generated caption."""
    return {
        "image": generated.image,
        "picture": generated.picture and picture_url(generated.picture),
        "size": generated.size,
        "boxes": regions,
        "reference": reference,
        "own": {"generated": generated.alignment, "given": given_alignment},
        "generated": _words(generated, probabilities.get(None)),
        "given": {s.alignment: _words(s, probabilities.get(s.alignment)) for s in given},
    }


def _words(sentence: GroundedSentence, p: "Tensor | None") -> list[dict[str, Any]]:
    """Each word with the boxes that a page draws, and the likeliest regions, which it shades."""
    words = []
    for t, (_, boxes) in enumerate(sentence.shown("nouns")):
        word, regions, weights = sentence.words[t], [], []
        if p is not None:
            top = p[t].topk(min(_REGIONS_PER_WORD, p.shape[1]))
            regions = top.indices[top.values > 0].tolist()
            weights = top.values.double().round(decimals=3).tolist()
        words.append(
            {"word": word.word, "box": word.box, "probability": word.probability}
            | {"groundable": bool(boxes), "instances": boxes}
            | {"regions": regions, "weights": weights}
        )
    return words
