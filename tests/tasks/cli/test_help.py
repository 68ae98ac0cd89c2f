"""--help."""

import re
from pathlib import Path

import pytest

from groundtell.settings.descriptions import description
from groundtell.settings.parts import ANY_KEY, locate, settings_of
from groundtell.tasks.cli.composing import Composer
from groundtell.tasks.cli.help import paragraphs
from tests.support import ROOT

PART = '''
from pytorch_lightning import Callback

class Base(Callback):
    def __init__(self, loud: bool = False):
        """:param loud: Rings a bell."""

class Alarm(Base):
    """Wakes you up. More is said here.

    Args:
        hour: When it
            rings.
    """

    def __init__(self, hour: int = 6, snooze: int = 9, **others):
        super().__init__(**others)
'''


def test_help_fits_one_screen_and_names_every_task(cli):
    lines = cli("--help").splitlines()
    assert len(lines) <= 24 and max(map(len, lines)) <= 80
    assert all(f"task={task}" in "".join(lines) for task in Composer().options("task"))


def test_a_task_shows_its_own_keys_and_first_those_that_it_needs(cli):
    text = cli("task=export", "--help")
    keys = re.findall(r"^  ([\w.]+)=(\S*)", text, re.M)
    assert keys[:2] == [("out", "(required)"), ("checkpoint", "(required)")]
    assert {key for key, _ in keys[2:]} == {"imports", "from_config"}
    keys = re.findall(r"^  ([\w.]+)", cli("task=caption", "--help"), re.M)
    assert "system.captioner" in keys and "size" not in keys


def test_a_users_part_is_described_by_its_docstrings(cli, monkeypatch):
    Path("alarms.py").write_text(PART)
    monkeypatch.syspath_prepend(".")
    typed = ("callbacks.alarm._target_=alarms.Alarm", "callbacks.alarm.hour=7")
    text = " ".join(cli(*typed, "--help").split())
    assert (
        "callbacks.alarm._target_ Alarm. Wakes you up. callbacks.alarm.hour=7 When it rings. "
        "callbacks.alarm.loud=false Rings a bell. callbacks.alarm.snooze=9 "
    ) in text
    assert "beta_clip=0.2 The weight β of the KL term" in text
    assert "callbacks.beta.clip" not in text and "trainer.logger" not in text


def test_every_key_of_a_model_is_described():
    text = "".join(path.read_text("utf-8") for path in ROOT.glob("conf/model/*.yaml"))
    modules = {*re.findall(r"^  _target_: (.*)", text, re.M)}
    keys = [(m, *setting) for m in modules for setting in settings_of(locate(m)).items()]
    assert len(modules) > 10
    assert [(m, key) for m, key, own in keys if key != ANY_KEY and not description(key, own)] == []


@pytest.mark.parametrize("task", sorted(path.stem for path in ROOT.glob("conf/task/*.yaml")))
def test_every_key_of_a_task_is_described(task):
    others = ("losses=cluster_perceptual", "scheduler=warm_up") if task == "train" else ()
    shown = paragraphs(Composer().compose(f"task={task}", *others))
    assert [key.name for _, keys in shown for key in keys if not key.description] == []
