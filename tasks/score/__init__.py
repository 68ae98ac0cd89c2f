"""task=score: the same scorers for anyone's captions or groundings."""

from pathlib import Path

from groundtell.datamodules.readers.captions.references import References
from groundtell.datamodules.readers.predictions.formats import Predictions
from groundtell.provenance.code import code_digests
from groundtell.provenance.conditions import CLASSES
from groundtell.provenance.record import Code, Record, digest, record_in
from groundtell.reports.about import About
from groundtell.reports.scores import score_table, type_table
from groundtell.settings import Decides
from groundtell.storage.files import write_json
from groundtell.storage.outputs import claim
from groundtell.storage.run_folder import write_config
from groundtell.tasks.score import checks
from groundtell.tasks.score.captions import score_captions, score_chair
from groundtell.tasks.score.folder import WRITES, write_details
from groundtell.tasks.score.groundings import score_groundings, score_pointed_captions
from groundtell.tasks.score.phrases import score_boxed, score_ranked
from groundtell.tasks.score.placing import place_outputs
from groundtell.tasks.score.results import Scored
from groundtell.tasks.score.scope import Scope, coverage, read_inputs, scope_of
from groundtell.tasks.score.settings import Settings

_UNNAMED_SPLIT = "test"  # in the names of files, where the references have no splits


def run(settings: Settings) -> None:
    folder = Path(settings.out).expanduser()
    with claim(folder, "score", WRITES, replaces=True) as output:
        predictions, references, scope = _checked_inputs(settings)
        unpaired = coverage(predictions, references, scope, settings.partial)
        scored = _scored(predictions, references, scope, settings)

        split, about = scope.split or _UNNAMED_SPLIT, _about(scope, settings)
        record = _record(predictions, references, scored, split, settings)
        # metrics.json vouches for the rest, so it goes first and comes back last.
        output.remove(output.folder / "metrics.json")
        write_config(folder, settings.config | {"provenance": record.model_dump()})
        write_json(folder / "coverage.json", unpaired, indent=2)
        write_details(folder, split, scored)
        about.write(folder)
        write_json(folder / "metrics.json", scored.scores, indent=2)
    print(score_table(scored.scores, scored.described), *type_table(scored.scores), sep="\n\n")
    print(f"\nScored against {about.data}.\nSaved: {folder / 'metrics.json'}")


def scored_file(settings: Settings) -> Scored:
    """The scores alone, for a task that writes them itself."""
    return _scored(*_checked_inputs(settings), settings)


def _checked_inputs(settings: Settings) -> tuple[Predictions, References, Scope]:
    predictions, references = read_inputs(settings)
    checks.require_fitting_keys(predictions, settings)
    checks.require_pixels(predictions, settings)
    scope = scope_of(predictions, references, settings)
    checks.require_generated_captions(predictions, references, scope.keys, settings)
    checks.require_the_pictures_sizes(predictions, references, scope.keys, settings)
    place_outputs(predictions, references, scope.keys, settings)
    return predictions, references, scope


def _scored(
    predictions: Predictions, references: References, scope: Scope, settings: Settings
) -> Scored:
    scored = Scored(scope.keys, references)
    has_captions = scope.keys[0] in predictions.captions
    for is_due, score in (
        (predictions.groundings or predictions.sentences, score_groundings),
        (predictions.pointed_captions, score_pointed_captions),
        (predictions.ranked, score_ranked),
        (predictions.boxed, score_boxed),
        (has_captions and settings.instances, score_chair),
        (has_captions, score_captions),  # last, as Java's scorers are slow
    ):
        if is_due:
            score(scored, predictions, references, settings)
    return scored


def _about(scope: Scope, settings: Settings) -> About:
    split, whole = scope.split or _UNNAMED_SPLIT, len(scope.whole)
    images = f"{scope.split} images" if scope.split else "images"
    if is_partial := len(scope.keys) < whole:
        images = f"{len(scope.keys):,} of {whole:,} {images}"
    elif scope.missing:
        images = f"{whole - len(scope.missing):,} of {whole:,} {images} (the rest count as misses)"
    else:
        images = f"{whole:,} {images}"
    return About(
        settings.name or Path(settings.predictions).name,
        f"{Path(settings.references).name}, {images}",
        scored_split=split,
        layout=3,  # TEMP
        split_is_known=scope.split is not None,
        partial={split: (len(scope.keys), whole)} if is_partial else {},
    )


def _record(
    predictions: Predictions, references: References, scored: Scored, split: str, settings: Settings
) -> Record:
    found = references.conditions(scored.keys, settings.scorer) | scored.conditions
    if not (references.lists_classes or predictions.boxed or predictions.pointed_captions):
        found.pop(CLASSES, None)  # the system chose its own, and the references have no list
    parts = [place_outputs, *settings.identity.modules[Decides.SCORES]]  # a user's preset too
    code = code_digests([score_captions, score_groundings, score_boxed, scope_of, *parts])
    return record_in(settings.config).stamped(
        code=Code(scores=code),
        inputs={"predictions": predictions.digest(), "references": digest(found)},
        conditions={split: found},
    )
