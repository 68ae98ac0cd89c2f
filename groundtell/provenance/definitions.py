"""Splits a module's source into its top-level definitions, each with a digest and what it uses.

A digest ignores comments, docstrings, layout, functions' annotations and the wording of messages.
It is the same under every Python. This module needs the standard library alone.
"""

import ast
import hashlib
import importlib.util
import sys
from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

ON_IMPORT = ""  # the name of a module's statements that define nothing, such as a monkey patch
STAR = "*"
_MESSAGES = {"print", "warn", "debug", "info", "warning", "error"}  # functions that take one
_LOOKUPS = {"globals", "eval", "import_module", "__subclasses__", "__init_subclass__", "modules"}
# A constant that these functions and methods build changes nothing else when it is made.
_BUILDERS = {"compile", "getLogger", "Path", "split", "join", "tensor", "array", "log", "sqrt"}
_BUILDERS |= {"dict", "frozenset", "list", "set", "tuple", "range", "sorted", "float", "len"}
_UNCOUNTED_FIELDS = {"ctx", "kind", "type_comment", "returns"}


class Definition(NamedTuple):
    """All of a module's statements that bind or alter one name. Other names are dotted in full."""

    digest: str
    uses: list[str]
    aliases: list[str]  # what the name is imported as
    imports: list[str]  # modules that are imported, whether or not they are used
    is_dynamic: bool  # it may find other definitions without naming them


def definitions(module: str, source: bytes, is_package: bool = False) -> dict[str, Definition]:
    try:
        body = ast.parse(source).body
    except SyntaxError:  # it fails if it is ever imported
        return {ON_IMPORT: Definition(_digest(source.hex()), [], [], [], False)}
    package = module if is_package else module.rpartition(".")[0]
    aliases, imports = defaultdict[str, list[str]](list), list[str]()
    for statement in body:
        for name, target, imported in _imported(statement, package):
            aliases[name].append(target)
            imports += imported
    statements = defaultdict[str, list[ast.stmt]](list, {ON_IMPORT: []})
    for statement in filter(_is_counted, body):
        for name in _defined(statement, aliases, statements):
            statements[name].append(statement)

    by_name, names = {}, statements.keys() | aliases.keys()
    for name in names:
        text, uses, is_dynamic = [*map(_text, statements[name])], set[str](), False
        for node, chain in (pair for statement in statements[name] for pair in _walk(statement)):
            if chain and chain[0] in names:
                uses.add(".".join([module, *chain]))
            elif chain:
                uses |= {".".join([starred, *chain]) for starred in aliases.get(STAR, ())}
            uses |= {imported[-1] for _, _, imported in _imported(node, package)}
            called = chain[-1] if chain else getattr(node, "name", None)
            is_dynamic |= called in _LOOKUPS and (called != "modules" or chain[:1] == ["sys"])
        targets = aliases.get(name, [])
        digest = _digest(ascii([text, targets])) if text or targets else ""
        on_import = imports if name == ON_IMPORT else []
        by_name[name] = Definition(digest, sorted(uses), targets, on_import, is_dynamic)
    return by_name


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:12]


def _imported(node: ast.AST, package: str) -> Iterator[tuple[str, str, list[str]]]:
    """Each name that an import binds, what it stands for, and the modules that it may load."""
    if isinstance(node, ast.Import):
        for alias in node.names:
            top = alias.name.partition(".")[0]
            yield alias.asname or top, alias.name if alias.asname else top, [alias.name]
    elif isinstance(node, ast.ImportFrom) and node.level <= package.count(".") + bool(package):
        base = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
        for alias in node.names:
            target = base if alias.name == STAR else f"{base}.{alias.name}"
            yield alias.asname or alias.name, target, [base, target]


def _is_counted(statement: ast.stmt) -> bool:
    if isinstance(statement, ast.If) and not statement.orelse:
        return ast.unparse(statement.test) not in ("__name__ == '__main__'", "TYPE_CHECKING")
    return not (isinstance(statement, ast.Import | ast.ImportFrom) or _is_docstring(statement))


def _is_docstring(node: object) -> bool:
    """Of a module, class or function, or of the field above it."""
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)


def _defined(
    statement: ast.stmt, aliases: dict[str, list[str]], earlier: dict[str, list[ast.stmt]]
) -> list[str]:
    """The names that a statement belongs to, with ON_IMPORT if it may do more than bind them."""
    if isinstance(statement, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
        roots = (_chain(getattr(node, "func", node))[:1] for node in statement.decorator_list)
        makers = (aliases.get("".join(root), [""])[0].partition(".")[0] for root in roots)
        may_register = not {*makers} <= {*sys.stdlib_module_names, "torch", "groundtell"}
        return [statement.name, *[ON_IMPORT] * may_register]
    if isinstance(statement, ast.Assign | ast.AnnAssign | ast.AugAssign):
        targets = statement.targets if isinstance(statement, ast.Assign) else [statement.target]
        nodes = [node for target in targets for node in ast.walk(target)]
        names = [node for node in nodes if isinstance(node, ast.Name)]
        is_local = all(isinstance(n.ctx, ast.Store) or n.id in earlier for n in names)
        functions = (node.func for node in ast.walk(statement) if isinstance(node, ast.Call))
        called = {getattr(function, "attr", getattr(function, "id", "")) for function in functions}
        is_plain = is_local and called <= _BUILDERS and not called & earlier.keys()
        bound = [n.id for n in names if isinstance(n.ctx, ast.Store) or n.id in earlier]
        return [*dict.fromkeys(bound), *[ON_IMPORT] * (not is_plain)]
    return [ON_IMPORT]


def _chain(node: ast.AST) -> list[str]:
    """`a.b.c` as its three names. Any other expression has none."""
    if isinstance(node, ast.Attribute):
        return [*above, node.attr] if (above := _chain(node.value)) else []
    return [node.id] if isinstance(node, ast.Name) else []


def _fields(node: ast.AST) -> Iterator[tuple[str, Any]]:
    """A node's fields that count. Empty ones do not, as a later Python adds such fields."""
    for field, value in sorted(ast.iter_fields(node)):
        if field in _UNCOUNTED_FIELDS or (field == "annotation" and isinstance(node, ast.arg)):
            continue
        if isinstance(value, list):
            value = [item for item in value if not _is_docstring(item)]
        if value is not None and value != []:
            yield field, value


def _walk(node: object) -> Iterator[tuple[ast.AST, list[str]]]:
    """Each node that counts, with its dotted name if it is one."""
    if isinstance(node, ast.AST):
        yield node, (chain := _chain(node))
        for _, value in () if chain else _fields(node):
            for child in value if isinstance(value, list) else [value]:
                yield from _walk(child)


def _text(node: object, in_message: bool = False) -> str:
    if isinstance(node, list):
        return f"[{''.join(f'{_text(item, in_message)},' for item in node)}]"
    if not isinstance(node, ast.AST):
        return ascii(node)
    if isinstance(node, ast.Constant) and isinstance(node.value, str):
        return "" if in_message else "".join(f"{ord(letter):x}." for letter in node.value)
    if isinstance(node, ast.JoinedStr):  # Pythons cut its literal text into different pieces
        return f"f({''.join(_text(part, in_message) for part in node.values)})"
    if isinstance(node, ast.Expr) and isinstance(call := node.value, ast.Call):
        in_message = "".join(_chain(call.func)[-1:]) in _MESSAGES
    in_message |= isinstance(node, ast.Raise)
    fields = (f"{field}={_text(value, in_message)}" for field, value in _fields(node))
    return f"{type(node).__name__}({','.join(fields)})"
