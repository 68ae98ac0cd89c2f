"""The default system's two models, called plainly through transformers, one picture at a time."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from PIL import Image

from groundtell.extraction.extractor import unit_corners
from groundtell.extraction.text_encoder import prompt
from groundtell.storage.pretrained import SAFELY, loading
from groundtell.systems.boxes import Candidates
from groundtell.systems.captioner import PROMPT, START
from groundtell.systems.grounders import OwlVitGrounder
from groundtell.systems.pretrained import Pretrained


def _loaded(model: str, kind: str, device: torch.device) -> tuple[Any, Any]:
    with loading(model) as transformers:
        network = getattr(transformers, kind).from_pretrained(model, **SAFELY).to(device)
        return network, transformers.AutoProcessor.from_pretrained(model, trust_remote_code=False)


@dataclass
class _PlainGrounder(OwlVitGrounder):
    @cached_property
    def _parts(self) -> tuple[Any, Any]:
        return _loaded(self.model, "AutoModelForZeroShotObjectDetection", self.device)

    @torch.inference_mode()
    def __call__(
        self, pictures: Sequence[Image.Image], phrases: Sequence[Sequence[str]]
    ) -> list[list[Candidates]]:
        (network, processor), found = self._parts, []
        for picture, own in zip(pictures, phrases, strict=True):
            texts = [[*map(prompt, own)]]
            inputs = processor(images=picture, text=texts, truncation=True, return_tensors="pt")
            outputs = network(**inputs.to(self.device))
            boxes = unit_corners(outputs.pred_boxes[0].cpu()) * (torch.tensor(picture.size * 2) - 1)
            found.append([Candidates(boxes, each) for each in outputs.logits[0].T.cpu()])
        return found


class Plain(Pretrained):
    """With the same picture sizes, prompts, search and choice of boxes. Each model has the
    precision that transformers loads it in, unless the processor would have to emulate that."""

    @cached_property
    def grounder(self) -> _PlainGrounder:
        return _PlainGrounder(str(self._detector), 0).to(self.device)

    @cached_property
    def _parts(self) -> tuple[Any, Any]:
        assert self.captioner is not None
        network, processor = _loaded(
            self.captioner.model, "AutoModelForImageTextToText", self.device
        )
        return network.float() if self.captioner.dtype == torch.float32 else network, processor

    @torch.inference_mode()
    def write(self, pictures: Sequence[Image.Image]) -> list[str]:
        assert self.captioner is not None
        (network, processor), captions = self._parts, []
        question = [{"type": "image"}, {"type": "text", "text": PROMPT}]
        chat = [{"role": "user", "content": question}]
        text = f"{processor.apply_chat_template(chat, add_generation_prompt=True)} {START}"
        for picture in pictures:
            whole = {"do_image_splitting": False, "do_resize": False}
            inputs = processor(text=text, images=[picture], return_tensors="pt", **whole)
            tokens = network.generate(
                **inputs.to(self.device),
                max_new_tokens=self.captioner.max_tokens,
                num_beams=self.captioner.beam_size,
                do_sample=False,
            )
            answer = tokens[0, inputs["input_ids"].shape[1] - 1 :]  # from the start's one token
            captions.append(processor.decode(answer, skip_special_tokens=True).strip())
        return captions
