"""task=caption: describes images, with boxes for the words."""

from typing import Annotated, Self

from pydantic import model_validator

from groundtell.acceleration.fixed import Kept, fixed_weights
from groundtell.errors import InputError
from groundtell.readers.problems import Problems
from groundtell.settings import BeamSize, PathText, Split
from groundtell.settings.training import CheckpointSearch
from groundtell.tasks.inference.images import ImageSource, SourceSettings
from groundtell.tasks.inference.sentence_files import SentenceFiles
from groundtell.tasks.inference.systems import NO_CHECKPOINT


class Settings(SourceSettings):
    split: Split | None = "test"
    """Which of a corpus's images to describe; null for all."""
    beam_size: Annotated[BeamSize, NO_CHECKPOINT] = 1
    """Captions that the search keeps at each step; 1 is greedy."""
    n_best: Annotated[BeamSize, NO_CHECKPOINT] = 1
    """Captions for each image."""
    search: Annotated[CheckpointSearch, NO_CHECKPOINT] = CheckpointSearch()
    """How captions are found, beside beam_size."""
    out: PathText = "runs/caption"

    @model_validator(mode="after")
    def _search_fits_the_beam(self) -> Self:
        self.search.check(self.beam_size)
        return self


def run(settings: Settings) -> None:
    decoding = {"beam_size": settings.beam_size, "n_best": settings.n_best, **dict(settings.search)}
    source = ImageSource(settings, Problems(settings.skip_bad), **decoding)
    keys = list(source.ids)
    if source.corpus and settings.split:
        keys = [source.corpus.keys[i] for i in source.corpus.images(settings.split)]
        if not keys:
            raise InputError(f"{source.corpus.path}: has no {settings.split} images. Set split=.")
    repays = len(keys) > 4 * source.batch_images and not settings.has_system
    derived: Kept | None = {} if repays else None
    results = SentenceFiles(source, "captions.json", dict.fromkeys(keys, settings.n_best))
    with results.claimed("caption"):
        for batch in source.batches(keys):
            with fixed_weights(derived):
                captions = source.system.caption_images([item.image for item in batch])
            for item, of_image in zip(batch, captions, strict=True):
                for caption in of_image:
                    results.add(item.key, caption)
        results.save()
