"""--help beside other arguments: the keys of the task and of the parts that they choose."""

import inspect
import shutil
import textwrap
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import yaml

from groundtell.settings import IdleWhen, Mark, Node, always
from groundtell.settings.descriptions import description, summary
from groundtell.settings.dotted import within
from groundtell.settings.parts import is_of_a_library, settings_of
from groundtell.settings.schema import Key, Schema
from groundtell.tasks.cli.composing import Composed, settings_class, task_module
from groundtell.tasks.cli.interpolations import TABLES, names_in, resolved
from groundtell.tasks.settings import SweepChoice

_INDENT, _KEY_WIDTH = 2, 34  # in columns


class Entry(NamedTuple):
    """One key, as the help shows it."""

    name: str
    value: str | None  # None where it is not worth typing over
    description: str | None
    choices: str = ""


class Paragraph(NamedTuple):
    title: str
    entries: list[Entry]


def help_text(composed: Composed) -> str:
    width = min(120, max(70, shutil.get_terminal_size((100, 0)).columns))
    task = composed.config.task
    lines = textwrap.wrap(summary(task_module(task)) or f"task={task}", width)
    for title, entries in paragraphs(composed):
        lines += ["", *textwrap.wrap(title, width)]
        lines += [line for entry in entries for line in _lines(entry, width)]
    return "\n".join(lines)


def paragraphs(composed: Composed) -> list[Paragraph]:
    """The plain keys, the groups, and then each key that has others inside it."""
    settings = settings_class(composed.config.task)
    root = settings_of(settings)
    nodes = {name: s.default for name, s in root.items() if isinstance(s.default, dict)}
    values = resolved(composed.config, {})
    keys = list(Schema(nodes | values, settings).offered())
    # A task's own fields come before those that it shares with other tasks.
    order = [name for base in settings.__mro__ for name in inspect.get_annotations(base)]
    keys.sort(key=lambda key: (not _is_required(key), _place(key.name.partition(".")[0], order)))

    plain, nested = list[Entry](), dict[str, list[Entry]]()
    for entry in _entries(keys, values["provenance"]["interpolations"]):
        name, dot, _ = entry.name.partition(".")
        if dot and not isinstance(values.get(name), list):
            nested.setdefault(name, []).append(entry)
        elif not dot:
            plain.append(entry)
        elif all(other.name != name for other in plain):  # a list of nodes is written in a file
            plain.append(Entry(name, "[...]", description(name, root[name])))
    found = [
        Paragraph("Keys, set as key=value:", plain),
        Paragraph("Groups, chosen as group=option:", [*_groups(composed)]),
    ]
    for name, entries in nested.items():
        about = name in root and description(name, root[name])
        found.append(Paragraph(f"{name}: {about}" if about else f"{name}:", entries))
    if composed.config.task == "train":
        sweep = [Entry(n, None, description(n, s)) for n, s in settings_of(SweepChoice).items()]
        found.append(Paragraph("With -m, which runs a job for each value of key=a,b:", sweep))
    return [paragraph for paragraph in found if paragraph.entries]


def _is_required(key: Key) -> bool:
    return key.value == "???" or (key.value is None and key.is_marked(Mark.REQUIRED))


def _place(name: str, order: list[str]) -> int:
    return order.index(name) if name in order else -1  # such as a model's beta_clip


def _entries(keys: list[Key], interpolations: Node) -> Iterator[Entry]:
    """A key that only repeats another is left out, and lends that one its description."""
    repeats = {
        name: names[0]
        for name, value in interpolations.items()
        if (names := names_in(value, name)) and value == f"${{{names[0]}}}"
    }
    repeated = {repeats[key.name]: key for key in keys if key.name in repeats and key.setting}
    for key in keys:
        taker = key if key.setting else repeated.get(key.name)
        if within(key.name, ["task", *repeats]) or not (taker and taker.setting):
            continue
        setting = taker.setting
        if key.part is not None:
            said = [getattr(key.part, "__name__", None), summary(key.part)]
            yield Entry(key.name, None, ". ".join(filter(None, said)))
        elif key.present or not (
            any(map(is_of_a_library, setting.owners[:1]))
            or any(switch.holds is always for switch in setting.marked(IdleWhen))
        ):
            value = "(required)" if _is_required(key) else _as_typed(key.value)
            about = description(taker.name, setting)
            yield Entry(key.name, value, about, _listed(map(_as_typed, setting.choices)))


def _groups(composed: Composed) -> Iterator[Entry]:
    values = [str(value) for _, _, keys in composed.files for value in keys.values()]
    for group, chosen in sorted(composed.choices.items()):
        is_idle = group in TABLES and not any(f"${{{group}." in value for value in values)
        is_offered = chosen or composed.config.task == "train"
        if is_offered and not is_idle and group != "task" and "/" not in group:
            options = sorted({chosen or "null", *composed.composer.options(group)})
            if len(options) > 1:
                yield Entry(group, chosen or "null", _listed(options))


def _listed(options: Iterable[str]) -> str:
    *first, last = [*options] or [""]
    return f"One of {', '.join(first)} or {last}." if first else ""


def _as_typed(value: object) -> str:
    if not isinstance(value, str | int | float | list | tuple | dict | None):
        return str(value)
    text = yaml.safe_dump([value], default_flow_style=True, allow_unicode=True, width=10**6)
    return text.strip()[1:-1].replace(", ", ",").replace(": ", ":")


def _lines(entry: Entry, width: int) -> list[str]:
    key = " " * _INDENT + entry.name + ("" if entry.value is None else f"={entry.value}")
    text = " ".join(filter(None, [entry.description, entry.choices]))
    first, *others = textwrap.wrap(text, width - _KEY_WIDTH) or [""]
    if len(key) + 2 > _KEY_WIDTH and first:
        first, others = "", [first, *others]
    return [f"{key:{_KEY_WIDTH}}{first}".rstrip(), *(" " * _KEY_WIDTH + line for line in others)]
