"""Functions that users hand to a model: checking, calling and saving them."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any

import keras


def check_callable(name: str, value: Any) -> Any:
    if value is not None and not callable(value):
        raise TypeError(f"{name} must be callable; received {value!r}.")
    return value


def arity(function: Callable[..., Any], most: int) -> int:
    """How many of `most` positional arguments the function takes."""
    kinds = [p.kind for p in inspect.signature(function).parameters.values()]
    if inspect.Parameter.VAR_POSITIONAL in kinds:
        return most
    return min(most, sum(kind <= inspect.Parameter.POSITIONAL_OR_KEYWORD for kind in kinds))


def serialize(name: str, value: Any) -> Any:
    """A config for `value`, refusing callables that could be saved but never loaded."""
    if isinstance(value, (list, tuple)):
        return [serialize(name, item) for item in value]
    if callable(value) and not hasattr(value, "get_config"):
        findable = inspect.isfunction(value) and value.__name__ != "<lambda>"
        if not findable:
            raise ValueError(
                f"This model cannot be saved whole, because {name} is {value!r}, which Keras "
                "cannot serialise. Use a named function decorated with "
                "@keras.saving.register_keras_serializable(), or call save_weights."
            )
    return keras.saving.serialize_keras_object(value)


def deserialize(value: Any) -> Any:
    return keras.saving.deserialize_keras_object(value)
