"""Times the default system beside its two models, called plainly through transformers."""

import json
import multiprocessing
import re
import resource
import sys
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from statistics import mean
from typing import Any, NamedTuple

import torch
from PIL import Image

from groundtell.acceleration.devices import named_device
from groundtell.bench.measuring import now
from groundtell.data.pictures import open_picture
from groundtell.data.sentence import GroundedPhrase
from groundtell.datamodules.prepare.extracting import pictures_at_once
from groundtell.datamodules.readers.pictures import named_pictures
from groundtell.extraction.extractor import unit_corners
from groundtell.extraction.text_encoder import prompt
from groundtell.metrics.phrases import HIT_IOU, overlap
from groundtell.readers.problems import Problems
from groundtell.storage.pretrained import load_network, load_processor
from groundtell.systems.boxes import Candidates
from groundtell.systems.captioner import PROMPT, START
from groundtell.systems.grounders import OwlVitGrounder
from groundtell.systems.pretrained import Pretrained


def _loaded(model: str, kind: str, device: torch.device) -> tuple[Any, Any]:
    network = load_network(model, kind, "The benchmark", dtype="auto").to(device)
    return network, load_processor(model, "The benchmark")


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


def process_peak_megabytes() -> float:
    """The most memory that this process has held since it began, as the system counted it."""
    if sys.platform == "linux":  # where `ru_maxrss` starts at the parent's
        (kibibytes,) = re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())
        return int(kibibytes) * 1024 / 1e6
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6


class _Turn(NamedTuple):
    seconds: float  # for a picture
    peak_mb: float
    captions: list[tuple[str, list[GroundedPhrase]]]


def bench_pretrained(
    images: Path, count: int, device: torch.device, turns: int
) -> dict[str, float]:
    """On the first `count` pictures. Each turn has a new process, which loads the models and
    captions a blank picture before its clock starts. The fastest turn counts."""
    found: dict[str, list[_Turn]] = {"plain": [], "ours": []}
    context = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, context, max_tasks_per_child=1) as pool:
        for _ in range(turns):
            for name, kind in (("plain", Plain), ("ours", Pretrained)):
                found[name].append(pool.submit(_turn, kind, images, count, device).result())
    plain, ours = (min(own, key=lambda turn: turn.seconds) for own in found.values())
    alike = [(a, b) for (x, a), (y, b) in zip(plain.captions, ours.captions, strict=True) if x == y]
    same = [_same_box(*pair) for a, b in alike for pair in zip(a, b, strict=True)]
    return {
        "seconds/pretrained/plain": plain.seconds,
        "seconds/pretrained": ours.seconds,
        "speedup/pretrained": plain.seconds / ours.seconds,
        "process_mb/pretrained/plain": plain.peak_mb,
        "process_mb/pretrained": ours.peak_mb,
        "same_captions_percent/pretrained": 100 * len(alike) / len(ours.captions),
    } | ({"same_boxes_percent/pretrained": 100 * mean(same)} if same else {})


def _same_box(one: GroundedPhrase, other: GroundedPhrase) -> bool:
    if one.box and other.box:
        return one.box == other.box or bool(overlap(one.box, other.box) >= HIT_IOU)
    return one.found == other.found


def _turn(kind: type[Pretrained], images: Path, count: int, device: torch.device) -> _Turn:
    files = [*named_pictures(images, Problems())[1].values()][:count]
    system, blank = kind().to(device), open_picture(files[0]).point(lambda _: 128)
    system.write([blank])
    system.detect([blank], [["a blank"]])
    start, captions = now(device), []
    for first in range(0, len(files), size := pictures_at_once(device)):
        pictures = [*map(open_picture, files[first : first + size])]
        captions += [(own.text, own.phrases) for own in system.caption_all(pictures)]
    return _Turn((now(device) - start) / len(files), process_peak_megabytes(), captions)


if __name__ == "__main__":
    folder, count, turns = sys.argv[1:]
    print(json.dumps(bench_pretrained(Path(folder), int(count), named_device("auto"), int(turns))))
