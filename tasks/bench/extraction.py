"""Extraction beside transformers' own zero-shot detection, on the same pictures and phrases."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from itertools import islice, product
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import torch
from PIL import Image

from groundtell.bench.measuring import now
from groundtell.data.info import Phrase
from groundtell.data.pictures import open_picture
from groundtell.datamodules.corpus import Corpus
from groundtell.datamodules.prepare.extracting import Extraction
from groundtell.errors import InputError
from groundtell.extraction import OwlVitExtractor, from_recipe
from groundtell.extraction.extractor import in_pixels, pixels, unit_corners
from groundtell.extraction.owlvit import CLIP_DEVIATION, CLIP_MEAN
from groundtell.extraction.projection import Array, Projection
from groundtell.extraction.text_encoder import prompt
from groundtell.metrics.phrases import FIRST_MERGED, TruePhrases
from groundtell.readers.problems import Problems
from groundtell.storage.pretrained import load_network, load_tokenizer, loading

_PURPOSE = "The benchmark"
_Asked = Mapping[Path, list[str]]  # each picture's phrases
_Finder = Callable[[_Asked], Iterator[Array]]  # for each picture, the best box [N, 4] of N phrases


def bench_extraction(path: Path | None, count: int, device: torch.device) -> dict[str, float]:
    """Times `count` pictures from their files to a box for each phrase.

    A corpus gives its extractor and pictures with boxed phrases, none of the test split. Without
    one, the default models have random weights, which leave the time as it is.
    """
    with TemporaryDirectory() as scratch:
        folder, truth = Path(scratch), None
        if path:
            extractor, asked, truth = _of_corpus(Corpus(path), count, folder)
        else:
            extractor, asked = _random(count, folder)
        alone = replace(extractor, image_encoder=None, image_projection=None).to(device)
        finders = {"fast": _by_regions(alone), "transformers": _by_transformers(alone)}
        if extractor.image_encoder:
            finders["with_image_encoder"] = _by_regions(extractor.to(device))
        seconds, boxes = _in_turns(finders, asked, device)
    results = {"images/extraction": len(asked), "phrases/extraction": len(boxes["fast"])}
    figures = {key: float(value) for key, value in results.items()}
    for name in finders:
        figures[f"seconds/extraction/{name}"] = seconds[name] / len(asked)
        if truth and name != "with_image_encoder":
            hits = truth.hits(boxes[name][:, None])[FIRST_MERGED]
            figures[f"recall1_percent/extraction/{name}"] = 100 * float(hits.mean())
    if both := seconds.get("with_image_encoder"):
        figures["overhead_percent/image_encoder"] = 100 * (both / seconds["fast"] - 1)
    return figures | {"speedup/extraction": seconds["transformers"] / seconds["fast"]}


def _in_turns(
    finders: Mapping[str, _Finder], asked: _Asked, device: torch.device
) -> tuple[dict[str, float], dict[str, Array]]:
    """A turn is long enough to keep a GPU busy. The first loads the models, and is not timed."""
    pairs, turn = [*asked.items()], 8 if device.type == "cpu" else 320
    seconds, boxes = defaultdict[str, float](float), defaultdict[str, list[Array]](list)
    for find in finders.values():
        list(find({file: ["nothing"] for file, _ in pairs[: turn // 8]}))
    for first, (name, find) in product(range(0, len(pairs), turn), finders.items()):
        start = now(device)
        boxes[name] += find(dict(pairs[first : first + turn]))
        seconds[name] += now(device) - start
    return seconds, {name: np.concatenate(parts) for name, parts in boxes.items()}


def _by_regions(extractor: OwlVitExtractor) -> _Finder:
    def find(asked: _Asked) -> Iterator[Array]:
        files: dict[str, Any] = {str(file): file for file in asked}
        for batch in Extraction(extractor, Problems(False)).batches(files):
            phrases = [asked[files[key]] for key in batch]
            vectors, offsets = extractor.text_encoder([text for own in phrases for text in own])
            counts = [*map(len, phrases)]
            for regions, vector, offset in zip(
                batch.values(), vectors.split(counts), offsets.split(counts), strict=True
            ):
                assert regions.boxes is not None and regions.logit_terms is not None
                shifts, scales = regions.logit_terms.T[..., None]
                # Too small a product to wake the threads of BLAS for.
                products = np.einsum("mf,nf->mn", regions.features, vector.numpy())
                logits = (products + offset.numpy() + shifts) * scales
                yield np.asarray(regions.boxes[logits.argmax(0)])

    return find


def _by_transformers(like: OwlVitExtractor) -> _Finder:
    """In float32, with one forward pass for each picture and all of its distinct phrases."""
    detector = load_network(like.model, "OwlViTForObjectDetection", _PURPOSE).to(like.device)
    tokenizer = load_tokenizer(like.model, _PURPOSE)
    longest = detector.config.text_config.max_position_embeddings

    @torch.no_grad()
    def best_boxes(picture: Image.Image, phrases: list[str]) -> Array:
        prompts, places = np.unique([*map(prompt, phrases)], return_inverse=True)
        tokens = tokenizer(
            prompts.tolist(), padding=True, truncation=True, max_length=longest, return_tensors="pt"
        )
        inputs = pixels([picture], like.resolution, CLIP_MEAN, CLIP_DEVIATION, like.device)
        outputs = detector(
            pixel_values=inputs, **tokens.to(like.device), interpolate_pos_encoding=True
        )
        best = unit_corners(outputs.pred_boxes[0, outputs.logits[0].argmax(0)]).cpu()
        return np.asarray(in_pixels(best, picture.size)[places])

    return lambda asked: (best_boxes(open_picture(file), own) for file, own in asked.items())


def _of_corpus(
    corpus: Corpus, count: int, folder: Path
) -> tuple[OwlVitExtractor, _Asked, TruePhrases]:
    phrases: Mapping[str, list[Phrase]] = corpus.phrases() or {}
    texts, asked = corpus.texts(), {}
    ids = (corpus.ids[image] for split in ("val", "train") for image in corpus.images(split))
    chosen = list(islice((i for i in ids if phrases.get(i) and corpus.has_picture(i)), count))
    if not chosen or corpus.info.extractor.get("kind") != OwlVitExtractor.kind:
        raise InputError(
            f"{corpus.path}: bench.corpus needs OWL-ViT's regions, and training or validation "
            "images with pictures and boxed phrases. Prepare it from images=, with annotations=."
        )
    for number, image in enumerate(chosen):
        captions = [texts[at].split(" ") for at in corpus.captions(corpus.positions[image])]
        (file := folder / str(number)).write_bytes(corpus.picture(image) or b"")
        asked[file] = [" ".join(captions[p.caption][p.start : p.stop]) for p in phrases[image]]
    extractor = from_recipe(corpus.info.extractor)
    assert isinstance(extractor, OwlVitExtractor)
    return extractor, asked, TruePhrases([phrases[image] for image in chosen])


def _random(count: int, folder: Path) -> tuple[OwlVitExtractor, _Asked]:
    """The shapes of the default extraction of Flickr30k: its pictures, phrases and queries."""
    random, asked = np.random.default_rng(0), {}
    nouns = [f"noun{number}" for number in range(1200)]
    for number in range(count):
        coarse = Image.fromarray(random.integers(0, 256, (94, 125, 3), np.uint8))
        coarse.resize((500, 375)).save(file := folder / f"{number}.jpg", quality=90)
        asked[file] = [" ".join(random.choice(nouns, 2)) for _ in range(13)]
    _write_random_models(detector := folder / "detector", encoder := folder / "encoder", nouns)

    def projection(width: int) -> Projection:
        return {"mean": [0.0] * width, "matrix": random.normal(size=(width, 128)).tolist()}

    extractor = OwlVitExtractor(nouns, str(detector), image_encoder=str(encoder))
    extractor.use_projections(projection(512), projection(768))
    return extractor, asked


def _write_random_models(detector: Path, encoder: Path, words: list[str]) -> None:
    """transformers' default configs have the shapes of our default OWL-ViT and SigLIP."""
    from tokenizers import Tokenizer, models, pre_tokenizers, processors

    tokens = {word: n for n, word in enumerate(["?", "a", "photo", "of", *words, "<", ">"])}
    splitter = Tokenizer(models.WordLevel(tokens, "?"))
    splitter.pre_tokenizer = pre_tokenizers.Whitespace()
    ends = [(end, tokens[end]) for end in "<>"]
    splitter.post_processor = processors.TemplateProcessing("< $A >", special_tokens=ends)
    with loading(str(detector), _PURPOSE) as transformers:
        config = transformers.OwlViTConfig(initializer_factor=0.02)
        transformers.OwlViTForObjectDetection(config).save_pretrained(detector)
        tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=splitter, pad_token="?")
        tokenizer.save_pretrained(detector)
        config = transformers.SiglipConfig(text_config={"num_hidden_layers": 0})  # it is not timed
        transformers.SiglipModel(config).save_pretrained(encoder)
        transformers.SiglipImageProcessorPil().save_pretrained(encoder)
