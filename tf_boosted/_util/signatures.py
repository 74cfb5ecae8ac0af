"""Spells out the keywords that a constructor passes on, for `help`, editors and `inspect`.

Each setting is described once, under `Args:` in the docstring of the class that takes it.
"""

import inspect
import re
import textwrap
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple, TypeVar

_Class = TypeVar("_Class", bound=type)
_ARGS = re.compile(r"\n\nArgs:\n((?:    .*\n?)+)")


class Argument(NamedTuple):
    parameter: inspect.Parameter
    entry: str  # Its lines under `Args:`.


def described(docstring: str | None) -> dict[str, str]:
    """The entries under `Args:`, by name."""
    section = _ARGS.search(inspect.cleandoc(docstring or ""))
    entries = re.split(r"\n(?=\S)", textwrap.dedent(section[1]).strip()) if section else []
    return {entry.partition(":")[0]: entry for entry in entries}


def arguments_of(*classes: Any) -> dict[str, Argument]:
    """Those that the constructors name. An earlier class comes first."""
    found: dict[str, Argument] = {}
    for each in classes:
        entries = described(each.__doc__)
        for name, parameter in inspect.signature(each.__init__).parameters.items():
            found.setdefault(name, Argument(parameter, entries.get(name, "")))
    return found


def keywords(
    defaults: Mapping[str, Any], types: type, docstring: str | None
) -> dict[str, Argument]:
    """Arguments that no constructor names. `types` is a `TypedDict` that has them."""
    entries, kind = described(docstring), inspect.Parameter.KEYWORD_ONLY
    return {
        name: Argument(
            inspect.Parameter(name, kind, default=value, annotation=types.__annotations__[name]),
            entries.get(name, ""),
        )
        for name, value in defaults.items()
    }


def _with_entries(docstring: str, entries: Iterable[str]) -> str:
    """They take the place of any `Args:`, before the other sections."""
    text = _ARGS.sub("\n", inspect.cleandoc(docstring))
    head, *sections = re.split(r"\n\n(?=\w+:\n)", text.strip())
    return "\n\n".join([head, "Args:\n" + textwrap.indent("\n".join(entries), "    "), *sections])


def passing_on(others: Mapping[str, Argument]) -> Callable[[_Class], _Class]:
    """Puts `others` in place of the `**kwargs` of a class, in its signature and its docstring."""

    def spell_out(cls: _Class) -> _Class:
        init, entries = vars(cls)["__init__"], described(cls.__doc__)
        signature = inspect.signature(init)
        own = [p for p in signature.parameters.values() if p.kind is not p.VAR_KEYWORD]
        added = [p for name, (p, _) in others.items() if name not in signature.parameters]
        parameters = [*own, *(p for p in added if p.kind is p.KEYWORD_ONLY)]
        init.__signature__ = signature.replace(parameters=parameters)
        if cls.__doc__:  # Python's -OO drops it.
            texts = (entries.get(p.name) or others[p.name].entry for p in parameters[1:])
            cls.__doc__ = _with_entries(cls.__doc__, texts)
        return cls

    return spell_out
