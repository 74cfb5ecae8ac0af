"""Puts a model's functions and layers into its config by name, and finds them again."""

import copy
import functools
import inspect
import sys
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import keras
import tensorflow as tf

from tf_boosted._util.checks import preview, warn

_REGISTER = "@keras.saving.register_keras_serializable()"
# The unregistered functions that this process has put into configs. None if two had one name.
_described: dict[str, Any] = {}


@functools.cache
def _tensorflow_functions() -> dict[tuple[str, str], Any]:
    """By module and name. They only compute, so a file may safely name any of them."""
    members = [getattr(module, name) for module in (tf.math, tf.nn) for name in dir(module)]
    return {(f.__module__, f.__name__): f for f in [*members, tf.identity] if inspect.isfunction(f)}


def _entry(module: str | None, name: str) -> dict[str, Any]:
    return {"module": module, "class_name": "function", "config": name, "registered_name": name}


def _entries(config: Any) -> Iterator[dict[str, Any]]:
    """Every function and object that a config describes, the outer ones first."""
    if isinstance(config, dict):
        if config.keys() >= {"class_name", "config"}:
            yield config
        config = list(config.values())
    if isinstance(config, (list, tuple)):
        for item in config:
            yield from _entries(item)


def _function_named(entry: Mapping[str, Any]) -> Any:
    try:
        return _deserialize(entry, {})
    except (TypeError, ValueError):
        return None


def _is_same(function: Any, found: Any) -> bool:
    """A function that is defined twice, as in a notebook, is one if it captures nothing."""
    parts = ("__code__", "__defaults__", "__kwdefaults__", "__closure__")
    return inspect.isfunction(found) and all(
        getattr(function, part) is getattr(found, part)
        or (part != "__closure__" and getattr(function, part) == getattr(found, part))
        for part in parts
    )


def _refusal(name: str, value: Any) -> ValueError:
    return ValueError(
        f"This model cannot be saved whole, because {name} is {value!r}, which could not be "
        f"loaded again. Use a function decorated with {_REGISTER} under a name of its own, or "
        "call save_weights."
    )


def serialize(name: str, value: Any) -> Any:
    """A config for `value`, refusing callables that could be saved but never loaded."""
    if isinstance(value, (list, tuple)):
        return [serialize(name, item) for item in value]
    if not callable(value) or (hasattr(value, "get_config") and hasattr(value, "from_config")):
        return keras.saving.serialize_keras_object(value)
    if not inspect.isfunction(value) or value.__name__ == "<lambda>":
        raise _refusal(name, value)
    key = value.__module__, value.__name__
    is_tensorflows = _tensorflow_functions().get(key) is value
    entry = _entry(*key) if is_tensorflows else keras.saving.serialize_keras_object(value)
    found = _function_named(entry)
    if found is None:
        earlier = _described.get(value.__name__, value)
        _described[value.__name__] = value if _is_same(value, earlier) else None
    elif not _is_same(value, found):
        raise _refusal(name, value)
    return entry


class _Original(str):
    """An empty string in a file. Until then, it holds on to the layer that a config describes."""

    copy_layer: Callable[[], keras.layers.Layer]

    def __deepcopy__(self, memo: Any) -> "_Original":
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return str, ()


def with_original(entry: dict[str, Any], copy_layer: Callable[[], Any]) -> dict[str, Any]:
    """A layer's config, from which this process will make a copy with the layer's weights."""
    original = _Original()
    original.copy_layer = copy_layer
    return {**entry, "original": original}


def deserialize(config: Any, custom_objects: Mapping[str, Any] | None = None) -> Any:
    """Besides what Keras finds, this finds the functions that this process has described."""
    described = {name: function for name, function in _described.items() if function}
    return _deserialize(config, {**described, **(custom_objects or {})})


def _deserialize(config: Any, known: dict[str, Any]) -> Any:
    config = copy.deepcopy(config)
    for entry in _entries(config):
        key = entry.get("module"), entry["class_name"] == "function" and str(entry["config"])
        if isinstance(entry.get("original"), _Original):
            if (name := f"layer {entry['shared_object_id']}") not in known:
                known[name] = entry["original"].copy_layer()
        elif key in _tensorflow_functions():
            known[name := ".".join(key)] = _tensorflow_functions()[key]
        else:
            continue
        # Keras hands back whatever custom object a function's entry names.
        entry.clear()
        entry.update(_entry(None, name))
    return keras.saving.deserialize_keras_object(config, custom_objects=known)


def _unregistered(config: Any) -> dict[str, str]:
    """The names that loading would not find by itself, and the modules that they are from."""
    modules: dict[Any, str] = {}
    for entry in _entries(config):
        module, name = entry.get("module") or "__main__", entry.get("registered_name")
        if entry["class_name"] == "function":
            name, is_found = entry["config"], _function_named(entry) is not None
        else:
            is_keras_own = module.partition(".")[0] in ("keras", "keras_hub")
            is_found = not name or is_keras_own or name in keras.saving.get_custom_objects()
        if not is_found:
            modules[name] = module
    return modules


def check_saveable(model: keras.Model) -> None:
    """Refuses what could never be loaded, and says what else `load_model` will need."""
    config = keras.saving.serialize_keras_object(model)
    if any(entry["class_name"] == "__lambda__" for entry in _entries(config)):
        warn(
            "load_model will need safe_mode=False, as a part of this model holds a lambda. To do "
            f"without, use a function decorated with {_REGISTER}."
        )
    if names := _unregistered(config):
        warn(
            f"Another program will need custom_objects for {preview(names)} to load this model. "
            f"To do without, decorate each with {_REGISTER}."
        )


def for_pickle(saveable: Any, reduce: Callable[[], Any]) -> Any:
    """Keras's `__reduce__`, together with the classes and functions that it would not find."""
    objects = {}
    for name, module in _unregistered(keras.saving.serialize_keras_object(saveable)).items():
        objects[name] = getattr(sys.modules.get(module), name, None)
        if getattr(objects[name], "__qualname__", None) != name:
            raise ValueError(
                f"This model could not be unpickled, because {name!r} is not at the top level of "
                f"a module. Decorate it with {_REGISTER}."
            )
    return (unpickled, (objects, *reduce())) if objects else reduce()


def unpickled(objects: dict[str, Any], load: Callable[..., Any], arguments: Any) -> Any:
    """Pickles hold this function's name, so it must stay where it is."""
    with keras.saving.custom_object_scope(objects):
        return load(*arguments)
