"""The descriptions of the scores that groundtell's own evaluation gives."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any, Literal, get_args

from groundtell.metrics.score import Score

# The training-free baselines and the oracle, by the last part of their scores' names.
BASELINES = {
    "top_score": "Training-free: top detector score",
    "largest": "Training-free: largest region",
    "label_match": "Training-free: label match",
    "evidence": "Training-free: most word evidence",
    "ceiling": "Oracle: best proposal",
}
# How the scores under each set of options begin, and how a reader is told of them.
OPTIONS = {
    "": "",
    "plain/": "",
    "box_prior/": ", with the box prior",
    "expected_iou/": ", with the box prior and expected IoU",
    "refined/": ", with pointing options",
    "favoured/": ", with pointing options and rare classes favoured",
}
ExtraScores = Literal["box_prior", "expected_iou", "refined", "favoured", "structure", "posterior"]
_HEADLINES = [
    *("cider", "f1_all", "f1_loc", "box_acc", "box_acc/prior", "box_acc/evidence"),
    *("phrase/merged/recall1", "unfound_phrases"),
    *("plain/cider", "plain/f1_all", "plain/box_acc", "plain/box_acc/evidence"),
]
_NOTES = {
    "plain/box_acc": "by the likeliest region, as published",
    "refined/box_acc": "with all pointing options",
}
_SHARE = Score("", scale=100, bounds=(0, 100))


def extra_scores_for(metrics: Iterable[str]) -> list[str]:
    """The values of `extra_scores` that give these metrics, which may begin with a split."""
    parts = {part for metric in metrics for part in metric.split("/")}
    parts.discard("posterior")  # there it is an alignment's name
    for name, group in (("structure", STRUCTURE), ("posterior", POSTERIOR)):
        parts |= {name} if parts & {score.name for score in group} else set()
    return [name for name in get_args(ExtraScores) if name in parts]


def _kind(baseline: str) -> str:
    return "oracle: the best proposal" if baseline == "ceiling" else "training-free baseline"


def _placed(score: Score) -> Score:
    """With its place in a run's closing summary, and its note."""
    place = _HEADLINES.index(score.name) + 1 if score.name in _HEADLINES else 0
    return replace(score, headline=place, note=_NOTES.get(score.name, score.note))


def _mean(name: str, label: str, most: float = 100, **others: Any) -> Score:
    return Score(name, label, scale=100, resampling="mean", bounds=(0, most), **others)


def _grounding(start: str, marked: str) -> list[Score]:
    base = replace(_SHARE, needs=("boxes", "annotations"), listed=not start)
    base = replace(base, reads=() if start else ("pointing",))
    family = start + "box_acc"
    accuracy = replace(base, resampling="classes", family=family)
    scores = [
        replace(
            accuracy,
            name=family,
            label=f"Box accuracy{marked}",
            listed=not start or family in _NOTES,
        ),
        replace(accuracy, name=f"{family}/prior", label=f"Box accuracy of the prior{marked}"),
        replace(accuracy, name=f"{family}/*"),
    ]
    scores += [
        replace(accuracy, name=f"{family}/{baseline}", label=label + marked, note=_kind(baseline))
        for baseline, label in BASELINES.items()
    ]
    for mode in ("all", "loc"):
        sides = tuple(f"{start}{side}_{mode}" for side in ("precision", "recall"))
        f1 = replace(base, name=f"{start}f1_{mode}", label=f"F1_{mode}{marked}", digits=2)
        scores.append(replace(f1, resampling="f1", parts=(*sides, f"{start}recall_all")))
        scores += [replace(base, name=side) for side in sides if not start]
    return scores


def _phrases(start: str) -> Iterator[Score]:
    measures = {
        f"{protocol}/recall{depth}": f"Phrase R@{depth}, {label}"
        for protocol, label in (("merged", "merged box"), ("any", "any box"))
        for depth in (1, 5, 10)
    }
    base = replace(_SHARE, needs=("boxes",), resampling="ratio", listed=False)
    for measure, label in (measures | {"pointing": "Pointing game"}).items():
        name = f"{start}phrase/{measure}"
        score = replace(base, name=name, family=name, reads=() if start else ("pointing",))
        yield replace(score, label=label + OPTIONS[start], listed=not start)
        yield replace(score, name=f"{name}/*")
        if name == "phrase/merged/recall1":
            for baseline in BASELINES:
                yield replace(score, name=f"{name}/{baseline}", listed=True, note=_kind(baseline))


CAPTIONS = [
    _placed(score)
    for score in (
        *(
            replace(_SHARE, name=f"bleu{n}", label=f"BLEU-{n}", resampling="bleu", parts=(str(n),))
            for n in range(1, 5)
        ),
        replace(_SHARE, name="meteor", label="METEOR"),
        _mean("rouge_l", "ROUGE-L"),
        _mean("cider", "CIDEr", 1000, least_images=2),
        _mean("plain/cider", "CIDEr", 1000, listed=False),
        _mean("favoured/cider", "CIDEr, with rare classes favoured", 1000, listed=False),
        _mean("spice", "SPICE"),
        _mean("clipscore", "CLIPScore", 250),
        _mean("refclipscore", "RefCLIPScore", 143),
        Score("perplexity", "Perplexity", "min", bounds=(1, None)),
    )
]
GROUNDING = [_placed(score) for item in OPTIONS.items() for score in _grounding(*item)]
ANY_GROUNDING = replace(GROUNDING[0], label="grounding scores")  # to say why all are absent
PHRASES = [_placed(score) for start in ("", "plain/", "refined/") for score in _phrases(start)]
UNFOUND = _placed(
    replace(
        _SHARE,
        name="unfound_phrases",
        label="Phrases not found",
        direction="min",
        resampling="ratio",
        note="of the captions' noun phrases, by the detector",
    )
)
CHAIR = [
    Score(
        f"chair_{unit}{end}",
        f"CHAIR{unit}{marked}",
        "min",
        scale=100,
        resampling="ratio",
        bounds=(0, 100),
    )
    for end, marked in (("", ""), ("_unofficial", ", groundtell's word list"))
    for unit in "is"
]
_STRUCTURE = Score("", scale=100, reads=("callbacks.structure",), bounds=(-100, 100))
STRUCTURE = [
    replace(score, name=score.name + space)
    for score in (
        replace(_STRUCTURE, name="mnno", label="mNNO", bounds=(0, 100)),
        replace(_STRUCTURE, name="rho_vis", label="ρ_vis"),
        replace(_STRUCTURE, name="c_inter", label="C_inter", direction="min"),
        replace(_STRUCTURE, name="c_intra", label="C_intra"),
    )
    for space in ("", "/original")
]
POSTERIOR = [
    Score("kl", "KL", "min", digits=2, bounds=(0, None)),
    *(
        Score(name, direction="min")
        for name in ("posterior_gap", "marginal_nll", "reconstruction", "swapped_reconstruction")
    ),
    Score("code_share", direction="min"),
]
# These are logged under train/.
TRAINING = [
    *(
        Score(name, direction="min")
        for name in ("loss", "cross_entropy", "reconstruction", "kl", "marginal_nll")
    ),
    Score("reward"),
    *(
        Score(f"updates_at_{end}", direction=None, digits=0, listed=False, bounds=(0, None))
        for end in ("best", "stop")
    ),
]
# For a folder that holds no descriptions of its own.
ALL = [*CAPTIONS, *GROUNDING, *PHRASES, UNFOUND, *CHAIR, *STRUCTURE, *TRAINING, *POSTERIOR]
