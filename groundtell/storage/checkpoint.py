"""Checkpoints that rebuild their network without Lightning, Hydra or unpickling."""

import pkgutil
import zipfile
from collections.abc import Iterable
from dataclasses import asdict
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple

import torch

import groundtell.networks
from groundtell import __version__
from groundtell.data.info import CorpusInfo
from groundtell.errors import InputError, examples
from groundtell.networks.captioner import Captioner, full_name
from groundtell.networks.probe import probe, same_answers
from groundtell.objectives.batch_loss import BatchLoss
from groundtell.objectives.object_terms import cluster, perceptual
from groundtell.provenance.code import code_digests, is_users
from groundtell.provenance.rules import changed
from groundtell.settings import Node
from groundtell.settings.parts import TARGET_KEYS, import_if_present, locate
from groundtell.storage.exports import WEIGHTS, fetched, is_export, is_hub_name, read_export
from groundtell.storage.files import existing
from groundtell.storage.migrations import configs as migrations

KEY, VERSION = "groundtell", 4


class OtherCode(InputError):
    """Today's code computes something else from a checkpoint's weights than its own did."""


class Trained(NamedTuple):
    """A checkpoint's network, with the description of its corpus and the config of its run."""

    network: Captioner[Any]
    info: CorpusInfo
    config: dict[str, Any]
    best_alignment: str | None = None  # the one that pointed best on the validation split

    def mismatch(self, other: CorpusInfo) -> str | None:
        """Why the network cannot read the features of another corpus, if it cannot."""
        trained = self.info
        labelled = self.network.needs_labels or self.network.reads_labels
        if labelled and trained.label_names != other.label_names:
            return "its region labels differ"
        if self.network.needs_labels:
            return None
        widths = [(info.feature_size, info.overview_size) for info in (other, trained)]
        if widths[0] != widths[1]:
            return "its region and global features are {} wide, the model's {}".format(*widths)
        encoders = [info.image_encoder.get("model") for info in (other, trained)]
        if all(encoders) and encoders[0] != encoders[1]:
            return "its image encoder is {}, the model's {}".format(*encoders)
        if trained.has_boxes != other.has_boxes:
            return "only one of them has region boxes"
        if trained.has_logits and not other.has_logits and self.network.evidence_parts():
            return "it has no logit shifts and scales (with text_encoder= or offsets)"
        if trained.extractor and other.extractor:  # features from a file do not say what made them
            keys = [key for key in trained.extractor | other.extractor if key != "precision"]
            if differing := [k for k in keys if trained.extractor.get(k) != other.extractor.get(k)]:
                return f"its extractor has another {differing[0]}"
        return None


def header(
    network: Captioner[Any],
    settings: Node,
    info: CorpusInfo,
    config: Node,
    trained_on: torch.Tensor | None = None,
    best_alignment: str | None = None,
) -> Node:
    """What a checkpoint stores under KEY, beside the weights in `state_dict["network.*"]`.
    `trained_on` has the hashes of the images behind the weights."""
    return {
        "version": VERSION,
        "written_by": __version__,
        "network": type(network).__name__,
        "network_class": full_name(type(network)),
        "settings": settings,
        "corpus": asdict(info),
        "config": config,
        "trained_on": trained_on,
        "best_alignment": best_alignment,
        "network_code": code_digests([type(network)]),
        "probe": probe(network, info),
    }


def located(path: str | Path) -> Path:
    """What the user gave as `checkpoint`: a path, or the Hub name of an export."""
    return fetched(Path(path).as_posix()) if is_hub_name(path) else existing(path, "checkpoint")


def weights_file(path: str | Path) -> Path:
    """The file with the weights of a checkpoint, a run folder or an export."""
    if (path := located(path)).is_dir():
        return existing(path / (WEIGHTS if is_export(path) else "best.ckpt"), "checkpoint")
    return path


def read_checkpoint(
    path: str | Path,
    remedy: str = "Use the best.ckpt or last.ckpt of a run, or copy the file again",
) -> dict[str, Any]:
    """The content of a checkpoint or an export, checked and in today's format."""
    if is_export(path := located(path)):
        described, weights = read_export(path)
        named = {f"network.{name}": values for name, values in weights.items()}
        return {KEY: migrations.header(described), "state_dict": named}
    path = weights_file(path)
    try:
        with zipfile.ZipFile(path) as archive:  # torch.load does not look at the checksums
            if damaged := archive.testzip():
                raise zipfile.BadZipFile(damaged)
        stored = torch.load(path, map_location="cpu", weights_only=True)
        version = stored[KEY]["version"]
    except Exception:  # torch raises many kinds for a damaged file
        raise InputError(
            f"{path}: not a groundtell checkpoint, or a damaged one. {remedy}."
        ) from None
    if version > VERSION:
        raise InputError(
            f"{path}: checkpoint format {version} is newer than this groundtell reads "
            f"({VERSION}). Upgrade groundtell."
        )
    return {**stored, KEY: migrations.header(stored[KEY])}


def require_fit(
    stored: dict[str, Any], network: Captioner[Any], info: CorpusInfo, path: object
) -> None:
    """Refuses a checkpoint whose weights `network` cannot go on from."""
    described, kind = stored.get(KEY, {}), type(network).__name__
    words = described.get("corpus", {}).get("words", info.words)
    if words != info.words:
        raise InputError(
            f"{path}: was trained with another vocabulary ({len(words)} words; this corpus has "
            f"{len(info.words)}). Use the corpus that it was trained on, or another checkpoint."
        )
    theirs = {
        k: v.shape for k, v in stored.get("state_dict", {}).items() if k.startswith("network.")
    }
    ours = {f"network.{k}": v.shape for k, v in network.state_dict().items()}
    if theirs != ours:
        settings = " ".join(f"{k}={v}" for k, v in described.get("settings", {}).items())
        raise InputError(
            f"{path}: holds a {described.get('network')} ({settings}), which does not fit this "
            f"{kind}. Repeat the model= and the sizes of its run."
        )


def import_modules(names: Iterable[str] | str) -> None:
    """Imports the modules that the user named, which makes their classes known to checkpoints."""
    for name in [names] if isinstance(names, str) else names:
        if not import_if_present(str(name)):
            raise InputError(
                f"imports names {name}, which is no module. Start in its project's folder."
            )


def not_imported(path: object, name: str) -> InputError:
    module = name.rpartition(".")[0] or "MODULE"
    return InputError(
        f"{path}: needs {name}, and a checkpoint never imports code. If you trust that code, add "
        f"imports=[{module}], or in Python import {module} first."
    )


def network_class(described: dict[str, Any], path: object) -> type[Captioner[Any]]:
    """A checkpoint's class, among groundtell's captioners and those already imported."""
    for module in pkgutil.iter_modules(groundtell.networks.__path__, "groundtell.networks."):
        import_module(module.name)
    if (name := str(described["network_class"])) in Captioner.kinds:
        return Captioner.kinds[name]
    # A notebook's class may have moved to a module.
    namesakes = {
        kind
        for kind in Captioner.kinds.values()
        if f"__main__.{kind.__name__}" == name and not kind.__module__.startswith("groundtell.")
    }
    if len(namesakes) != 1:
        raise not_imported(path, name)
    return namesakes.pop()


def without_foreign_parts(config: dict[str, Any]) -> dict[str, Any]:
    """A stored config, less the optimiser, scheduler and losses that are not known to be such."""

    def known(node: Any, base: type) -> bool:
        part = next((locate(node[key], False) for key in TARGET_KEYS if key in node), None)
        return isinstance(part, type) and issubclass(part, base) or part in (cluster, perceptual)

    bases = {"optimizer": torch.optim.Optimizer, "scheduler": torch.optim.lr_scheduler.LRScheduler}
    remaining = {k: v for k, v in config.items() if k not in bases or known(v, bases[k])}
    losses = config.get("losses", {})
    terms = {
        n: term for n, term in losses.get("terms", {}).items() if term and known(term, BatchLoss)
    }
    return remaining | {"losses": {**losses, "terms": terms}}


def load_trained(path: str | Path, imports: Iterable[str] | str = ()) -> Trained:
    """The checkpoint's network on the CPU, in evaluation mode. `imports` names the modules that
    define a captioner of one's own."""
    import_modules(imports)
    stored = read_checkpoint(path)
    described, prefix = stored[KEY], "network."
    kind = network_class(described, path)
    try:
        info = CorpusInfo(**described["corpus"])
        network = kind(info, **described["settings"])
        weights = {k: v for k, v in stored["state_dict"].items() if k.startswith(prefix)}
        network.load_state_dict({k.removeprefix(prefix): v for k, v in weights.items()})
    except (KeyError, TypeError, RuntimeError):
        _refuse_if_code_changed(described, kind, path)
        raise InputError(
            f"{path}: its weights do not fit its own description. Use an unedited checkpoint."
        ) from None
    require_same_answers(described, network.eval(), info, path)
    return Trained(network, info, described["config"], described.get("best_alignment"))


def require_same_answers(
    described: Node, network: Captioner[Any], info: CorpusInfo, path: object
) -> None:
    """Refuses weights from which today's code computes something else than theirs did."""
    if (then := described.get("probe")) and not same_answers(then, probe(network, info) or []):
        _refuse_if_code_changed(described, type(network), path)


def _refuse_if_code_changed(described: Node, kind: type, path: object) -> None:
    if modules := changed(described.get("network_code"), code_digests([kind])):
        record, commits = described["config"].get("provenance", {}), []
        if (commit := record.get("project_commit")) and any(map(is_users, modules)):
            commits.append(f"your project's commit {commit}")
        if (commit := record.get("commit")) and any(m.startswith("groundtell.") for m in modules):
            commits.append(f"groundtell's commit {commit}")
        raise OtherCode(
            f"{path}: was trained by other code, and means something else to today's "
            f"({examples(modules)} changed since). Train again, or go back to that code"
            + (f" ({' and '.join(commits)})." if commits else ".")
        )
