"""Which folder may import which."""

import ast
import subprocess
import sys
import tomllib

from tests.support import ROOT


def test_the_library_knows_nothing_of_lightning_or_hydra():
    modules = [
        ".".join(p.relative_to(ROOT).with_suffix("").parts)
        for p in (ROOT / "groundtell").rglob("[a-z]*.py")
    ]
    code = f"import sys, {', '.join(modules)}"
    code += "; print({'hydra', 'pytorch_lightning'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], cwd=ROOT, text=True) == "set()\n"


def test_imports_run_one_way():
    shell = ("callbacks", "datamodules", "lightning_modules", "tasks")
    allowed = {"groundtell": set(), **{name: {name} for name in shell}, "tasks": set(shell)}
    for folder, may in allowed.items():
        for path in (ROOT / folder).rglob("*.py"):
            nodes = ast.walk(ast.parse(path.read_bytes()))
            modules = {n.module or "" for n in nodes if isinstance(n, ast.ImportFrom)}
            assert {name for name in shell for m in modules if name in m.split(".")[:2]} <= may, (
                path
            )


def test_every_package_is_in_the_wheel():
    listed = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]
    found = {
        ".".join([name, *path.parent.relative_to(ROOT / folder).parts])
        for name, folder in listed["package-dir"].items()
        for path in (ROOT / folder).rglob("__init__.py")
    }
    assert set(listed["packages"]) == found
