"""A vector for each word: the detector's in the space of its region features, or the image
encoder's in that of its global feature."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from groundtell.data.info import CorpusInfo
from groundtell.errors import InputError, examples
from groundtell.storage.arrays import load_arrays
from groundtell.text.lemmas import ClassMatcher
from groundtell.text.vocabulary import UNK
from groundtell.text.word_kinds import possible_nouns


class WordVectors(NamedTuple):
    """Named vectors, which a word finds by its spelling or its lemma."""

    source: str  # for people: where the vectors came from
    names: list[str]  # a name may list synonyms, split by commas
    vectors: NDArray[np.float32]  # [names, F]
    offsets: NDArray[np.float32] | None = None  # [names] what makes the product a cosine

    def rows(self, words: list[str]) -> list[int]:
        """The row of each of a vocabulary's words, by its spelling or its lemma, or else -1."""
        match = ClassMatcher(self.names)
        return [match(word) if i > UNK else -1 for i, word in enumerate(words)]

    def table(self, words: list[str]) -> NDArray[np.float32]:
        """[V, F]: each word's vector, or zeros."""
        return np.pad(self.vectors, ((0, 1), (0, 0)))[self.rows(words)]


class WordVectorFile:
    """An .npz with `words`, `vectors` and perhaps `offsets`, or with a detector's classifier as
    `cls_score_w`. `appended` values at the end of a region's feature are an image encoder's, which
    the detector's vectors need not cover."""

    def __init__(self, path: Path, appended: int = 0) -> None:
        self.path, self.arrays, self.appended = path, load_arrays(path), appended
        if not (self.arrays.keys() >= {"words", "vectors"} or "cls_score_w" in self.arrays):
            raise InputError(
                f"{path}: holds {examples(self.arrays)}. Save the arrays words and vectors with "
                "numpy.savez, or a detector's classifier as cls_score_w."
            )

    def __call__(self, info: CorpusInfo) -> WordVectors:
        is_listed = self.arrays.keys() >= {"words", "vectors"}
        try:
            found = _listed(self.arrays) if is_listed else _from_classifier(self.arrays, info)
            return _fitting(found, info, self.appended)
        except InputError as error:
            raise InputError(f"{self.path}: {error}") from None


class GlobalWordVectorFile:
    """An .npz with `words` and their `vectors` in the space of the global feature."""

    def __init__(self, path: Path) -> None:
        self.path, arrays = path, load_arrays(path)
        try:
            if not arrays.keys() >= {"words", "vectors"}:
                raise InputError(
                    f"holds {examples(arrays)}. Save the arrays words and vectors with numpy.savez."
                )
            self.listed = _listed(arrays)
        except InputError as error:
            raise InputError(f"{path}: {error}") from None

    def __call__(self, info: CorpusInfo) -> WordVectors:
        """The vectors of those words of the vocabulary that may be nouns."""
        if (width := self.listed.vectors.shape[1]) != info.overview_size:
            raise InputError(
                f"{self.path}: its vectors are {width} wide, and the global features "
                f"{info.overview_size}. Give those of the model that made the global features."
            )
        rows = dict(zip(info.words, self.listed.rows(info.words), strict=True))
        nouns = possible_nouns(info)
        names = [noun for noun in nouns if rows[noun] >= 0]
        if nouns and not names:
            raise InputError(
                f"{self.path}: has a vector for no noun of the captions (it names "
                f"{examples(self.listed.names)}). Give this data set's words."
            )
        vectors = self.listed.vectors[[rows[name] for name in names]]
        return WordVectors("the image encoder's word vectors", names, vectors)


def _matrix(arrays: Mapping[str, Any], name: str) -> NDArray[np.float32]:
    values = arrays[name]
    if values.ndim != 2 or values.dtype.kind not in "fiu" or not np.isfinite(values).all():
        raise InputError(f"{name} must be a table of finite numbers, a row each. Save it so.")
    return np.asarray(values, np.float32)


def _listed(arrays: Mapping[str, Any]) -> WordVectors:
    words, vectors = arrays["words"], _matrix(arrays, "vectors")
    if words.dtype.kind not in "US" or words.shape != vectors.shape[:1]:
        raise InputError(f"words must be {len(vectors)} strings, one for each row of vectors.")
    texts = np.strings.decode(words, errors="replace") if words.dtype.kind == "S" else words
    names = [name.strip().lower() for name in texts.tolist()]
    first: dict[str, int] = {}
    for row, name in enumerate(names):
        if (vectors[first.setdefault(name, row)] != vectors[row]).any():
            raise InputError(f"rows {first[name]} and {row} give {name} two vectors. Keep one.")
    return WordVectors("the detector's word vectors", names, vectors, _offsets(arrays, len(names)))


def _offsets(arrays: Mapping[str, Any], count: int) -> NDArray[np.float32] | None:
    if "offsets" not in arrays:
        return None
    values = arrays["offsets"]
    if values.size != count or values.dtype.kind not in "fiu" or not np.isfinite(values).all():
        raise InputError(f"offsets must be {count} finite numbers, one for each row of vectors.")
    return np.asarray(values, np.float32).ravel()


def _from_classifier(arrays: Mapping[str, Any], info: CorpusInfo) -> WordVectors:
    """Features from before the detector's fc7 take the product of both layers, without the ReLU."""
    rows, labels = _matrix(arrays, "cls_score_w"), len(info.label_names)
    if not labels or len(rows) not in (labels, labels + 1):
        raise InputError(
            f"cls_score_w has {len(rows)} rows, but the regions have {labels} label names. "
            "Prepare the corpus with the detector's label_names=."
        )
    rows = rows[-labels:]  # one more row is the background, which comes first
    if "fc7_w" in arrays:
        if len(fc7 := _matrix(arrays, "fc7_w")) != rows.shape[1]:
            raise InputError("fc7_w does not feed cls_score_w. Save both from one detector.")
        rows = rows @ fc7
    # A softmax ignores what all of its rows share.
    return WordVectors("the detector's classifier", info.label_names, rows - rows.mean(0))


def _fitting(found: WordVectors, info: CorpusInfo, appended: int) -> WordVectors:
    if found.vectors.shape[1] + appended == info.feature_size:
        found = found._replace(vectors=np.pad(found.vectors, ((0, 0), (0, appended))))
    if (width := found.vectors.shape[1]) != info.feature_size:
        raise InputError(
            f"its vectors are {width} wide, and the region features {info.feature_size}. Give "
            "vectors in the features' own space, after any projection."
        )
    # A corpus of test images alone has no words.
    if len(info.words) > UNK + 1 and not found.table(info.words).any():
        raise InputError(
            f"has a vector for no word of the captions (it names {examples(found.names)}). Give "
            "this data set's words."
        )
    return found
