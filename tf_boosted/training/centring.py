"""Finds the bias: the constant logits that the trees start from."""

from __future__ import annotations

import dataclasses

import numpy as np

from tf_boosted.ensemble.state import State
from tf_boosted.ops.losses import Derivatives
from tf_boosted.training.plan import Plan
from tf_boosted.training.preparation import constant_logits
from tf_boosted.training.task import Items

_MOST_STEPS = 50  # With one class only, the best bias is infinite.
_TOLERANCE = 0.01  # Of the logits' scale.


def is_centring(state: State, plan: Plan) -> bool:
    return plan.center_bias and not state.centred and not len(state.trees)


def bias_sums(derivatives: Derivatives, items: Items) -> np.ndarray:
    """[(gradient, Hessian, squared gradient), outputs], summed over the weighted rows."""
    weights = 1.0 if items.weights is None else items.weights[:, None]
    gradients = derivatives.gradients.astype(np.float64) * weights
    hessians = derivatives.hessians.astype(np.float64) * weights
    return np.stack([gradients.sum(axis=0), hessians.sum(axis=0), (gradients**2).sum(axis=0)])


def _newton_step(sums: np.ndarray, state: State, plan: Plan) -> np.ndarray:
    gradients, hessians, _ = sums
    if not np.isfinite(sums).all():
        raise ValueError("The loss's derivatives are not finite. Check the loss and the labels.")
    step = -gradients / np.where(hessians > 0, hessians, np.inf)
    spec = state.known.labels
    if spec.classes and spec.num_outputs > 1:
        # The diagonal ignores that softmax classes compete, and so overshoots.
        return np.clip(step * (1 - 1 / spec.num_outputs), -1, 1)
    return np.clip(step, -plan.task.head.max_step, plan.task.head.max_step)


def _with_bias(state: State, bias: np.ndarray, centred: bool) -> State:
    attempts = state.num_attempts + (not state.has_bias_tree)
    return dataclasses.replace(state, bias=bias, centred=centred, num_attempts=attempts)


def centre_in_memory(state: State, plan: Plan, items: Items) -> State:
    """Newton's method with step halving, from the head's own answer, which is often exact."""
    spec, head = state.known.labels, plan.task.head
    objective = plan.objective(spec)
    bias = head.best_constant(items.labels, items.weights, spec)
    if objective.native is None or items.offsets is not None:
        best, step = objective.derive(constant_logits(bias, items), items), None
        for _ in range(4 * _MOST_STEPS):
            step = _newton_step(bias_sums(best, items), state, plan) if step is None else step / 2
            if np.abs(step).max() <= 1e-7 * head.logit_scale(spec):
                break
            tried = objective.derive(constant_logits(bias + step, items), items)
            # The allowance is for the rounding of a float32 loss near its minimum.
            if tried.total_loss <= best.total_loss + 1e-7 * abs(best.total_loss):
                bias, best, step = bias + step, tried, None
    return _with_bias(state, bias, centred=True)


def centre_on_stream(state: State, plan: Plan) -> State:
    """One Newton step on the sums of a layer's examples."""
    sums, flushes = state.stream.sums[0], state.stream.bias_flushes + 1
    step, tolerance = _newton_step(sums, state, plan), plan.config.bias_tolerance
    done = flushes >= _MOST_STEPS
    if tolerance is None:
        tolerance = _TOLERANCE * plan.task.head.logit_scale(state.known.labels)
        # With few examples a layer, steps never get that small; they only follow the noise.
        done |= flushes >= 3 and bool((sums[0] ** 2 <= 9 * sums[2]).all())
    state = _with_bias(state, state.bias + step, done or np.abs(step).sum() <= tolerance)
    return dataclasses.replace(
        state, stream=dataclasses.replace(state.stream, bias_flushes=flushes)
    )
