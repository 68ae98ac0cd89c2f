"""task=caption: describes images, with a box for each word."""

from typing import Any

from groundtell.acceleration.fixed import Kept, fixed_weights
from groundtell.errors import InputError
from groundtell.settings import BeamSize, Split
from groundtell.settings.training import Search
from groundtell.tasks.inference.images import Results, Source, SourceSettings


class Settings(SourceSettings):
    split: Split | None
    beam_size: BeamSize
    n_best: BeamSize
    search: Search


def run(config: dict[str, Any]) -> None:
    search = Search.of(config.get("search", {}))
    search.check(config["beam_size"])
    source, wanted = Source(config), (config.get("n_best", 1), config["beam_size"])
    keys, results = list(source.ids), Results(source, "captions.json")
    if source.corpus and config["split"]:
        keys = [source.corpus.keys[i] for i in source.corpus.images(config["split"])]
        if not keys:
            raise InputError(f"{source.corpus.path}: has no {config['split']} images. Set split=.")
    kept: Kept | None = {} if len(keys) > 4 * config["batch_images"] else None  # where it repays
    for batch in source.batches(keys):
        regions, pictures = [item.regions for item in batch], [item.picture for item in batch]
        with fixed_weights(kept):
            captions = source.model.captions_of_all(regions, pictures, *wanted, **vars(search))
        for item, own in zip(batch, captions, strict=True):
            for caption in own:
                results.add(item.key, caption)
    results.save()
