"""The settings that are left to the data: chosen at the first `fit`, and saved with the model."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from tf_boosted._links import SIGMOID, SOFTMAX
from tf_boosted.config import MAX_DEPTH, LearnerConfig
from tf_boosted.data.labels import LabelSpec
from tf_boosted.data.schema import Schema
from tf_boosted.training import centring
from tf_boosted.training.objectives import PinballObjective
from tf_boosted.training.plan import Plan
from tf_boosted.training.task import Items

# In examples of typical weight and curvature.
_L2 = 1.0
_MIN_NODE_WEIGHT = 1e-3
_CATEGORY_SMOOTHING = 10.0
# For a model whose first data said nothing about them, as an imported one's.
_PLAIN = {"max_tree_depth": 6, "subsample": 1.0, "split_noise": 0.0}


def _example_weight(plan: Plan, spec: LabelSpec, items: Items) -> float:
    """Typical values are taken on the low side, so that no output or light row is drowned."""
    head, objective, team = plan.task.head, plan.objective(spec), plan.team
    has_fixed_scale = objective.is_heads_loss or head.link(spec) in (SIGMOID, SOFTMAX)
    curvature = head.curvature(spec) if has_fixed_scale else None
    if curvature is None:
        logits = centring.constant_logits(centring.best_bias(plan, spec, items), items)
        medians = [team.quantile(h[h > 0], 0.5) for h in objective.derive(logits, items).hessians.T]
        curvature = min((median for median in medians if median > 0), default=1.0)
    weight = 1.0
    if team.max(items.weights is not None):
        weights = np.ones(len(items.labels)) if items.weights is None else items.weights
        weight = team.quantile(weights, 0.25)
    return weight * items.weight_unit * curvature


def choose(
    plan: Plan, spec: LabelSpec, items: Items, schema: Schema, whole_data: bool
) -> dict[str, float]:
    example, num_rows = _example_weight(plan, spec, items), float(plan.team.sum(len(items.labels)))
    # The pinball loss's stand-in curvature is noisy, so splits are better for leaning on it less.
    is_pinball = isinstance(plan.objective(spec), PinballObjective)
    l2 = np.clip(num_rows / 100, 1, 300) if is_pinball else _L2
    return {
        "l2": float(l2 * example),
        "min_node_weight": _MIN_NODE_WEIGHT * example,
        "category_smoothing": _CATEGORY_SMOOTHING * example,
    }


def resolved(config: LearnerConfig, chosen: Mapping[str, float]) -> LearnerConfig:
    """With the chosen values wherever the user gave none."""
    values: dict[str, Any] = {**_PLAIN, **chosen}
    values["sampling_method"] = "gradient" if config.subsample is None else "uniform"
    if config.max_leaves:
        values["max_tree_depth"] = MAX_DEPTH
    return config.replace(**{k: v for k, v in values.items() if getattr(config, k) is None})
