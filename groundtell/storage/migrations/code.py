"""Compares a user's code with the digests of run folders before format 4, which hashed whole
modules in a way that depends on the Python."""

import ast
import hashlib
import importlib.metadata
from collections.abc import Mapping

from groundtell.provenance.code import is_users, source_file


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
