"""A folder like those of task=evaluate, with made-up captions and boxes."""

import numpy as np

from groundtell.data.info import Phrase
from groundtell.data.sentence import GroundedPhrase, GroundedSentence
from groundtell.evaluation.about import About
from groundtell.evaluation.details import Details
from groundtell.evaluation.result import Result
from groundtell.metrics import built_in
from groundtell.metrics.boxes.misses import OUTCOMES, JudgedImage, JudgedPhrase
from groundtell.metrics.phrases import HIT_IOU, overlap
from groundtell.storage.run_folder import write_config

SIZE, REFERENCES, PHRASES = (500, 375), 5, 3
COLOURS = "red", "blue", "green", "black"


def sentence_of(image, text, boxes=(), size=None):
    """`boxes` has the box of some words, by their places."""
    words = text.lower().split()
    phrases = [
        GroundedPhrase(words[at], [b], [], [b], (at, at + 1)) for at, b in dict(boxes).items()
    ]
    return GroundedSentence.of_phrases(words, phrases, image=image, size=size, written=text)


def _sentence(random):
    """Such as "a red thing1 beside a blue thing7 and a red thing2", its nouns and their boxes."""
    nouns = [f"thing{kind}" for kind in (random.zipf(1.3, PHRASES) - 1) % 480]
    corners, sides = random.random((2, PHRASES, 2)) * SIZE / 2
    text = "a {3} {0} beside a {4} {1} and a {5} {2}".format(*nouns, *random.choice(COLOURS, 3))
    return text, nouns, np.hstack([corners, corners + sides + 20]).round(1)


def write_random_results(folder, ids, seed, first_captions=()):
    """Folders of any `seed` above 0 share their references."""
    truth, random = np.random.default_rng(0), np.random.default_rng(seed)
    details, misses = Details("test"), [*OUTCOMES][2:]
    details.judged, details.sentences, details.reference_captions = [], [], {}
    for image in ids:
        references, phrases = [_sentence(truth) for _ in range(REFERENCES)], []
        for k, (_, nouns, boxes) in enumerate(references):
            for n, (noun, box) in enumerate(zip(nouns, boxes, strict=True)):
                answer = (box + random.normal(0, 14, 4)).round(1)
                outcome = "hit" if overlap(answer, box) >= HIT_IOU else str(random.choice(misses))
                phrase = Phrase(k, 4 * n, 4 * n + 3, (), (box.tolist(),))
                phrases.append(JudgedPhrase(phrase, noun, answer.tolist(), outcome))
        texts = details.reference_captions[image] = [text for text, *_ in references]
        details.judged.append(JudgedImage(image, SIZE, texts, phrases))
        text, _, boxes = _sentence(random)
        said = zip((2, 6, 10), boxes.tolist(), strict=True)
        details.sentences.append(sentence_of(image, text, said, SIZE))
    for at, text in enumerate(first_captions):
        details.sentences[at] = sentence_of(ids[at], text, size=SIZE)
    cider = 100 * random.random(len(ids))
    details.per_image = {"cider": dict(zip(ids, cider.tolist(), strict=True))}
    result = Result({"test/cider": cider.mean()}, built_in.ALL, [details])
    result.about = About("made up", "made-up images")
    write_config(folder, {"task": "evaluate", "provenance": result.record.model_dump()})
    result.save(folder)
