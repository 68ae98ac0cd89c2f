"""task=caption: describes images, with a box for each word."""

from typing import Self

from pydantic import model_validator

from groundtell.acceleration.fixed import Kept, fixed_weights
from groundtell.datamodules.records import Problems
from groundtell.errors import InputError
from groundtell.settings import BeamSize, PathText, Split
from groundtell.settings.training import Search
from groundtell.tasks.inference.images import Source, SourceSettings
from groundtell.tasks.inference.results import Results


class Settings(SourceSettings):
    split: Split | None = "test"
    beam_size: BeamSize = 1
    n_best: BeamSize = 1
    search: Search = Search()
    out: PathText = "runs/caption"

    @model_validator(mode="after")
    def _search_fits_the_beam(self) -> Self:
        self.search.check(self.beam_size)
        return self


def run(settings: Settings) -> None:
    source = Source(settings, Problems(settings.skip_bad))
    keys = list(source.ids)
    if source.corpus and settings.split:
        keys = [source.corpus.keys[i] for i in source.corpus.images(settings.split)]
        if not keys:
            raise InputError(f"{source.corpus.path}: has no {settings.split} images. Set split=.")
    kept: Kept | None = {} if len(keys) > 4 * settings.batch_images else None  # where it repays
    results = Results(source, "captions.json", dict.fromkeys(keys, settings.n_best))
    with results.claimed("caption"):
        for batch in source.batches(keys):
            regions, pictures = [item.regions for item in batch], [item.picture for item in batch]
            with fixed_weights(kept):
                captions = source.model.captions_of_all(
                    regions, pictures, settings.n_best, settings.beam_size, **dict(settings.search)
                )
            for item, own in zip(batch, captions, strict=True):
                for caption in own:
                    results.add(item.key, caption)
        results.save()
