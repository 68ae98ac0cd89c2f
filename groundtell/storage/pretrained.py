"""The one loader of pretrained models, from the Hugging Face Hub or a folder.

A model is always read from a folder on this machine. The Hub is asked only for one that its cache
lacks, so a cached model needs no network, and does not change when its authors upload another.
"""

import json
import logging
import re
import shlex
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from fnmatch import fnmatch
from pathlib import Path
from typing import Any

from groundtell.errors import InputError, examples

log = logging.getLogger(__name__)
_LOCALLY = {"local_files_only": True, "trust_remote_code": False}
_SMALL_FILES = ["*.json", "*.txt", "*.model", "*.jinja"]
_WEIGHT_FILES = "model*.safetensors"  # other weight files are pickles
_TOKENIZER = r"tokenizer\.json|vocab|\.model"
_CONVERTER = "SFconvertbot"  # the Hub's own account, which offers old weights as safetensors
PATIENCE = 10  # seconds, for a network that neither answers nor refuses


def model_folder(model: str, purpose: str = "This command", *also: str) -> Path:
    """The folder with a model's config, which is fetched unless it is at hand.

    `purpose` says in a refusal what needs the model. `also` matches names of further files that a
    cached model must have.
    """
    if (folder := Path(model).expanduser()).is_dir():
        return folder
    if (cached := _cached(model, also)) is None:
        cached = fetch_model(model, purpose)
    return cached


def fetch_model(model: str, purpose: str = "This command") -> Path:
    """Brings the Hub's cache up to date with a model, and returns its folder there."""
    import huggingface_hub as hub

    try:
        listed = hub.model_info(model, timeout=PATIENCE)  # one try, where a download makes many
        log.info("Fetching %s from the Hugging Face Hub.", model)
        # The weights come last, so that a download which was cut short does not pass for whole.
        folder = Path(hub.snapshot_download(model, allow_patterns=_SMALL_FILES))
        if any(fnmatch(file.rfilename, _WEIGHT_FILES) for file in listed.siblings or ()):
            hub.snapshot_download(model, revision=folder.name, allow_patterns=_WEIGHT_FILES)
        elif revision := _conversion(model, folder.name):
            patterns = [_WEIGHT_FILES, "*.index.json"]
            hub.snapshot_download(model, revision=revision, allow_patterns=patterns)
    except (hub.errors.HFValidationError, hub.errors.RepositoryNotFoundError):
        raise InputError(
            f"{model}: cannot be loaded, as it is no folder, and no model on huggingface.co that "
            f"you may read. {purpose} needs it. Check the name; a gated or private model needs "
            "`hf auth login`."
        ) from None
    except Exception as error:  # the Hub's client raises its HTTP library's errors too
        if isinstance(error, OSError) and error.filename:
            raise InputError(
                f"{model}: cannot be stored in {hub.constants.HF_HUB_CACHE} ({error.strerror}). "
                f"{purpose} needs it. Set HF_HOME to a folder that you can write to."
            ) from None
        raise InputError(
            f"{model}: is not in {hub.constants.HF_HUB_CACHE}, and cannot be fetched from "
            f"huggingface.co ({_reason(error)}). {purpose} needs it. On a machine with a network "
            "and the same HF_HOME, such as a login node, run: "
            f"python -m groundtell.fetch {shlex.quote(model)}"
        ) from None
    if not _has_weights(weights_folder(folder)):
        raise InputError(
            f"{model}: has no safetensors weights, and other weight files can run code. {purpose} "
            "needs it. Give another model, or a folder that save_pretrained wrote."
        )
    return folder


def _cached(model: str, also: Collection[str]) -> Path | None:
    """Other programs fill the cache too, and take only the files that they need."""
    import huggingface_hub as hub

    try:
        config = hub.try_to_load_from_cache(model, "config.json")
    except hub.errors.HFValidationError:
        return None
    if not isinstance(config, str):
        return None
    folder = Path(config).parent
    if re.search(rb'"(text_config|vocab_size)"', Path(config).read_bytes()):
        also = [*also, _TOKENIZER]
    names = " ".join(file.name for file in folder.iterdir())
    has_all = all(re.search(pattern, names) for pattern in also)
    return folder if has_all and _has_weights(weights_folder(folder)) else None


def _has_weights(folder: Path) -> bool:
    if (index := folder / "model.safetensors.index.json").is_file():
        shards = json.loads(index.read_bytes())["weight_map"].values()
        return all((folder / shard).is_file() for shard in set(shards))
    return (folder / "model.safetensors").is_file()


def _conversion(model: str, commit: str) -> str | None:
    """The pull request in which the Hub has converted that commit's weights to safetensors."""
    import huggingface_hub as hub

    for request in hub.get_repo_discussions(
        model, author=_CONVERTER, discussion_type="pull_request", discussion_status="open"
    ):
        if hub.list_repo_commits(model, revision=request.git_reference)[1].commit_id == commit:
            return request.git_reference
    return None


def weights_folder(folder: Path) -> Path:
    """In the Hub's cache, the weights may be those of a pull request, as CLIP's are."""
    requests = sorted(folder.parent.parent.glob("refs/refs/pr/*"), reverse=True)
    folders = [folder, *(folder.parent / ref.read_text().strip() for ref in requests)]
    return next(filter(_has_weights, folders), folder)


def folder_state(folder: Path) -> list[tuple[str, int, int]]:
    """Changes when a file of a model's folder does, without reading the weights."""
    files = sorted(path.resolve() for path in folder.iterdir() if path.is_file())
    return [(str(file), file.stat().st_size, file.stat().st_mtime_ns) for file in files]


def model_state(model: str, purpose: str = "The system") -> object:
    """Changes when the model does: the state of its folder, or its commit on the Hub."""
    folder = model_folder(model, purpose)
    return folder_state(folder) if Path(model).expanduser().is_dir() else folder.name


def load_config(model: str, purpose: str) -> Any:
    folder = model_folder(model, purpose)
    with loading(model, purpose) as transformers:
        return transformers.AutoConfig.from_pretrained(folder, **_LOCALLY)


def load_network(
    model: str,
    kind: str,
    purpose: str,
    config: Any = None,
    dtype: Any = "float32",
    filled_later: str | None = None,
) -> Any:
    """The network of transformers' class `kind`, frozen, with every weight from the model's files.

    transformers would draw a missing weight at random. `config` replaces the model's own, and the
    caller answers for the weights whose names contain `filled_later`.
    """
    import torch

    folder, config = model_folder(model, purpose), config or load_config(model, purpose)
    with loading(model, purpose) as transformers, torch.random.fork_rng(devices=[]):
        options = {"use_safetensors": True, "ignore_mismatched_sizes": True, **_LOCALLY}
        if (weights := weights_folder(folder)) != folder and any(folder.glob("generation_*")):
            options["generation_config"] = transformers.GenerationConfig.from_pretrained(folder)
        network, report = getattr(transformers, kind).from_pretrained(
            weights, config=config, dtype=dtype, output_loading_info=True, **options
        )
    layers = {_unnumbered(name) for name in network.state_dict()}
    faults = {
        "lacks": report["missing_keys"],
        "has another shape for": [name for name, *_ in report["mismatched_keys"]],
        "has more layers than its config, with": [
            name for name in report["unexpected_keys"] if _unnumbered(name) in layers
        ],
    }
    for fault, names in faults.items():
        names = [name for name in names if not name.endswith("num_batches_tracked")]
        if names := sorted(name for name in names if not filled_later or filled_later not in name):
            raise InputError(
                f"{model}: is no whole {type(network).__name__}, as it {fault} the weights "
                f"{examples(names)}. {purpose} needs one. Give a model that was trained for that, "
                "or copy this one's files again."
            )
    return network.requires_grad_(False).eval()


def _unnumbered(name: str) -> str:
    return re.sub(r"\.\d+\.", ".", name)


def load_tokenizer(model: str, purpose: str) -> Any:
    folder = model_folder(model, purpose)
    with loading(model, purpose) as transformers:
        tokenizer = transformers.AutoTokenizer.from_pretrained(folder, **_LOCALLY)
    _require_vocabulary(model, tokenizer)
    return tokenizer


def load_processor(model: str, purpose: str, kind: str = "AutoProcessor") -> Any:
    folder = model_folder(model, purpose, "processor_config")
    with loading(model, purpose) as transformers:
        processor = getattr(transformers, kind).from_pretrained(folder, **_LOCALLY)
    if hasattr(processor, "tokenizer"):
        _require_vocabulary(model, processor.tokenizer)
    return processor


def _require_vocabulary(model: str, tokenizer: Any) -> None:
    """Without its files, transformers makes up a tokeniser that reads every word as unknown."""
    if len(tokenizer) <= len({*tokenizer.all_special_tokens, *tokenizer.get_added_vocab()}) + 1:
        raise InputError(
            f"{model}: lacks its tokeniser's files, so every word would read the same. Add "
            "tokenizer.json, or vocab.json and merges.txt, from the model's page."
        )


@contextmanager
def loading(model: str, purpose: str) -> Iterator[Any]:
    """Yields the transformers module, and explains what goes wrong while `model` loads."""
    import transformers  # slow to import, and most commands do without it

    verbosity = transformers.logging.get_verbosity()
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    try:
        yield transformers
    except InputError:
        raise
    except Exception as error:  # damaged files raise many kinds, of several libraries
        remedy = "Give a Hugging Face name, or a whole folder with safetensors weights"
        if isinstance(error, ImportError):
            remedy = "Install the package that it asks for"
        raise InputError(
            f"{model}: the model cannot be loaded ({_reason(error)}). {purpose} needs it. {remedy}."
        ) from None
    finally:
        transformers.logging.set_verbosity(verbosity)


def _reason(error: Exception) -> str:
    return str(error).strip().partition("\n")[0] or type(error).__name__
