"""Native losses and their derivatives."""

from typing import Any, NamedTuple

import numpy as np

from tf_boosted._native.library import load, num_threads, run_parallel, weights_input


class Derivatives(NamedTuple):
    """`total_loss` is a weighted sum. The rest are float32, by row, and not weighted."""

    total_loss: float
    gradients: np.ndarray
    hessians: np.ndarray
    cross: np.ndarray | None = None  # The Hessian's upper triangle, by rows.


class NativeLoss(NamedTuple):
    name: str
    parameters: tuple[float, ...] = ()

    def derive(
        self, logits: np.ndarray, labels: np.ndarray, weights: np.ndarray | None
    ) -> Derivatives:
        found = run_parallel(
            "derivatives",
            logits=logits,
            labels=np.asarray(labels),
            example_weights=weights_input(weights),
            loss=self.name,
            loss_parameters=np.array(self.parameters, np.float64),
        )
        return Derivatives(float(found["total_loss"]), found["gradients"], found["hessians"])


def derive_in_graph(name: str, parameters: Any, logits: Any, labels: Any) -> tuple[Any, Any]:
    """The gradients and Hessians, as tensors."""
    found = load().tfbt_derivatives(
        logits=logits,
        labels=labels,
        example_weights=weights_input(None),
        loss=name,
        loss_parameters=parameters,
        num_threads=num_threads(),
    )
    return found.gradients, found.hessians


def lambda_rank(
    scores: np.ndarray, relevance: np.ndarray, query_splits: np.ndarray, truncation: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each row's loss (its query's 1 - NDCG), gradient and Hessian."""
    found = run_parallel(
        "lambda_rank",
        scores=scores,
        relevance=relevance,
        query_splits=query_splits,
        truncation=truncation,
    )
    return found["losses"], found["gradients"], found["hessians"]


def cox(logits: np.ndarray, labels: np.ndarray, weights: np.ndarray) -> tuple[Derivatives, Any]:
    """For rows in order of time. Also gives the log of the baseline's cumulative hazard at each."""
    found = run_parallel("cox", logits=logits, labels=labels, weights=weights)
    derivatives = Derivatives(float(found["total_loss"]), found["gradients"], found["hessians"])
    return derivatives, found["log_hazards"]
