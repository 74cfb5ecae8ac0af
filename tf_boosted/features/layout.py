"""Which raw columns a preprocessing layer is given, in what form, and how they are arranged."""

import dataclasses
import json
from collections.abc import Collection, Mapping
from typing import Any

import keras
import tensorflow as tf

from tf_boosted._util.checks import preview
from tf_boosted.data import nests, tensors
from tf_boosted.data.table import BARE, as_nest, check_present, inputs_of

_FORMS = {"dense": tf.TensorSpec, "sparse": tf.SparseTensorSpec, "ragged": tf.RaggedTensorSpec}


def _takes_one_tensor(layer: keras.layers.Layer) -> bool:
    """As Keras's own layers do, when given named columns."""
    while isinstance(layer, (keras.Sequential, keras.layers.Pipeline)) and layer.layers:
        layer = layer.layers[0]
    if (declared := nests.declared_inputs(layer)) is not None:
        return isinstance(declared, keras.KerasTensor)
    is_general = isinstance(layer, (keras.layers.Lambda, keras.layers.Identity))
    return type(layer).__module__.startswith("keras.") and not is_general


def _first_row(name: str, values: Any, dtype: tf.DType | None = None) -> Any:
    column = tensors.read_as(name, values, dtype)
    return tensors.take(name, column, slice(0, min(tensors.length_of(column), 1)))


def _spec_of(name: str, values: Any, declared: keras.KerasTensor | None, floats: str) -> Any:
    """A tensor keeps its type. Other data gets the declared one, or else text, int64 or floats."""
    wanted = None if declared is None or tf.is_tensor(values) else tf.as_dtype(declared.dtype)
    tensor = _first_row(name, values, wanted)
    dtype, shape = tensor.dtype, [None, *tensor.shape[1:]]
    if not tf.is_tensor(values):
        dtype = wanted or (floats if dtype.is_floating else dtype)
        dtype = tf.int64 if tf.as_dtype(dtype).is_integer else dtype
        shape += [1] * (len(shape) == 1 and (name == BARE or nests.shape_of(values)[1:] == (1,)))
    if isinstance(tensor, tf.RaggedTensor):
        return tf.RaggedTensorSpec(shape, dtype, tensor.ragged_rank)
    if isinstance(tensor, tf.SparseTensor):
        # A variable-length feature's width changes from batch to batch.
        is_open = tf.is_tensor(values) and name != BARE
        known = [None] * (len(shape) - 1) if is_open else shape[1:]
        return tf.SparseTensorSpec(
            [None, *(known if declared is None else declared.shape[1:])], dtype
        )
    if declared is not None and len(declared.shape) == len(shape):
        shape = [None if free is None else n for n, free in zip(shape, declared.shape, strict=True)]
    return tf.TensorSpec(shape, dtype)


def _arrangement(
    layer: keras.layers.Layer, x: Any, found: Mapping[str, Any], hidden: Collection[str]
) -> tuple[Any, bool]:
    """A layout's `nest` and `is_joined`."""
    declared, offered = nests.declared_inputs(layer), [n for n in found if n not in hidden]
    if isinstance(declared, keras.KerasTensor):
        names = [declared.name] if declared.name in found else offered
        return names, len(names) > 1
    if declared is not None:
        return nests.names_for(declared, found), False
    if BARE in found or (_takes_one_tensor(layer) and not isinstance(x, nests.Several)):
        return (offered, True) if len(offered) > 1 else (offered[0], False)
    nest = nests.mapped(lambda name, _: name, as_nest(x))
    if isinstance(nest, dict):
        nest = {key: names for key, names in nest.items() if key not in hidden}
    return json.loads(json.dumps(nest)), False  # Of lists, as it will be once it has been saved.


def _side_by_side(specs: Mapping[str, Any], found: Mapping[str, Any], floats: str) -> Any:
    texts = [name for name, spec in specs.items() if spec.dtype == tf.string]
    odd = [n for n, s in specs.items() if s.shape.rank > 2 or not isinstance(s, tf.TensorSpec)]
    if odd := odd + (texts if len(texts) < len(specs) else []):
        raise TypeError(
            "preprocessing takes one tensor, which cannot mix the text, lists or images in "
            f"{preview(odd)} with other columns. Use a FeatureSpace, or a model with named inputs."
        )
    return {
        name: spec if texts or tf.is_tensor(found[name]) else tf.TensorSpec(spec.shape, floats)
        for name, spec in specs.items()
    }


def _as_declared(name: str, tensor: Any, spec: Any, declared: keras.KerasTensor) -> Any:
    """Sparse and ragged tensors stay so, as not every Keras can declare them."""
    if isinstance(spec, tf.TensorSpec):
        return tensors.conformed(name, tensor, tf.TensorSpec(declared.shape, declared.dtype))
    return tensors.conformed(name, tensor, type(spec)(spec.shape, declared.dtype))


@dataclasses.dataclass(frozen=True, eq=False)
class Layout:
    """The first training data settles it."""

    specs: Mapping[str, tf.TypeSpec]
    nest: Any  # Of names. Against declared inputs it is flat, in their order.
    is_joined: bool  # Whether the columns, a list, go side by side into one tensor.
    passed: tuple[str, ...]  # Columns with a job of their own, which go around the layer.
    integers: tuple[str, ...]  # Those that were given as integers, but are read as floats.

    @classmethod
    def of(
        cls, layer: keras.layers.Layer, x: Any, hidden: Collection[str], kept: Collection[str]
    ) -> "Layout":
        """The layer gets `hidden` columns only by declaring them."""
        found = inputs_of(x)
        nest, is_joined = _arrangement(layer, x, found, hidden)
        names, declared = keras.tree.flatten(nest), nests.declared_inputs(layer)
        check_present(names, found, "for preprocessing")
        parts = [None] * len(names) if is_joined or declared is None else declared
        specs = {
            name: _spec_of(name, found[name], part, layer.variable_dtype)
            for name, part in zip(names, keras.tree.flatten(parts), strict=True)
        }
        if is_joined:
            specs = _side_by_side(specs, found, layer.variable_dtype)
        floats = (name for name, spec in specs.items() if spec.dtype.is_floating)
        integers = tuple(name for name in floats if _first_row(name, found[name]).dtype.is_integer)
        return cls(specs, nest, is_joined, tuple(n for n in kept if n in found), integers)

    def arrange(self, layer: keras.layers.Layer, given: Mapping[str, Any]) -> Any:
        """What the layer is called with."""
        declared = nests.declared_inputs(layer)
        if declared is not None and not self.is_joined:
            parts = (
                _as_declared(name, given[name], self.specs[name], part)
                for name, part in zip(self.nest, keras.tree.flatten(declared), strict=True)
            )
            return keras.tree.pack_sequence_as(declared, list(parts))
        nest = keras.tree.map_structure(
            lambda name: tensors.conformed(name, given[name], self.specs[name]), self.nest
        )
        if not self.is_joined:
            return nest
        dtype = tf.string if nest[0].dtype == tf.string else layer.variable_dtype
        return tf.concat([tf.cast(t[:, None] if t.shape.rank == 1 else t, dtype) for t in nest], 1)

    def to_json(self) -> dict[str, Any]:
        def described(spec: Any) -> list[Any]:
            form = next(name for name, kind in _FORMS.items() if isinstance(spec, kind))
            ragged_rank = [spec.ragged_rank] if form == "ragged" else []
            return [form, spec.shape.as_list(), spec.dtype.name, *ragged_rank]

        return vars(self) | {"specs": {name: described(s) for name, s in self.specs.items()}}

    @classmethod
    def from_json(cls, saved: Mapping[str, Any]) -> "Layout":
        specs = {name: _FORMS[form](*rest) for name, (form, *rest) in saved["specs"].items()}
        if specs.keys() != set(keras.tree.flatten(saved["nest"])):
            raise ValueError("its list of raw inputs is inconsistent")
        return cls(
            specs,
            saved["nest"],
            saved["is_joined"],
            tuple(saved["passed"]),
            tuple(saved["integers"]),
        )
