"""The same data gives the same corpus, in any format and however it was saved."""

import contextlib
import io
from functools import partial
from pathlib import Path

import h5py
import numpy as np
import pytest

from groundtell.datamodules.readers.names import read_classes, read_names
from groundtell.errors import InputError
from groundtell.text.vocabulary import UNK
from tests import formats
from tests.formats import BOXES, CAPTIONS, FEATURES, SPLITS, text
from tests.support import BRIEF, NO_JAVA, read, write


def prepare(captions=None, features=None, splits=True, **options):
    splits = formats.splits() if splits is True else splits
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        corpus = formats.prepared(captions=captions, features=features, splits=splits, **options)
    corpus.output = printed.getvalue()
    return corpus


@pytest.fixture
def clean():
    return prepare().fingerprint


def test_the_fingerprint_is_that_of_earlier_versions(clean):
    """Stored runs go on by it."""
    assert clean == "b7ddc4d820bbb1d8"


def test_the_corpus_holds_what_was_given():
    corpus = prepare()
    assert corpus.ids == ["101", "202", "303", "404"]
    for image, name in enumerate(CAPTIONS):
        regions = corpus.regions(image)
        assert regions.features.dtype == np.float16
        np.testing.assert_array_equal(regions.features, FEATURES[name].astype(np.float16))
        np.testing.assert_array_equal(regions.boxes, BOXES[name])
        assert [r.text for r in corpus.references(SPLITS[name])[str(name)]] == CAPTIONS[name]
    decode = corpus.info.vocabulary.decode
    assert decode(corpus.caption_words(1)) == ["two", "men", "and", "a", "dog", "'s", "ball"]
    assert decode(corpus.caption_words(4)) == ["a", "<unk>", "<unk>"]  # "cat" is in val alone
    assert corpus.info.word_counts[:3] == [4, 0, 6]  # END, UNK and "a"
    assert "4 (train 2, val 1, test 1)" in corpus.output
    assert "2.2 (1 to 3)" in corpus.output


CAPTION_FORMATS = {
    "tsv": partial(formats.table, "\t"),
    "semicolons": partial(formats.table, ";", ("File Name", "Sentence")),
    "no header": partial(formats.table, ",", None),
    "kaggle": formats.kaggle,
    "tokens": formats.tokens,
    "tokens from a spreadsheet": lambda: text(
        "t.csv", Path(formats.table(",", None)).read_text("utf-8").replace(".jpg", ".jpg#0")
    ),
    "json lines": formats.json_lines,
    "json list": formats.json_list,
    "coco": formats.coco,
    "karpathy": formats.karpathy,
    "entities": formats.entities,
    "zip": partial(formats.archive, "zip"),
    "tar": partial(formats.archive, "xztar"),
}


@pytest.mark.parametrize("name", CAPTION_FORMATS)
def test_caption_formats_agree(name, clean):
    assert prepare(CAPTION_FORMATS[name]()).fingerprint == clean


@pytest.mark.parametrize(
    "features",
    [
        formats.hdf5_groups,
        formats.tsv,
        formats.tsv_shards,
        lambda: formats.tsv_shards() + "/a.tsv",
        lambda: formats.tsv_shards() + "/*.tsv.*",
        formats.arrays,
        lambda: Path(formats.arrays()).parent,
    ],
)
def test_feature_formats_agree(features, clean):
    assert prepare(None, features()).fingerprint == clean


def test_karpathy_brings_its_splits_and_may_name_feature_files(clean):
    assert prepare(formats.karpathy(), formats.arrays(range(4)), splits=None).fingerprint == clean


def test_lxmert_rows_put_height_first_and_bring_labels():
    text("names", "a\nb\nc,d")
    regions = prepare(None, formats.lxmert(), label_names="names").regions(0)
    assert (regions.size, regions.labels.tolist()) == ((64, 48), [0, 1, 2])
    np.testing.assert_array_equal(regions.features, FEATURES[101].astype(np.float16))


SAVINGS = {
    "bom": lambda content: content.encode("utf-8-sig"),
    "utf-16": lambda content: content.encode("utf-16"),
    "crlf": lambda content: content.replace("\n", "\r\n").encode(),
    "cr": lambda content: content.replace("\n", "\r").encode(),
    "blank lines": lambda content: ("\n" + content.replace("\n", "\n\n")).encode(),
    "capital extensions": lambda content: content.replace(".jpg", ".JPG").encode(),
}


@pytest.mark.parametrize("saving", SAVINGS)
@pytest.mark.parametrize(
    "written", [formats.table, formats.tokens, formats.json_lines, formats.coco]
)
def test_files_as_people_save_them(saving, written, clean):
    captions = Path(written())
    for path in (captions, *Path("splits").iterdir()):
        path.write_bytes(SAVINGS[saving](path.read_text(encoding="utf-8")))
    assert prepare(captions, splits="splits").fingerprint == clean


def test_title_rows_extra_columns_and_unquoted_commas(clean):
    rows = "".join(
        f"{n},{image}.0,{SPLITS[image].upper()},{caption}\n"
        for n, (image, caption) in enumerate(formats.PAIRS)
    )
    captions = text("sheet.CSV", "My captions, 2026\n,,,\n,Image ID,Split,Caption\n" + rows)
    assert prepare(captions, splits=None).fingerprint == clean


def test_a_quote_in_an_unquoted_tsv_swallows_no_row():
    captions = text("c.tsv", 'image\tcaption\n101\t"a dog\n202\ta cat"\n303\ta hat\n')
    assert prepare(captions).texts() == ['"a dog', 'a cat"', "a hat"]


@pytest.mark.parametrize(
    "files",
    [
        {"s.json": '{"train": [101, "202.jpg"], "Validation": ["0303"], "test": ["404"]}'},
        {"s.csv": "Splits\nsplit;image\ntrain;101\nrestval;202\ndev;303\nTest;404\n"},
        {"s.txt": "101 train\n202 train\n303 val\n404 test\n"},
        {
            "s/Flickr_8k.trainImages.txt": "101.jpg\n202.JPG",
            "s/DEV.TXT": "image_id\n303\n",
            "s/test.csv": "404,\n",
        },
    ],
)
def test_split_formats_agree(files, clean):
    formats.folder("s")
    paths = [text(name, content) for name, content in files.items()]
    assert prepare(splits=paths[0].partition("/")[0]).fingerprint == clean


@pytest.mark.parametrize(
    "content",
    [
        "man\nhat\nclass\n",
        '\ufeffClass name\r\nMan \r\n\r\n"HAT",\r\nclass',
        "man;hat;class",
        "Classes for the second run\n\nid,name\n0,man\n1,hat\n2,class",
        '["man", "hat", "class"]',
    ],
)
def test_class_lists(content, tmp_path):
    assert read_classes(text(tmp_path / "classes", content)) == ["man", "hat", "class"]


def test_entities_words_get_their_chains_union():
    text("classes", "man\ndog\nball")
    corpus = prepare(formats.boxed_entities(), None, classes="classes")
    first, second = (reference.annotations for reference in corpus.references("train")["101"])
    assert first == [(1, 1, "man", (10, 5, 30, 25))]
    assert second == [(1, 1, "man", (10, 5, 50, 40)), (6, 6, "ball", (1, 1, 8, 8))]
    assert "33.3% of 3 annotated words" in corpus.output
    Path("entities/Annotations").rename("xml")
    assert prepare("entities/Sentences", None, classes="classes", boxes="xml").references(
        "train"
    ) == corpus.references("train")


def test_a_words_position_survives_dropped_punctuation():
    captions = formats.entities(
        ['" Look " , [/EN#1/people a man] !'], formats.xml_object([1], (1, 1, 9, 9))
    )
    corpus = prepare(captions)
    ((word,),) = (reference.annotations for reference in corpus.references("train")["101"])
    assert (word.position, word.word, word.name) == (5, 2, "man")


def test_gvds_bundle_brings_its_vocabulary_classes_and_threshold():
    bundle = formats.gvd_bundle()
    corpus = prepare(bundle, bundle, splits=None)
    assert corpus.ids == ["101", "303", "404"]
    assert corpus.info.words[2:] == ["a", "men", "hat", "dogs"]
    assert (corpus.info.classes, corpus.info.word_classes[2:]) == (
        ["man", "hat", "dog"],
        [-1, 0, 1, -1],
    )
    assert corpus.caption_words(0).tolist() == [UNK, UNK, 3]
    assert corpus.references("val")["303"] == [("Twelve  men", [(2, 2, "man", (10, 5, 30, 25))])]
    assert corpus.regions(0).labels.tolist() == [1, -1]
    np.testing.assert_array_equal(corpus.regions(0).features, FEATURES[101][:2].astype(np.float16))


def test_a_background_proposal_is_kept_by_its_score_but_stores_an_objects():
    bundle = formats.gvd_bundle()
    with h5py.File(bundle / "x_100prop_box_only.h5", "r+") as file:
        file["dets_labels"][:, 1, 5] = 0.95  # of the proposal that is labelled as background
    regions = prepare(bundle, bundle, splits=None).regions(0)
    assert regions.labels.tolist() == [1, -1]
    assert regions.scores.tolist() == pytest.approx([0.9, 0.05])


def test_gvds_labels_are_never_dropped_in_silence(caplog):
    bundle = formats.gvd_bundle()
    (bundle / "vg_object_vocab.txt").rename("names.txt")
    assert prepare(bundle, bundle, splits=None).regions(0).labels.tolist() == [-1, -1]
    assert "label_names=vg_object_vocab.txt" in caplog.text
    named = prepare(bundle, bundle, splits=None, label_names="names.txt")
    assert named.regions(0).labels.tolist() == [1, -1]


def test_gvds_files_are_found_where_its_script_leaves_them():
    bundle = formats.gvd_bundle().rename(formats.folder("data") / "flickr30k")
    (bundle / "vg_object_vocab.txt").rename("data/vg_object_vocab.txt")
    official = [{"image_id": image, "caption": "Some men."} for image in (303, 404)]
    references = formats.folder("tools/coco-caption/annotations") / "caption_flickr30k.json"
    write(references, {"annotations": official})
    corpus = prepare(bundle, bundle, splits=None)
    assert corpus.info.label_names == ["tree", "man,guy"]
    assert corpus.scoring_references("val") == {"303": ["Some men."]}


@pytest.mark.parametrize("kind", [str, bytes, object])
def test_label_names_come_from_an_array_with_every_place_kept(kind):
    np.save("names.npy", np.array(["name", "Stop Sign, stopsign", "", "7"], kind))
    assert read_names(Path("names.npy")) == ["name", "stop sign,stopsign", "", "7"]


def test_an_array_of_names_runs_no_code():
    np.save("names.npy", np.array([Path("dog")], object))
    with pytest.raises(InputError, match="names.npy: its pickle names pathlib"):
        read_names(Path("names.npy"))


def test_captions_are_scored_against_the_file_that_gvd_scores_against(cli):
    bundle = formats.gvd_bundle()
    command = ("task=prepare", f"captions={bundle}", f"features={bundle}", "out=gvd.h5")
    assert "lacks caption_flickr30k.json" in cli(*command)
    texts = {303: "A dozen men stand here.", 404: "Dogs in a field."}
    official = [{"image_id": i, "id": i, "caption": text} for i, text in texts.items()]
    document = {"images": [{"id": i} for i in texts], "annotations": official}
    write(Path(bundle, "caption_flickr30k.json"), document)
    corpus = prepare(bundle, bundle, splits=None)
    assert corpus.scoring_references("val") == {"303": [texts[303]]}
    assert corpus.references("val")["303"][0].text == "Twelve  men"  # these are still grounded

    write("mine.json", [{"image_id": 303, "caption": texts[303]}])
    scoring = ("task=score", "predictions=mine.json", f"references={corpus.path}", *NO_JAVA)
    cli(*scoring, "out=scored")
    assert read("scored/metrics.json")["rouge_l"] == pytest.approx(100)

    write("others.json", [{"image_id": 101, "caption": "A training image."}])
    assert "no validation or test image" in cli.refuses(*command[:3], "references=others.json")


@pytest.mark.parametrize("kind", ["instances", "results", "entities"])
def test_detections_label_the_regions(kind):
    found = [
        {"image_id": "101.jpg", "category_id": 18, "bbox": [10, 5, 20, 20], "score": 0.9},
        {"image_id": 101, "category_id": 1, "bbox": [40, 30, 10, 10], "iscrowd": 1},
    ]
    categories = [{"id": 18, "name": "Dog"}, {"id": 1, "name": "person"}]
    captions = formats.entities(
        ["[/EN#7/animals Two dogs] ."], formats.xml_object([7], (11, 6, 31, 26))
    )
    files = {"instances": {"annotations": found, "categories": categories}, "results": found}
    corpus = prepare(
        captions,
        None,
        detections=write("d.json", files[kind]) if kind in files else captions,
    )
    names = [*corpus.info.label_names, "UNK"]
    assert [names[label] for label in corpus.regions(0).labels] == ["dog", "dog", "UNK"]
    assert "77.8% have no label" in corpus.output


def test_images_lacking_captions_or_features_are_counted():
    captions = text("c.csv", "image,caption\n101,a dog\n202,a cat\n999,a hat\n")
    output = prepare(captions).output
    assert "without captions   1 images: 303" in output
    assert "uncaptioned        1 test images" in output
    assert "without features   1 images: 999" in output
    assert "only in splits     1 images" in output


@pytest.mark.exhaustive
def test_features_without_boxes_train_and_evaluate_on_another_corpus(cli):
    with h5py.File("grid.h5", "w") as file:
        for image in CAPTIONS:
            file[str(image)] = np.random.default_rng(image).normal(size=(2, 2, 5))
    prepare(None, "grid.h5")
    output = cli(*BRIEF, "data=corpus", "data.path=corpus.h5", "size=tiny", "out=run")
    assert "No grounding scores" in output
    prepare(text("c.csv", "image,caption\n101,zebra\n404,A man rides .\n404,A hat ."), "grid.h5")
    cli("task=evaluate", *NO_JAVA, "checkpoint=run", "data.path=corpus.h5", "out=other")
    assert read("other/metrics.json")["test/perplexity"] == pytest.approx(
        read("run/metrics.json")["test/perplexity"]
    )
    assert "does not match the checkpoint" in cli.refuses(
        "task=evaluate", "checkpoint=run", "data=demo", "data.train_images=2"
    )
    cli(
        "task=score",
        *NO_JAVA,
        "predictions=other/captions_test.json",
        "references=corpus.h5",
        "out=scored",
    )
    assert read("scored/metrics.json")["bleu1"] == pytest.approx(
        read("other/metrics.json")["test/bleu1"]
    )
