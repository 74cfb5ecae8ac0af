"""Native metrics. `ops/core/objective/metric.h` says what each kind gives."""

import enum
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tf_boosted._native.library import run_parallel, weights_input

LINKS = ("identity", "sigmoid", "exp")


class Kind(enum.IntEnum):
    ABSOLUTE_ERROR = 0
    SQUARED_ERROR = 1
    BINARY_ACCURACY = 2
    BINARY_LOG_LOSS = 3
    CLASS_ACCURACY = 4
    CLASS_IN_TOP_K = 5
    CLASS_LOG_LOSS = 6
    NDCG = 7
    COUNTS_AT_THRESHOLD = 8
    COUNTS_AT_EVEN_THRESHOLDS = 9
    AUC = 10
    AVERAGE_PRECISION = 11
    CONCORDANCE = 12


class NativeMetric(NamedTuple):
    kind: Kind
    link: str = "identity"
    weighted: bool = False
    parameter: float = 0

    @property
    def size(self) -> int:
        """How many values it gives."""
        if self.kind == Kind.COUNTS_AT_EVEN_THRESHOLDS:
            return 4 * int(self.parameter)
        return 4 if self.kind == Kind.COUNTS_AT_THRESHOLD else 1 if self.kind >= Kind.AUC else 2


def metrics_input(metrics: Sequence[NativeMetric]) -> np.ndarray:
    rows = [(m.kind, LINKS.index(m.link), m.weighted, m.parameter) for m in metrics]
    return np.array(rows, np.float64).reshape(-1, 4)


def measure(
    metrics: Sequence[NativeMetric],
    logits: np.ndarray,
    labels: np.ndarray,
    weights: np.ndarray | None,
    query_splits: np.ndarray | None = None,
) -> np.ndarray:
    """Each metric's values, end to end."""
    return run_parallel(
        "metrics",
        metrics=metrics_input(metrics),
        logits=np.asarray(logits, np.float64),
        labels=np.asarray(labels, np.float64),
        example_weights=weights_input(weights),
        query_splits=np.empty(0, np.int64) if query_splits is None else query_splits,
    )
