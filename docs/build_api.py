"""Writes api.md, beside this file, from the package's signatures and docstrings."""

from __future__ import annotations

import importlib
import inspect
from collections.abc import Iterator
from pathlib import Path
from typing import Any

MODULES = ["", ".callbacks", ".heads", ".metrics", ".distillation", ".ops", ".sklearn"]
_PREFACE = """# API reference

This page is built from the docstrings. What it lists is kept working in every later release; any
other name in the package is private. A method that classes share is listed with the first of them.
"""


def signature(thing: Any) -> str:
    """Without annotations; empty for a property or a class that users do not construct."""
    if isinstance(thing, property) or (inspect.isclass(thing) and issubclass(thing, Warning)):
        return ""
    full = inspect.signature(thing)
    parameters = [p.replace(annotation=p.empty) for n, p in full.parameters.items() if n != "self"]
    return str(full.replace(parameters=parameters, return_annotation=full.empty))


def _members(cls: type) -> Iterator[tuple[str, Any]]:
    """Those that the package adds or documents. A head's methods are the learner's alone."""
    if cls.__module__.startswith("tf_boosted.heads"):
        return
    for name in dir(cls):
        owner = next((base for base in cls.__mro__ if name in vars(base)), object)
        if name.startswith("_") or not owner.__module__.startswith("tf_boosted"):
            continue
        member = vars(owner)[name]
        member = getattr(cls, name) if isinstance(member, classmethod) else member
        foreign = [base for base in cls.__mro__ if not base.__module__.startswith("tf_boosted")]
        inherited = any(hasattr(base, name) for base in foreign)
        is_own = getattr(getattr(member, "fget", member), "__module__", "").startswith("tf_boosted")
        is_routine = isinstance(member, property) or inspect.isroutine(member)
        if is_own and is_routine and (member.__doc__ or not inherited):
            yield name, member


def public_names() -> Iterator[tuple[str, Any]]:
    for suffix in MODULES:
        module = importlib.import_module(f"tf_boosted{suffix}")
        for name in module.__all__:
            thing = getattr(module, name)
            if inspect.ismodule(thing):
                continue
            yield f"tfbt{suffix}.{name}", thing
            for member_name, member in _members(thing) if inspect.isclass(thing) else ():
                yield f"tfbt{suffix}.{name}.{member_name}", member


def page() -> str:
    parts, seen = [_PREFACE], []
    entries = sorted(public_names(), key=lambda entry: "GradientBoosted" not in entry[0])
    for name, thing in entries:
        if thing in seen:
            continue
        seen.append(thing)
        owner, _, short = name.rpartition(".")
        heading = f"### `{short}`" if owner.split(".")[-1][0].isupper() else f"## `{name}`"
        parts.append(f"{heading}\n")
        if signature(thing):
            parts.append(f"`{short}{signature(thing)}`\n")
        text = inspect.cleandoc(thing.__doc__ or "")
        for section in ("Args:", "Attributes:"):
            text = text.replace(f"{section}\n", f"{section}\n\n")
        parts += [f"{text}\n"] if text else []
    return "\n".join(parts)


if __name__ == "__main__":
    Path(__file__).with_name("api.md").write_text(page())
