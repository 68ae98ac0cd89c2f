"""The model and the data for a task that starts from a checkpoint."""

from groundtell.datamodules.corpus_module import CorpusModule
from groundtell.errors import InputError
from groundtell.provenance.record import record_in
from groundtell.settings import Node
from groundtell.settings.parts import ANY_KEY, build, locate, settings_of
from groundtell.storage.checkpoint import Trained, not_imported, weights_file
from groundtell.storage.ensembles import load_ensemble
from groundtell.tasks.settings import EnsembleSettings
from groundtell.tasks.stored import with_its_corpus

_OF_A_CORPUS = "groundtell.datamodules.corpus_module.CorpusModule"


def trained_for(settings: EnsembleSettings) -> Trained:
    paths = [str(settings.checkpoint), *(settings.ensemble or ())]
    trained = load_ensemble(paths, settings.ensemble_weights, settings.imports)
    return trained._replace(config=with_its_corpus(trained.config, weights_file(paths[0]).parent))


def data_node(trained: Trained, wanted: Node) -> Node:
    """The config's data node, `wanted`, which the checkpoint fills in with data=stored.

    A checkpoint is a user's file, so its `_target_` is never imported, and must be a datamodule.
    """
    before = trained.config["data"]
    node = {
        key: value for key, value in wanted.items() if value is not None or "_target_" in wanted
    }
    node["max_words"] = wanted.get("max_words") or before["max_words"]
    if "_target_" in wanted:
        return node
    if "path" in node and "path" not in before:  # such as a model of the demo set, on a corpus
        return {"_target_": _OF_A_CORPUS, **node}
    kind = locate(target := before.get("_target_", _OF_A_CORPUS), imports=False)
    if not (isinstance(kind, type) and issubclass(kind, CorpusModule)):
        raise not_imported("The checkpoint's data", target)
    if target == _OF_A_CORPUS and not (node.get("path") or before.get("path")):
        raise InputError("The checkpoint names no corpus. Give data.path=, or images=.")
    taken = settings_of(kind)
    return {**before, "_target_": target} | {
        k: v for k, v in node.items() if {k, ANY_KEY} & taken.keys()
    }


def data_for(trained: Trained, wanted: Node) -> CorpusModule:
    node = data_node(trained, wanted)
    seeded = {"seed", ANY_KEY} & settings_of(locate(node["_target_"])).keys()
    data: CorpusModule = build(node, **{"seed": trained.config.get("seed", 0)} if seeded else {})
    corpus, then = data.corpus, record_in(trained.config).inputs.get("corpus")
    if not wanted.get("path") and then and then == corpus.prepared_as != corpus.fingerprint:
        raise InputError(
            f"{corpus.path}: was edited or damaged after the model trained on it. Restore it, or "
            "name it as data.path= to use it as it is."
        )
    if reason := trained.mismatch(data.info):
        remedy = "Give data=corpus data.path= a corpus with the same kind of features"
        if trained.info.extractor:
            remedy = "Prepare that corpus with extractor.like=CHECKPOINT, for this model's features"
        raise InputError(
            f"{node.get('path', 'data=demo')}: does not match the checkpoint: {reason}. {remedy}."
        )
    data.read_as(trained.info)
    data.serve(trained.network.needs_extras)
    return data


def data_without_model(wanted: Node) -> CorpusModule:
    if not (wanted.get("_target_") or wanted.get("path")):
        raise InputError("data.path is required. Add data=corpus data.path=FILE.")
    node = {key: value for key, value in wanted.items() if value is not None}
    data: CorpusModule = build({"_target_": _OF_A_CORPUS} | node)
    return data
