"""The formats of predictions that task=score reads."""

import json
from pathlib import Path

import pytest

from tests.support import read, write
from tests.tasks.score.support import SCORE, TEXTS

POSTERIOR = ("alignment=posterior", "draw=false", "out=g")  # as the run scores given sentences
COCO = {"annotations": [{"image_id": i, "caption": text} for i, text in TEXTS.items()]}


@pytest.mark.parametrize("kind", ["given", "generated"])
def test_groundings_get_the_official_values(kind, cli, shared):
    oracle = shared / "oracle"
    output = cli(
        *SCORE,
        f"predictions={oracle}/grounding_{kind}.json",
        f"references={oracle}/grounding_references.json",
        f"splits={oracle}/grounding_splits.json",
    )
    found, official = read("scored/metrics.json"), read(oracle / "values.json")
    assert len(found) == (1 if kind == "given" else 6)
    assert found == pytest.approx({name: 100 * official[name] for name in found}, abs=1e-7)
    assert "count as misses" in output


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('[{"image_id": 1, "caption": "a"},\n{"image', "p.json, line 2"),
        ('[[1, "a dog"]]', "entry 1: is [1, 'a dog'], without keys"),
        ("[]", "p.json: holds no predictions"),
        ('[{"image_id": 1, "caption": null}]', "p.json, entry 1"),
        ('[{"image_id": 77, "caption": "a"}]', "none of its images (77)"),
        ('{"results": {"1": [{"bbox": [[1, 2, 3]]}]}}', "p.json, image 1, entry 1"),
        ('{"results": {"1": [{"bbox": [[1, 2, 3, NaN]]}]}}', "p.json, image 1, entry 1"),
        ('{"results": {"1": [{"bbox": []}]}}', "mode=given"),
        ('[{"answer_id": 1, "text": "a dog"}]', "from answer_id, text"),
    ],
)
def test_bad_predictions_are_refused(content, message, cli):
    Path("p.json").write_text(content)
    assert message in cli.refuses(*SCORE, "partial=true", f"references={write('r.json', COCO)}")


@pytest.mark.parametrize(
    ("file", "pairs"),
    [
        ("captions_test.json", {"cider": "cider", "bleu4": "bleu4"}),
        ("grounding_test_prior.json", {"box_acc": "box_acc/prior"}),
        ("grounding_test_generated.json", {"f1_all": "f1_all", "f1_loc": "f1_loc"}),
    ],
)
def test_a_runs_exports_score_as_the_run_did(file, pairs, cli, quick_run):
    cli(
        *SCORE,
        f"predictions={quick_run / file}",
        f"references={quick_run}/details/references_test.json",
    )
    run, found = read(quick_run / "metrics.json"), read("scored/metrics.json")
    assert {name: found[name] for name in pairs} == pytest.approx(
        {n: run[f"test/{k}"] for n, k in pairs.items()}
    )


@pytest.mark.parametrize(
    "content",
    [
        "".join(json.dumps(row) + "\n" for row in COCO["annotations"]),
        json.dumps(TEXTS),
        json.dumps({i: [{"caption": text}] for i, text in TEXTS.items()}),
        "file_name,prediction\n" + "".join(f"{i}.jpg,{text}\n" for i, text in TEXTS.items()),
    ],
    ids=["lines", "by id", "pycocoevalcap", "table"],
)
def test_predictions_in_any_container(content, cli):
    Path("p").write_text(content)
    cli(*SCORE, "predictions=p", f"references={write('r.json', TEXTS)}")
    assert read("scored/details/per_image_test.json")["rouge_l"] == dict.fromkeys("1234", 100)


def test_given_sentences_score_as_groundings_and_never_as_captions(cli, quick_run):
    references = quick_run / "details/references_test.json"
    cli("task=ground", f"checkpoint={quick_run}", f"sentences={references}", *POSTERIOR)
    cli(*SCORE, "predictions=g/groundings.json", f"references={references}")
    assert read("scored/metrics.json") == pytest.approx(
        {"box_acc": read(quick_run / "metrics.json")["test/box_acc"]}
    )
    (first, *_) = read("g/groundings.json")
    unboxed = write("r.json", {first["image_id"]: first["caption"]})
    refusal = cli.refuses(
        *SCORE, f"predictions={write('p.json', [first])}", f"references={unboxed}", "out=a/b"
    )
    assert "is the output of task=ground" in refusal
    assert not Path("a").exists()


def test_the_official_scorer_is_not_replaced_by_ours(cli):
    write("p.json", TEXTS)
    keys = f"references={write('r.json', COCO)}", "scorer=pycocoevalcap", "scoring.java=absent"
    assert "no Java was found" in cli.refuses(*SCORE, *keys)


def test_text_that_a_tokeniser_cannot_split_is_refused(cli):
    write("r.json", {1: "一只 狗 在 草地 上 跑", 2: "ನಾಯಿ ಓಡುತ್ತಿದೆ"})
    write("p.json", {1: "一只狗在草地上跑", 2: "ನಾಯಿ"})
    assert "p.json: 1 of 2 captions have no spaces" in cli.refuses(*SCORE)
    write("p.json", {1: "一只 狗", 2: "ನಾಯಿ"})
    assert "into fragments" in cli.refuses(*SCORE, "scorer=pycocoevalcap")


def test_grounded_sentences_lose_their_markers_and_are_still_scored(cli, quick_run):
    document = read(quick_run / "details/references_test.json")
    for caption in (own for image in document["annotations"] for own in image["captions"]):
        caption["tokens"] = ["<start>", *caption["tokens"], "<end>"]
        caption["process_idx"] = [at + 1 for at in caption["process_idx"]]
    write("r.json", document)
    cli("task=ground", f"checkpoint={quick_run}", "sentences=r.json", *POSTERIOR)
    assert "<" not in read("g/groundings.json")[0]["caption"]
    cli(*SCORE, "predictions=g/groundings.json")
    right = read(quick_run / "metrics.json")["test/box_acc"]
    assert read("scored/metrics.json")["box_acc"] == pytest.approx(right)
