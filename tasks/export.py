"""task=export: a small folder to share, which `load` and `checkpoint=` accept."""

from pathlib import Path

from groundtell.errors import InputError
from groundtell.evaluation.about import weights_digest
from groundtell.evaluation.result import Result
from groundtell.provenance.record import record_in
from groundtell.reports.model_card import model_card, scores_belong
from groundtell.settings import Node, RequiredPath
from groundtell.settings.dotted import get
from groundtell.storage.checkpoint import KEY, header, load_trained, read_checkpoint, weights_file
from groundtell.storage.exports import CARD, FILES, is_export, read_export, write_export
from groundtell.storage.files import read_text
from groundtell.storage.outputs import Output, claim
from groundtell.storage.run_folder import stored_config
from groundtell.tasks.settings import CheckpointSettings
from groundtell.tasks.training.lineage import Lineage

_OF_ITS_MACHINE = ("out", "logger", "start_from", "from_config", "scoring", "callbacks")


class Settings(CheckpointSettings):
    out: RequiredPath
    """The folder to write."""


def run(settings: Settings) -> None:
    file, folder = (
        weights_file(settings.checkpoint).resolve(),
        Path(settings.out).expanduser().resolve(),
    )
    source = file.parent if is_export(file.parent) and file.suffix == ".safetensors" else file
    if (folder / "best.ckpt").exists():
        raise InputError(f"{folder}: holds a training run. Give out= a folder of its own.")
    with claim(folder, "export", FILES) as output:
        network, info, stored, best_alignment = load_trained(source, settings.imports)
        lineage = Lineage.of_checkpoint(source)
        record = record_in(stored).model_copy(update=lineage.recorded())
        shared = {key: value for key, value in stored.items() if key not in _OF_ITS_MACHINE}
        shared["data"] = stored["data"] | ({"path": None} if "path" in stored["data"] else {})
        shared["model"] = {
            k: v for k, v in stored.get("model", {}).items() if k != "detector_weights"
        }
        shared["provenance"] = record.in_todays_format()
        arguments = read_checkpoint(source)[KEY]["settings"]
        described, weights = (
            header(network, arguments, info, shared, lineage.as_tensor(), best_alignment),
            network.state_dict(),
        )

        run, is_best = Result.load(file.parent), _is_best_of_its_folder(file, stored)
        card = model_card(network, info, record, run, is_best)
        # An export has its scores in its card alone.
        if source.is_dir() and (source / CARD).is_file():
            card = read_text(source / CARD)
        elif not scores_belong(network, run, is_best) and _holds(output, weights_digest(weights)):
            card = read_text(folder / CARD)
        write_export(folder, described, weights, card)
    size = sum((folder / name).stat().st_size for name in FILES)
    print(f"Saved: {folder} ({size / 1e6:.1f} MB)")


def _is_best_of_its_folder(file: Path, config: Node) -> bool:
    """Whether `file` is its folder's best.ckpt, and was not copied there from another run."""
    if file.name != "best.ckpt" or not (file.parent / "metrics.json").is_file():
        return False
    run = stored_config(file.parent)
    return all(get(run, key) == get(config, key) for key in ("seed", "model", "provenance.inputs"))


def _holds(output: Output, weights: str) -> bool:
    """Whether the folder has a whole export of these weights."""
    is_whole = len(output.own_files(FILES)) == len(FILES)
    return is_whole and weights_digest(read_export(output.folder)[1]) == weights
