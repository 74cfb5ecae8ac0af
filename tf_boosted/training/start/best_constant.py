"""The loss at the best constant, which is where the first `fit` takes its measurements."""

from __future__ import annotations

import dataclasses
import functools

import numpy as np

from tf_boosted._native.losses import Derivatives
from tf_boosted.data.examples import EncodedExamples
from tf_boosted.data.labels import LabelSpec
from tf_boosted.ensemble.links import SIGMOID, SOFTMAX
from tf_boosted.training.run import Run
from tf_boosted.training.start import centring


@dataclasses.dataclass(frozen=True)
class BestConstant:
    """Measures only what is asked for, and only once. All workers must ask together."""

    run: Run
    spec: LabelSpec
    encoded: EncodedExamples

    @functools.cached_property
    def bias(self) -> np.ndarray:
        return centring.best_bias(self.run, self.spec, self.encoded)

    @functools.cached_property
    def derivatives(self) -> Derivatives:
        logits = centring.constant_logits(self.bias, self.encoded)
        is_full = self.run.config.multi_class_strategy == "full_hessian"
        return self.run.objective(self.spec).derive(logits, self.encoded, is_full)

    @functools.cached_property
    def curvatures(self) -> np.ndarray:
        """Each output's median Hessian; NaN if it has none above zero."""
        return np.array(
            [self.run.team.quantile(h[h > 0], 0.5) for h in self.derivatives.hessians.T]
        )

    @property
    def fixed_curvature(self) -> float | None:
        """One example's Hessian, if the loss fixes its scale and the labels do not."""
        head, spec = self.run.head, self.spec
        if spec.link == "sigmoid":
            return 1 / spec.num_outputs
        is_fixed = self.run.objective(spec).is_heads_loss or head.link(spec) in (SIGMOID, SOFTMAX)
        return head.curvature(spec) if is_fixed else None

    def loss_at(self, step: np.ndarray) -> float:
        """The total loss, a step away."""
        logits = centring.constant_logits(self.bias + step, self.encoded)
        return float(
            self.run.team.sum(self.run.objective(self.spec).total_loss(logits, self.encoded))
        )

    def stream_bias(self) -> np.ndarray:
        """What a stream's centring starts from. It has one Newton step a layer, which would not
        bring an unknown loss from zero to labels of any scale."""
        run = self.run
        is_unknown = not (run.objective(self.spec).is_heads_loss or self.spec.classes)
        if is_unknown and run.settings.center_bias and run.config.bias_tolerance is None:
            return self.bias
        return np.zeros(self.spec.num_outputs)
