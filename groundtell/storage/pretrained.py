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
    with loading(model) as transformers:
        return Path(transformers.utils.cached_file(model, "config.json")).parent.name


@contextmanager
def loading(
    model: str, purpose: str = "Extracting features", extra: str = "extract"
) -> Iterator[Any]:
    """Yields the transformers module, and explains what goes wrong while `model` loads."""
    try:
        import transformers
    except ImportError:
        raise InputError(
            f'{purpose} needs transformers. In groundtell\'s folder, run pip install ".[{extra}]".'
        ) from None
    verbosity = transformers.logging.get_verbosity()
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    try:
        yield transformers
    except InputError:
        raise
    except (OSError, ValueError, ImportError, RuntimeError) as error:
        raise InputError(
            f"{model}: the model cannot be loaded ({str(error).strip().splitlines()[0]}). Give a "
            "Hugging Face name or a folder with safetensors weights, and check the network."
        ) from None
    finally:
        transformers.logging.set_verbosity(verbosity)
