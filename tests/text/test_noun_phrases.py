import re

import pytest

from groundtell.text.noun_phrases import noun_phrases


@pytest.mark.parametrize(
    "marked",
    [
        "[a man] stands by [a brightly painted wall]",
        "[a girl] riding [a black and white horse] in front of [two children]*",
        "[a man] rides [his bicycle]",
        "[the dog] jumps over [dry leaves]*",
        "[Two dogs]* race on [wet sand] .",
        "[a woman] in [a white top] is rowing [a boat]",
        "[a boy] wearing [blue jeans]* holds [a hockey stick] and [a watch]",
        "[people]* look at each other",
        "a " + "running " * 200,
        "",
    ],
)
def test_phrases_are_the_bracketed_words_and_plurals_the_starred(marked):
    words = re.sub(r"[][*]", "", marked).split()
    found = [(" ".join(words[a:b]), "*" * plural) for a, b, plural in noun_phrases(words)]
    assert found == re.findall(r"\[(.*?)\](\*?)", marked)
