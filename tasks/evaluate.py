"""task=evaluate: scores a checkpoint on any split of any matching corpus."""

import logging
from contextlib import ExitStack
from functools import reduce
from operator import or_
from pathlib import Path

from pytorch_lightning.utilities import rank_zero_only

from groundtell.acceleration.kernels import allow_tf32
from groundtell.datamodules.corpus_module import CorpusModule
from groundtell.errors import InputError, examples
from groundtell.lightning_modules.evaluated import EvaluatedModule
from groundtell.metrics.per_image import ImageMetric
from groundtell.networks.captioner import Captioner
from groundtell.provenance import rules
from groundtell.provenance.code import code_digests
from groundtell.provenance.record import Code, Record, digest, record_in
from groundtell.settings import Decides, Incidental, Node, PathText, Split
from groundtell.settings.dotted import get
from groundtell.settings.parts import locate
from groundtell.settings.training import Decoding
from groundtell.storage.checkpoint import Trained, weights_file
from groundtell.storage.outputs import claim
from groundtell.storage.run_folder import write_config
from groundtell.tasks.cli.interpolations import changed
from groundtell.tasks.inference.checkpoints import data_for, trained_for
from groundtell.tasks.settings import EnsembleSettings, EvaluationSettings
from groundtell.tasks.stored import stored_in, with_settings
from groundtell.tasks.training import final
from groundtell.tasks.training.lineage import Lineage
from groundtell.tasks.training.recording import conditions, content_digest
from groundtell.tasks.training.trainers import make_trainer

log = logging.getLogger(__name__)


class Settings(EvaluationSettings, EnsembleSettings, Decoding):
    split: Split | None = None
    out: Incidental[PathText | None] = None


def run(settings: Settings) -> None:
    trained, split = trained_for(settings), settings.split or "test"
    settings = Settings.validated(changed(settings.config, _left_to_checkpoint(settings, trained)))
    data = data_for(trained, settings.data)
    data.require(split)
    record = _record(settings, trained, data, split)
    folder = _folder(settings, record, split)
    with ExitStack() as stack:
        if writes := rank_zero_only.rank == 0:  # type: ignore[attr-defined]
            names = ["config.yaml", *final.writes([split])]
            stack.enter_context(claim(folder, "evaluate", names, replaces=True))
            if differences := _differences(folder, record):
                raise InputError(
                    f"{folder}: holds other scores ({examples(differences)}). Choose another out=."
                )
        assert data.max_words is not None, "`data_for` gives it the checkpoint's"
        decoding = settings.beam_size, data.max_words, vars(settings.pointing)
        bonus = settings.rare_bonus or 0
        module = EvaluatedModule(trained.network, *decoding, bonus, trained.info, settings.search)
        trainer = make_trainer(settings, folder)
        allow_tf32(False)
        final.evaluate_and_report(trainer, module, data, [split], record=record)
        if writes:
            write_config(folder, settings.config | {"provenance": record.model_dump()})


def _left_to_checkpoint(settings: Settings, trained: Trained) -> Node:
    """The values that the settings leave open, and the paths in full."""
    path = Path(settings.checkpoint).expanduser().resolve()
    found: Node = {
        "checkpoint": str(path / "best.ckpt" if (path / "best.ckpt").is_file() else path)
    }
    if settings.ensemble:
        found["ensemble"] = [str(Path(other).expanduser().resolve()) for other in settings.ensemble]
    for name, value in settings.pointing:
        if value is None:
            found[f"pointing.{name}"] = get(trained.config, f"pointing.{name}", False)
    if settings.rare_bonus is None:
        found["rare_bonus"] = trained.config.get("rare_bonus", 0.0)
    for name, node in trained.config.get("metrics", {}).items():
        if not node or name in settings.metrics:
            continue
        kind = locate(node["_target_"], imports=False)
        if isinstance(kind, type) and issubclass(kind, ImageMetric):
            found[f"metrics.{name}"] = node
        else:
            log.warning("No %s: add imports= with the module of %s.", name, node["_target_"])
    return found


def _record(settings: Settings, trained: Trained, data: CorpusModule, split: str) -> Record:
    """Refuses images that a member of the ensemble has trained on."""
    members = [settings.checkpoint, *(settings.ensemble or ())]
    lineages = [Lineage.of_checkpoint(member, data.corpus) for member in members]
    for member, lineage in zip(members, lineages, strict=True):
        rules.require_held_out(lineage.marks, data.corpus, split, member)
    lineage = reduce(or_, lineages, Lineage.of_corpus(data.corpus, trains=False))
    first, *others = (content_digest(weights_file(member)) for member in members)
    inputs = {"corpus": data.corpus.fingerprint, "checkpoint": first}
    if others:
        inputs["ensemble"] = digest(others)
    then, modules = record_in(trained.config), settings.identity.modules
    parts = [
        *modules[Decides.SCORES],
        EvaluatedModule,
        type(data),
        *(type(part) for part in trained.network.modules() if isinstance(part, Captioner)),
    ]
    record = record_in(settings.config).stamped(
        chosen=then.chosen,
        begun_in=then.begun_in,
        code=Code(weights=then.code.weights, scores=code_digests(parts)),
        inputs=inputs,
        conditions=conditions(settings, data, [split]),
        **lineage.recorded(),
    )
    return with_settings(record, settings.identity)


def _folder(settings: Settings, record: Record, split: str) -> Path:
    if settings.out:
        return Path(settings.out).expanduser().resolve()
    folder = weights_file(settings.checkpoint).with_name(
        f"evaluate-{split}-beam{settings.beam_size}"
    )
    if not _differences(folder, record):
        return folder
    own = digest([record.settings | record.inputs, record.code.scores, record.conditions])
    return folder.with_name(f"{folder.name}-{own[:6]}")


def _differences(folder: Path, record: Record) -> list[str]:
    """From the evaluation that `folder` holds."""
    if (stored := stored_in(folder)) is None:
        return []
    then = stored.record
    changed_parts = [*rules.changed_inputs(then, record), *rules.why_scored_otherwise(then, record)]
    return [
        *(f"{part} changed" for part in changed_parts),
        *(
            f"{key} was {then.settings.get(key)}, is {record.settings.get(key)}"
            for key in rules.changed_settings(then, record)
        ),
    ]
