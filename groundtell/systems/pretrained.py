"""A pretrained captioner joined to a pretrained zero-shot detector."""

import os
from collections.abc import Sequence
from functools import cached_property
from typing import Annotated, Any

from annotated_types import Le
from PIL import Image

from groundtell.provenance.code import code_digests
from groundtell.settings import BeamSize, Count, IdleWhen, PathText, Share
from groundtell.settings.ranges import require_in_range
from groundtell.storage.pretrained import model_state
from groundtell.systems.boxes import choose_boxes
from groundtell.systems.captioner import Precision, PretrainedCaptioner
from groundtell.systems.grounders import Grounder, grounder_for
from groundtell.systems.system import Detection, Role, System

CAPTIONER, GROUNDER = "HuggingFaceTB/SmolVLM-256M-Instruct", "google/owlvit-base-patch32"
_NOT_WRITING = IdleWhen(
    lambda s: (
        s["task"] == "ground" or s["checkpoint"] or s.get("predictions") or not s["captioner"]
    ),
    "the system does not write the captions here",
)
_NO_BOXES = IdleWhen(lambda s: not s["grounder"], "system.grounder is null")
_GIVEN_CAPTIONS = IdleWhen(
    lambda s: s["captioner"] and _NOT_WRITING.holds(s), "the captions come from elsewhere"
)


class Pretrained(System):
    """A pretrained captioner and detector, each a name on the Hugging Face Hub or a folder.

    Args:
        captioner: An image-to-text model; null for none.
        grounder: A zero-shot detector; null for captions without boxes.
        prompt: What the captioner is told; by default to write one sentence.
        start: The words that each caption is begun with; "A" under the default prompt.
        max_tokens: The most tokens that a caption may have.
        beam_size: Captions that the search keeps at each step; 1 is greedy.
        split_pictures: Lets a captioner read a picture in tiles too, which is far slower.
        precision: The captioner's; auto is bfloat16 where the device has it.
        min_score: A phrase with no better box is not found; by default the detector's own.
    """

    def __init__(
        self,
        captioner: Annotated[PathText | None, _GIVEN_CAPTIONS] = CAPTIONER,
        grounder: PathText | None = GROUNDER,
        # Marked as paths, so that the command line takes their commas and colons as typed.
        prompt: Annotated[PathText | None, _NOT_WRITING] = None,
        start: Annotated[PathText | None, _NOT_WRITING] = None,
        max_tokens: Annotated[Count, Le(1000), _NOT_WRITING] = 60,
        beam_size: Annotated[BeamSize, Le(16), _NOT_WRITING] = 3,
        split_pictures: Annotated[bool, _NOT_WRITING] = False,
        precision: Annotated[Precision, _NOT_WRITING] = "auto",
        min_score: Annotated[Share | None, _NO_BOXES] = None,
    ) -> None:
        captioner, grounder = (name and os.path.expanduser(name) for name in (captioner, grounder))
        require_in_range(Pretrained, locals())
        writing = prompt, start, max_tokens, beam_size, split_pictures, precision
        self.captioner = PretrainedCaptioner(captioner, *writing) if captioner else None
        self._detector, self.min_score = grounder, min_score

    @cached_property
    def grounder(self) -> Grounder:
        assert self._detector is not None
        return grounder_for(self._detector).to(self.device)

    def _is_built_in(self, role: Role) -> bool:
        """Whether no subclass has replaced that role."""
        return getattr(type(self), role) is getattr(Pretrained, role)

    def does(self, role: Role) -> bool:
        return bool(self.captioner if role == "write" else self._detector) or not self._is_built_in(
            role
        )

    def model(self, role: Role) -> str | None:
        name = self._detector if role == "detect" else self.captioner and self.captioner.model
        return name or None if self._is_built_in(role) else None

    def recipe(self, role: Role) -> Any:
        if not (model := self.model(role)):
            return None
        if role == "write" and self.captioner:
            return self.captioner.recipe()
        code = code_digests([type(self.grounder), choose_boxes])
        return [model_state(model), self.min_score, self.device.type, code]

    def write(self, pictures: Sequence[Image.Image]) -> list[str]:
        return self.captioner(pictures) if self.captioner else super().write(pictures)

    def detect(
        self, pictures: Sequence[Image.Image], phrases: Sequence[Sequence[str]]
    ) -> list[list[Detection]]:
        if not self._detector:
            return super().detect(pictures, phrases)
        least = self.grounder.min_score if self.min_score is None else self.min_score
        return [
            [choose_boxes(*pair, least) for pair in zip(asked, candidates, strict=True)]
            for asked, candidates in zip(phrases, self.grounder(pictures, phrases), strict=True)
        ]
