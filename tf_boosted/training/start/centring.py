"""Finds the bias: the constant logits that the trees start from."""

import dataclasses
import functools

import numpy as np

from tf_boosted._native.losses import Derivatives
from tf_boosted.data.examples import EncodedRows
from tf_boosted.data.labels import LabelSpec
from tf_boosted.distribute.team import Team
from tf_boosted.ensemble.links import SIGMOID, SOFTMAX
from tf_boosted.ensemble.state import State
from tf_boosted.training.run import Run

_MOST_STEPS = 50  # With one class only, the best bias is infinite.
_TOLERANCE = 0.01


def is_centring(state: State, run: Run) -> bool:
    return run.settings.center_bias and not state.centred and not len(state.ensemble)


def constant_logits(bias: np.ndarray, encoded: EncodedRows) -> np.ndarray:
    logits = np.tile(bias, (encoded.table.num_rows, 1))
    return logits if encoded.offsets is None else logits + encoded.offsets


def bias_sums(derivatives: Derivatives, encoded: EncodedRows, team: Team) -> np.ndarray:
    """[(gradient, Hessian, squared gradient), outputs], summed over the weighted rows."""
    weights = 1.0 if encoded.weights is None else encoded.weights[:, None]
    gradients = derivatives.gradients.astype(np.float64) * weights
    hessians = derivatives.hessians.astype(np.float64) * weights
    return np.stack([team.total(values) for values in (gradients, hessians, gradients**2)])


def _newton_step(sums: np.ndarray, spec: LabelSpec, run: Run) -> np.ndarray:
    gradients, hessians, _ = sums
    if not np.isfinite(sums).all():
        raise ValueError("The loss's derivatives are not finite. Check the loss and the labels.")
    step = -gradients / np.where(hessians > 0, hessians, np.inf)
    if spec.classes and spec.num_outputs > 1:
        # The diagonal ignores that softmax classes compete, and so overshoots.
        return np.clip(step * (1 - 1 / spec.num_outputs), -1, 1)
    limit = run.head.max_step(spec)
    return np.clip(step, -limit, limit)


def _in_row_steps(step: np.ndarray, sums: np.ndarray, num_rows: int, spec: LabelSpec) -> np.ndarray:
    """A step's size beside the one that a typical row asks for, which is 1 for classes."""
    if spec.classes:
        return np.abs(step)
    return np.abs(step) * sums[1] / np.maximum(np.sqrt(sums[2] * num_rows), 1e-300)


class _Search:
    """Lowers the loss of a constant, step by step."""

    def __init__(
        self, run: Run, spec: LabelSpec, encoded: EncodedRows, starts: list[np.ndarray]
    ) -> None:
        self._run, self._spec, self._encoded = run, spec, encoded
        self._objective, self._num_rows = run.objective(spec), run.team.count(len(encoded.labels))
        found = [self._at(start) for start in starts]
        best = int(np.argmin([loss if np.isfinite(loss) else np.inf for loss, _ in found]))
        self.bias, (self.loss, self._sums) = starts[best], found[best]

    def _at(self, bias: np.ndarray) -> tuple[float, np.ndarray]:
        encoded, team = self._encoded, self._run.team
        own = self._objective.derive(constant_logits(bias, encoded), encoded)
        with np.errstate(all="ignore"):
            return float(team.sum(own.total_loss)), bias_sums(own, encoded, team)

    def _take(self, step: np.ndarray) -> tuple[bool, np.ndarray]:
        """Takes the step if it does no harm. Returns whether it did, and the gradient there."""
        loss, sums = self._at(self.bias + step)
        # The allowance is for the rounding of a float32 loss near its minimum.
        taken = loss <= self.loss + 1e-7 * abs(self.loss) and np.isfinite(sums).all()
        if taken:
            self.bias, self.loss, self._sums = self.bias + step, loss, sums
        return bool(taken), sums[0]

    def _is_level(self, tolerance: float) -> np.ndarray:
        """For each output, whether its gradients cancel."""
        return np.abs(self._sums[0]) <= tolerance * np.sqrt(self._sums[2] * self._num_rows)

    def by_newton(self) -> None:
        step = _newton_step(self._sums, self._spec, self._run)
        for _ in range(_MOST_STEPS):
            if _in_row_steps(step, self._sums, self._num_rows, self._spec).max() <= 1e-7:
                return
            before = self.loss
            if not self._take(step)[0]:
                step = step / 2
            elif self.loss >= before:
                return
            else:
                step = _newton_step(self._sums, self._spec, self._run)

    def by_signs(self) -> None:
        """For where the Hessian misleads. An output's stride grows until its gradient turns, and
        then shrinks, so no scale has to be known."""
        strides = np.where(self.bias != 0, np.abs(self.bias) / 16, 1.0)
        growth = np.full(len(strides), 2.0)
        for _ in range(6 * _MOST_STEPS):
            signs = -np.sign(self._sums[0]) * ~self._is_level(1e-4)
            if (np.abs(signs * strides) <= 1e-7 * np.abs(self.bias) + 1e-30).all():
                return
            taken, gradients = self._take(signs * strides)
            turned = ~(gradients * signs <= 0)
            if taken:
                strides *= np.where(turned, 0.5, np.where(signs != 0, growth, 1))
            else:
                strides /= np.where(turned | ~turned.any(), 4, 1)
            growth = np.where(turned, 1.25, np.minimum(growth * 1.1, 2))


def _guesses(run: Run, spec: LabelSpec, encoded: EncodedRows) -> list[np.ndarray]:
    """Where a loss on values may be finite and near its least, whatever its outputs stand for."""
    if spec.classes:
        return []
    labels = encoded.labels.T[: spec.num_outputs]
    medians = np.array([run.team.quantile(values, 0.5, encoded.weights) for values in labels])
    means = run.team.mean(np.abs(labels.T), encoded.weights)
    rest = spec.num_outputs - len(labels)
    sizes = np.resize(np.where(means > 0, means, 1), spec.num_outputs)
    return [
        *(np.append(medians, other) for other in (np.zeros(rest), sizes[:rest])[: 1 + (rest > 0)]),
        *(sizes, np.log(sizes), np.full(spec.num_outputs, 0.5)),
    ]


def best_bias(run: Run, spec: LabelSpec, encoded: EncodedRows) -> np.ndarray:
    """The head's own answer, which is often exact, or else the result of a search."""
    bias = run.head.best_constant(encoded, spec, run.team)
    if run.objective(spec).is_heads_loss and encoded.offsets is None:
        return bias
    # A modifier or an offset can make that answer far worse than none.
    starts = [bias, np.zeros(spec.num_outputs)]
    if not (run.settings.grouping.is_relative or run.objective(spec).is_heads_loss):
        starts += _guesses(run, spec, encoded)
    search = _Search(run, spec, encoded, starts)
    guess, loss = search.bias, search.loss
    search.by_newton()
    if len(starts) == 2:
        return search.bias
    search.by_signs()
    # A median may lie on a kink with most labels. A hair away, their curvature would be huge.
    is_on_kink = run.team.any((encoded.labels[:, 0] == guess[0]).any())
    return guess if is_on_kink and loss < search.loss + 1e-6 * abs(loss) else search.bias


def _with_bias(state: State, bias: np.ndarray, centred: bool) -> State:
    attempts = state.num_attempts + (not state.has_bias_tree)
    return dataclasses.replace(state, bias=bias, centred=centred, num_attempts=attempts)


def centred(state: State, run: Run, encoded: EncodedRows) -> State:
    """On rows in memory, if the model is still to be centred."""
    if not is_centring(state, run):
        return state
    return _with_bias(state, best_bias(run, state.known.labels, encoded), centred=True)


def centre_on_stream(state: State, run: Run) -> State:
    """One Newton step on the sums of a layer's examples."""
    stream, spec, tolerance = state.stream, state.known.labels, run.config.bias_tolerance
    sums, flushes = stream.sums[0], stream.bias_flushes + 1
    step = _newton_step(sums, spec, run)
    if state.known.output_scales and run.config.max_step is None:
        limits = np.array(state.known.output_scales)[:, 2]
        step = np.clip(step, -limits, limits)
    if tolerance is not None:
        done = np.abs(step).sum() <= tolerance
    else:
        done = _in_row_steps(step, sums, stream.num_examples, spec).sum() <= _TOLERANCE
        # With few examples a layer, steps never get that small; they only follow the noise.
        done |= flushes >= 3 and (sums[0] ** 2 <= 9 * sums[2]).all()
    state = _with_bias(state, state.bias + step, bool(done) or flushes >= _MOST_STEPS)
    return dataclasses.replace(state, stream=dataclasses.replace(stream, bias_flushes=flushes))


@dataclasses.dataclass(frozen=True)
class BestConstant:
    """The loss there, measured only as far as it is asked for. All workers must ask together."""

    run: Run
    spec: LabelSpec
    encoded: EncodedRows

    @functools.cached_property
    def bias(self) -> np.ndarray:
        return best_bias(self.run, self.spec, self.encoded)

    @functools.cached_property
    def derivatives(self) -> Derivatives:
        logits = constant_logits(self.bias, self.encoded)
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
        logits = constant_logits(self.bias + step, self.encoded)
        own = self.run.objective(self.spec).total_loss(logits, self.encoded)
        return float(self.run.team.sum(own))

    def stream_bias(self) -> np.ndarray:
        """What a stream's centring starts from. It has one Newton step a layer, which would not
        bring an unknown loss from zero to labels of any scale."""
        run = self.run
        is_unknown = not (run.objective(self.spec).is_heads_loss or self.spec.classes)
        is_far = is_unknown or run.head.starts_at_best
        if is_far and run.settings.center_bias and run.config.bias_tolerance is None:
            return self.bias
        return np.zeros(self.spec.num_outputs)
