"""Zero-shot detectors, which are told a phrase and score their boxes for it."""

import inspect
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from PIL import Image
from torch import Tensor

from groundtell.acceleration.kernels import without_tf32
from groundtell.errors import InputError
from groundtell.extraction import OwlVitExtractor
from groundtell.extraction.extractor import LazyModels
from groundtell.extraction.text_encoder import prompt
from groundtell.storage.pretrained import load_config, load_network, load_processor, loading
from groundtell.systems.boxes import Candidates

_PURPOSE = "Finding boxes"
_PHRASES_AT_ONCE = 12  # Grounding DINO reads at most 256 tokens
_LONGEST_PHRASE = 8  # words, counted from its end


@dataclass
class Grounder(LazyModels, ABC):
    model: str

    @property
    @abstractmethod
    def min_score(self) -> float:
        """Below it, this detector's best box seldom shows the phrase."""

    @abstractmethod
    def __call__(
        self, pictures: Sequence[Image.Image], phrases: Sequence[Sequence[str]]
    ) -> list[list[Candidates]]:
        """For each phrase of each picture."""


def grounder_for(model: str) -> Grounder:
    config = load_config(model, _PURPOSE)
    with loading(model, _PURPOSE) as transformers:
        if type(config) not in transformers.MODEL_FOR_ZERO_SHOT_OBJECT_DETECTION_MAPPING:
            raise InputError(
                f"{model}: is no zero-shot detector, but a {config.model_type}. Give "
                "system.grounder= one that is, such as google/owlvit-base-patch32."
            )
    if config.model_type == "owlvit":
        return OwlVitGrounder(model, config.vision_config.image_size)
    return AutoGrounder(model)


@dataclass
class OwlVitGrounder(Grounder):
    """It shares the extractor's fast vision tower, and embeds each text once for all pictures."""

    resolution: int
    min_score = 0.02  # chosen on development photographs

    @cached_property
    def _extractor(self) -> OwlVitExtractor:
        return OwlVitExtractor([], self.model, self.resolution).to(self.device)

    def __call__(
        self, pictures: Sequence[Image.Image], phrases: Sequence[Sequence[str]]
    ) -> list[list[Candidates]]:
        texts = self._extractor.text_encoder.embed([prompt(p) for own in phrases for p in own])
        patches, found = self._extractor.patches(pictures), []
        for b, own in enumerate(texts.split([*map(len, phrases)])):
            shifts, scales = patches.logit_terms[b].T
            logits = (own @ patches.vectors[b].T + shifts) * scales  # [phrases, M]
            boxes = patches.corners[b] * (torch.tensor(pictures[b].size * 2) - 1)
            found.append([Candidates(boxes, each) for each in logits])
        return found


@dataclass
class AutoGrounder(Grounder):
    """Any detector that transformers' Auto classes load, through its own processor."""

    @cached_property
    def _network(self) -> Any:
        kind = "AutoModelForZeroShotObjectDetection"
        return load_network(self.model, kind, _PURPOSE).to(self.device)

    @cached_property
    def _processor(self) -> Any:
        return load_processor(self.model, _PURPOSE)

    @property
    def min_score(self) -> float:
        signature = inspect.signature(self._processor.post_process_grounded_object_detection)
        return float(signature.parameters["threshold"].default)

    def __call__(
        self, pictures: Sequence[Image.Image], phrases: Sequence[Sequence[str]]
    ) -> list[list[Candidates]]:
        return [
            [
                candidates
                for start in range(0, len(own), _PHRASES_AT_ONCE)
                for candidates in self._asked(picture, own[start : start + _PHRASES_AT_ONCE])
            ]
            for picture, own in zip(pictures, phrases, strict=True)
        ]

    @torch.inference_mode()
    @without_tf32()
    def _asked(self, picture: Image.Image, phrases: Sequence[str]) -> list[Candidates]:
        # A full stop would end the phrase for a detector that reads them all as one text.
        texts = [" ".join(p.lower().replace(".", " ").split()[-_LONGEST_PHRASE:]) for p in phrases]
        inputs = self._processor(images=picture, text=[texts], truncation=True, return_tensors="pt")
        outputs = self._network(**inputs.to(self.device))
        (found,) = self._processor.post_process_grounded_object_detection(
            outputs, threshold=-1.0, target_sizes=[(picture.height, picture.width)]
        )
        last = torch.tensor(picture.size * 2) - 1
        boxes = found["boxes"].cpu().clamp_min(0).minimum(last)
        if "logits" not in outputs:  # it lists each box under one phrase, as OmDet-Turbo does
            logits, labels = found["scores"].logit(1e-6).cpu(), found["labels"].cpu()
            chosen = (labels == at for at in range(len(texts)))
            return [Candidates(boxes[own], logits[own]) for own in chosen]
        rows = outputs.logits[0].T.cpu()
        if len(inputs["input_ids"]) == 1 and len(rows) > len(texts):
            rows = self._by_phrase(rows, inputs["input_ids"][0].cpu(), len(texts))
        return [Candidates(boxes, row) for row in rows]

    def _by_phrase(self, logits: Tensor, tokens: Tensor, count: int) -> Tensor:
        """Grounding DINO scores each token [T, M] of "a dog. a ball."; a phrase has its best."""
        tokenizer = self._processor.tokenizer
        stops = tokens == tokenizer.convert_tokens_to_ids(".")
        ends = torch.isin(tokens, torch.tensor([tokenizer.cls_token_id, tokenizer.sep_token_id]))
        owners = stops.cumsum(0).masked_fill(stops | ends, -1)[: len(logits)]
        own = owners == torch.arange(count)[:, None]  # [phrases, T]
        return logits[: len(owners)].where(own[..., None], -torch.inf).amax(1)
