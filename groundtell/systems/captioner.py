"""Any image-to-text model that transformers' Auto classes load."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from importlib.metadata import version
from typing import Any, Literal

import torch
from PIL import Image

from groundtell.errors import InputError
from groundtell.extraction.extractor import LazyModels
from groundtell.extraction.towers import is_bfloat16_native
from groundtell.provenance.code import code_digests
from groundtell.storage.pretrained import (
    load_config,
    load_network,
    load_processor,
    load_tokenizer,
    loading,
    model_state,
)

# For a model that follows instructions. Chosen on development photographs.
PROMPT, START = "Write a one-sentence caption for this photograph.", "A"
_PURPOSE = "Writing captions"
Precision = Literal["auto", "float32", "bfloat16"]


@dataclass
class Captioner(LazyModels):
    model: str
    prompt: str | None
    start: str | None
    max_tokens: int
    beam_size: int
    split_pictures: bool
    precision: Precision

    def recipe(self) -> list[Any]:
        code = code_digests([Captioner])[__name__], version("transformers")
        return [asdict(self), model_state(self.model), self.device.type, str(self.dtype), code]

    @property
    def dtype(self) -> torch.dtype:
        native = self.precision == "auto" and is_bfloat16_native(self.device)
        return torch.bfloat16 if native or self.precision == "bfloat16" else torch.float32

    @cached_property
    def _network(self) -> Any:
        config = load_config(self.model, _PURPOSE)
        with loading(self.model, _PURPOSE) as transformers:
            if type(config) not in transformers.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING:
                raise InputError(
                    f"{self.model}: is no image-to-text model, but a {config.model_type}. Give "
                    "system.captioner= one that is."
                )
        kind = "AutoModelForImageTextToText"
        return load_network(self.model, kind, _PURPOSE, config, self.dtype).to(self.device)

    @cached_property
    def _readers(self) -> tuple[Any, Any]:
        """What makes the network's inputs, and its tokeniser."""
        processor = load_processor(self.model, _PURPOSE)
        if hasattr(processor, "tokenizer"):
            tokenizer = processor.tokenizer
        else:  # an encoder and a decoder that were joined have no processor in common
            processor = load_processor(self.model, _PURPOSE, "AutoImageProcessor")
            tokenizer = load_tokenizer(self.model, _PURPOSE)
        tokenizer.padding_side = "left"  # so that every answer follows its prompt at once
        tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
        resizer = getattr(processor, "image_processor", processor)
        if hasattr(resizer, "do_image_splitting") and not self.split_pictures:
            resizer.do_image_splitting = False
            if hasattr(resizer, "max_image_size"):  # it would enlarge for the tiles, then shrink
                resizer.do_resize = False
        return processor, tokenizer

    def _inputs(self, pictures: Sequence[Image.Image]) -> tuple[Any, str]:
        """With the words that each caption is begun with."""
        processor, _ = self._readers
        if not getattr(processor, "chat_template", None):
            text = " ".join(filter(None, [self.prompt, self.start]))
            if text and not hasattr(processor, "tokenizer"):
                raise InputError(
                    f"{self.model}: reads no text. Leave out system.prompt and system.start."
                )
            texts = {"text": [text] * len(pictures), "padding": True} if text else {}
            return processor(images=[*pictures], return_tensors="pt", **texts), self.start or ""
        start = self.start or ("" if self.prompt else START)
        question = {"type": "text", "text": self.prompt or PROMPT}
        answer = {"role": "assistant", "content": [{"type": "text", "text": start}]}
        chats = [
            [{"role": "user", "content": [{"type": "image", "image": picture}, question]}]
            + ([answer] if start else [])
            for picture in pictures
        ]
        inputs = processor.apply_chat_template(
            chats,
            add_generation_prompt=not start,
            continue_final_message=bool(start),
            tokenize=True,
            return_dict=True,
            return_tensors="pt",
            processor_kwargs={"padding": True},
        )
        return inputs, start

    @torch.inference_mode()
    def __call__(self, pictures: Sequence[Image.Image]) -> list[str]:
        network, (_, tokenizer) = self._network, self._readers
        try:
            inputs, start = self._inputs(pictures)
        except InputError:
            raise
        except ValueError as error:  # such as a prompt with one of its special tokens
            reason = str(error).strip().partition("\n")[0]
            raise InputError(
                f"{self.model}: refuses its input ({reason}). Check system.prompt."
            ) from None
        prompts = [""] * len(pictures)
        if "input_ids" in inputs:
            prompts = tokenizer.batch_decode(inputs["input_ids"], skip_special_tokens=True)
        tokens = network.generate(
            **inputs.to(device=self.device, dtype=network.dtype),
            max_new_tokens=self.max_tokens,
            max_length=None,
            num_beams=self.beam_size,
            num_return_sequences=1,
            do_sample=False,
        )
        texts = tokenizer.batch_decode(tokens, skip_special_tokens=True)
        # A decoder repeats its prompt, and a model with a text encoder does not.
        return [
            " ".join((start + text[len(prompt) :] if text.startswith(prompt) else text).split())
            for text, prompt in zip(texts, prompts, strict=True)
        ]
