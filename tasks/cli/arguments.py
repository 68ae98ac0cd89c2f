"""Turns what people type into overrides that Hydra reads as they meant them."""

import re
from argparse import Namespace
from collections.abc import Sequence
from functools import cache
from typing import Any, NamedTuple

from hydra._internal.utils import get_args_parser
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override, Quote, QuotedString
from hydra.errors import HydraException

from groundtell.errors import InputError
from groundtell.tasks.cli.interpolations import escaped

_OVERRIDE = re.compile(r"(~|\+{0,2})([^=]+)(?:=(.*))?", re.DOTALL)


class Argument(NamedTuple):
    """`key=text`, behind a prefix of +, ++ or ~."""

    key: str
    text: str | None
    prefix: str = ""

    @classmethod
    def of(cls, typed: str) -> "Argument":
        parts = _OVERRIDE.fullmatch(typed)
        if parts is None or (parts[3] is None and parts[1] != "~"):
            raise InputError(f"Cannot read {typed!r}. Write key=value; --help lists the keys.")
        return cls(parts[2], parts[3], parts[1])

    def __str__(self) -> str:
        return f"{self.prefix}{self.key}" + ("" if self.text is None else f"={self.text}")

    @property
    def is_hydras(self) -> bool:
        return self.key.startswith(("hydra.", "hydra/"))

    @property
    def is_value(self) -> bool:
        """Whether it sets a key of the task, once a `Composer` has told values from groups."""
        return self.prefix == "++" and not self.is_hydras

    def parsed(self) -> Override | None:
        """None where Hydra's grammar has no reading of it."""
        return _parsed(str(self))

    def is_sweep(self) -> bool:
        return (parsed := self.parsed()) is not None and parsed.is_sweep_override()

    def values(self) -> list[Any]:
        """Of `key=a,b`, `key=choice(a,b)`, `key=range(1,4)`, `key=[a,b]` or `key=a`."""
        parsed: Any = self.parsed()
        if parsed.is_interval_sweep() or "GLOB" in str(parsed.value_type):
            raise InputError(f"{self.key}={self.text} lists no values. Write them as a,b.")
        if parsed.is_sweep_override():
            items = list(parsed.sweep_iterator())
        else:
            items = value if isinstance(value := parsed.value(), list) else [value]
        return [item.text if isinstance(item, QuotedString) else item for item in items]

    def is_plain(self) -> bool:
        """Whether Hydra takes the text as it would be meant for a path."""
        text, parsed = self.text or "", self.parsed()
        if parsed is None or not text:
            return False
        is_quoted = text[0] == text[-1] and text[0] in "'\"" and not parsed.is_sweep_override()
        return text == "null" or is_quoted or parsed.value() == text == escaped(text)

    def as_text(self) -> "Argument":
        return self._replace(text=quoted(self.text or ""))


@cache
def _parsed(override: str) -> Override | None:
    try:
        return OverridesParser.create().parse_overrides([override])[0]
    except (HydraException, RecursionError):
        return None


def quoted(text: str) -> str:
    return QuotedString(escaped(text), Quote.single).with_quotes()


def parse_command(argv: Sequence[str]) -> tuple[Namespace, list[Argument]]:
    """Hydra's flags, wherever they stand, and the other arguments."""
    words = [
        "--info=all" if word in ("--info", "-i") and "=" in after else word  # or it takes `after`
        for word, after in zip(argv, [*argv[1:], ""], strict=False)
    ]
    flags = get_args_parser().parse_intermixed_args(words)
    if flags.experimental_rerun:
        raise InputError("--experimental-rerun would unpickle a file. Use from_config=RUN.")
    return flags, [*map(Argument.of, flags.overrides)]
