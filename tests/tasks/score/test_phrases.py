"""Phrases in MDETR's format and the plain one, as task=score reads and task=ground writes them."""

import json
from pathlib import Path

import pytest

import groundtell
from groundtell.datamodules.corpus import Corpus
from groundtell.datamodules.demo.module import write_demo_corpus
from groundtell.evaluation.result import Result
from tests.support import NO_JAVA, read, write

SENTENCES = (
    "[/EN#1/people Two men] with [/EN#2/animals/other a dog] on [/EN#3/scene the street] .\n"
    "[/EN#0/notvisual It] is [/EN#2/animals a dog] beside [/EN#2/animals a dog] .\n"
)
BOXES = [(1, [11, 11, 21, 41]), (1, [61, 11, 71, 41]), (2, [31, 51, 51, 61])]


@pytest.fixture
def entities(cli):
    """One image of 101 × 201 pixels. The street has no box."""
    objects = "".join(
        f"<object><name>{chain}</name><bndbox><xmin>{a}</xmin><ymin>{b}</ymin><xmax>{c}</xmax>"
        f"<ymax>{d}</ymax></bndbox></object>"
        for chain, (a, b, c, d) in BOXES
    )
    size = "<size><width>101</width><height>201</height></size>"
    for name, text in (
        ("Sentences/7.txt", SENTENCES),
        ("Annotations/7.xml", f"<annotation>{size}{objects}</annotation>"),
    ):
        (path := Path("entities", name)).parent.mkdir(parents=True)
        path.write_text(text)
    return "references=entities"


def test_mdetrs_format_is_scored_by_both_protocols_and_by_type(cli, entities):
    far, half = [90, 90, 99, 99], [31, 51, 41, 61]  # the dog's IoU is exactly 0.5
    rows = [
        {"image_id": 7, "sentence_id": 0, "boxes": [[BOXES[0][1], [11, 11, 71, 41]], [half]]},
        {"image_id": 7, "sentence_id": 1, "boxes": [[far] * 5 + [half], [[31, 51, 40.9, 61]]]},
    ]
    output = cli("task=score", f"predictions={write('p.json', rows)}", entities, "out=scored")
    found = {k.removeprefix("phrase/"): v for k, v in read("scored/metrics.json").items()}
    recalls = {p: [found[f"{p}/recall{k}"] for k in (1, 5, 10)] for p in ("merged", "any")}
    assert recalls == {"merged": [25, 50, 75], "any": [50, 50, 75]}
    assert found["pointing"] == 75
    by_type = [found[f"merged/recall1/{name}"] for name in ("people", "animals", "other")]
    assert by_type == pytest.approx([0, 100 / 3, 100])
    assert "animals" in output and "merged/recall1/scene" not in found

    for wrong in (rows[:1], [rows[0], rows[1] | {"boxes": [[far]]}]):
        message = cli.refuses("task=score", f"predictions={write('p.json', wrong)}", entities)
        assert "image 7, sentence 1" in message


@pytest.mark.exhaustive
def test_real_phrases_get_mdetrs_values(cli, shared):
    files = f"predictions={shared}/oracle/phrase_predictions.json"
    cli("task=score", files, f"references={shared}/entities.tar.xz", "partial=true", "out=scored")
    official, ours = read(shared / "oracle/phrase_values.json"), read("scored/metrics.json")
    expected = {
        f"phrase/{name}/recall{k}/{kind}".removesuffix("/all"): value
        for name, protocol in (("merged", "merged"), ("any", "any_box"))
        for k, by_type in official[protocol].items()
        for kind, value in by_type.items()
    }
    assert len(expected) == 54
    assert {key: ours[key] / 100 for key in expected} == pytest.approx(expected, abs=1e-9, rel=0)


@pytest.mark.parametrize(
    ("keys", "box"),
    [
        ("box_format=xyxy box_scale=pixels", [30, 50, 50, 60]),
        ("box_format=xywh box_scale=pixels", [30, 50, 20, 10]),
        ("box_format=cxcywh box_scale=1", [0.4, 0.275, 0.2, 0.05]),
        ("box_format=yxyx box_scale=1000", [250, 300, 300, 500]),
    ],
)
def test_a_systems_boxes_are_read_by_the_stated_convention(keys, box, cli, entities):
    phrases = [{"phrase": "A dog", "boxes": []}, {"phrase": "a dog", "box": box}]
    row = {"image_id": "7.jpg", "caption": "it is a dog beside a dog", "phrases": phrases}
    Path("p.jsonl").write_text(json.dumps([row]))
    command = ("task=score", "predictions=p.jsonl", entities, "mode=given", "out=scored")
    assert "box_format=" in cli.refuses(*command)
    assert "3 phrases have no box" in cli(*command, *keys.split())
    (image,) = Result.load(Path("scored")).details("test").judged
    assert [p.outcome for p in image.phrases] == ["no_box", "hit", "no_box", "no_box"]
    assert image.phrases[1].box == (30, 50, 50, 60)
    if box[0] > 1:
        assert "far outside" in cli.refuses(*command, "box_format=xyxy", "box_scale=1")
    else:
        for scale in ("box_scale=pixels", "box_scale=1000"):
            assert "Give box_scale=1." in cli.refuses(*command, "box_format=xyxy", scale)


def test_a_phrase_that_stands_twice_needs_its_place(cli, entities):
    phrase = {"phrase": "a dog", "box": [30, 50, 50, 60]}
    row = {
        "image_id": 7,
        "caption": "It is a dog beside a dog.",
        "given": True,
        "phrases": [phrase],
    }
    command = ("task=score", "predictions=p.json", entities, "box_format=xyxy", "box_scale=pixels")
    write("p.json", [row])
    assert "p.json, entry 1: the place of the phrase" in cli.refuses(*command)
    write("p.json", [row | {"phrases": [phrase | {"start": 19}]}])
    cli(*command, "out=scored")
    (image,) = Result.load(Path("scored")).details("test").judged
    assert [p.outcome for p in image.phrases[:2]] == ["no_box", "hit"]


def test_a_runs_answers_score_the_same_in_the_plain_format(cli, quick_run, tmp_path):
    write_demo_corpus(tmp_path / "demo.h5", {"train": 40, "val": 9, "test": 7})
    corpus, model, rows = Corpus("demo.h5"), groundtell.load(quick_run), []
    texts_of = {row["image_id"]: row["caption"] for row in read(quick_run / "captions_test.json")}
    entries = read(quick_run / "grounding_test_generated.json")["results"]
    for name, captions in corpus.references("test").items():
        image = corpus.regions(corpus.positions[name])
        (entry,), words = entries[name], texts_of[name].split()
        boxed = [
            {"phrase": words[at], "start": len(" ".join([*words[:at], ""])), "box": box}
            for at, box in zip(entry["idx_in_sent"], entry["bbox"], strict=True)
        ]
        rows.append({"image_id": name, "caption": texts_of[name], "phrases": boxed})
        for k, caption in enumerate(captions):
            own = [p for p in corpus.phrases()[name] if p.caption == k]
            texts = [" ".join(caption.tokens[p.start : p.stop]) for p in own]
            found = [
                p._asdict() for p in model.ground_phrases(image, texts, caption.text, "posterior")
            ]
            rows.append(
                {"image_id": name, "caption": caption.text, "given": True, "phrases": found}
            )
    expected = {k[5:]: v for k, v in read(quick_run / "metrics.json").items() if k[:5] == "test/"}
    plain = (f"predictions={write('p.json', rows)}", "box_format=xyxy", "box_scale=pixels")
    for given, count in ((plain, 20), ([f"predictions={quick_run}/phrases_test.json"], 7)):
        cli("task=score", *given, "references=demo.h5", *NO_JAVA, "out=scored")
        found = read("scored/metrics.json")
        assert len(found) == count
        assert found == pytest.approx({key: expected[key] for key in found})
    assert 0 < found["phrase/merged/recall1"] < found["phrase/merged/recall10"]


def test_task_ground_takes_phrases_alone_and_in_marked_sentences(cli, quick_run, entities):
    for path in list(Path("entities").glob("*/7.*")):
        path.rename(path.with_stem("test0"))
    command = ("task=ground", f"checkpoint={quick_run}", "draw=nouns", "out=found")
    cli(*command, "sentences=entities")
    first = read("found/groundings.json")[0]["phrases"]
    assert [own["phrase"] for own in first] == ["Two men", "a dog"]
    ranked = read("found/phrases.json")
    assert [len(entry["boxes"]) for entry in ranked] == [2, 2]
    assert ranked[0]["boxes"][1][0] == [value + 1 for value in first[1]["boxes"][0]]

    Path("phrases.csv").write_text("image,phrase\ntest0,a red hat\n")
    cli(*command, "phrases=phrases.csv")
    (entry,) = read("found/groundings.json")
    assert entry["phrases"][0]["boxes"][0] == entry["words"][-1]["box"]
    assert "read alone" in cli.refuses(*command, "phrases=phrases.csv", "sentences=entities")
