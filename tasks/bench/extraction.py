"""Extraction beside transformers' own zero-shot detection, on the same pictures and phrases."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from itertools import islice
from pathlib import Path

import numpy as np
import torch
from PIL import Image

from groundtell.bench.measuring import now
from groundtell.data.info import Phrase
from groundtell.data.pictures import open_picture
from groundtell.datamodules.corpus import Corpus
from groundtell.errors import InputError
from groundtell.extraction import OwlVitExtractor, from_recipe
from groundtell.extraction.extractor import in_pixels, pixels, unit_corners
from groundtell.extraction.owlvit import CLIP_DEVIATION, CLIP_MEAN
from groundtell.extraction.projection import Array
from groundtell.extraction.text_encoder import prompt
from groundtell.metrics.phrases import FIRST_MERGED, TruePhrases
from groundtell.storage.pretrained import SAFELY, loading

_Finder = Callable[[Image.Image, list[str]], Array]  # the best box [N, 4] for each of N phrases


def bench_extraction(path: Path, count: int, device: torch.device) -> dict[str, float]:
    """The two take turns on up to `count` pictures with boxed phrases, none of the test split."""
    corpus = Corpus(path)
    phrases: Mapping[str, list[Phrase]] = corpus.phrases() or {}
    texts = corpus.texts()
    ids = (corpus.ids[image] for split in ("val", "train") for image in corpus.images(split))
    chosen = list(islice((i for i in ids if phrases.get(i) and corpus.has_picture(i)), count))
    if not chosen or corpus.info.extractor.get("kind") != OwlVitExtractor.kind:
        raise InputError(
            f"{path}: bench.corpus needs OWL-ViT's regions, and training or validation images with "
            "pictures and boxed phrases. Prepare it from images=, with annotations=."
        )
    extractor = from_recipe(corpus.info.extractor).to(device)
    assert isinstance(extractor, OwlVitExtractor)
    finders = {"fast": _by_regions(extractor), "transformers": _by_transformers(extractor)}
    seconds, boxes = defaultdict[str, float](float), defaultdict[str, list[Array]](list)
    for find in finders.values():  # loads the models
        find(Image.new("RGB", (64, 64)), ["nothing"])
    for image in chosen:
        captions = [texts[at].split(" ") for at in corpus.captions(corpus.positions[image])]
        asked = [" ".join(captions[p.caption][p.start : p.stop]) for p in phrases[image]]
        encoded = corpus.picture(image) or b""
        for name, find in finders.items():
            start = now(device)
            boxes[name].append(find(open_picture(encoded), asked))
            seconds[name] += now(device) - start
    truth = TruePhrases([phrases[image] for image in chosen])
    found = {"images/extraction": len(chosen), "phrases/extraction": float(len(truth.phrases))}
    for name in finders:
        hits = truth.hits(np.concatenate(boxes[name])[:, None])[FIRST_MERGED]
        found[f"seconds/extraction/{name}"] = seconds[name] / len(chosen)
        found[f"recall1_percent/extraction/{name}"] = 100 * float(hits.mean())
    return found | {"speedup/extraction": seconds["transformers"] / seconds["fast"]}


def _by_regions(extractor: OwlVitExtractor) -> _Finder:
    def find(picture: Image.Image, phrases: list[str]) -> Array:
        (regions,), (vectors, offsets) = extractor([picture]), extractor.text_encoder(phrases)
        assert regions.boxes is not None and regions.logit_terms is not None
        shifts, scales = regions.logit_terms.T[..., None]
        logits = (regions.features @ vectors.numpy().T + offsets.numpy() + shifts) * scales
        return np.asarray(regions.boxes[logits.argmax(0)])

    return find


def _by_transformers(like: OwlVitExtractor) -> _Finder:
    """In float32, with one forward pass for all of a picture's distinct phrases."""
    with loading(like.model) as transformers:
        detector = transformers.OwlViTForObjectDetection.from_pretrained(like.model, **SAFELY)
        tokenizer = transformers.AutoTokenizer.from_pretrained(like.model, trust_remote_code=False)
    detector.float().to(like.device)
    longest = detector.config.text_config.max_position_embeddings

    @torch.no_grad()
    def find(picture: Image.Image, phrases: list[str]) -> Array:
        prompts, places = np.unique([*map(prompt, phrases)], return_inverse=True)
        tokens = tokenizer(
            prompts.tolist(), padding=True, truncation=True, max_length=longest, return_tensors="pt"
        )
        inputs = pixels([picture], like.resolution, CLIP_MEAN, CLIP_DEVIATION).to(like.device)
        found = detector(
            pixel_values=inputs, **tokens.to(like.device), interpolate_pos_encoding=True
        )
        best = unit_corners(found.pred_boxes[0, found.logits[0].argmax(0)]).cpu()
        return np.asarray(in_pixels(best, picture.size)[places])

    return find
