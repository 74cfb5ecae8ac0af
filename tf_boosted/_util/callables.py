"""Functions and layers that users hand to a model: checking and calling them."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

import keras

_LIBRARIES = ("keras", "tensorflow")
# Optional parameters that ask for one of a model's arguments, whatever their defaults are.
_ASKING = ("weights", "mode")


def check_callable(name: str, value: Any) -> Any:
    if value is not None and not callable(value):
        raise TypeError(f"{name} must be callable; received {value!r}.")
    return value


def _unwrapped(function: Any) -> Any:
    function = inspect.unwrap(function)
    return _unwrapped(function.func) if isinstance(function, functools.partial) else function


def layer_behind(function: Any) -> keras.layers.Layer | None:
    """The layer or model that a callable is, wraps, or is a method of."""
    function = _unwrapped(function)
    owner = getattr(function, "__self__", function)
    return owner if isinstance(owner, keras.layers.Layer) else None


def arity(function: Callable[..., Any], most: int, optional: bool = True) -> int:
    """How many of `most` positional arguments to give the function.

    A layer or a library's function gets only those that it requires, since the rest are its own
    settings. So does any function, without `optional`. Otherwise it also gets those whose
    default is None.
    """
    target, layer = _unwrapped(function), layer_behind(function)
    library = str(getattr(target, "__module__", "")).partition(".")[0]
    is_general = layer is not None or library in _LIBRARIES
    if layer is not None and target in (layer, layer.__call__):
        function = layer.call
    count = 0
    for name, parameter in inspect.signature(function).parameters.items():
        if parameter.kind is parameter.VAR_POSITIONAL and not is_general:
            return most
        is_wanted = parameter.default is parameter.empty or (
            optional and not is_general and (parameter.default is None or name in _ASKING)
        )
        is_keras_own = layer is not None and name in ("training", "mask")
        if parameter.kind > parameter.POSITIONAL_OR_KEYWORD or is_keras_own or not is_wanted:
            break
        count += 1
    return max(min(most, count), 1)
