"""Makes outputs of any size count alike in the trees that they share, and bounds their steps."""

import math

import numpy as np

from tf_boosted.training.losses import conventions
from tf_boosted.training.start.centring import BestConstant

_LEAST_RATIO = 2.0  # Outputs that are nearer in scale than this are left as they are.
_MOST_PROBED_ALONE = 8
_NO_LIMIT = 1e300  # JSON has no infinity.


def _powers_of_two(factors: np.ndarray) -> np.ndarray:
    """They scale without rounding, and hide the last bits of what was measured."""
    factors = np.where(np.isfinite(factors) & (factors > 0), factors, 1)
    return 2.0 ** np.clip(np.round(np.log2(factors)), -120, 120)


def _spreads(start: BestConstant) -> tuple[np.ndarray, np.ndarray]:
    """Each output's variance of the gradient, and its mean Hessian."""
    team, weights = start.run.team, start.encoded.weights
    gradients = start.derivatives.gradients.astype(np.float64)
    variances = team.mean((gradients - team.mean(gradients, weights)) ** 2, weights)
    return variances, team.mean(start.derivatives.hessians.astype(np.float64), weights)


def _balance(start: BestConstant) -> tuple[np.ndarray, np.ndarray]:
    """The factors of each output's gradient and Hessian."""
    run, spec, config = start.run, start.spec, start.run.config
    ones = np.ones(spec.num_outputs)
    if run.objective(spec).is_heads_loss and (units := run.head.units(spec)):
        return np.array(units), np.square(units)
    if spec.num_outputs == 1 or run.head.has_one_scale(spec) or not config.balance_outputs:
        return ones, ones
    hessians = ones
    # The default regularisation is in units of the least Hessian. A user's is in the loss's own.
    given = (config.l2, config.min_node_weight, config.category_smoothing)
    if start.fixed_curvature is None and not config.l1 and given == (None, None, None):
        hessians = _powers_of_two(np.sqrt(np.fmin.reduce(start.curvatures) / start.curvatures)) ** 2
    variances, curvatures = _spreads(start)
    chance_gains = variances / curvatures
    ratios = np.sqrt(np.fmax.reduce(chance_gains) / chance_gains)
    is_apart = config.multi_class_strategy == "tree_per_class"
    # Weighing outputs that a full Hessian couples would change their steps.
    cross = start.derivatives.cross
    is_coupled = run.team.any(cross is not None and cross.any())
    if is_apart or is_coupled or not (ratios[np.isfinite(ratios)] >= _LEAST_RATIO).any():
        ratios = ones
    return _powers_of_two(ratios) * np.sqrt(hessians), hessians


def _limit_along(start: BestConstant, step: np.ndarray, base: float) -> float:
    """The least multiple of `step` at which the loss has grown faster than a cube; or infinity."""
    for multiple in 2.0 ** np.arange(-7, 7):
        for side in (step * multiple, -step * multiple):
            near, far = start.loss_at(side) - base, start.loss_at(2 * side) - base
            if near > 1e-4 * abs(base) and not far <= 8 * near:
                return 2 * multiple
    return math.inf


def _step_limits(start: BestConstant) -> np.ndarray:
    """Newton's step runs away on a loss that holds an exponential, as that of a log scale does."""
    run, spec = start.run, start.spec
    is_known = run.objective(spec).is_heads_loss or conventions.builtin_name(run.settings.loss)
    if is_known or run.config.max_step or run.head.max_step(spec) < math.inf:
        return np.full(spec.num_outputs, math.inf)
    variances, curvatures = _spreads(start)
    steps = _powers_of_two(np.sqrt(variances) / curvatures)  # That a typical row asks for.
    base = start.loss_at(0 * steps)
    probes = np.diag(steps) if len(steps) <= _MOST_PROBED_ALONE else [steps]
    return steps * [_limit_along(start, probe, base) for probe in probes]


def output_scales(start: BestConstant) -> tuple[tuple[float, ...], ...]:
    """As `Metadata` holds them."""
    with np.errstate(all="ignore"):
        scales = np.column_stack([*_balance(start), _step_limits(start)])
    if (scales == [1, 1, math.inf]).all():
        return ()
    return tuple(map(tuple, np.minimum(scales, _NO_LIMIT).tolist()))
