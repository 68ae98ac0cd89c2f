"""CLIPScore and RefCLIPScore (Hessel et al. 2021), which compare a caption with its picture."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import chain
from statistics import fmean
from typing import Any

import torch
from torch import Tensor
from tqdm import tqdm

from groundtell.data.pictures import PictureSource, open_picture
from groundtell.errors import InputError
from groundtell.metrics.score import PAPERS_CLIP
from groundtell.metrics.text.references import Scored
from groundtell.storage.pretrained import load_network, load_processor

PREFIX, WEIGHT = "A photo depicts ", 2.5
_IMAGES_AT_ONCE = 32


class ClipScorer:
    def __init__(self, model: str = PAPERS_CLIP, device: str | None = None) -> None:
        """`model` is a Hugging Face name or a folder. It runs on a GPU if there is one."""
        network = load_network(model, "AutoModel", "CLIPScore")
        if not all(hasattr(network, f"get_{tower}_features") for tower in ("image", "text")):
            raise InputError(f"{model}: is no whole CLIP model. Give one such as {PAPERS_CLIP}.")
        self.processor = load_processor(model, "CLIPScore")
        self.device = device or ("cuda" if torch.cuda.is_available() else "cpu")
        self.network = network.to(self.device)

    def score(
        self,
        captions: Mapping[str, str],
        references: Mapping[str, Sequence[str]],
        picture: Callable[[str], PictureSource | None],
    ) -> Scored:
        """The means of the images' scores, and those scores in the order of `captions`."""
        ids, found = list(captions), {"clipscore": list[float](), "refclipscore": list[float]()}
        starts = range(0, len(ids), _IMAGES_AT_ONCE)
        for start in tqdm(starts, "CLIPScore", unit=" batches", leave=False, disable=None):
            batch = ids[start : start + _IMAGES_AT_ONCE]
            written = self._texts([captions[image] for image in batch])
            seen = self._pictures(batch, picture)
            theirs = self._texts(chain.from_iterable(references[image] for image in batch))
            groups = theirs.split([len(references[image]) for image in batch])
            for text, image, group in zip(written, seen, groups, strict=True):
                own = WEIGHT * max(float(text @ image), 0.0)
                closest = max(float((group @ text).max()), 0.0)
                found["clipscore"].append(own)
                found["refclipscore"].append(own and 2 * own * closest / (own + closest))
        return Scored({name: fmean(values) for name, values in found.items()}, found)

    def _texts(self, texts: Iterable[str]) -> Tensor:  # [n, D]
        config = self.network.config
        tokens = self.processor.tokenizer(
            [PREFIX + text for text in texts],
            # CLIP never looks past a text's end, but others, such as SigLIP, read the last place.
            padding="longest" if config.model_type == "clip" else "max_length",
            truncation=True,
            max_length=config.text_config.max_position_embeddings,
            return_tensors="pt",
        )
        return self._unit_vectors(self.network.get_text_features, tokens)

    def _pictures(self, ids: list[str], picture: Callable[[str], PictureSource | None]) -> Tensor:
        pixels = []
        for image in ids:  # one at a time, as a photograph is far larger than the model's input
            try:
                if (source := picture(image)) is None:
                    raise InputError("has no picture. Give their folder as images=.")
                opened = open_picture(source)
            except InputError as error:
                raise InputError(f"image {image}: {error}") from None
            pixels.append(self.processor.image_processor([opened], return_tensors="pt"))
        batch = {name: torch.cat([own[name] for own in pixels]) for name in pixels[0]}
        return self._unit_vectors(self.network.get_image_features, batch)

    def _unit_vectors(self, tower: Callable[..., Any], inputs: Mapping[str, Tensor]) -> Tensor:
        with torch.inference_mode():
            output = tower(**{name: values.to(self.device) for name, values in inputs.items()})
        return torch.nn.functional.normalize(output.pooler_output.cpu().double(), dim=-1)
