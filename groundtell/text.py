"""From a caption to the words that a model reads."""

import string
import unicodedata

from groundtell import ptb

TOKENIZERS = ("ptb", "neuraltalk", "given")
MAX_CAPTION_WORDS = 256
MAX_CAPTION_CHARACTERS = 4096
_NO_PUNCTUATION = str.maketrans("", "", string.punctuation)


def split_words(text: str, tokenizer: str = "ptb") -> list[str]:
    """`ptb` splits as the scorers do, `neuraltalk` deletes punctuation, `given` only splits."""
    if tokenizer == "given":
        return text.lower().split(" ")
    text = unicodedata.normalize("NFC", text)
    if tokenizer == "neuraltalk":
        return text.lower().translate(_NO_PUNCTUATION).split()
    return ptb.tokenize(text)
