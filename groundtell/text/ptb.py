"""Penn Treebank tokens as pycocoevalcap gets them from CoreNLP 3.4.1, without Java.

Like that lexer, this takes the longest match at each position. It works on one run of
non-blank characters at a time, so that a cache answers for nearly every word.

It departs from CoreNLP in one way: words stay whole in the scripts whose vowel signs and joiners
that lexer does not know, such as Kannada, Odia, Sinhala and Malayalam.
"""

import re
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from functools import cache, lru_cache

# The official list names the bracket tokens too, but in capitals, after lower-casing: they stay.
DROPPED = frozenset(["''", "'", "``", "`", ".", "?", "!", ",", ":", "-", "--", "...", ";", ""])


def _characters(*categories: str) -> str:
    """A character class. The lexer knows nothing beyond the Basic Multilingual Plane."""
    inside = "".join(
        "1" if unicodedata.category(chr(c)) in categories else "0" for c in range(65536)
    )
    return "".join(
        f"\\u{run.start():04x}-\\u{run.end() - 1:04x}" for run in re.finditer("1+", inside)
    )


_LETTERS = _characters("Lu", "Ll", "Lt", "Lm", "Lo")
# The combining marks that the lexer counts as letters.
_MARKS = (
    r"\u00ad\u0300-\u036f\u0591-\u05c7\u064b-\u065f\u0900-\u0903\u093c-\u094e\u0962\u0963"
    r"\u0981-\u0983\u09bc-\u09cd\u0a01-\u0a03\u0a3c-\u0a4f\u0a81-\u0a83\u0abc-\u0acf\u0b82"
    r"\u0bbe-\u0bcd\u0c01-\u0c03\u0c3e-\u0c56\u0d3e-\u0d48\u0e30-\u0e3a\u0e47-\u0e4e"
    r"\u0eb1-\u0ebc\u0ec8-\u0ecd"
)
_LETTER, _PLAIN = f"[{_LETTERS}{_MARKS}]", rf"[{_LETTERS}\d]"
_ALNUM = rf"[{_LETTERS}{_MARKS}\d]"
_APOSTROPHE, _ANY_QUOTE = "['’]", "['’`‘‛]"
_WORD = f"{_LETTER}{_ALNUM}*(?:[.!?]{_LETTER}{_ALNUM}*)*"
_CLITIC = f"{_APOSTROPHE}(?i:[msd]|re|ve|ll)"
_NOT = f"[nN]{_ANY_QUOTE}[tT]"
_PART = f"(?:[dDoOlL]{_ANY_QUOTE}{_PLAIN})?{_PLAIN}+"
_JOINED = f"{_PART}(?:[-_\u058a\u2010\u2011]{_PART})*"
_ACRONYM = r"[A-Za-z](?:\.[A-Za-z])+"
_HYPHENATED = rf"[A-Za-z0-9][A-Za-z0-9.,]*(?:-(?:{_ACRONYM}\.|[A-Za-z0-9]+))+"
_SLASHED = "[A-Za-z0-9]+(?:-[A-Za-z]+){0,2}"
_CAPITALS = "[A-Z]+(?:[+&][A-Z]+)+"

# These keep their full stop. A capital outside (?i:) tells a state from an ordinary word.
_CLOSING_ABBREVIATIONS = (
    "(?i:jan|feb|mar|apr|jun|jul|aug|sept?|oct|nov|dec|mon|tues?|wed|thu|thurs|fri|ala|ariz|calif"
    "|colo|conn|ct|dak|fla|ga|ind|kans?|ky|md|mich|minn|mo|mont|neb|nev|okla|penn|tenn|va|vt|wisc?"
    "|wyo|inc|cos?|corp|pp?t[ye]s?|ltd|plc|rt|bancorp|bhd|assn|univ|intl|sys|tel|est|ext|sq|jr|sr"
    r"|bros|(?:ed|ph)\.d|blvd|rd|esq|etc|al|seq|bldg)"
    "|A(?i:z|rk)|D(?i:el)|I(?i:ll)|L(?i:a)|M(?i:[ai]ss)|O(?i:re)|P(?i:a)|T(?i:ex)|W(?i:ash)"
)
_OPENING_ABBREVIATIONS = (
    "(?i:mrs?|ms|drs?|profs?|sens?|reps?|attys?|lt|col|gen|messrs|govs?|adm|rev|maj|sgt|cpl|pvt"
    "|capt|ste?|ave|pres|lieut|hon|brig|co?mdr|pfc|spc|supts?|det|mt|ft|adj|adv|asst|assoc|ens"
    r"|insp|mlle|mme|msgr|sfc|invt|elec|natl|m[ft]g|dept|vs|alex|wm|jos|cie|a\.k\.a|cf|treas|ph)"
)
_NUMBERING = re.compile(r"(?:ca|figs?|prop|nos?|art|pp|op)\.", re.IGNORECASE)
# After an initial, one of these shows that the full stop ended a sentence.
_SENTENCE_STARTS = frozenset(
    "a about according additionally after an as at but earlier he her here however if in it last "  # noqa: SIM905
    "many more mr. ms. now once one other our she since so some such that the their then there "
    "these they this we when while what yet you".split()
)
_BRACKETS = {"(": "-lrb-", ")": "-rrb-", "[": "-lsb-", "]": "-rsb-", "{": "-lcb-", "}": "-rcb-"}
_SYMBOLS = _BRACKETS | {
    "¢": "cents", "£": "#", "€": "$", "¤": "$", "…": "...", "&amp;": "&", "&lt;": "<", "&gt;": ">",
    "¼": "1/4", "½": "1/2", "¾": "3/4", "⅓": "1/3", "⅔": "2/3",
}  # fmt: skip
_QUOTES = str.maketrans(
    {"’": "'", "›": "'", "‘": "`", "‛": "`", "‹": "`", "“": "``", "«": "``", "”": "''", "»": "''"}
)


def _quotes(token: str) -> str:
    return token.translate(_QUOTES)


def _symbol(token: str) -> str:
    return _SYMBOLS.get(token, token)


def _smiley(token: str) -> str:
    return token.replace("(", "-lrb-").replace(")", "-rrb-")


# (token, what must follow it, how it is written). What follows counts towards a match's length,
# and the earlier rule wins a tie.
_RULES: list[tuple[str, str, Callable[[str], str]]] = [
    ("(?i:can(?=not)|gon(?=na)|wan(?=na)|got(?=ta)|lem(?=me)|gim(?=me))", "(?i:not|na|ta|me)", str),
    ("'[tT]", "(?i:is|was)", str),
    (r"</?[A-Za-z!?][A-Za-z0-9_:.\-]*/?>", "", str),
    (r"&(?:amp|lt|gt|#\d+);", "", _symbol),
    ("[–—―]|-{2,4}|&(?:quot|apos|nbsp|mdash|ndash);", "", lambda _: ""),
    (_WORD, _CLITIC, str),
    ("[A-Za-z]*[A-MO-Za-mo-z]", _NOT, str),
    (_WORD, "", str),
    (f"{_APOSTROPHE}(?i:n{_APOSTROPHE}|em|[2-9]0s|till?|cause)", "", str),
    (f"[lLdDjJ]{_APOSTROPHE}|(?i:dunkin|somethin|ol){_APOSTROPHE}", "", str),
    (f"[A-HJ-XZn]{_ANY_QUOTE}[{_LETTERS}]{{2,}}", "", str),
    (f"[{_LETTERS}]+[aeiouyAEIOUY]{_ANY_QUOTE}[aeiouA-Z][{_LETTERS}]*", "", str),
    (f"(?i:nor'easter|c'mon|e'er|s'mores|ev'ry|li'l|nat'l|o{_ANY_QUOTE}o)", "", str),
    (f"[yY]{_APOSTROPHE}", _LETTER, str),
    (r"(?i:https?)://[^\s\"<>|()]+[^\s\"<>|.!?(){},-]", "", str),
    (
        r"(?:www\.(?:[^\s\"<>|.!?(){},]+\.)+[a-zA-Z]{2,4}"
        r"|(?:[^\s\"`'<>|.!?(){}$,-_]+\.)+(?i:com|net|org|edu))"
        r"(?:/[^\s\"<>|()]+[^\s\"<>|.!?(){},-])?",
        "",
        str,
    ),
    (r"[a-zA-Z0-9][^\s\"<>|(){}]*@(?:[^\s\"<>|(){}.]+\.)*[^\s\"<>|(){}.]+", "", str),
    (f"@[a-zA-Z_][a-zA-Z_0-9]*|#{_LETTER}+", "", str),
    (_CLITIC, "[^A-Za-z]", _quotes),
    (_NOT, "[^A-Za-z]", _quotes),
    (r"\d{1,2}[-/]\d{1,2}[-/]\d{2,4}", "", str),
    (r"[-+]?(?:\d*(?:[.:,]\d+)+|\d+)", "", str),
    (r"(?:\d{1,4}[-\xa0])?\d{1,4}[/⁄]\d{1,4}", "", str),
    (r"(?i:-[lr][rcs]b-|c\+\+|[cf]#)", "", str),
    (rf"{_APOSTROPHE}(?:\d\d|[nN])", " ", str),
    (f"{_SLASHED}(?:/{_SLASHED}){{1,2}}", "", str),
    (r"[A-Z]*\$", "", str),
    (rf"(?:{_CLOSING_ABBREVIATIONS})\.", "..?", str),
    (rf"(?:{_OPENING_ABBREVIATIONS}|{_ACRONYM}|[A-Za-z])\.", "", str),
    (rf"(?:{_WORD}|{_JOINED}|{_HYPHENATED}|{_CAPITALS})\.", "[,;:]", str),
    (r"[<>]?[:;=][-o*']?[()DPdpO\\{@|\[\]]", "[^A-Za-z0-9]", _smiley),
    (r"[-^x=~<>']_[-^x=~<>']", "", str),
    (r"\.{3,5}", "", lambda _: "..."),
    (r"-{5,}|\*+|@+|#+|_+|[?!]+|<<|>>", "", str),
    (_HYPHENATED, "", str),
    (_JOINED, "", str),
    (_CAPITALS, "", str),
    ("\"|''?", "", lambda _: ""),
    ("’(?i:[msd]|re|ve|ll)", "", _quotes),
    ("[`‘’‚‛“”„‟‹›«»]{1,2}", "", _quotes),
    (
        r"[!-/:-@\[-`{-~¡-¬®-¿×÷†-‣…‰-‸※‾-⁂⁄€₤℀-⅏⅓-⅞←-⯿、。〒・！-／：-＠［-｀｛-･؟،؛।॥⁰⁴-⁹₀-₉]",
        "",
        _symbol,
    ),
]
_IS_LETTER = re.compile(_LETTER).match
_JOINERS, _ANY_LETTER = "\u200c\u200d", "\u0915"
_LAST_ALPHABET = "\u058f"  # Latin, Greek, Cyrillic and Armenian come before it
# Parts of emoji, and mathematics' fancy alphabets.
_STYLED = re.compile("[\u20d0-\u20ff\ufe00-\ufe0f\U0001d400-\U0001d7ff\U000e0100-\U000e01ef]")
_FUSED = frozenset(["cannot", "gonna", "wanna", "gotta", "lemme", "gimme"])
_FRACTION = re.compile(r"(?<![\w.,:/-])(\d{1,4})[ \xa0](?=\d{1,4}[/⁄]\d)")
_CHUNK = re.compile(r"(?:\S|(?<=\d)\xa0(?=\d{1,4}[/⁄]\d))+")


@cache
def _lexer(only_ascii: bool) -> list[tuple[re.Pattern[str], Callable[[str], str]]]:
    """Unicode's letters are slow to compile, and most captions have no use for them."""
    letters = "A-Za-z" if only_ascii else _LETTERS
    return [
        (re.compile(f"({token}){after}".replace(_LETTERS, letters)), write)
        for token, after, write in _RULES
    ]


@lru_cache(maxsize=500_000)
def _lex(chunk: str) -> tuple[str, ...]:
    if chunk.isascii() and chunk.isalpha() and chunk.lower() not in _FUSED:
        return (chunk.lower(),)
    return _tokens(chunk, _as_letters(chunk) if _is_broken_up(chunk) else chunk)


def _tokens(chunk: str, seen: str) -> tuple[str, ...]:
    """The rules match `seen`, which has a character in the place of each of the chunk's."""
    tokens, position, text, lexer = [], 0, seen + "  ", _lexer(seen.isascii())
    while position < len(chunk):
        matches = [(m, write) for rule, write in lexer if (m := rule.match(text, position))]
        if not matches:  # an emoji or a control character
            position += 1
            continue
        match, write = max(matches, key=lambda pair: pair[0].end())
        tokens.append(write(chunk[position : match.end(1)]).replace("\xad", "").lower())
        position = match.end(1)
    return tuple(token for token in tokens if token not in DROPPED)


def _as_letters(chunk: str) -> str:
    """With a plain letter for each vowel sign, joiner and letter beyond the lexer's range."""
    seen, in_word = list[str](), False
    for at, character in enumerate(chunk):
        kind = unicodedata.category(character)
        if kind[0] == "L":
            replaced = character > "\uffff" and not _STYLED.match(character)
            in_word = replaced or character <= "\uffff"
        elif character in _JOINERS:
            replaced = in_word = in_word and chunk[at - 1] > _LAST_ALPHABET
        else:
            replaced = in_word = in_word and kind[0] == "M" and not _STYLED.match(character)
        seen.append(_ANY_LETTER if replaced else character)
    return "".join(seen)


def _is_broken_up(chunk: str) -> bool:
    """Whether the official lexer drops a part of a word, or cuts a sign off its letter."""
    if chunk.isascii():
        return False
    parts = [
        written for written, seen in zip(chunk, _as_letters(chunk), strict=True) if written != seen
    ]
    signs = tuple(part for part in parts if part > _LAST_ALPHABET)
    return not all(map(_IS_LETTER, parts)) or bool(
        signs and any(token.startswith(signs) for token in _tokens(chunk, chunk))
    )


def officially_broken(texts: Iterable[str]) -> str | None:
    """The first word that CoreNLP would cut into fragments, and this tokeniser keeps whole."""
    chunks = (chunk for text in texts if not text.isascii() for chunk in text.split())
    return next(filter(_is_broken_up, dict.fromkeys(chunks)), None)


def forget_words() -> None:
    """Empties the cache, for timing a first evaluation."""
    _lex.cache_clear()


def _chunks(text: str) -> list[str]:
    if "/" not in text and "⁄" not in text:
        return text.split()
    return _CHUNK.findall(_FRACTION.sub("\\1\xa0", text))  # "3 1/2" is one token


def _ends_in_context(chunk: str, following: str) -> Sequence[str]:
    """The tokens of a chunk whose last full stop depends on the next chunk."""
    tokens = _lex(chunk)
    if following[:1].isdigit() and _NUMBERING.fullmatch(chunk):
        return (chunk.lower(),)
    initial = bool(tokens) and len(tokens[-1]) == 2 and chunk.lower().endswith(tokens[-1])
    if initial and following[:1].isupper() and following.lower() in _SENTENCE_STARTS:
        return (*tokens[:-1], tokens[-1][0])
    return tokens


def tokenize(text: str, following: str = "") -> list[str]:
    """Lower-case tokens without punctuation. `following` is the next caption's first word."""
    chunks = _chunks(text)
    tokens: list[str] = []
    for i, chunk in enumerate(chunks, 1):
        if chunk[-1] == ".":
            tokens += _ends_in_context(chunk, chunks[i] if i < len(chunks) else following)
        else:
            tokens += _lex(chunk)
    return tokens


def tokenize_all(captions: Sequence[str]) -> list[str]:
    """Each caption's tokens, joined by spaces.

    The official tokeniser reads captions as one file, so "plan B." keeps or loses its full stop
    by how the next caption begins. This does the same.
    """
    lines, following = [], ""
    for caption in reversed(captions):
        lines.append(" ".join(tokenize(caption, following)))
        following = next(iter(caption.split(None, 1)), following)
    return lines[::-1]
