"""Pretrained models, from huggingface.co or a folder."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from groundtell.errors import InputError

# Other weight files are pickles.
SAFELY = {"use_safetensors": True, "trust_remote_code": False}


def folder_state(folder: Path) -> list[tuple[str, int, int]]:
    """Changes when a file of a model's folder does, without reading the weights."""
    files = sorted(path.resolve() for path in folder.iterdir() if path.is_file())
    return [(str(file), file.stat().st_size, file.stat().st_mtime_ns) for file in files]


def model_state(model: str) -> object:
    """Changes when the model does: the state of its folder, or its commit on the Hub."""
    if Path(model).is_dir():
        return folder_state(Path(model))
    with loading(model, "The system") as transformers:
        return Path(transformers.utils.cached_file(model, "config.json")).parent.name


@contextmanager
def loading(model: str, purpose: str = "Extracting features") -> Iterator[Any]:
    """Yields the transformers module, and explains what goes wrong while `model` loads."""
    import transformers  # slow to import, and most commands do without it

    verbosity = transformers.logging.get_verbosity()
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    try:
        yield transformers
    except InputError:
        raise
    except (OSError, ValueError, ImportError, RuntimeError) as error:
        reason = str(error).strip().partition("\n")[0]
        remedy = (
            "Give a Hugging Face name or a folder with safetensors weights, and check the network"
        )
        if isinstance(error, ImportError):
            remedy = "Install the package that it asks for"
        raise InputError(
            f"{model}: the model cannot be loaded ({reason}). {purpose} needs it. {remedy}."
        ) from None
    finally:
        transformers.logging.set_verbosity(verbosity)
