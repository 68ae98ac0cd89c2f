"""The code behind a result, groundtell's and a user's alike, known by its content."""

import ast
import hashlib
import importlib.metadata
import importlib.util
import json
import site
import subprocess
import sys
import sysconfig
import traceback
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from typing import Any

from platformdirs import user_cache_path

import groundtell
from groundtell.settings.dotted import within

_OWN_SOURCE = Path(__file__).read_bytes()
# These are known by their versions, which a record holds.
_VERSIONED = {"torch", "pytorch_lightning", "lightning_fabric", "torchmetrics"}
# These show, label, store or start results and compute none, so an import does not make them count.
_AROUND_RESULTS = [
    f"groundtell.{name}"
    for name in ("errors", "metrics.built_in", "provenance", "reports", "storage", "tasks")
]


@cache
def _installed_places() -> list[Path]:
    places = [sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages()]
    return [Path(place).resolve() for place in places]


def _is_installed(path: Path) -> bool:
    return any(map(path.resolve().is_relative_to, _installed_places()))


def _spec(module: str) -> ModuleSpec | None:
    """Where a module is, without importing it."""
    if loaded := getattr(sys.modules.get(module), "__spec__", None):
        return loaded  # type: ignore[no-any-return]
    package, _, name = module.rpartition(".")
    if not package:
        return importlib.util.find_spec(name) if name and name not in sys.modules else None
    folders = (above := _spec(package)) and above.submodule_search_locations
    return PathFinder.find_spec(name, [*folders]) if folders else None


def _file(module: str) -> Path | None:
    origin = getattr(sys.modules.get(module), "__file__", None) or (
        (spec := _spec(module)) and spec.origin
    )
    return Path(origin) if origin and origin.endswith(".py") and Path(origin).is_file() else None


def is_users(module: str) -> bool:
    """Whether a module is neither installed nor groundtell's."""
    if module.partition(".")[0] == groundtell.__name__ or (file := _file(module)) is None:
        return False
    return not _is_installed(file)


def raised_through(error: BaseException) -> list[str]:
    """The modules of its traceback, ending with the one that raised it."""
    return [
        frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_tb(error.__traceback__)
    ]


def code_digests(parts: Iterable[Any]) -> dict[str, str]:
    """For each module that defines one of `parts` or is named among them, and for each module of
    groundtell or of the user's that those import, however indirectly."""
    first = {part if isinstance(part, str) else part.__module__ for part in parts}
    first = {name for name in first if _top(name) not in _VERSIONED | sys.stdlib_module_names}
    is_followed = cache(_is_followed)
    installed = {top for top in map(_top, first) if not is_followed(top)} - {"", "__main__"}
    digests = {f"installed {top}": _installed_digest(top) for top in installed}
    waiting, seen = [*first], set[str]()
    while waiting:
        if (module := waiting.pop()) in seen:
            continue
        seen.add(module)
        around = module == groundtell.__name__ or within(module, _AROUND_RESULTS)
        if (around and module not in first) or not is_followed(_top(module)):
            continue
        if (_top(module) == groundtell.__name__ or is_users(module)) and (file := _file(module)):
            # An edit does not reach a module that is loaded.
            version = sys.modules.get(module) or file.stat().st_mtime_ns
            digests[module], imported = _read(module, file, version)
            waiting += imported
    return dict(sorted(digests.items()))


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
    """Such a package may have thousands of modules, and its installer has hashed each."""
    names = importlib.metadata.packages_distributions().get(package, ())
    listed = (file for name in names for file in importlib.metadata.files(name) or ())
    hashes = sorted(
        file.hash.value for file in listed if file.hash and file.parts[0].startswith(package)
    )
    return hashlib.sha256("".join(hashes).encode()).hexdigest()[:12]


@cache
def _read(module: str, file: Path, version: object) -> tuple[str, list[str]]:
    """What `_parsed` gives. That is kept in the user's cache, by all that it depends on, since
    parsing a hundred modules takes as long as a short command's work."""
    source = file.read_bytes()
    key = hashlib.sha256(f"{sys.version} {module} {file.name} ".encode() + _OWN_SOURCE + source)
    kept = user_cache_path("groundtell") / "code" / key.hexdigest()
    with suppress(OSError, ValueError):  # it is not there yet, or another process is writing it
        digest, imported = json.loads(kept.read_bytes())
        return digest, imported
    found = _parsed(module, file, source)
    with suppress(OSError):
        kept.parent.mkdir(parents=True, exist_ok=True)
        kept.write_text(json.dumps(found))
    return found


def _parsed(module: str, file: Path, source: bytes) -> tuple[str, list[str]]:
    """Its digest, in which comments, docstrings and layout do not count, and what it imports."""
    try:
        tree, imported = ast.parse(source), list[str]()
    except SyntaxError:  # it fails if it is ever imported
        return hashlib.sha256(source).hexdigest()[:12], []
    package = module if file.name == "__init__.py" else module.rpartition(".")[0]
    for node in _statements(tree):
        if isinstance(node, ast.Import):
            imported += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom) and (package or not node.level):
            base = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            imported += [base, *(f"{base}.{alias.name}" for alias in node.names)]
        elif isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef):
            node.body = [statement for statement in node.body if not _is_docstring(statement)]
    return hashlib.sha256(ast.unparse(tree).encode()).hexdigest()[:12], imported


def _is_docstring(statement: ast.stmt) -> bool:
    """Of a module, class or function, or of the field above it."""
    value = statement.value if isinstance(statement, ast.Expr) else None
    return isinstance(value, ast.Constant) and isinstance(value.value, str)


def _statements(node: ast.AST) -> Iterator[ast.AST]:
    yield node
    for child in ast.iter_child_nodes(node):
        if not isinstance(child, ast.expr):
            yield from _statements(child)


def checkout() -> tuple[str | None, str]:
    """The commit that groundtell runs from and the diff since, if it runs from a checkout."""
    root = Path(groundtell.__file__).parent.parent
    if not (root / ".git").exists():
        return None, ""
    try:
        commit, diff = (
            subprocess.run(["git", "-C", root, *command], capture_output=True, check=True).stdout
            for command in (["rev-parse", "--short", "HEAD"], ["diff", "--no-ext-diff", "HEAD"])
        )
    except (OSError, subprocess.CalledProcessError):
        return None, ""
    return commit.decode().strip(), diff.decode(errors="replace")
