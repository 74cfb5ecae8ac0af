"""Finds the bias: the constant logits that the trees start from."""

from __future__ import annotations

import dataclasses

import numpy as np

from tf_boosted.data.labels import LabelSpec
from tf_boosted.ensemble.state import State
from tf_boosted.ops.losses import Derivatives
from tf_boosted.training.plan import Plan
from tf_boosted.training.task import Items
from tf_boosted.training.team import Team

_MOST_STEPS = 50  # With one class only, the best bias is infinite.
_TOLERANCE = 0.01


def is_centring(state: State, plan: Plan) -> bool:
    return plan.center_bias and not state.centred and not len(state.trees)


def constant_logits(bias: np.ndarray, items: Items) -> np.ndarray:
    logits = np.tile(bias, (items.table.num_rows, 1))
    return logits if items.offsets is None else logits + items.offsets


def bias_sums(derivatives: Derivatives, items: Items, team: Team) -> np.ndarray:
    """[(gradient, Hessian, squared gradient), outputs], summed over the weighted rows."""
    weights = 1.0 if items.weights is None else items.weights[:, None]
    gradients = derivatives.gradients.astype(np.float64) * weights
    hessians = derivatives.hessians.astype(np.float64) * weights
    return np.stack([team.total(values) for values in (gradients, hessians, gradients**2)])


def _newton_step(sums: np.ndarray, spec: LabelSpec, plan: Plan) -> np.ndarray:
    gradients, hessians, _ = sums
    if not np.isfinite(sums).all():
        raise ValueError("The loss's derivatives are not finite. Check the loss and the labels.")
    step = -gradients / np.where(hessians > 0, hessians, np.inf)
    if spec.classes and spec.num_outputs > 1:
        # The diagonal ignores that softmax classes compete, and so overshoots.
        return np.clip(step * (1 - 1 / spec.num_outputs), -1, 1)
    limit = plan.task.head.max_step(spec)
    return np.clip(step, -limit, limit)


def _in_row_steps(step: np.ndarray, sums: np.ndarray, num_rows: int, spec: LabelSpec) -> np.ndarray:
    """A step's size beside the one that a typical row asks for, which is 1 for classes."""
    if spec.classes:
        return np.abs(step)
    return np.abs(step) * sums[1] / np.maximum(np.sqrt(sums[2] * num_rows), 1e-300)


def best_bias(plan: Plan, spec: LabelSpec, items: Items) -> np.ndarray:
    """Newton's method with step halving, from the head's own answer, which is often exact."""
    task, objective, team = plan.task, plan.objective(spec), plan.team
    bias = task.head.best_constant(items.labels, items.weights, spec, team)
    if objective.is_heads_loss and items.offsets is None:
        return bias

    def derive(bias: np.ndarray) -> Derivatives:
        own = objective.derive(constant_logits(bias, items), items)
        return own._replace(total_loss=float(team.sum(own.total_loss)))

    # A modifier or an offset can make that answer far worse than none.
    starts = [bias, np.zeros(spec.num_outputs)]
    losses = team.sum([objective.total_loss(constant_logits(at, items), items) for at in starts])
    bias = starts[int(np.argmin(np.nan_to_num(losses, nan=np.inf)))]
    best, step = derive(bias), None
    num_rows = team.count(len(items.labels))
    for _ in range(4 * _MOST_STEPS):
        if step is None:
            sums = bias_sums(best, items, team)
            step = _newton_step(sums, spec, plan)
        if _in_row_steps(step, sums, num_rows, spec).max() <= 1e-7:
            break
        tried = derive(bias + step)
        # The allowance is for the rounding of a float32 loss near its minimum.
        if tried.total_loss <= best.total_loss + 1e-7 * abs(best.total_loss):
            stalled = tried.total_loss >= best.total_loss
            bias, best, step = bias + step, tried, None
            if stalled:
                break
        else:
            step = step / 2
    return bias


def _with_bias(state: State, bias: np.ndarray, centred: bool) -> State:
    attempts = state.num_attempts + (not state.has_bias_tree)
    return dataclasses.replace(state, bias=bias, centred=centred, num_attempts=attempts)


def centre_in_memory(state: State, plan: Plan, items: Items) -> State:
    return _with_bias(state, best_bias(plan, state.known.labels, items), centred=True)


def centre_on_stream(state: State, plan: Plan) -> State:
    """One Newton step on the sums of a layer's examples."""
    stream, spec, tolerance = state.stream, state.known.labels, plan.config.bias_tolerance
    sums, flushes = stream.sums[0], stream.bias_flushes + 1
    step = _newton_step(sums, spec, plan)
    if tolerance is not None:
        done = np.abs(step).sum() <= tolerance
    else:
        done = _in_row_steps(step, sums, stream.num_examples, spec).sum() <= _TOLERANCE
        # With few examples a layer, steps never get that small; they only follow the noise.
        done |= flushes >= 3 and (sums[0] ** 2 <= 9 * sums[2]).all()
    state = _with_bias(state, state.bias + step, bool(done) or flushes >= _MOST_STEPS)
    return dataclasses.replace(state, stream=dataclasses.replace(stream, bias_flushes=flushes))
