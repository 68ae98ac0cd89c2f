"""A caption reaches the corpus whole, in any script, or is refused."""

import pytest

from groundtell.errors import InputError
from groundtell.readers.tables import is_comment
from groundtell.text import split_words
from tests import formats
from tests.formats import prepared, text
from tests.support import write

SENTENCES = {
    "Kannada": "ಒಂದು ನಾಯಿ 10ನೇ ಕಪ್ಪು-ಬಿಳಿ ಚೆಂಡನ್ನು ಹಿಡಿಯುತ್ತಿದೆ",
    "Odia": "ଗୋଟିଏ କୁକୁର ଦୌଡୁଛି",
    "Sinhala": "බල්ලෙක් ශ්\u200dරී ලංකාවේ දුවනවා",
    "Malayalam": "ഒരു നായ പുല്ലിൽ ഓടുന്നു അവന്\u200d",
    "Hindi": "एक कुत्ता 10वीं गेंद पकड़ता है",
    "Persian": "سگ می\u200cدود",
    "Khmer": "ឆ្កែ កំពុង រត់",
    "Burmese": "ခွေး ပြေး နေသည်",
    "Chakma": "𑄌𑄋𑄴𑄟𑄳𑄦 𑄞𑄌𑄴",
}


@pytest.mark.parametrize("script", SENTENCES)
def test_words_keep_their_signs_and_joiners(script):
    words = SENTENCES[script].split()
    assert split_words(f"{SENTENCES[script]}.") == words
    assert split_words(SENTENCES[script], "given") == words
    assert split_words(SENTENCES[script], "neuraltalk") == [w.replace("-", "") for w in words]


def test_the_parts_of_emoji_are_no_letters():
    assert split_words("a dog\ufe0f 👩\u200d🚀 cat\u200dfish") == ["a", "dog", "cat", "fish"]


@pytest.mark.parametrize(
    "caption", ["一只小狗在海边奔跑", "犬が海辺を走っている", "สุนัขกำลังวิ่งบนชายหาด"]
)
def test_unsegmented_text_is_refused(caption):
    with pytest.raises(InputError, match="Segment them"):
        prepared(captions=write("c.json", {101: caption, 202: "a dog"}))


def test_segmented_text_is_read():
    japanese = "スケートボード に 乗る スケートボーダー"
    assert prepared(captions=write("c.json", {101: japanese})).texts() == [japanese]
    sentence = {"raw": "一只小狗在奔跑", "tokens": ["一只", "小狗", "在", "奔跑"]}
    karpathy = {"images": [{"filename": "101.jpg", "sentences": [sentence]}]}
    assert prepared(captions=write("c.json", karpathy)).texts() == ["一只 小狗 在 奔跑"]


def test_a_row_may_begin_with_a_hashtag_and_a_comment_is_still_one():
    rows = ["caption,image", "# checked twice, by the team", "#sun and sea,101", "# 1 fan,202.jpg"]
    corpus = prepared(captions=text("c.csv", "\n".join([*rows, "#todo"])))
    assert corpus.texts() == ["#sun and sea", "# 1 fan"]
    boxes = text("a.csv", "phrase,image,x1,y1,x2,y2\n#sun,101,1,1,9,9\n")
    assert prepared(captions="c.csv", annotations=boxes).info.classes == ["#sun"]


def test_an_images_name_may_begin_with_a_hash():
    features = formats.collection({"#1.jpg": formats.own_features(1)})["features"]
    captions = text("c.csv", "image,caption\n# a comment, too\n#1.jpg,a dog\n")
    assert prepared(captions=captions, features=features, test_share=0).texts() == ["a dog"]


def test_markers_of_phrases_never_join_the_vocabulary():
    with pytest.raises(InputError, match="the marker <ph_st>"):
        prepared(captions=write("c.json", {101: "<ph_st>A dog<ph_ed> runs."}))


def test_a_long_first_label_name_is_not_guessed_to_be_a_title():
    names = text("names", "a man in a hat\ndog\ncat\nball")
    with pytest.raises(InputError, match="could be a title or a name"):
        prepared(features=formats.lxmert(), label_names=names)


def test_gvds_bundle_needs_references_without_unks():
    bundle = formats.gvd_bundle()
    (bundle / "flickr30k_cleaned_class.json").unlink()
    with pytest.raises(InputError, match="lacks .*cleaned_class.json"):
        prepared(captions=bundle, features=bundle)


def test_markers_around_a_caption_are_no_words():
    row = {"image": 101, "caption_index": 0, "word_index": 2, "box": [4, 4, 20, 20]}
    corpus = prepared(
        captions=write("c.json", {101: "<start> a dog runs <end>"}),
        annotations=write("a.json", [row]),
    )
    (caption,) = corpus.references("train")["101"]
    assert caption.text == "a dog runs" and "<start>" not in corpus.info.words
    assert [(word.position, word.name) for word in caption.annotations] == [(1, "dog")]


def test_a_hashtag_is_no_comment_where_the_images_name_has_spaces():
    assert not is_comment(["#sunset at sea", "my holiday 1"], ("caption", "image"))
    assert is_comment(["# checked by hand", "last week"], ("caption", "image"))
