"""Any image-to-text model that transformers' Auto classes load."""

import re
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
# For models without a chat template that write no caption unasked, from their model cards.
_TASKS = {"paligemma": "caption en", "florence2": "<CAPTION>", "kosmos-2": "An image of"}
_PURPOSE = "Writing captions"
Precision = Literal["auto", "float32", "bfloat16"]


@dataclass
class PretrainedCaptioner(LazyModels):
    """A pretrained image-to-text model with its prompt and search, which `Pretrained` explains."""

    model: str
    prompt: str | None
    start: str | None
    max_tokens: int
    beam_size: int
    split_pictures: bool
    precision: Precision

    def recipe(self) -> list[Any]:
        code = code_digests([PretrainedCaptioner])[__name__], version("transformers")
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

    def _plain_inputs(self, pictures: Sequence[Image.Image], start: str) -> Any:
        """For a model without a chat template, which continues its prompt and then `start`."""
        (processor, _), kind = self._readers, self._network.config.model_type
        prompt = self.prompt or (None if start and kind == "kosmos-2" else _TASKS.get(kind))
        texts = {"text": " ".join(filter(None, [prompt, start]))}
        if texts["text"] and not hasattr(processor, "tokenizer"):
            raise InputError(
                f"{self.model}: reads no text. Leave out system.prompt and system.start."
            )
        if kind == "paligemma":  # its prompt is closed, and an answer is read from left to right
            texts = {"text": "<image>" + str(prompt).removeprefix("<image>"), "suffix": start}
        batch = {name: [text] * len(pictures) for name, text in texts.items() if text}
        inputs = processor(images=[*pictures], return_tensors="pt", **batch)
        inputs.pop("token_type_ids" if kind == "git" else "labels", None)  # `generate` takes none
        # These processors end the text with a token after which the model would begin anew.
        if (kind == "git" and batch) or "suffix" in batch:
            for name in inputs.keys() & {"input_ids", "attention_mask", "token_type_ids"}:
                inputs[name] = inputs[name][:, :-1]
        return inputs

    def _chat_inputs(self, pictures: Sequence[Image.Image], start: str) -> Any:
        question = {"type": "text", "text": self.prompt or PROMPT}
        answer = {"role": "assistant", "content": [{"type": "text", "text": start}]}
        chats = [
            [{"role": "user", "content": [{"type": "image", "image": picture}, question]}]
            + ([answer] if start else [])
            for picture in pictures
        ]
        return self._readers[0].apply_chat_template(
            chats,
            add_generation_prompt=not start,
            continue_final_message=bool(start),
            tokenize=True,
            return_dict=True,
            return_tensors="pt",
            processor_kwargs={"padding": True},
        )

    @torch.inference_mode()
    def __call__(self, pictures: Sequence[Image.Image]) -> list[str]:
        network, (processor, tokenizer) = self._network, self._readers
        is_chat = bool(getattr(processor, "chat_template", None))
        start = self.start or (START if is_chat and not self.prompt else "")
        try:
            inputs = (self._chat_inputs if is_chat else self._plain_inputs)(pictures, start)
            tokens = network.generate(
                **inputs.to(device=self.device, dtype=network.dtype),
                max_new_tokens=self.max_tokens,
                max_length=None,
                num_beams=self.beam_size,
                num_return_sequences=1,
                do_sample=False,
            )
        except InputError:
            raise
        except (ValueError, TypeError) as error:  # such as a prompt with one of its special tokens
            reason = str(error).strip().partition("\n")[0]
            raise InputError(
                f"{self.model}: refuses its input ({reason}). Give system.prompt as its model card "
                "does, and check system.start."
            ) from None
        given = inputs.get("decoder_input_ids", inputs.get("input_ids", tokens[:, :0]))
        prompt = tokenizer.decode(given[0], skip_special_tokens=True)
        # A decoder repeats its prompt, and a model with a text encoder does not.
        return [
            self._words(start + (text[len(prompt) :] if text.startswith(prompt) else f" {text}"))
            for text in tokenizer.batch_decode(tokens, skip_special_tokens=True)
        ]

    def _words(self, text: str) -> str:
        """Without the tags of the model's vocabulary, such as those of Kosmos-2's boxes."""
        tags = self._readers[1].get_added_vocab()
        return " ".join(re.sub(r"<[^<>]+>", lambda m: "" if m[0] in tags else m[0], text).split())
