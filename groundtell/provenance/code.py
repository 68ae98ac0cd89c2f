"""Which code is a user's own, and a digest of it."""

import ast
import hashlib
import site
import subprocess
import sys
import sysconfig
import traceback
from collections.abc import Iterable
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any

import groundtell

# These and groundtell are known by their versions, which a run's provenance holds.
_VERSIONED = ("groundtell", "torch", "pytorch_lightning", "lightning_fabric", "torchmetrics")


def _file(module: str) -> Path | None:
    name = getattr(sys.modules.get(module), "__file__", None)
    return Path(name).resolve() if name and name.endswith(".py") else None


@cache
def _installed_places() -> list[Path]:
    places = [sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages()]
    return [Path(place).resolve() for place in places]


def _is_installed(module: str) -> bool:
    file = _file(module)
    return file is None or any(file.is_relative_to(place) for place in _installed_places())


def is_users(module: str) -> bool:
    """Whether a module is neither installed nor groundtell's."""
    return module.partition(".")[0] != groundtell.__name__ and not _is_installed(module)


def raised_through(error: BaseException) -> list[str]:
    """The modules of its traceback, ending with the one that raised it."""
    return [
        frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_tb(error.__traceback__)
    ]


def code_digests(parts: Iterable[Any]) -> dict[str, str]:
    """For the modules that define `parts`, and those of the same project that they import."""
    waiting = [getattr(part, "__module__", "") for part in parts]
    packages, digests = {module.partition(".")[0] for module in waiting}, dict[str, str]()
    packages -= {*_VERSIONED, *sys.stdlib_module_names}
    while waiting:
        module = waiting.pop()
        own = module.partition(".")[0] in packages or is_users(module)
        if own and module not in digests and (file := _file(module)) and file.is_file():
            digests[module], imported = _as_loaded(sys.modules[module], file)
            waiting += imported
    return dict(sorted(digests.items()))


@cache
def _as_loaded(module: ModuleType, file: Path) -> tuple[str, list[str]]:
    """Read once, since an edit does not reach a module that is loaded."""
    tree = ast.parse(file.read_bytes())
    return _digest(tree), _imported(module, tree)


def _imported(module: ModuleType, tree: ast.Module) -> list[str]:
    package, found = module.__package__ or "", list[str]()
    for node in (node for top in tree.body for node in _outside_functions(top)):
        if isinstance(node, ast.Import):
            found += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            above = package.split(".")[: len(package.split(".")) + 1 - node.level]
            base = ".".join(filter(None, [*(above if node.level else []), node.module]))
            found += [base, *(f"{base}.{alias.name}" for alias in node.names)]
    return found


def _outside_functions(node: ast.AST) -> Iterable[ast.AST]:
    # What a function imports may not be loaded yet, and the digest must not depend on that.
    if not isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
        yield node
        for child in ast.iter_child_nodes(node):
            yield from _outside_functions(child)


def _digest(tree: ast.Module) -> str:
    """Comments, docstrings and layout do not count."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef) and ast.get_docstring(
            node
        ):
            node.body = node.body[1:]
    return hashlib.sha256(ast.unparse(tree).encode()).hexdigest()[:12]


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
