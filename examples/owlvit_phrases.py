"""Asks OWL-ViT for each boxed phrase of a corpus's test split, in task=score's plain format.

    python owlvit_phrases.py corpus.h5 owlvit.jsonl

The detector is told each phrase, and never its ground-truth box. Its boxes are centres and sides,
as shares of the picture: score them with box_format=cxcywh box_scale=1. An image whose picture the
corpus lacks gets no rows, and task=score then needs partial=true.
"""

import json
import sys
from collections.abc import Iterator
from typing import Any

import torch
from transformers import AutoTokenizer, OwlViTForObjectDetection

from groundtell.data.pictures import open_picture
from groundtell.datamodules.corpus import Corpus
from groundtell.datamodules.stored_phrases import StoredPhrases
from groundtell.extraction.extractor import pixels, unit_corners
from groundtell.extraction.owlvit import CLIP_DEVIATION, CLIP_MEAN, suppress_overlaps

MODEL = "google/owlvit-base-patch32"


@torch.no_grad()
def rows(corpus: Corpus, phrases: StoredPhrases) -> Iterator[dict[str, Any]]:
    detector = OwlViTForObjectDetection.from_pretrained(MODEL, use_safetensors=True)
    tokenizer = AutoTokenizer.from_pretrained(MODEL)
    side = detector.config.vision_config.image_size
    for image, captions in corpus.references("test").items():
        if not (phrases[image] and (stored := corpus.picture(image))):
            continue
        texts = [" ".join(captions[p.caption].tokens[p.start : p.stop]) for p in phrases[image]]
        queries = [f"a photo of {text.lower()}" for text in texts]
        found = detector(
            pixel_values=pixels([open_picture(stored)], side, CLIP_MEAN, CLIP_DEVIATION),
            **tokenizer(queries, padding=True, truncation=True, max_length=16, return_tensors="pt"),
        )
        boxes, answers = found.pred_boxes[0], [list[Any]() for _ in captions]
        for phrase, text, scores in zip(phrases[image], texts, found.logits[0].T, strict=True):
            best = boxes[suppress_overlaps(unit_corners(boxes), scores, 0.6, 10)].tolist()
            start = sum(len(token) + 1 for token in captions[phrase.caption].tokens[: phrase.start])
            answers[phrase.caption].append({"phrase": text, "start": start, "boxes": best})
        for caption, own in zip(captions, answers, strict=True):
            yield {"image_id": image, "caption": caption.text, "given": True, "phrases": own}


if __name__ == "__main__":
    corpus = Corpus(sys.argv[1])
    if not (phrases := corpus.phrases()):
        sys.exit("The corpus has no boxed phrases. Prepare it with annotations=.")
    with open(sys.argv[2], "w", encoding="utf-8") as file:
        file.writelines(json.dumps(row) + "\n" for row in rows(corpus, phrases))
