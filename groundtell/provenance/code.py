"""The code behind a result, groundtell's and a user's alike, known by its content.

A result depends on the parts that its config names, and on each definition that those use, however
indirectly. A module's digest covers these definitions alone.
"""

import hashlib
import importlib.metadata
import importlib.util
import json
import site
import subprocess
import sys
import sysconfig
import traceback
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import cache
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from typing import Any, NamedTuple

from platformdirs import user_cache_path

import groundtell
from groundtell.provenance import definitions
from groundtell.provenance.definitions import ON_IMPORT, STAR, Definition
from groundtell.settings.dotted import within


def _ours(names: str) -> list[str]:
    return [f"groundtell.{name}" for name in names.split()]


_PARSER = Path(definitions.__file__).read_bytes()
# These are known by their versions, which a record holds.
_VERSIONED = {"torch", "pytorch_lightning", "lightning_fabric", "torchmetrics"}
# These check, show, label, store or start results, and compute none.
_AROUND_RESULTS = _ours("""
    errors needs settings provenance reports storage tasks metrics.built_in metrics.score
    networks.agreement acceleration.cpus acceleration.memory callbacks.progress
""")
# These make or read a corpus, which a run knows by its content.
_OF_A_CORPUS = _ours("""
    extraction readers data.ids data.identity data.image_hashes datamodules.corpus
    datamodules.prepare datamodules.readers datamodules.records datamodules.stored_phrases
    data.pictures data.sizes
""")
# These score or decode, which changes the weights only where an objective has a reward.
_SCORING = _ours("""
    api decoding evaluation metrics systems text data.sentence callbacks.evaluation
    callbacks.captions lightning_modules.evaluated
""")
_OBJECTIVES = _ours("objectives lightning_modules.self_critical")

_DEEPEST = 4  # names followed past an alias; `from .x import x` would lengthen one for ever
_Reached = dict[tuple[str, str], str]  # the digest of each definition, by its module and name


class Checkout(NamedTuple):
    commit: str | None = None
    diff: str = ""  # the uncommitted changes


@cache
def _installed_places() -> set[Path]:
    """Python's own folders, and each package that an installer has put elsewhere on the path, as
    `pip install --target` and a cluster's modules do."""
    usual = [sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages()]
    places = {Path(place).resolve() for place in usual}
    for folder in {Path(entry).resolve() for entry in sys.path} - places:
        for distribution in importlib.metadata.distributions(path=[str(folder)]):
            lines = (distribution.read_text("RECORD") or "").splitlines()
            tops = {line.partition(",")[0].partition("/")[0] for line in lines}
            places |= {folder / top for top in tops - {"", ".."}}
    return places


def _is_installed(path: Path) -> bool:
    return not _installed_places().isdisjoint([path := path.resolve(), *path.parents])


def _spec(module: str) -> ModuleSpec | None:
    """Where a module is, without importing it."""
    if loaded := getattr(sys.modules.get(module), "__spec__", None):
        return loaded  # type: ignore[no-any-return]
    package, _, name = module.rpartition(".")
    if not package:
        return importlib.util.find_spec(name) if name and name not in sys.modules else None
    folders = (above := _spec(package)) and above.submodule_search_locations
    return PathFinder.find_spec(name, [*folders]) if folders else None


def source_file(module: str) -> Path | None:
    origin = getattr(sys.modules.get(module), "__file__", None) or (
        (spec := _spec(module)) and spec.origin
    )
    return Path(origin) if origin and origin.endswith(".py") and Path(origin).is_file() else None


def is_users(module: str) -> bool:
    """Whether a module is neither installed nor groundtell's."""
    if module.partition(".")[0] == groundtell.__name__ or (file := source_file(module)) is None:
        return False
    return not _is_installed(file)


def raised_through(error: BaseException) -> list[str]:
    """The modules of an error's traceback, ending with the one that raised it."""
    return [
        frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_tb(error.__traceback__)
    ]


def code_digests(parts: Iterable[Any]) -> dict[str, str]:
    """The digest of each module that these classes, functions or dotted names depend on."""
    return _by_module(_reached(parts, _computes))


def run_digests(
    training: Iterable[Any], scoring: Iterable[Any]
) -> tuple[dict[str, str], dict[str, str]]:
    """The digests of the code that can change a run's weights, and of the rest of the code that
    can change its scores."""
    weights = _reached(training := [*training], _trains)
    scores = _reached([*training, *scoring], _computes)
    return _by_module(weights), _by_module({k: v for k, v in scores.items() if k not in weights})


def source_digests(modules: Iterable[str]) -> dict[str, str]:
    """The digest of each of these modules as a whole, whichever of its definitions are used."""
    parsed = (module for module in modules if not module.startswith("installed "))
    return _by_module({(m, name): d.digest for m in parsed for name, d in _definitions(m).items()})


def _computes(user: str, used: str) -> bool:
    return used != groundtell.__name__ and not within(used, _AROUND_RESULTS)


def _trains(user: str, used: str) -> bool:
    if within(used, _SCORING):
        return _computes(user, used) and (within(user, _OBJECTIVES + _SCORING) or is_users(user))
    return _computes(user, used) and not within(used, _OF_A_CORPUS)


def _by_module(reached: _Reached) -> dict[str, str]:
    digests = defaultdict[str, list[str]](list)
    for (module, name), digest in sorted(reached.items()):
        if digest:
            digests[module].append(f"{name} {digest}")
    return {module: _digest(lines) for module, lines in digests.items()}


def _digest(lines: Iterable[str]) -> str:
    return hashlib.sha256("\n".join(lines).encode()).hexdigest()[:12]


def _reached(parts: Iterable[Any], counts: Callable[[str, str], bool]) -> _Reached:
    """The definitions behind `parts`. `counts` says whether a module depends on one it uses."""
    first = {p if isinstance(p, str) else f"{p.__module__}.{p.__qualname__}" for p in parts}
    first = {name for name in first if _top(name) not in _VERSIONED | sys.stdlib_module_names}
    is_followed, defined, counts = cache(_is_followed), cache(_definitions), cache(counts)
    of_user, is_module = cache(is_users), cache(_spec)
    installed = {top for top in map(_top, first) if not is_followed(top)} - {"", "__main__"}
    reached = {(f"installed {top}", ""): _installed_digest(top) for top in installed}
    waiting, seen, is_dynamic = {("", name) for name in first}, set[tuple[str, str]](), False
    homes = {module for name in first for module, rest in _splits(name) if len(rest) <= 1}

    def reach(module: str, name: str) -> None:
        nonlocal is_dynamic
        if (module, name) not in reached and (definition := defined(module).get(name)):
            reached[module, name] = definition.digest
            waiting.update((module, used) for used in definition.uses)
            reach(module, ON_IMPORT)
            if of_user(module):  # only a user's modules do things to each other on import
                is_dynamic |= definition.is_dynamic
                for loaded in (above for name in definition.imports for above, _ in _splits(name)):
                    if is_followed(_top(loaded)) and of_user(loaded):
                        reach(loaded, ON_IMPORT)

    while waiting:
        if (pair := waiting.pop()) in seen:
            continue
        seen.add(pair)
        user, dotted = pair
        for module, rest in _splits(dotted) if is_followed(_top(dotted)) else ():
            if not ((names := defined(module)) and (module in homes or counts(user, module))):
                continue
            if of_user(module):
                reach(module, ON_IMPORT)
            if rest and rest[0] not in names and is_module(f"{module}.{rest[0]}"):
                continue
            is_named = bool(rest) and (rest[0] in names or STAR in names)
            for name in [rest[0] if rest[0] in names else STAR] if is_named else names:
                reach(module, name)
                further = rest[name != STAR :][:_DEEPEST] if is_named else []
                waiting.update((user, ".".join([to, *further])) for to in names[name].aliases)
        if is_dynamic and waiting <= seen:
            waiting.update((module, module) for module, _ in reached if of_user(module))
    return reached


def _splits(dotted: str) -> Iterator[tuple[str, list[str]]]:
    """Each way to read a name as a module and what lies in it."""
    names = dotted.split(".")
    for end in range(1, len(names) + 1):
        yield ".".join(names[:end]), names[end:]


def _top(module: str) -> str:
    return module.partition(".")[0]


def _is_followed(package: str) -> bool:
    """Whether it is groundtell or lies in the user's own folders."""
    if package == groundtell.__name__ or is_users(package):
        return True
    spec = _spec(package)  # a folder without __init__.py has no file of its own
    folders = spec.submodule_search_locations or () if spec and spec.origin is None else ()
    return not all(map(_is_installed, map(Path, folders)))


@cache
def _installed_digest(package: str) -> str:
    """The digest of all of a package's sources, which are too many to parse. Its compiled files
    differ between Pythons, so its version stands for them."""
    names = importlib.metadata.packages_distributions().get(package, ())
    folders = (spec := _spec(package)) and spec.submodule_search_locations or ()
    files = {source_file(package), *(file for f in folders for file in Path(f).rglob("*.py"))}
    hashes = (hashlib.sha256(file.read_bytes()).hexdigest() for file in files if file)
    return _digest(sorted({*hashes, *map(importlib.metadata.version, names)}))


def _definitions(module: str) -> dict[str, Definition]:
    if (file := source_file(module)) is None:
        return {}
    # An edit does not reach a module that is loaded.
    return _read(module, file, sys.modules.get(module) or file.stat().st_mtime_ns)


@cache
def _read(module: str, file: Path, version: object) -> dict[str, Definition]:
    """Parses a module's definitions. They are cached on disk, by all that they depend on, since
    parsing a hundred modules takes as long as a short command's work."""
    source = file.read_bytes()
    key = hashlib.sha256(f"{module} {file.name} ".encode() + _PARSER + source)
    entry = user_cache_path("groundtell") / "code" / key.hexdigest()
    with suppress(OSError, ValueError):  # it is not there yet, or another process is writing it
        return {name: Definition(*row) for name, row in json.loads(entry.read_bytes()).items()}
    parsed = definitions.definitions(module, source, file.name == "__init__.py")
    with suppress(OSError):
        entry.parent.mkdir(parents=True, exist_ok=True)
        entry.write_text(json.dumps(parsed))
    return parsed


def checkout() -> Checkout:
    """The git checkout that groundtell runs from, unless it is installed."""
    root = Path(groundtell.__file__).parent.parent
    return _checkout_at(root) if (root / ".git").exists() else Checkout()


def project_checkout(modules: Iterable[str]) -> Checkout:
    """The git checkout that holds the user's own among these modules."""
    files = filter(None, map(source_file, filter(is_users, modules)))
    checkouts = map(_checkout_at, dict.fromkeys(file.parent for file in files))
    return next((project for project in checkouts if project.commit), Checkout())


def _checkout_at(folder: Path) -> Checkout:
    try:
        commit, diff = (
            subprocess.run(["git", "-C", folder, *command], capture_output=True, check=True).stdout
            for command in (["rev-parse", "--short", "HEAD"], ["diff", "--no-ext-diff", "HEAD"])
        )
    except (OSError, subprocess.CalledProcessError):
        return Checkout()
    return Checkout(commit.decode().strip(), diff.decode(errors="replace"))
