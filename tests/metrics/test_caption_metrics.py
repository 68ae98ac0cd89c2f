"""Caption scores against pycocoevalcap and its recorded values."""

import gzip
from collections import defaultdict

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pycocoevalcap.bleu.bleu import Bleu as OfficialBleu
from pycocoevalcap.cider.cider import Cider as OfficialCider
from pycocoevalcap.rouge.rouge import Rouge as OfficialRouge
from torchmetrics import MetricCollection

from groundtell.errors import InputError
from groundtell.metrics.captions import Bleu, CaptionScores, Cider, ReferenceSet, RougeL
from groundtell.metrics.official import Meteor, OfficialScores
from groundtell.metrics.text.jars import java_tokenize
from groundtell.metrics.text.java import Java
from groundtell.metrics.text.paraphrases import _pairs_among, _phrases
from groundtell.text.ptb import tokenize_all
from tests.support import needs_java, read

REFERENCES = {
    1: ["a man rides a horse", "a person on a brown horse"],
    "b": ["two dogs play in the snow", "dogs run in snow"],
}
CAPTIONS = ["a man rides a brown horse", "two dogs in snow"]
AWKWARD = [
    "", " . ", "a dog\nruns", "a dog\r\nruns\x0b\x0c\u2028\u2029fast", "a ||| dog", 'a "big" dog',
    "the dog’s “toy” isn’t ‘here’", "a café naïve cafe\u0301", "a dog 😀 ❤️", "собака бежит.",
    "一只狗在跑。", "كلب يجري", "कुत्ता दौड़ता है", "(tall) [red] {x}",
    "நாய் ஓடுகிறது", "కుక్క", "ਘਰ કૂતરો നായ", "dog&#39;s &amp; &quot;x&quot;",
    "cannot gonna can't won't DON'T",
    "T-shirt black/white U.S. Mr. etc. 5:30 dog.a <unk> & *", "$5.50 50% #1 €5 £3 ½ 20°",
    "wow!! ok?!", "3 1/2 cups", "rock 'n' roll o'clock dogs' 1990's '90s y'all 'no'",
    "the letter b.", "A dog", "plan b.", "a dog", "No. 5 AT&T b&w w/ 5p.m.",
    "=1+1 <script>alert(1)</script> :)",
    "a-- b - c -d e- f..g h.. i....", "www.a.com http://a.b/c?d=1 a@b.com @me #tag",
]  # fmt: skip


def scores(metric, ids, captions):
    metric.update(list(ids), captions)
    return {name: float(value) for name, value in metric.compute().items()}


def test_recorded_values():
    found = scores(
        MetricCollection([m(REFERENCES) for m in (Bleu, RougeL, Cider)]), REFERENCES, CAPTIONS
    )
    expected = [0.9999999998, 0.9354143465, 0.7591472428, 0.5750816583, 0.8799294313, 3.7850225847]
    assert found == pytest.approx(dict(zip(CaptionScores.names, expected, strict=True)), abs=1e-9)


def lines(words, least):
    return st.lists(st.sampled_from(words), min_size=least, max_size=9).map(" ".join)


@given(
    st.lists(
        st.tuples(lines("abcdxy", 0), lines("abcd", 1), st.lists(lines("abcd", 0), max_size=3)),
        min_size=1,
        max_size=5,
    )
)
def test_every_image_scores_as_in_pycocoevalcap(images):
    truth = {i: [first, *others] for i, (_, first, others) in enumerate(images)}
    results = {i: [image[0]] for i, image in enumerate(images)}
    ours = ReferenceSet(truth).score([image[0] for image in images])
    bleu, image_bleu = OfficialBleu(4).compute_score(truth, results, verbose=0)
    others = [scorer().compute_score(truth, results) for scorer in (OfficialRouge, OfficialCider)]
    for name, (total, each) in zip(
        CaptionScores.names, [*zip(bleu, image_bleu, strict=True), *others], strict=True
    ):
        assert ours.overall[name] == pytest.approx(total, abs=1e-9)
        assert ours.per_image[name] == pytest.approx(list(each), abs=1e-9)


@needs_java
def test_awkward_captions_get_javas_tokens():
    assert tokenize_all(AWKWARD) == java_tokenize(AWKWARD, Java())


@needs_java
def test_awkward_captions_score_officially_and_stay_with_their_images():
    references = {i: [text, f"image number {i}"] for i, text in enumerate(AWKWARD)}
    ours, official = CaptionScores(references), OfficialScores(references)
    assert scores(ours, references, AWKWARD) == pytest.approx(
        scores(official, references, AWKWARD), abs=1e-9
    )
    # "b." is the one token that depends on the next caption, which differs between the two lists.
    imperfect = [i for i, score in official.per_image["rouge_l"].items() if score < 1]
    assert [AWKWARD[int(i)] for i in imperfect] == ["the letter b."]
    assert ours.per_image["cider"] == pytest.approx(official.per_image["cider"], abs=1e-9)


@pytest.fixture(scope="module")
def coco(shared):
    references = defaultdict(list)
    for row in read(shared / "oracle/coco_references.json")["annotations"]:
        references[row["image_id"]].append(row["caption"])
    return references, {
        row["image_id"]: row["caption"] for row in read(shared / "oracle/coco_predictions.json")
    }


def test_real_captions_get_javas_tokens(shared, coco):
    expected = read(shared / "oracle/coco_tokens.json")
    assert ReferenceSet(coco[0]).tokenized == [expected["references"][str(i)] for i in coco[0]]
    assert tokenize_all(list(coco[1].values())) == [
        expected["predictions"][str(i)][0] for i in coco[1]
    ]


def test_real_captions_get_the_official_scores(shared, coco):
    official = read(shared / "oracle/values.json")
    found = scores(CaptionScores(coco[0]), coco[1], list(coco[1].values()))
    assert found == pytest.approx({name: official[name] for name in CaptionScores.names}, abs=1e-9)


@pytest.mark.exhaustive
@needs_java
def test_real_captions_get_the_official_meteor(shared, coco):
    found = scores(Meteor(coco[0]), coco[1], list(coco[1].values()))
    assert found["meteor"] == pytest.approx(read(shared / "oracle/values.json")["meteor"], abs=1e-9)


@pytest.mark.exhaustive
@needs_java
def test_meteor_keeps_awkward_captions_with_their_images():
    references = {f"odd{i}": [text] for i, text in enumerate(AWKWARD)} | REFERENCES
    metric = Meteor(references)
    scores(metric, references, AWKWARD + CAPTIONS)
    last = [metric.per_image["meteor"][image] for image in ("1", "b")]
    assert last == pytest.approx([0.4807990246, 0.3223862651], abs=1e-9)


@pytest.mark.parametrize(
    ("sentence", "normalised"),
    [("the u.s.-based t-shirt", "us based t"), ("isn't a / café x..a.b.", "'t a / café x"),
     ("one - two three four five six seven", "one two three four five six seven")],
)  # fmt: skip
def test_paraphrases_are_kept_however_meteor_splits_their_words(sentence, normalised, tmp_path):
    needed = f"0.1\n{normalised}\nother\n".encode()
    table = b"0.2\n! absent\nother\n" * 2000 + needed + b"0.3\nother\nabsent\n" * 2000
    (path := tmp_path / "table.gz").write_bytes(gzip.compress(table))
    assert [*_pairs_among(_phrases([sentence, "some other"]), path)] == [needed]


def test_order_repeats_and_unscored_references_change_nothing():
    metric = CaptionScores({**REFERENCES, 3: ["a brown horse"]})
    metric.update(["b"], CAPTIONS[1:])
    assert scores(metric, ["1", "b"], [CAPTIONS[0], "again"])["cider"] == pytest.approx(
        3.7850225847
    )
    metric.reset()
    assert scores(metric, [1, 3], ["", ""])["cider"] == 0


def test_one_image_warns_that_cider_is_meaningless(caplog):
    assert scores(Cider(REFERENCES), [1], CAPTIONS[:1]) == {"cider": 0}
    assert "meaningless" in caplog.text


def test_misuse_is_refused():
    with pytest.raises(InputError, match="no references: 9"):
        scores(Cider(REFERENCES), [9], ["a dog"])
    with pytest.raises(InputError, match="2 ids came with 1"):
        scores(Cider(REFERENCES), REFERENCES, ["a dog"])
    with pytest.raises(InputError, match="twice"):
        Cider({1: ["a"], "1": ["b"]})
