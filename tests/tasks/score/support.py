"""Small references for task=score."""

from tests.support import NO_JAVA, write

SCORE = ("task=score", *NO_JAVA, "predictions=p.json", "references=r.json", "out=scored")
PIXELS = ("box_format=xyxy", "box_scale=pixels")
TEXTS = {1: "a dog runs on grass", 2: "a cat sits on a mat", 3: "a man rides", 4: "a red bus"}
WRITTEN = {1: "a dog runs", 2: "a cat sits down", 3: "a man on a bike", 4: "one red bus"}
BOX = [100, 40, 300, 200]


def rows(captions=WRITTEN):
    return [{"image_id": image, "caption": text} for image, text in captions.items()]


def boxed_references(images=(1, 2, 3)):
    """In GVD's format, as r.json, without sizes. Each caption's second word has BOX."""

    def caption(tokens):
        named = {"process_clss": [tokens[1]], "process_idx": [1], "process_bnd_box": [BOX]}
        return {"tokens": tokens, **named}

    annotations = [
        {"image_id": image, "captions": [caption(TEXTS[image].split())]} for image in images
    ]
    write("r.json", {"annotations": annotations})


def answer(image, box=BOX, key="box", **fields):
    """A row of the plain format, for the caption that the system was given."""
    phrases = [{"phrase": TEXTS[image].split()[1], key: box}]
    return {"image_id": image, "caption": TEXTS[image], "given": True, "phrases": phrases} | fields


def captioned(image, text, score, box=BOX, size=(400, 300)):
    """A row of task=caption."""
    words = [{"word": word, "box": box} for word in text.split()]
    row = {"image_id": image, "given": False, "caption": text, "score": score}
    return row | {"alignment": "prior", "size": size, "words": words}
