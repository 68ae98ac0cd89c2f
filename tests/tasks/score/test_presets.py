"""Large models' outputs score as the same captions and boxes do in the plain format."""

import csv
import json
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
import yaml

from groundtell import conf
from groundtell.errors import InputError
from groundtell.evaluation.readers.markers import answer_text
from groundtell.evaluation.readers.presets import own_presets
from groundtell.evaluation.readers.presets.florence import Florence2
from groundtell.evaluation.readers.presets.kosmos import Kosmos2
from groundtell.evaluation.readers.presets.qwen import ResizedPixels
from groundtell.evaluation.result import Result
from groundtell.metrics.text.suite import CaptionSuite
from groundtell.tasks.score import evaluator_of
from groundtell.tasks.score.inputs import Inputs
from groundtell.tasks.score.settings import Settings
from tests.support import read, write
from tests.tasks.score.support import SCORE, TEXTS, WRITTEN, rows

SIZE = 640, 480
REFERENCE, CAPTION = "A brown dog chases a ball .", "A brown dog plays with a ball."
DOG, BALL, ELSEWHERE = [60, 200, 300, 440], [420, 340, 520, 420], [500, 20, 600, 100]
LABELS, BOXES = ["A brown dog", "a ball"], [DOG, ELSEWHERE]  # one hit and one miss
PRESETS = Path(conf.__file__).parent / "preset"


def scaled(box, width, height=None):
    factors = (width / SIZE[0], (height or width) / SIZE[1]) * 2
    values = [value * factor for value, factor in zip(box, factors, strict=True)]
    return values if width == 1 else [*map(int, values)]


def inline(form):
    dog, ball = (form(label, box) for label, box in zip(LABELS, BOXES, strict=True))
    return f"{dog} plays with {ball}."


def kosmos(label, box):
    a, b, c, d = scaled(box, 32)
    cells = f"<patch_index_{32 * b + a:04}><patch_index_{32 * d + c:04}>"
    return f"<phrase> {label}</phrase><object>{cells}</object>"


def qwen(form):
    return inline(
        lambda label, box: form.format(label, "({},{}),({},{})".format(*scaled(box, 1000)))
    )


def listed(*size, key="bbox_2d", order=(0, 1, 2, 3)):
    boxes = ([scaled(box, *size)[at] for at in order] for box in BOXES)
    found = [{key: box, "label": label} for label, box in zip(LABELS, boxes, strict=True)]
    return f"```json\n{json.dumps(found, indent=1)}\n```"


FLORENCE = "</s><s>{}</s>".format(
    "".join(
        label + "".join(f"<loc_{value}>" for value in scaled(box, 1000))
        for label, box in zip(LABELS, BOXES, strict=True)
    )
)
DECODED = {"<CAPTION_TO_PHRASE_GROUNDING>": {"bboxes": BOXES, "labels": LABELS}}
PALIGEMMA = " ; ".join(
    "<loc{1:04}><loc{0:04}><loc{3:04}><loc{2:04}> ".format(*scaled(box, 1024)) + label
    for label, box in zip(("dog", "ball"), BOXES, strict=True)
)
ENTITIES = [
    [label, [CAPTION.index(label), 0], [scaled(box, 1)]]
    for label, box in zip(LABELS, BOXES, strict=True)
]
CENTRED = [scaled([(a + c) / 2, (b + d) / 2, c - a, d - b], 1) for a, b, c, d in BOXES]
QWEN, ASKED = "<ref> {}</ref><box>{}</box>", "Generate the caption in English with grounding:"
QWEN2 = "<|object_ref_start|>{}<|object_ref_end|><|box_start|>{}<|box_end|>"
RANKED = {"boxes": [BALL, DOG, ELSEWHERE], "scores": [0.3, 0.9, 0.5]}
SAID = {"caption": CAPTION}
SAVED = [
    ("kosmos2", {"output": f"<image>. the</image><grounding> An image of{inline(kosmos)}</s>"}),
    ("kosmos2", SAID | {"entities": ENTITIES}),
    ("kosmos2", SAID | {"entities": ENTITIES, "generated_text": inline(kosmos)}),
    ("kosmos2", {"result": [CAPTION, ENTITIES]}),
    ("kosmos2", {"caption": f"{inline(kosmos)}<phrase></phrase><object><patch_index_0003>"}),
    ("florence2", SAID | {"generated_text": FLORENCE}),
    ("florence2", {"<CAPTION>": CAPTION} | DECODED),
    ("florence2", {"result": {"<MORE_DETAILED_CAPTION>": CAPTION} | DECODED}),
    ("florence2", SAID | {"bboxes": BOXES, "labels": LABELS, "gt_boxes": [BALL]}),
    ("paligemma", SAID | {"prediction": f"<image><bos>detect dog ; ball\n{PALIGEMMA}<eos>"}),
    ("qwen_vl", {"response": qwen("<ref>{}</ref><box>{}</box>")}),
    ("qwen_vl", {"response": f"<img>a/7.jpg</img>{ASKED}{qwen(QWEN)}<|endoftext|>"}),
    ("qwen_vl", {"response": f"Picture 1: <img>7.jpg</img>\nWhat is where:{qwen(QWEN)}"}),
    ("qwen_vl", {"response": f"Picture 1: a/7.jpg\n{ASKED}{qwen(' {}{}')}"}),
    ("qwen_vl", {"prompt": "What?", "response": f"<img>7.jpg</img>What? {qwen(QWEN)}"}),
    ("qwen2_vl", {"response": qwen(QWEN2) + "<|box_start|>(12,3"}),
    ("qwen2_vl", {"response": [qwen("{}{}")]}),
    ("qwen2_5_vl", SAID | {"response": listed(644, 476)}),
    ("qwen2_5_vl", SAID | {"response": listed(280, 196), "width": 280, "height": 196}),
    ("qwen2_5_vl", SAID | {"response": listed(280, 196), "image_grid_thw": [[1, 14, 20]]}),
    ("qwen2_5_vl", SAID | {"response": listed(280, 196), "input_width": 280, "input_height": 196}),
    (
        "qwen3_vl",
        {"response": f'<think>A cat?</think>{CAPTION}\n{listed(1000)[:-5]}, {{"bbox_2d": [1'},
    ),
    ("qwen3_vl", SAID | {"response": f"Here they are:\n{listed(1000)}"}),
    ("gemini", SAID | {"response": listed(1000, key="box_2d", order=(1, 0, 3, 2))}),
    (
        "grounding_dino",
        SAID | {"boxes": CENTRED, "logits": [0.8, 0.6], "phrases": ["a dog", "ball"]},
    ),
    (
        "grounding_dino",
        SAID | {"result": [RANKED | {"text_labels": ["dog", "a brown dog", "ball"]}]},
    ),
]


@pytest.fixture
def references(cli):
    words = {"process_clss": ["dog", "ball"], "process_idx": [2, 5], "process_bnd_box": [DOG, BALL]}
    image = {"image_id": 7, "width": SIZE[0], "height": SIZE[1]}
    write(
        "r.json", {"annotations": [image | {"captions": [{"tokens": REFERENCE.split()} | words]}]}
    )


def score(preset, saved=None, **keys):
    """Without the command line, which would take ten times as long."""
    if saved is not None:
        write("p.json", [{"image_id": 7} | row for row in saved])
    node = preset_config(preset) | keys.pop("options", {}) if preset else {}
    files = {"predictions": "p.json", "references": "r.json", "preset": node}
    settings, suite = Settings.of(files | keys), CaptionSuite(meteor="never", spice="never")
    evaluator = evaluator_of(Inputs(settings), settings, suite)
    scores = {name[5:]: value for name, value in evaluator.compute("test").scores.items()}
    phrases = {image: sentence.phrases for image, sentence in evaluator.captions().items()}
    return SimpleNamespace(scores=scores, phrases=phrases)


def preset_config(preset):
    return yaml.safe_load((PRESETS / f"{preset}.yaml").read_text())


@pytest.mark.parametrize("table", [False, True], ids=["json", "csv"])
@pytest.mark.parametrize(("preset", "row"), SAVED)
def test_a_saved_output_scores_as_the_plain_format(preset, row, table, references):
    phrases = [{"phrase": label, "box": box} for label, box in zip(LABELS, BOXES, strict=True)]
    plain = score(None, [SAID | {"phrases": phrases}], box_format="xyxy", box_scale="pixels").scores
    write("p.json", [{"image_id": 7} | row])
    if table:  # with lists and objects as Python prints them
        with open("p.json", "w", newline="") as file:
            csv.writer(file).writerows([["image_id", *row], [7, *row.values()]])
    scored = score(preset)
    assert scored.scores == plain and plain["f1_loc"] == 50
    (dog,), (other,) = (phrase.instances for phrase in scored.phrases["7"])
    assert [*dog, *other] == pytest.approx(DOG + ELSEWHERE, abs=10 if preset == "kosmos2" else 2.5)
    with pytest.raises(InputError, match=f"fits .*preset={preset.replace('qwen_', 'qwen2_')}"):
        score(None)


def test_each_preset_has_the_file_that_a_refusal_names():
    for preset in own_presets():
        assert preset_config(preset.name)["_target_"].endswith(f".{type(preset).__name__}")


def test_conventions_equal_those_of_transformers():
    from transformers.models.florence2 import processing_florence2 as florence
    from transformers.models.kosmos2 import processing_kosmos2
    from transformers.models.qwen2_vl.image_processing_pil_qwen2_vl import smart_resize

    for cells in ((44, 863), (5, 5), (3, 9), (3, 99)):
        (ours,) = Kosmos2().boxes("<patch_index_{:04}><patch_index_{:04}>".format(*cells))
        assert tuple(ours) == processing_kosmos2.patch_index_to_coordinate(*cells, 32)
    bins, state = [0, 17, 500, 999], SimpleNamespace(quantize_bins=(1000, 1000))
    theirs = florence.Florence2PostProcessor.dequantize(state, torch.tensor(bins), (333, 500))
    assert [*Florence2.convention.in_pixels(bins, (333, 500))] == theirs.tolist()
    for width, height in ((500, 375), (42, 30), (70, 98), (6000, 4000)):
        for limits in ((3136, 12845056), (200704, 1003520)):
            ours = ResizedPixels("xyxy", "pixels", *limits).resized((width, height))
            assert ours[::-1] == smart_resize(height, width, 28, *limits)


@pytest.mark.parametrize(
    ("preset", "saved"),
    [
        ("paligemma", [{"prediction": PALIGEMMA}]),
        ("qwen2_vl", [{"phrase": "dog", "output": "({},{}),({},{})".format(*scaled(DOG, 1000))}]),
        ("florence2", [{"sentence": REFERENCE} | DECODED]),
        (
            "kosmos2",
            [
                {"text": kosmos(LABELS[0], DOG)},
                {"text": f"{REFERENCE[:18]}{kosmos(LABELS[1], DOG)}"},
            ],
        ),
        (
            "qwen3_vl",
            [
                {
                    "caption": REFERENCE,
                    "phrase": "A brown dog",
                    "output": [{"bbox_2d": scaled(DOG, 1000), "label": "puppy"}],
                },
                {"caption": REFERENCE, "phrase": "a ball", "output": "There are none."},
            ],
        ),
    ],
)
def test_given_sentences_get_box_accuracy_and_no_caption_scores(preset, saved, references):
    scores = score(preset, saved, mode="given").scores
    assert scores["box_acc"] == scores["phrase/merged/recall1"] == 50 and "bleu1" not in scores


def test_a_label_that_stands_twice_takes_its_places_in_turn(references):
    caption, labels = "A café dog, a ball and a café dog.", ["A caf dog", "a ball", "a caf dog"]
    row = {"caption": caption, "bboxes": [DOG, BALL, ELSEWHERE], "labels": labels}
    found = score("florence2", [row]).phrases["7"]
    assert [(phrase.phrase, [*phrase.box]) for phrase in found] == [
        ("A café dog", DOG),
        ("a ball", BALL),
        ("a café dog", ELSEWHERE),
    ]


def test_several_boxes_are_a_ranking_unless_they_are_merged(references):
    halves = [[60, 200, 150, 440], [200, 200, 300, 440]]
    saved = [{"caption": REFERENCE, "given": True, "bboxes": halves, "labels": ["dog", "dog"]}]
    assert score("florence2", saved).scores["box_acc"] == 0
    assert score("florence2", options={"several_boxes": "merged"}).scores["box_acc"] == 50


def test_a_models_rare_bad_box_is_a_miss(references, caplog):
    saved = [SAID | {"bboxes": [DOG] * 5 + [BALL[::-1]], "labels": ["dog"] * 5 + ["ball"]}]
    scores = score("florence2", saved).scores
    assert scores["precision_loc"] == 50 and "1 boxes are inside out" in caplog.text


@pytest.mark.parametrize(
    ("preset", "row", "message"),
    [
        ("paligemma", {"prediction": PALIGEMMA}, "add mode=given"),
        ("paligemma", {"caption": inline(kosmos)}, "fits preset=kosmos2"),
        ("kosmos2", {"caption": inline(kosmos) + "<|box_end|>"}, "holds markup"),
        ("kosmos2", {"caption": REFERENCE, "output": inline(kosmos)}, "either could be"),
        ("florence2", {"caption": "A cat."} | DECODED, "none of its boxes' labels"),
        ("florence2", {"caption": REFERENCE} | DECODED, "add mode=given"),
        ("florence2", SAID | DECODED | {"width": 768, "height": 768}, "but it is 640×480"),
        (
            "florence2",
            SAID | DECODED | {"<OD>": {"bboxes": [DOG], "labels": ["pet"]}},
            "other boxes",
        ),
        ("florence2", SAID | {"bboxes": BOXES, "labels": ["dog"]}, "a label for each"),
        ("qwen2_5_vl", SAID | {"response": listed(3000)}, "far outside"),
        ("grounding_dino", SAID | {"boxes": BOXES, "phrases": LABELS}, "how they were converted"),
    ],
)
def test_what_would_be_misread_is_refused(preset, row, message, references):
    with pytest.raises(InputError, match=message):
        score(preset, [row])


def test_a_stated_convention_needs_no_preset(references):
    row = SAID | {"boxes": BOXES, "phrases": LABELS}
    assert score(None, [row], box_format="xyxy", box_scale="pixels").scores["f1_loc"] == 50


def test_captions_are_scored_against_references_without_boxes_or_sizes(cli):
    write("r.json", {7: f"{CAPTION} Twice."})
    scores = score("kosmos2", [{"caption": inline(kosmos)}]).scores
    assert scores == score(None, [SAID]).scores


def test_a_users_preset_plugs_in_as_ours_do(cli, references, monkeypatch):
    """The example of docs/outputs.md."""
    page = (Path(__file__).parents[3] / "docs" / "outputs.md").read_text()
    Path("my_presets.py").write_text(page.split("```python\n")[1].split("```")[0])
    monkeypatch.syspath_prepend(Path.cwd())
    text = inline(lambda label, box: "{} [[{},{},{},{}]]".format(label, *scaled(box, 1000)))
    write("p.json", [{"image_id": 7, "caption": text}])
    cli(*SCORE, "preset._target_=my_presets.CogVLM")
    assert read("scored/metrics.json")["f1_loc"] == 50
    assert "my_presets" in Path("scored/config.yaml").read_text().partition("provenance")[2]
    write("p.json", [{"image_id": 7, "caption": inline(kosmos)}])
    cli(*SCORE, "preset=kosmos2", "preset.prompts=[A brown]")
    (image,) = Result.load(Path("scored")).details("test").sentences
    assert image.text == "dog plays with a ball." and image.phrases[0].phrase == "a ball"


@pytest.mark.parametrize(
    "decoded",
    [
        "USER: <image>\nDescribe it. ASSISTANT: A dog.</s>",
        "<|im_start|>user\nDescribe it.<|im_end|>\n<|im_start|>assistant\nA dog.<|im_end|>",
        "system\nYou are a helpful assistant.\nuser\nDescribe it.\nassistant\nA dog.",
        "User:<image>Describe it.<end_of_utterance>\nAssistant: A dog.<end_of_utterance>",
        "[INST] <image>\nDescribe it. [/INST] A dog.",
        "caption en\nA dog.",
    ],
)
def test_a_decoded_prompt_is_no_part_of_the_caption(decoded):
    assert answer_text(decoded) == "A dog."


def lmms_sample(number, image, text):
    entry = {"answer": [TEXTS[image]], "pred": text, "image_id": image, "id": 5 - image}
    return {"doc_id": number, "target": TEXTS[image], "filtered_resps": [text], "coco_CIDEr": entry}


def test_harnesses_answer_files_score_as_a_list_of_captions(cli):
    def scores(content=None, **keys):
        if content:
            Path("p.json").write_text(content)
        return score(None, **keys).scores

    def lines(listed):
        return "\n".join(map(json.dumps, listed))

    write("r.json", TEXTS)
    right = scores(json.dumps(rows()))
    samples = [lmms_sample(n, *item) for n, item in enumerate(WRITTEN.items())]
    assert scores(lines(samples)) == scores(json.dumps({"args": {}, "logs": samples})) == right
    with pytest.raises(InputError, match="doc_id only counts"):
        scores(lines({"doc_id": i, "filtered_resps": [text]} for i, text in WRITTEN.items()))

    answers = [
        {"question_id": f"{i}.jpg", "prompt": "What?", "text": f"What? {text}"}
        for i, text in WRITTEN.items()
    ]
    assert scores(lines(answers)) == right
    with pytest.raises(InputError, match="questions="):
        scores(lines({"question_id": 5 - i, "text": text} for i, text in WRITTEN.items()))
    Path("q.jsonl").write_text(lines({"question_id": 5 - i, "image": f"{i}.jpg"} for i in TEXTS))
    assert scores(questions="q.jsonl") == right

    Path("each").mkdir()
    for image, text in WRITTEN.items():
        write(f"each/{image}.json", {"caption": text})
    assert scores(predictions="each") == right
