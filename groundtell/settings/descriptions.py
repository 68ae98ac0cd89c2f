"""What a part's own documentation says of each of its settings.

A field of a `Section` is described by a string on the line below it. An argument of a constructor
or function is described in the docstring of that function or of its class, in Google's, NumPy's or
Sphinx's style. A class inherits the descriptions of its bases and of its `network_class`.
"""

import inspect
import re
from functools import cache

from docstring_parser import parse_from_object

from groundtell.settings.parts import Setting, is_of_a_library

_SENTENCE_END = re.compile(r"(?<=[.!?])(?<!e\.g\.)(?<!i\.e\.) (?=[A-Z])")


def description(name: str, setting: Setting) -> str | None:
    """The description of the key with this dotted `name`. An item of a dict has the dict's."""
    sources = [source for owner in setting.owners for source in _sources(owner)]
    texts = (_described(source).get(word) for word in name.split(".")[::-1] for source in sources)
    return next(filter(None, texts), None)


def summary(part: object) -> str | None:
    """The first sentence of a class's, function's or module's own docstring."""
    return _first_sentence(inspect.cleandoc(part.__doc__ or "")) or None


def _sources(part: object) -> list[object]:
    if not isinstance(part, type):
        return [part]
    bases = [source for base in part.__mro__[:-1] for source in (base, vars(base).get("__init__"))]
    network = getattr(part, "network_class", None)
    return [*filter(None, bases), *(_sources(network) if network else ())]


@cache
def _described(source: object) -> dict[str, str]:
    try:
        params = parse_from_object(source).params
    except TypeError:  # a class without a source file
        return {}
    shorten = _first_sentence if is_of_a_library(source) else _one_line
    texts = {param.arg_name: shorten(param.description or "") for param in params}
    fields = getattr(source, "model_fields", {})
    return {name: field.description for name, field in fields.items() if field.description} | texts


def _one_line(text: str) -> str:
    return " ".join(text.partition("\n\n")[0].split())


def _first_sentence(text: str) -> str:
    return _SENTENCE_END.split(_one_line(text))[0]
