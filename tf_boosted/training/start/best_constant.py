"""The loss at the best constant, which is where the first `fit` takes its measurements."""

from __future__ import annotations

import dataclasses
import functools

import numpy as np

from tf_boosted._links import SIGMOID, SOFTMAX
from tf_boosted.data.labels import LabelSpec
from tf_boosted.ops.losses import Derivatives
from tf_boosted.training import centring
from tf_boosted.training.plan import Plan
from tf_boosted.training.task import Items


@dataclasses.dataclass(frozen=True)
class Start:
    """Measures only what is asked for, and only once. All workers must ask together."""

    plan: Plan
    spec: LabelSpec
    items: Items

    @functools.cached_property
    def bias(self) -> np.ndarray:
        return centring.best_bias(self.plan, self.spec, self.items)

    @functools.cached_property
    def derivatives(self) -> Derivatives:
        logits = centring.constant_logits(self.bias, self.items)
        is_full = self.plan.config.multi_class_strategy == "full_hessian"
        return self.plan.objective(self.spec).derive(logits, self.items, is_full)

    @functools.cached_property
    def curvatures(self) -> np.ndarray:
        """Each output's median Hessian; NaN if it has none above zero."""
        return np.array(
            [self.plan.team.quantile(h[h > 0], 0.5) for h in self.derivatives.hessians.T]
        )

    @property
    def fixed_curvature(self) -> float | None:
        """One example's Hessian, if the loss fixes its scale and the labels do not."""
        head, spec = self.plan.task.head, self.spec
        if spec.link == "sigmoid":
            return 1 / spec.num_outputs
        is_fixed = self.plan.objective(spec).is_heads_loss or head.link(spec) in (SIGMOID, SOFTMAX)
        return head.curvature(spec) if is_fixed else None

    def loss_at(self, step: np.ndarray) -> float:
        """The total loss, a step away."""
        logits = centring.constant_logits(self.bias + step, self.items)
        return float(
            self.plan.team.sum(self.plan.objective(self.spec).total_loss(logits, self.items))
        )

    def stream_bias(self) -> np.ndarray:
        """What a stream's centring starts from. It has one Newton step a layer, which would not
        bring an unknown loss from zero to labels of any scale."""
        plan = self.plan
        is_unknown = not (plan.objective(self.spec).is_heads_loss or self.spec.classes)
        if is_unknown and plan.center_bias and plan.config.bias_tolerance is None:
            return self.bias
        return np.zeros(self.spec.num_outputs)
