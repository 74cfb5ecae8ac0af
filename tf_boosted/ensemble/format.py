"""A model's state as the arrays that are saved. `docs/format.md` describes them."""

import zlib
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from tf_boosted._native.predictor import Predictor
from tf_boosted._native.sketch import Cuts, Sketches
from tf_boosted.ensemble.state import Accumulators, Metadata, State
from tf_boosted.ensemble.trees import ARRAY_NAMES, Ensemble

FORMAT_VERSION = 2  # It only adds to version 1.


def to_arrays(state: State) -> dict[str, np.ndarray]:
    stream, metadata = state.stream, state.metadata
    header = [
        FORMAT_VERSION,
        0 if metadata is None else metadata.fingerprint,
        state.centred,
        state.num_attempts,
        stream.num_examples,
        stream.bias_flushes,
        stream.has_cuts,
    ]
    return {
        "header": np.array(header, np.int64),
        "metadata": np.empty(0, np.uint8) if metadata is None else metadata.encoded,
        "bias": state.bias,
        **state.ensemble.arrays,
        **stream.cuts._asdict(),
        "sketch_entries": stream.sketches.entries,
        "sketch_splits": stream.sketches.splits,
        "sketch_weight": np.array([stream.sketches.total_weight], np.float64),
        "sums": stream.sums,
        "sum_offsets": stream.offsets,
    }


def from_arrays(arrays: Mapping[str, np.ndarray]) -> State:
    """Checks everything that prediction relies on. The arrays must not change afterwards."""
    check_version(arrays["header"])
    try:
        return _parse(arrays)
    except (ValueError, TypeError, LookupError, AttributeError, RecursionError) as error:
        raise ValueError(f"These weights are not a valid tf_boosted model: {error}") from None


def _parse(arrays: Mapping[str, np.ndarray]) -> State:
    for name, empty in UNTRAINED_ARRAYS.items():
        if (arrays[name].dtype, arrays[name].ndim) != (empty.dtype, empty.ndim):
            raise ValueError(f"{name} must be {empty.dtype} of rank {empty.ndim}.")
    if (arrays["header"] < 0).any():
        raise ValueError("a counter is negative.")
    _, fingerprint, centred, attempts, examples, flushes, has_cuts = arrays["header"].tolist()
    if fingerprint != zlib.crc32(arrays["metadata"].tobytes()):
        raise ValueError("its metadata has been altered.")
    if not len(arrays["metadata"]):
        if len(arrays["nodes"]) or len(arrays["bias"]):
            raise ValueError("it has trees but no metadata.")
        return State()
    (weight,) = arrays["sketch_weight"].tolist()
    stream = Accumulators(
        examples,
        flushes,
        bool(has_cuts),
        Cuts(arrays["cuts"], arrays["cut_splits"]),
        Sketches(arrays["sketch_entries"], arrays["sketch_splits"], weight),
        arrays["sums"],
        arrays["sum_offsets"],
    )
    metadata, bias = Metadata.decode(arrays["metadata"]), arrays["bias"]
    if len(bias) != metadata.labels.num_outputs or not np.isfinite(bias).all():
        raise ValueError("its bias does not fit its outputs.")
    trees: dict[str, Any] = {name: arrays[name] for name in ARRAY_NAMES}
    Predictor(trees, metadata.schema.kinds, bias)  # The op checks every index.
    return State(metadata, bias, bool(centred), attempts, Ensemble(**trees), stream)


def check_version(header: ArrayLike | None) -> None:
    header = np.asarray(header)
    if header.ndim != 1 or header.dtype != np.int64 or not len(header):
        raise ValueError("These weights are not a tf_boosted model: they lack its header.")
    if not 1 <= header[0] <= FORMAT_VERSION:
        raise ValueError(
            f"This model is in format version {header[0]}, but this release of tf_boosted reads "
            f"versions 1 to {FORMAT_VERSION}. If a newer release saved it, upgrade tf_boosted."
        )


UNTRAINED_ARRAYS = to_arrays(State())
