"""The files that GVD's official scorer reads."""

from collections.abc import Mapping, Sequence
from typing import Any

from groundtell.data.ids import json_id
from groundtell.data.info import Reference
from groundtell.metrics.grounding import Entry


def official_submission(results: Mapping[str, Sequence[Entry]], given: bool) -> dict[str, Any]:
    return {
        "results": results,
        "eval_mode": "GT" if given else "gen",
        "external_data": {"used": True, "details": "Region features from a pretrained model."},
    }


def official_image(image: str, captions: Sequence[Reference]) -> dict[str, Any]:
    def caption(reference: Reference) -> dict[str, Any]:
        return {
            "tokens": reference.tokens,
            "process_clss": [word.name for word in reference.annotations],
            "process_idx": [word.position for word in reference.annotations],
            "process_bnd_box": [list(word.box) for word in reference.annotations],
        }

    return {"image_id": json_id(image), "captions": [caption(c) for c in captions]}
