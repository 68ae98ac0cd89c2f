"""Turns what people type into overrides that Hydra reads as they meant them."""

import os
import re
from collections.abc import Callable, Sequence
from importlib.resources import files
from pathlib import Path
from typing import Any

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override, Quote, QuotedString
from hydra.errors import HydraException

from groundtell.errors import InputError
from groundtell.errors import nearest as nearest

_FLAGS_WITH_VALUE = re.compile(
    r"--(cfg|package|config-(dir|name|path)|shell-completion|experimental-rerun)|-(c|p|cd|cn|cp|sc)"
)
_TOPICS = ("all", "config", "defaults", "defaults-tree", "plugins", "searchpath")  # of --info
_OVERRIDE = re.compile(r"(~|\+{0,2})([^=]+)(?:=(.*))?", re.DOTALL)


def _options(root: Any) -> dict[str, list[str]]:
    found = {
        folder.name: sorted(f.name[:-5] for f in folder.iterdir() if f.name.endswith(".yaml"))
        for folder in (root.iterdir() if root.is_dir() else ())
        if folder.is_dir()
    }
    return {group: options for group, options in found.items() if options}


def groups(folders: Sequence[str] = ()) -> dict[str, list[str]]:
    """Each config group with its options: groundtell's, and those in a user's `folders`."""
    found: dict[str, list[str]] = {}
    for root in (files("groundtell.conf"), *(Path(folder).resolve() for folder in folders)):
        for group, options in _options(root).items():
            found[group] = [*found.get(group, []), *options]
    return found


def split_override(override: str) -> tuple[str, str, str | None]:
    """The prefix, the key and the value."""
    parts = _OVERRIDE.fullmatch(override)
    if parts is None or (parts[3] is None and parts[1] != "~"):
        raise InputError(f"Cannot read {override!r}. Write key=value; --help lists the keys.")
    return parts[1], parts[2], parts[3]


def is_choice(override: str) -> bool:
    """Whether a rewritten override chooses a group's option. Values have `++`."""
    return not override.startswith(("++", "~", "-", "hydra"))


def parse(override: str) -> Override:
    try:
        return OverridesParser.create().parse_overrides([override])[0]
    except HydraException:
        raise InputError(
            f"Cannot read {override.lstrip('+')}. Close its brackets, or quote the value "
            "twice, as in key='\"value\"'."
        ) from None


def values_of(override: str) -> list[Any]:
    """The values of `key=a,b`, `key=choice(a,b)`, `key=[a,b]`, `key=range(1,4)` or `key=a`."""
    parsed: Any = parse(override)
    if parsed.is_choice_sweep() or parsed.is_range_sweep():
        open_ended = "GLOB" in str(parsed.value_type)
        found = [] if open_ended else list(parsed.sweep_iterator())
    else:
        found = value if isinstance(value := parsed.value(), list) else [value]
    return [item.text if isinstance(item, QuotedString) else item for item in found]


def quoted(path: str) -> str:
    if path == "null" or (len(path) > 1 and path[0] == path[-1] and path[0] in "'\""):
        return path
    return QuotedString(path.replace("${", r"\${"), Quote.single).with_quotes()


def typed_value(arguments: list[str], key: str) -> str | None:
    """What the rewritten `arguments` give a path key."""
    given = [argument for argument in arguments if argument.startswith(f"++{key}=")]
    value = parse(given[-1]).value() if given else None
    return None if value is None else str(value).replace(r"\${", "${")


def split_flags(arguments: list[str]) -> tuple[list[str], list[str]]:
    """The flags with their values, and the rest."""
    flags, rest = list[str](), list[str]()
    for before, argument in zip(["", *arguments], arguments, strict=False):
        if before in ("--info", "-i") and argument in _TOPICS:
            flags[-1] = argument
        elif argument in ("--info", "-i"):
            flags += [argument, "all"]  # else it would take the override after it
        else:
            is_flag = argument.startswith("-") or _FLAGS_WITH_VALUE.fullmatch(before)
            (flags if is_flag else rest).append(argument)
    return flags, rest


def flag_values(flags: list[str], *names: str) -> list[str]:
    words = [word for flag in flags for word in (flag.split("=", 1) if flag[:1] == "-" else [flag])]
    return [value for name, value in zip(words, words[1:], strict=False) if name in names]


def config_dirs(arguments: list[str]) -> tuple[list[str], list[str]]:
    """The folders of --config-dir, and the other arguments. No other flag but -m may be there."""
    flags, rest = split_flags(arguments)
    for flag in (flag.partition("=")[0] for flag in flags if flag.startswith("-")):
        if flag not in ("--config-dir", "-cd", "-m", "--multirun"):
            raise InputError(f"{flag} does not go with sweep=. Leave one of them out.")
    return flag_values(flags, "--config-dir", "-cd"), rest


def rewrite(arguments: list[str]) -> list[str]:
    """Flags first, `+` made harmless, and paths quoted. A second pass changes nothing, which
    matters because Lightning starts its other processes with the rewritten arguments.

    Every value is forced in with `++`. Whether anything reads it is checked afterwards.
    """
    from groundtell.tasks.cli.composing import path_keys

    flags, rest = split_flags(arguments)
    folders, multirun = flag_values(flags, "--config-dir", "-cd"), {"-m", "--multirun"} & {*flags}
    options, elsewhere = groups(folders), any(a.startswith("hydra.searchpath") for a in rest)
    overrides = []
    for argument in rest:
        prefix, key, value = split_override(argument)
        if prefix == "~" or value is None or re.match(r"hydra[./]", key):
            overrides.append(argument)
        elif key.partition("@")[0] in options and not value.startswith("{"):
            if key in options and not elsewhere:
                _require_options(key, value, options[key])
            overrides.append(f"{key}={value}" if key in groups() else argument)
        else:
            overrides.append(f"++{key}={value}")
    is_path = path_keys(overrides, folders)
    overrides = [_as_path(o, is_path) if o.startswith("++") else o for o in overrides]
    if not multirun and any(override.startswith("++sweep=") for override in overrides):
        raise InputError("sweep= runs many jobs. Add -m.")
    for override in overrides:
        if parse(override).is_sweep_override() and not multirun:
            raise InputError(
                f"{override.lstrip('+')} gives several values. Add -m to run each, or write a "
                "decimal with a point."
            )
    return flags + overrides


def _require_options(group: str, value: str, options: list[str]) -> None:
    for choice in map(str, values_of(f"{group}={value}")):
        if choice not in options and "/" not in choice and (group, value) != ("experiment", "null"):
            raise InputError(
                f"{group}={choice} does not exist. Did you mean "
                f"{group}={nearest(choice, options)}? Options: {', '.join(options)}."
            )


def _as_path(override: str, is_path: Callable[[str], bool | None]) -> str:
    """Only text that Hydra would read as something else needs its key looked up."""
    _, key, value = split_override(override)
    try:
        if value and (
            value == quoted(value) or ("${" not in value and parse(override).value() == value)
        ):
            return override
    except InputError:
        pass
    found = is_path(key)
    if found and not value:
        raise InputError(f"{key}= is empty. Give a path.")
    on_disk = (
        found is None and not re.fullmatch(r"[\d.]*", str(value)) and os.path.exists(str(value))
    )
    return f"++{key}={quoted(str(value))}" if found or on_disk else override
