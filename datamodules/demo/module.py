"""The demo set as a corpus file and a datamodule."""

import io
import shutil
import tempfile
import weakref
from pathlib import Path
from random import Random
from typing import Annotated, Any

from groundtell.datamodules.corpus_module import CorpusModule
from groundtell.datamodules.demo import scenes
from groundtell.datamodules.prepare.builder import CorpusBuilder
from groundtell.datamodules.records import CaptionSet, FeatureRow, FeatureSet
from groundtell.readers.problems import Problems
from groundtell.settings import Count, Whole, never

CAPTIONS_PER_IMAGE = 5


def write_demo_corpus(path: Path, sizes: dict[str, int], seed: int = 0) -> None:
    """`sizes` gives the number of images in each split."""
    captions, rows = CaptionSet("demo", classes=scenes.CLASSES), []
    pictures: dict[str, bytes] = {}
    splits = {}
    for split, count in sizes.items():
        for number in range(count):
            # A stream per image keeps the test split the same when the training split grows.
            name = f"{split}{number}"
            random = Random(f"{seed}/{name}")
            scene = scenes.random_scene(random)
            image, encoded = scenes.picture(scene), io.BytesIO()
            image.save(encoded, "PNG", compress_level=3)
            pictures[name], splits[name] = encoded.getvalue(), split
            written = [scenes.caption(scene, random) for _ in range(CAPTIONS_PER_IMAGE)]
            captions.image(name).captions = written
            rows.append(FeatureRow.ready(name, name, scenes.proposals(scene, image, random)))
    features = FeatureSet("demo", rows, label_names=scenes.CLASSES, extractor={"kind": "demo"})
    CorpusBuilder(
        captions,
        features,
        Problems(),
        lambda _: splits,
        min_count=1,
        pictures=pictures,
        synthetic=True,
        show_progress=False,
    ).build(path)


class DemoModule(CorpusModule):
    """Draws a set of synthetic pictures into a temporary file, which takes a few seconds.

    Args:
        train_images: Pictures to train on.
        val_images: Pictures to validate on.
        test_images: Pictures to test on.
        demo_seed: The seed that they are drawn from.
    """

    def __init__(
        self,
        train_images: Count,
        val_images: Count,
        test_images: Count,
        demo_seed: Whole = 0,
        path: Annotated[Any, never("the demo set has no file. Add data=corpus")] = None,
        **loading: Any,
    ) -> None:
        path = Path(tempfile.mkdtemp(prefix="groundtell-demo-"), "demo.h5")
        weakref.finalize(self, shutil.rmtree, path.parent, ignore_errors=True)
        sizes = {"train": train_images, "val": val_images, "test": test_images}
        write_demo_corpus(path, sizes, demo_seed)
        super().__init__(str(path), **loading)
