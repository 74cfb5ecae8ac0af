"""Several inputs, as Keras takes them in tuples, lists and nested dicts, under flat names.

A nested key is joined to its parent's with a dot, and the parts of a sequence are `inputs[0]`, ….
"""

from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any

import keras
import tensorflow as tf

_SEQUENCE = "inputs"


class Several(tuple):
    """A tuple or list that holds inputs. Any other holds rows."""


def part_name(index: int) -> str:
    return f"{_SEQUENCE}[{index}]"


def has_parts(names: Collection[str]) -> bool:
    return any(name.startswith(f"{_SEQUENCE}[") for name in names)


def shape_of(values: Any) -> tuple[int | None, ...]:
    """Of an array, a tensor or a table, or of the first in a dict. Anything else has none."""
    while isinstance(values, Mapping) and values:
        values = next(iter(values.values()))
    shape = getattr(values, "shape", ())
    return () if isinstance(shape, tf.TensorShape) and shape.rank is None else tuple(shape)


def num_rows(values: Any) -> int | None:
    return len(values) if isinstance(values, (list, tuple)) else (shape_of(values) or [None])[0]


def _are_tensors(values: Any) -> bool:
    return isinstance(values, tuple) and all(tf.is_tensor(v) and shape_of(v) for v in values)


def marked(x: Any, count: int | None = None, expected: bool | None = None) -> Any:
    """`x`, as `Several` if it is that: as `expected`, or else by its `count` of rows if known."""
    if not isinstance(x, (list, tuple)) or not x or isinstance(x, Several) or expected is False:
        return x
    if expected is None:
        if not all(map(shape_of, x)) or (count is not None and {*map(num_rows, x)} != {count}):
            return x
        differ = len({shape_of(part) for part in x}) > 1 or isinstance(x[0], Mapping)
        if not (differ or _are_tensors(x) or count not in (None, len(x))):
            return x
    return Several(x)


def _children(name: str, value: Any) -> list[tuple[str, Any]] | None:
    if isinstance(value, Mapping):
        return [(f"{name}.{key}" if name else str(key), part) for key, part in value.items()]
    if isinstance(value, Several) or (_are_tensors(value) and value):
        return [(f"{name or _SEQUENCE}[{index}]", part) for index, part in enumerate(value)]
    return None


def leaves(x: Any, name: str = "") -> Iterator[tuple[str, Any]]:
    """Of a dict or `Several`."""
    children = _children(name, x)
    if children is None:
        yield name, x
    for child in children or ():
        yield from leaves(child[1], child[0])


def mapped(function: Callable[[str, Any], Any], x: Any, name: str = "") -> Any:
    """The same nest, of `function(name, leaf)`."""
    children = _children(name, x)
    if children is None:
        return function(name, x)
    found = [mapped(function, value, key) for key, value in children]
    return dict(zip(map(str, x), found, strict=True)) if isinstance(x, Mapping) else Several(found)


def declared_inputs(layer: keras.layers.Layer) -> Any:
    """The nest of symbolic tensors that a layer was built on, or None."""
    if isinstance(layer, keras.utils.FeatureSpace):
        return dict(layer.inputs)
    return layer.input if isinstance(layer, keras.Function) else None


def names_for(declared: Any, found: Collection[str]) -> list[str]:
    """The column for each of a dict's or list's declared inputs, in Keras's flat order."""
    if not isinstance(declared, Mapping) and not has_parts(found):
        return [tensor.name for tensor in keras.tree.flatten(declared)]
    paths = (path for path, _ in keras.tree.flatten_with_path(declared))
    steps = ("".join(f"[{s}]" if isinstance(s, int) else f".{s}" for s in path) for path in paths)
    return [name[1:] if name[0] == "." else _SEQUENCE + name for name in steps]
