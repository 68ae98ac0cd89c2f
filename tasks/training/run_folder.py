"""Which folder is a run's, and whether a stored run is the same one."""

import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from groundtell.errors import InputError, examples
from groundtell.metrics import built_in
from groundtell.metrics.score import find
from groundtell.settings import Decides
from groundtell.settings.identity import Identity, changed_modules, digest
from groundtell.settings.references import get
from groundtell.settings.schema import within
from groundtell.settings.stages import planned
from groundtell.storage.files import existing
from groundtell.storage.run_folder import VERSION as VERSION
from groundtell.storage.run_folder import begun_in, held, keep_evaluation
from groundtell.storage.run_folder import provenance as provenance
from groundtell.storage.run_folder import refuse_training_folder as refuse_training_folder
from groundtell.storage.run_folder import stored_config as stored_config
from groundtell.storage.run_folder import write_config as write_config
from groundtell.storage.run_state import has_scores
from groundtell.tasks.cli.composing import upgraded
from groundtell.tasks.cli.validation import schema_of

log = logging.getLogger(__name__)
Config = Mapping[str, Any]


def identity(config: Config, imports: bool = True) -> Identity:
    """A stored config is read without `imports`. The fingerprint stands for `data.path`."""
    config = upgraded(config)
    monitored = find(str(config.get("monitor", "/cider")).partition("/")[2], built_in.ALL)
    choosing = monitored.reads if monitored else ("metrics", "callbacks", "pointing")
    keys = schema_of(config, imports).keys()
    found = Identity.of((key for key in keys if key.name != "data.path"), choosing)
    if "stages" in config:
        # Only the last stage can grow: it has built on the others.
        *earlier, (last, _) = planned(config).items()
        if any(stage.epochs is None for _, stage in earlier):
            found.extendable &= {"self_critical.epochs"}
        found.extendable.add(f"stages.{last}.epochs")
    return found


def essence(config: Config) -> dict[str, Any]:
    """The settings that make a run what it is."""
    return identity(config, imports=False).run


def _apart(own: Identity, swept: Sequence[str]) -> dict[str, Any]:
    others = own.scoring | own.settings[Decides.NOTHING]
    return {key: value for key, value in others.items() if within(key, swept)}


def default_name(choices: Mapping[str, str], config: Config, swept: Sequence[str] = ()) -> str:
    """The same command gets the same folder, and so resumes. Jobs of a multirun differ in a
    `swept` key, whatever it decides."""
    own = identity(config)
    groups = {key: choices[key] for key in swept if key in choices and key not in ("model", "data")}
    known = [own.run, own.code()["weights"], config["data"].get("path"), _apart(own, swept), groups]
    model, data = (Path(choices.get(group) or "stored").name for group in ("model", "data"))
    return f"{model}-{data}-seed{config['seed']}-{digest(known)}"


def placed(
    config: dict[str, Any],
    choices: Mapping[str, str],
    former: Callable[[], dict[str, Any] | None],
    swept: Sequence[str] | None = None,
) -> dict[str, Any]:
    """`config` with its folder as `out`, or `former()` for a run that was begun as that model.
    `swept` is None outside a multirun."""
    named = config["out"] if swept is None else None
    root = Path(config["out"] or "runs").expanduser()
    folder = root if named else root / default_name(choices, config, swept or ())
    # Format 1 had other default names.
    older = [] if named or folder.exists() else root.glob(f"*-seed{config['seed']}-*/config.yaml")
    for place in (folder, *sorted(path.parent for path in older)):
        if (stored := stored_config(place)) is None or begun_in(stored) > 1:
            continue
        for known in filter(None, (config, former())):
            growing = not identity(known).differences(identity(stored, False), growing=True)
            if growing if place == folder else _is_same(stored, known, swept or ()):
                return _begun_before(known, known is not config, place)
    if (given := config.get("start_from")) and not (folder / "last.ckpt").exists():
        from groundtell.storage.checkpoint import KEY, read_checkpoint  # brings in torch

        started = read_checkpoint(existing(given, "start_from"))[KEY].get("config", {})
        if begun_in(started) == 1 and (own := former()):
            return _begun_before(own, True, folder)
    return config | {"out": str(folder)}


def _is_same(stored: Config, config: Config, swept: Sequence[str]) -> bool:
    if stored.get("task") != "train" or identity(config).differences(identity(stored, False)):
        return False
    fingerprint = describe_corpus(config["data"])[0]
    paths = {
        Path(side["data"].get("path") or "").expanduser().resolve() for side in (stored, config)
    }
    same_data = (
        fingerprint == stored["provenance"]["corpus_fingerprint"]
        if fingerprint
        else len(paths) == 1
    )
    return same_data and _apart(identity(config), swept) == _apart(identity(stored, False), swept)


def _begun_before(config: dict[str, Any], changed: bool, folder: Path) -> dict[str, Any]:
    if changed:
        log.warning(
            "%s goes on from before this model's defaults changed, and keeps those of then (for "
            "gvd_cvae, gvd_cvae_literal's). For today's, start anew with another out=.",
            folder,
        )
    return config | {"out": str(folder), "provenance": config["provenance"] | {"begun_in": 1}}


def _changed_code(stored: Config, own: Identity, kind: str, config: Config) -> list[str]:
    then = get(stored, f"provenance.code.{kind}")
    return [] if config.get("same_code") else changed_modules(then, own.code()[kind])


def refuse_other_run(folder: Path, config: Config, fingerprint: str | None) -> None:
    """A folder with results goes on only with its own config. None stands for any corpus."""
    if (stored := stored_config(folder)) is None:
        return refuse_training_folder(folder)
    if not any(
        any(folder.glob(results)) for results in ("*.ckpt", "stages/*/*.ckpt", "metrics.json")
    ):
        return None
    own, corpus = identity(config), stored["provenance"]["corpus_fingerprint"]
    differences = own.differences(identity(stored, False), growing=True)
    differences += [f"the corpus was {corpus}, is {fingerprint}"] * (
        fingerprint not in (None, corpus)
    )
    if differences:
        raise InputError(
            f"{folder}: holds a run with another config ({examples(differences)}). "
            "Choose another out=, or repeat that run's command to resume it."
        )
    if modules := _changed_code(stored, own, "weights", config):
        raise InputError(
            f"{folder}: holds a run of other code ({examples(modules)} changed since). Choose "
            "another out=, or add same_code=true if the change alters no result."
        )
    return None


def _scored_alike(stored: Config, config: Config) -> bool:
    own = identity(config)
    return own.scoring == identity(stored, False).scoring and not _changed_code(
        stored, own, "scores", config
    )


def is_finished(folder: Path, config: Config) -> bool:
    """Whether running `config` in `folder` would only repeat its scores."""
    if not has_scores(folder) or (stored := stored_config(folder)) is None:
        return False
    refuse_other_run(folder, config, describe_corpus(config["data"])[0])
    return _scored_alike(stored, config) and essence(stored) == identity(config).run


def describe_corpus(data: Config) -> tuple[str | None, int, bool]:
    """Its fingerprint if that is known before it is built, its training images, and whether it is
    synthetic."""
    from groundtell.datamodules.corpus import Corpus, is_corpus  # brings in torch

    own_reader = not data["_target_"].endswith(".corpus_module.CorpusModule")
    if not data.get("path") or (own_reader and not is_corpus(Path(data["path"]).expanduser())):
        return None, data.get("train_images", 0), "demo_seed" in data
    corpus = Corpus(data["path"])
    return (
        None if own_reader else corpus.fingerprint,
        len(corpus.images("train")),
        corpus.info.synthetic,
    )


@contextmanager
def claimed(folder: Path, config: Config) -> Iterator[None]:
    """Holds `folder` for this run, unless it belongs to another or is in use."""
    refuse_other_run(folder, config, config["provenance"]["corpus_fingerprint"])
    stored = stored_config(folder)
    if stored and has_scores(folder) and not _scored_alike(stored, config):
        name = digest([identity(stored, False).scoring, get(stored, "provenance.code")])
        log.info("The earlier scores are kept in %s.", keep_evaluation(folder, name))
    with held(folder, config):
        yield
