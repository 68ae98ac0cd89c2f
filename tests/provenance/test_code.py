"""A digest of code changes with what can change a result, and with nothing else."""

import itertools
import os
import sys

import pytest
import safetensors.torch
import torch

from groundtell.provenance import code
from groundtell.provenance.code import code_digests
from groundtell.provenance.definitions import definitions
from groundtell.provenance.record import Code, Record
from groundtell.provenance.rules import changed_code
from groundtell.tasks.cli.composing import Composer
from groundtell.tasks.cli.validation import validated
from groundtell.tasks.training.recording import planned_record
from tests.support import config_of, on

SOURCE = """
import helper_part
from helper_part import scale as factor

LIMIT = 3

def used(x):
    if x > LIMIT:
        raise ValueError(f"{x} is too large")
    print("halfway")
    return factor * helper_part.shift(x)

def unused(x):
    return x + 1

class Part:
    def run(self, x: int):
        import inner_part
        return used(x)
"""
HELPER = "scale = 2\ndef shift(x): return x + 5\ndef other(x): return x + 7\n"


@pytest.fixture
def digests(tmp_path, monkeypatch):
    """Those of `Part`, with one replacement in any of its three modules."""
    monkeypatch.syspath_prepend(tmp_path)
    clock = itertools.count(1)

    def after(old="", new="", more=""):
        sources = {"outer": SOURCE + more, "helper": HELPER, "inner": "size = 11\n"}
        assert old in "".join(sources.values())
        for name, source in sources.items():
            (file := tmp_path / f"{name}_part.py").write_text(source.replace(old, new))
            os.utime(file, (0, next(clock)))
        return code_digests(["outer_part.Part"])

    yield after
    assert "inner_part" not in sys.modules


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("LIMIT = 3", '"""Why."""\nLIMIT = (3)  # three'),
        ("is too large", "exceeds the limit"),
        ("halfway", "nearly there"),
        ("x: int", "x: float"),
        ("x + 1", "x + 2"),
        ("x + 7", "x + 8"),
        ("scale = 2", "import re\nWORD = re.compile('[a-z]+')\nscale = 2"),
        ("x + 7", "x + 7\nWORDS = frozenset('a the'.split())"),
        ("import helper_part\n", "import helper_part, os\n"),
        ("LIMIT = 3", "LIMIT = 3\nif __name__ == '__main__': unused(1)"),
    ],
)
def test_an_edit_that_cannot_change_a_result_does_not_count(old, new, digests):
    assert digests(old, new) == digests()


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("LIMIT = 3", "LIMIT = 4"),
        ("scale = 2", "scale = -2"),
        ("x + 5", "x + 6"),
        ("size = 11", "size = 12"),
        ("import scale as", "import other as"),
        ('print("halfway")', 'print("halfway", unused(x))'),
        ("scale = 2", "import torch\ntorch.relu = torch.tanh\nscale = 2"),
        ("return used(x)", "return used(x)\nPart.run = unused"),
        ("scale = 2", "import torch\n_ = torch.manual_seed(3)\nscale = 2"),
    ],
)
def test_an_edit_that_can_change_a_result_counts(old, new, digests):
    assert digests(old, new) != digests()


@pytest.mark.parametrize(
    "more",
    [
        "Part.run = lambda self, x: globals()['other']\ndef other(x): return x + 9",
        "@helper_part.shift\ndef registered(x): return x + 9",
    ],
)
def test_a_definition_that_may_be_found_without_its_name_counts(more, digests):
    assert digests("x + 9", "x - 9", more) != digests(more=more)


def test_a_digest_is_the_same_under_every_python():
    """Python 3.11.7, 3.12.1 and 3.13.0 gave this one. Their syntax trees and `unparse` differ."""
    source = b"""def f(row, width):\n    return f"{row['a']:>{width}}" 'b' f'{row!r}\\u1fae8'"""
    assert definitions("mine", source)["f"].digest == "d16e9df382c6"


def test_the_weights_code_has_the_loss_and_nothing_that_scores_reads_or_shows(quick_run):
    digests = config_of(quick_run)["provenance"]["code"]
    weights = {name.removeprefix("groundtell.") for name in digests["weights"]}
    assert {"objectives.variational", "datamodules.batches", "callbacks.beta"} <= weights
    assert {name.partition(".")[0] for name in weights} == {
        *("acceleration", "callbacks", "data", "datamodules"),
        *("lightning_modules", "networks", "objectives"),
    }
    assert {name for name in weights if name.startswith("callbacks.")} == {
        *("callbacks.beta", "callbacks.resuming", "callbacks.selection")
    }
    assert not [name for name in weights if "reader" in name or "prepare" in name]
    assert {"groundtell.metrics.text.ngrams", "groundtell.decoding.search"} <= {*digests["scores"]}
    assert not [name for name in digests["scores"] if ".reports" in name]


def test_a_reward_is_among_the_weights_code():
    module = "groundtell.lightning_modules.self_critical.SelfCriticalModule"
    assert "groundtell.metrics.text.cider_reward" in code.run_digests([module], [])[0]


def test_an_installed_part_is_known_by_its_package_and_torch_by_its_version():
    assert [*code_digests([safetensors.torch.save, torch.optim.Adam])] == ["installed safetensors"]


def test_a_cached_digest_is_that_of_the_same_source_alone(tmp_path, monkeypatch):
    monkeypatch.setattr(code, "user_cache_path", lambda name: tmp_path / name)
    file, read = tmp_path / "mine.py", code._read.__wrapped__
    for source in (b"import os\nsize = 1\n", b"import re\nsize = 2\n"):
        file.write_bytes(source)
        parsed = definitions("mine", source)
        assert read("mine", file, 0) == parsed
        with monkeypatch.context() as patch:
            patch.delattr(code.definitions, "definitions")
            assert read("mine", file, 0) == parsed
    for kept in (tmp_path / "groundtell" / "code").iterdir():
        kept.write_text('["cut')
    assert read("mine", file, 0) == parsed


def test_two_models_differ_in_their_code_only_where_a_module_was_edited(digests):
    def record(part):
        weights = code_digests([f"outer_part.{part}"])
        return Record(code=Code(weights=weights, sources=code.source_digests(weights)))

    digests()
    first, second = record("Part"), record("unused")
    assert first.code.weights["outer_part"] != second.code.weights["outer_part"]
    assert changed_code(first, second, "weights") == []
    digests("LIMIT = 3", "LIMIT = 4")
    assert changed_code(first, record("used"), "weights") == ["the code of outer_part"]


def test_a_package_may_give_a_function_its_modules_name(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    (package := tmp_path / "shadowed").mkdir()
    (package / "__init__.py").write_text("from .step import step\n")
    (package / "step.py").write_text("def step(x): return x + 1\n")
    assert "shadowed.step" in code_digests(["shadowed.step"])


def test_a_package_that_an_installer_put_anywhere_is_not_the_users(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(code, "_installed_places", code._installed_places.__wrapped__)
    (tmp_path / "targeted-1.0.dist-info").mkdir()
    (tmp_path / "targeted-1.0.dist-info/RECORD").write_text("targeted.py,,\n")
    for name in ("targeted", "beside_it"):
        (tmp_path / f"{name}.py").write_text("")
    assert not code.is_users("targeted") and code.is_users("beside_it")


def test_a_relative_import_that_fails_is_passed_over():
    source = b"try:\n    from ..util import K\nexcept ImportError:\n    from .util import K\n"
    assert definitions("mine.loss", source)[""].uses == ["mine.util.K"]


def test_an_installed_package_that_was_edited_in_place_is_another(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "patched").mkdir()
    (tmp_path / "patched/__init__.py").write_text("")
    digests = set()
    for sign in "+-":
        (tmp_path / "patched/loss.py").write_text(f"weight = {sign}1")
        digests.add(code._installed_digest.__wrapped__("patched"))
    assert len(digests) == 2


def test_a_bare_networks_code_has_the_module_that_trains_it(corpus):
    settings = validated(Composer().compose(*on(corpus), "model=sub_gc"))
    assert "groundtell.lightning_modules.captioner" in planned_record(settings).code.weights
