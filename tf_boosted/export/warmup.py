"""Writes the requests that TensorFlow Serving replays before it takes any traffic."""

import contextlib
import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tf_boosted.data import columns, tensors, times
from tf_boosted.data.batches import streams
from tf_boosted.data.table import BARE, check_present, inputs_of, read_table
from tf_boosted.ensemble.trained import TrainedModel
from tf_boosted.export import examples
from tf_boosted.export.signature import UNUSED, Input, component_names
from tf_boosted.features.matching import sources_of

FILE_NAME = "tf_serving_warmup_requests"
_MOST_REQUESTS = 1000  # Serving refuses a file of more.

Request = tuple[str, Mapping[str, tf.Tensor]]  # The signature's name, and its inputs.


def _field(number: int, content: bytes) -> bytes:
    """Of a protocol buffer: a tag, the length in groups of seven bits, and the content."""
    size, header = len(content), [number << 3 | 2]
    while size > 127:
        size, header = size >> 7, [*header, size & 127 | 128]
    return bytes([*header, size]) + content


def _log(signature: str, inputs: Mapping[str, tf.Tensor]) -> bytes:
    """A PredictionLog of a PredictLog of a PredictRequest."""
    request = _field(1, _field(3, signature.encode()))
    for key, tensor in inputs.items():
        proto = tf.make_tensor_proto(tensor.numpy(), tensor.dtype).SerializeToString()
        request += _field(2, _field(1, key.encode()) + _field(2, proto))
    return _field(6, _field(1, request))


def _components(tensor: Any) -> list[tf.Tensor]:
    if isinstance(tensor, tf.SparseTensor):
        return [tensor.indices, tensor.values, tensor.dense_shape]
    return [tensor.values, tensor.row_splits] if isinstance(tensor, tf.RaggedTensor) else [tensor]


def _feeds(model: TrainedModel, inputs: Sequence[Input], x: Any) -> dict[str, tf.Tensor]:
    x, read = model.prelude.marked(x, model.schema), [i for i in inputs if i.kind != UNUSED]
    found = inputs_of(x)
    if not (model.prelude.makes_features or model.prelude.network):
        found |= sources_of(model.schema, read_table(x, model.schema.widths))
    check_present([item.source for item in read], found, "for warmup_data")
    given = {}
    for item in read:
        values, name = found[item.source], item.column
        if item.index is not None:
            values = columns.member_of(tensors.read_as(item.source, values, None), item.index)
        values = tensors.read_as(name, values, None if item.kind == "empty" else item.spec.dtype)
        count = tensors.length_of(values)
        if item.kind != "empty":
            given[name] = tensors.take(name, values, slice(0, count))
    feeds = dict[str, tf.Tensor]()
    for item in inputs:
        absent = model.schema.absent if item.kind == "sparse" else np.nan
        tensor = given[item.column] if item.column in given else tensors.blank(item.spec, count)
        parts = _components(tensors.conformed(item.column, tensor, item.spec, absent))
        feeds.update(zip([item.key + end for end in component_names(item)], parts, strict=True))
    return feeds


def _are_records(x: Any, inputs: Sequence[Input]) -> bool:
    if inputs[0].source == BARE and inputs[0].spec.dtype == tf.string:  # Its rows are text too.
        return False
    if isinstance(x, (tf.Tensor, np.ndarray)) and len(x.shape) == 1:
        x = np.asarray(x).tolist()
    return isinstance(x, (list, tuple)) and {*map(type, x)} == {bytes}


def _check_dates(model: TrainedModel, inputs: Sequence[Input], records: tf.Tensor) -> None:
    """The export itself would take any unit for nanoseconds."""
    origins = {spec.name: spec.origin for spec in model.schema.columns}
    dates = [item for item in inputs if item.kind == "date" and item.spec.dtype == tf.int64]
    with contextlib.suppress(tf.errors.InvalidArgumentError):  # `write` reports it.
        for name, parsed in examples.parse(dates, records).items():
            known = np.asarray(parsed)[np.asarray(parsed) != times.NOT_A_TIME]
            if times.seem_coarser(known, origins.get(name, 0)):
                raise ValueError(
                    f"The dates of {name!r} in warmup_data, such as {known.max()}, are too small "
                    "to be nanoseconds. Write them as pandas.Timestamp(date).value."
                )


def requests_for(model: TrainedModel, inputs: Sequence[Input], data: Any) -> Iterator[Request]:
    """One for a table, or for each batch: of rows, or of serialised `Example` records."""
    batches = streams.batches_of(data) if streams.is_stream(data) else iter([(data, None, None)])
    for x, _, _ in itertools.islice(batches, _MOST_REQUESTS):
        if _are_records(x, inputs):
            _check_dates(model, inputs, records := tf.constant(x, tf.string))
            yield "serving_examples", {"examples": records}
        else:
            yield "serving_default", _feeds(model, inputs, x)


def write(path: str, requests: Iterator[Request], signatures: Mapping[str, Any]) -> None:
    """Each is tried first, as one that failed would keep Serving from loading the model."""
    count = 0
    with tf.io.TFRecordWriter(path) as writer:
        for name, inputs in requests:
            specs = signatures[name].structured_input_signature[0]
            try:
                signatures[name](*(inputs[spec.name] for spec in specs))
            except tf.errors.InvalidArgumentError as error:
                raise ValueError(f"{name} cannot read warmup_data: {error.message}") from None
            writer.write(_log(name, inputs))
            count += 1
    if not count:
        raise ValueError("warmup_data has no batches.")
