"""A datamodule."""

from typing import Any

from groundtell.data.info import SPLITS
from groundtell.datamodules.corpus_module import CorpusModule
from groundtell.settings import Count, PathText


class FewImages(CorpusModule):
    """Serves the first images of each split.

    Args:
        most: How many.
    """

    def __init__(self, path: PathText, most: Count = 100, **loading: Any) -> None:
        super().__init__(path, **loading)
        for split in SPLITS:
            self.corpus.splits[self.corpus.images(split)[most:]] = -1
