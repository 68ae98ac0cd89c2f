"""Compares today's files with the digests that records held before format 4. Those hashed whole
modules in a way that depends on the Python, and knew a folder of over 1 GB by its files' sizes."""

import ast
import hashlib
import importlib.metadata
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from groundtell.provenance.code import is_users, source_file
from groundtell.provenance.record import Digests, digest
from groundtell.settings.dotted import get


def with_todays_digests(then: Digests, now: Digests, config: Mapping[str, Any]) -> Digests:
    """A run's inputs, in which each large folder that still has its sizes is known by content."""
    inputs = dict(then)
    for key in then.keys() & now.keys():
        if get(config, key) and (folder := Path(str(get(config, key))).expanduser()).is_dir():
            files = filter(Path.is_file, folder.rglob("*"))
            sizes = {file.relative_to(folder).as_posix(): file.stat().st_size for file in files}
            inputs[key] = now[key] if then[key] == digest([sizes, None]) else then[key]
    return inputs


def changed_since(digests: Mapping[str, str]) -> list[str]:
    """Those of these modules and installed packages that are not groundtell's, and have changed."""
    return [name for name, then in digests.items() if _digest(name) not in (None, then)]


def _digest(name: str) -> str | None:
    if (package := name.removeprefix("installed ")) != name:
        names = importlib.metadata.packages_distributions().get(package, ())
        files = (file for name in names for file in importlib.metadata.files(name) or ())
        hashes = (f.hash.value for f in files if f.hash and f.parts[0].startswith(package))
        text = "".join(sorted(hashes))
    elif is_users(name) and (file := source_file(name)):
        try:
            tree = ast.parse(file.read_bytes())
        except SyntaxError:
            return ""
        for node in ast.walk(tree):
            if isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef):
                node.body = [line for line in node.body if not _is_docstring(line)]
        text = ast.unparse(tree)
    else:
        return None
    return hashlib.sha256(text.encode()).hexdigest()[:12]


def _is_docstring(statement: ast.stmt) -> bool:
    value = statement.value if isinstance(statement, ast.Expr) else None
    return isinstance(value, ast.Constant) and isinstance(value.value, str)
