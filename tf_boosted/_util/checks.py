"""Argument checks and the package's warning."""

import contextlib
import contextvars
import difflib
import importlib
import math
import numbers
import os
import sys
import warnings
from collections.abc import Iterable, Iterator
from typing import Any

_PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep
_noted = contextvars.ContextVar[list[str] | None]("noted warnings", default=None)
_is_muted = contextvars.ContextVar("muted warnings", default=False)


class BoostedTreesWarning(UserWarning):
    """Something that is allowed, but probably not what was meant."""


def warn(message: str) -> None:
    """Warns at the first line outside this package."""
    if _is_muted.get():
        return
    if (noted := _noted.get()) is not None and message not in noted:
        noted.append(message)
    level, frame = 1, sys._getframe()
    while frame.f_back and frame.f_code.co_filename.startswith(_PACKAGE):
        level, frame = level + 1, frame.f_back
    warnings.warn(message, BoostedTreesWarning, stacklevel=level)


@contextlib.contextmanager
def noting_warnings(noted: list[str]) -> Iterator[None]:
    """Adds each of the package's warnings to the list once, whether or not it is shown."""
    token = _noted.set(noted)
    try:
        yield
    finally:
        _noted.reset(token)


@contextlib.contextmanager
def muting_warnings() -> Iterator[None]:
    """For rows that the package has made up. Unlike a filter, it leaves other threads alone."""
    token = _is_muted.set(True)
    try:
        yield
    finally:
        _is_muted.reset(token)


def suggest(word: str, known: Iterable[str]) -> str:
    close = difflib.get_close_matches(word, list(known), n=1)
    return f" Did you mean {close[0]!r}?" if close else ""


def preview(values: Iterable[Any], limit: int = 8) -> str:
    shown = [repr(value) for value in values]
    more = f", and {len(shown) - limit} more" if len(shown) > limit else ""
    return ", ".join(shown[:limit]) + more


def check_integer(name: str, value: Any, low: int, high: int = 2**63 - 1) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral):
        raise TypeError(f"{name} must be an integer; received {value!r}.")
    if not low <= int(value) <= high:
        rule = f"at least {low}" if int(value) < low else f"at most {high}"
        raise ValueError(f"{name} must be {rule}; received {value!r}.")
    return int(value)


def check_optional_integer(name: str, value: Any, low: int, high: int = 2**63 - 1) -> int | None:
    return None if value is None else check_integer(name, value, low, high)


def check_number(name: str, value: Any, interval: str) -> float:
    """`interval` is written as in mathematics: "[0, 1)", "(0, inf)"."""
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise TypeError(f"{name} must be a number; received {value!r}.")
    number = float(value)
    low, high = (float(end) for end in interval[1:-1].split(","))
    open_end = (number == low and interval[0] == "(") or (number == high and interval[-1] == ")")
    if math.isnan(number) or not low <= number <= high or open_end:
        raise ValueError(f"{name} must be in {interval}; received {value!r}.")
    return number


def check_choice(name: str, value: Any, choices: Iterable[str]) -> str:
    choices = list(choices)
    if not isinstance(value, str) or value not in choices:
        hint = suggest(str(value).lower(), choices)
        raise ValueError(f"{name} must be one of {preview(choices)}; received {value!r}.{hint}")
    return value


def check_flag(name: str, value: Any) -> bool:
    if value not in (True, False):
        raise TypeError(f"{name} must be True or False; received {value!r}.")
    return bool(value)


def import_extra(module: str, extra: str, purpose: str) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise ImportError(
            f"{purpose} needs {module.partition('.')[0]}, which cannot be imported ({error}). "
            f"Install it with: pip install 'tf_boosted[{extra}]'"
        ) from error
