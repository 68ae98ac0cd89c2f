"""Rows that were scored on different images are compared on those that they share."""

from pathlib import Path

import pytest

from groundtell.datamodules.corpus import Corpus
from tests.support import NO_JAVA, read, write
from tests.tasks.report.folders import CAPTIONS, REPORT, caption_file, column, score_captions

SHARED = "shared_images=true"


def test_the_scores_are_those_of_scoring_only_these_images(cli, corpus):
    references, phrases = Corpus(corpus).references("test"), Corpus(corpus).phrases()
    answers = []
    for number, (image, captions) in enumerate(references.items()):
        for given, k in [(False, 0), *((True, k) for k in range(len(captions)))]:
            own, tokens = [p for p in phrases[image] if p.caption == k], captions[k].tokens
            boxed = [
                {"phrase": " ".join(tokens[p.start : p.stop]), "box": own[number % 2 * at].boxes[0]}
                for at, p in enumerate(own)
            ]
            answers.append(
                {"image_id": image, "caption": captions[k].text, "given": given, "phrases": boxed}
            )
    for name, kept in (("whole", references), ("few", ["test2", "test3", "test6"])):
        file = write("said.json", [row for row in answers if row["image_id"] in kept])
        given = f"predictions={file}", f"references={corpus}", "box_format=xyxy", "box_scale=pixels"
        cli(
            "task=score",
            *given,
            f"partial={name == 'few'}",
            f"name={name}",
            f"out={name}",
            *NO_JAVA,
        )

    assert SHARED in cli.refuses(*REPORT, "runs=[whole,few]")
    assert r"whole \[partial\]" in cli(*REPORT, "runs=[whole,few]", SHARED, "out=out")
    whole, few = read("whole/metrics.json"), read("few/metrics.json")
    for metric in ("cider", "box_acc", "f1_all", "f1_loc", "phrase/merged/recall1", "bleu4"):
        cell = column("out", metric)["whole"]
        assert float(cell["mean"]) == pytest.approx(few[metric])
        assert metric == "bleu4" or whole[metric] != pytest.approx(few[metric])
    assert '"test1"' not in Path("out/report.html").read_text("utf-8")


def test_other_references_or_no_shared_image_are_refused(cli):
    score_captions(cli, "first")
    for name, texts in (
        ("other", {1: CAPTIONS[1], 2: "a cat in the grass"}),
        ("apart", {8: "a", 9: "b"}),
    ):
        file = caption_file("own.json", texts)
        said = caption_file("said.json", dict.fromkeys(texts, "something else"))
        cli(
            "task=score",
            f"predictions={said}",
            f"references={file}",
            f"out={name}",
            f"name={name}",
            *NO_JAVA,
        )
    assert "reference captions" in cli.refuses(*REPORT, "runs=[first,other]", SHARED)
    assert "share no" in cli.refuses(*REPORT, "runs=[first,apart]", SHARED)
