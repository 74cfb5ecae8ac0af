"""What an export takes, and what it returns."""

import collections
import dataclasses
import itertools
import re
import unicodedata
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from numpy.typing import ArrayLike

from tf_boosted.data.columns import category_text
from tf_boosted.data.labels import class_array
from tf_boosted.data.table import BARE
from tf_boosted.ensemble.trained import TrainedModel
from tf_boosted.features.prelude import NETWORK_FEATURES, NetworkStage
from tf_boosted.features.runtimes.tensors import TensorOperations
from tf_boosted.features.schema import ColumnSpec, Schema
from tf_boosted.features.transforms.base import typed_keys

MATRIX = "inputs"  # The name of an input that had none.
OUTPUT_NAMES = ("predictions", "logits", "classes", "leaf_index")
UNUSED = "unused"  # The kind of an input that is there only because an earlier export had it.
# Besides types of list, a record may hold `.indices` and `.values`, or a list that is empty.
SPARSE_RECORD, EMPTY_RECORD = "sparse", "empty"
_RECORDS = {
    "integers": {"int64_list"},
    "numerals": {"float_list", "int64_list"},
    "text": {"float_list"},  # Without a value in training, a column takes either.
    "sparse": {"float_list", SPARSE_RECORD},
    "ragged": {"float_list", EMPTY_RECORD},
}
_NUMERAL = re.compile(r"-?(\d+(\.\d+)?(e-\d+)?|inf)|True|False")
_ALLOWED = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.-]*")


@dataclasses.dataclass(frozen=True)
class Input:
    source: str
    kind: str  # A ColumnSpec's, or "offset".
    spec: tf.TypeSpec  # A TensorSpec or, if the user gave one, its sparse or ragged kin.
    index: int | None = None  # For a column of a matrix that mixes types, and so comes apart.
    key: str = ""  # The name in the signature.
    holds_ids: bool = False  # Whether it takes positions in the vocabulary in place of text.
    records: frozenset[str] = frozenset()  # What an Example may hold, besides the list of its type.

    @property
    def column(self) -> str:
        if self.source == BARE and self.index is None:
            return MATRIX
        return ColumnSpec(self.source, self.index, "").name


def all_thresholds(model: TrainedModel) -> tuple[np.ndarray, np.ndarray]:
    """Features, and the numbers that nodes and derived features compare them with."""
    members = [member for table in model.schema.derived for member in table.members]
    members += model.schema.sums.members if model.schema.sums else ()
    features = [np.full(len(member.cuts), member.feature) for member in members]
    cuts: list[ArrayLike] = [model.ensemble.thresholds, *(member.cuts for member in members)]
    return np.concatenate([model.ensemble.features, *features]), np.concatenate(cuts)


def _float64_features(model: TrainedModel) -> set[int]:
    """Those with a threshold that a value could cross by being rounded to float32."""
    features, thresholds = all_thresholds(model)
    with np.errstate(over="ignore"):
        apart = thresholds.astype("float32") < np.nextafter(thresholds, np.inf).astype("float32")
    return set(features[~(apart | np.isinf(thresholds) | (thresholds == 0))].tolist())


def _dtype_of(spec: ColumnSpec, precise: set[int], feature: int, in_matrix: bool) -> tf.DType:
    if spec.kind == "date" or spec.origin:
        return tf.int64
    if spec.kind == "text" or (spec.kind, spec.stored) == ("empty", "text"):
        return tf.string
    if spec.kind not in ("category", "set"):
        return tf.float64 if precise & {feature, *spec.features} else tf.float32
    if in_matrix:  # Codes stay in the matrix that they came in.
        for dtype in (tf.float32, tf.float64):
            if len(set(typed_keys(spec, dtype)[1])) == len(spec.keys):
                return dtype
    return tf.string


def _stored(spec: ColumnSpec) -> str:
    if spec.kind in ("category", "set") and all(map(_NUMERAL.fullmatch, spec.keys)):
        return "numerals"
    return "sparse" if spec.kind == "sparse" else spec.stored


def _records(specs: Iterable[ColumnSpec]) -> frozenset[str]:
    """What all columns of an input take."""
    return frozenset.intersection(*(frozenset(_RECORDS.get(_stored(spec), ())) for spec in specs))


def _schema_inputs(schema: Schema, precise: set[int]) -> Iterator[Input]:
    members = collections.defaultdict(list)
    for feature, spec in (*enumerate(schema.dense), *((-2, spec) for spec in schema.sparse)):
        members[spec.source].append(
            (spec, _dtype_of(spec, precise, feature, spec.index is not None))
        )
    for source, width in schema.widths.items():
        first, dtypes = members[source][0][0], {dtype for _, dtype in members[source]}
        dtypes = {tf.float64} if dtypes == {tf.float32, tf.float64} else dtypes
        if len(dtypes) > 1:
            for spec, dtype in members[source]:
                own = tf.TensorSpec([None], dtype)
                yield Input(source, spec.kind, own, spec.index, records=_records([spec]))
            continue
        kind, shape = first.kind, [None, None if first.kind == "set" else width]
        if first.index is None and kind not in ("set", "sparse"):
            shape = [None]
        elif len({spec.kind for spec, _ in members[source]}) > 1:
            kind = "number"
        records = _records(spec for spec, _ in members[source])
        yield Input(source, kind, tf.TensorSpec(shape, dtypes.pop()), records=records)


def _network_inputs(network: NetworkStage) -> Iterable[Input]:
    read = network.inputs()
    if isinstance(read, tuple):
        return _schema_inputs(*read)
    return itertools.starmap(_plain_input, read.items())


def _plain_input(name: str, spec: tf.TypeSpec) -> Input:
    return Input(name, "category" if spec.dtype == tf.string else "number", spec)


def infer_inputs(model: TrainedModel, codes_as_text: bool = False) -> list[Input]:
    """What any preprocessing reads, and what goes around it; or else what comes after."""
    later, layout = _later_inputs(model, codes_as_text), model.prelude.layout
    if layout is None:
        return later
    found = {name: _plain_input(name, spec) for name, spec in layout.specs.items()}
    for name in layout.integers:
        found[name] = dataclasses.replace(found[name], records=frozenset(_RECORDS["integers"]))
    return list((found | {i.source: i for i in later if i.source in layout.passed}).values())


def _later_inputs(model: TrainedModel, codes_as_text: bool) -> list[Input]:
    """What the trees, any network and the offsets read."""
    prelude, schema = model.prelude, model.schema
    trees = list(_schema_inputs(schema, _float64_features(model)))
    if not codes_as_text:  # An imported model's rules work on numbers.
        rules = zip(schema.dense, model.pipeline.rules, strict=False)
        coded = {spec.source for spec, rule in rules if rule.last_code is not None}
        trees = [
            dataclasses.replace(item, spec=tf.TensorSpec([None], tf.float32))
            if item.source in coded and item.spec.dtype == tf.string
            else item
            for item in trees
        ]
    if prelude.network is None:
        name = prelude.offset_column
        offset = [] if name is None else [Input(name, "offset", tf.TensorSpec([None], model.dtype))]
        return [*(item for item in trees if item.source != name), *offset]
    found = {item.column: item for item in _network_inputs(prelude.network)}
    for item in trees:
        if item.source in (NETWORK_FEATURES, *prelude.reserved_columns):
            continue
        known = found.setdefault(item.column, item)
        found[item.column] = dataclasses.replace(known, records=known.records | item.records)
        if (known.spec.dtype, item.spec.dtype) == (tf.float32, tf.float64) or item.kind == "date":
            spec = tf.TensorSpec(known.spec.shape, item.spec.dtype)
            found[item.column] = dataclasses.replace(item, spec=spec)
    return list(found.values())


def _type_spec(given: Any) -> Any:
    if isinstance(given, (tf.TensorSpec, tf.SparseTensorSpec, tf.RaggedTensorSpec)):
        return given
    if isinstance(given, keras.InputSpec) and given.shape is not None and given.dtype is not None:
        return tf.TensorSpec(given.shape, given.dtype)
    if isinstance(given, (keras.KerasTensor, tf.Tensor)):
        return tf.TensorSpec([None, *given.shape[1:]], given.dtype)
    raise TypeError(
        "input_signature must hold one tf.TensorSpec or keras.InputSpec with a shape and a dtype, "
        f"or one dict of them by column; found {given!r}."
    )


def with_signature(inferred: Sequence[Input], signature: Any, is_whole: bool) -> list[Input]:
    """The inputs as `input_signature` has them. Unless it `is_whole`, a dict may omit columns."""
    if isinstance(signature, (list, tuple)) and len(signature) == 1:
        (signature,) = signature
    if isinstance(signature, Mapping):
        given = {str(name): _type_spec(spec) for name, spec in signature.items()}
        known = {i.column: i for i in inferred if i.source != BARE or i.index is not None}
    else:
        given, is_whole = {BARE: _type_spec(signature)}, True
        known = {i.source: i for i in inferred if i.index is None}
    found = {} if is_whole else dict(known)
    for name, spec in given.items():
        found[name] = dataclasses.replace(known.get(name) or _plain_input(name, spec), spec=spec)
    return list(found.values())


def _identity(name: str) -> str:
    """TensorFlow confuses names that are equal in this form."""
    name = re.sub(r"\W", "_", name.lower())
    return f"arg_{name}" if name[:1].isdigit() else name


def component_names(item: Input) -> tuple[str, ...]:
    """The suffixes of the plain tensors that stand for an input in a signature."""
    if isinstance(item.spec, tf.SparseTensorSpec):
        return ("_indices", "_values", "_dense_shape")
    return ("_values", "_row_splits") if isinstance(item.spec, tf.RaggedTensorSpec) else ("",)


def with_keys(inputs: Sequence[Input], reserved: Sequence[str] = ()) -> list[Input]:
    """Each keeps its column's name where it can. Plainer names choose first."""

    def claim(item: Input) -> str:
        stem = item.column
        if not _ALLOWED.fullmatch(stem):
            letters = "".join(c for c in unicodedata.normalize("NFKD", stem) if c.isascii())
            stem = re.sub(r"\W+", "_", letters).strip("_") or "column"
        ends = component_names(item)
        while True:
            count = next(counters[_identity(stem), ends])
            key = stem if count == 1 else f"{stem}_{count}"
            if taken.isdisjoint(wanted := {_identity(key + end) for end in ends}):
                taken.update(wanted)
                return key

    taken = {"self", *reserved}
    # Thousands of names may share a stem, so each search resumes where the last one ended.
    counters: dict[Any, Iterator[int]] = collections.defaultdict(lambda: itertools.count(1))
    order = sorted(
        inputs, key=lambda i: (not _ALLOWED.fullmatch(i.column), not i.column.isidentifier())
    )
    keys = {item.column: claim(item) for item in order}
    return [dataclasses.replace(item, key=keys[item.column]) for item in inputs]


def describe_inputs(inputs: Sequence[Input]) -> list[dict[str, Any]]:
    """As JSON types."""
    return [
        {
            "column": item.column,
            "input": item.key,
            "kind": item.kind,
            "dtype": item.spec.dtype.name,
            "shape": None if item.spec.shape.rank is None else item.spec.shape.as_list(),
            **({"records": sorted(item.records)} if item.records else {}),
        }
        for item in inputs
    ]


def class_labels(model: TrainedModel) -> np.ndarray | None:
    """As bytes, unless all are numbers; None without classes."""
    if not model.classes:
        return None
    labels = class_array(model.classes)
    texts = [category_text(label).encode("utf-8", "surrogateescape") for label in model.classes]
    return labels if labels.dtype.kind in "bif" else np.array(texts, object)


def results_of(
    model: TrainedModel, logits: tf.Tensor, labels: np.ndarray | None
) -> dict[str, tf.Tensor]:
    results = {"predictions": model.link(logits), "logits": logits}
    if labels is not None:
        results["classes"] = model.likeliest(TensorOperations(), logits, labels)
    return results
