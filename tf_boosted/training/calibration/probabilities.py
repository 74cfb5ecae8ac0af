"""Platt's scaling and, for more classes, a temperature with a shift for each."""

import numpy as np

from tf_boosted.ensemble.calibration import Rescaling, frozen

# Draws the slope to 1 and the shifts to 0, which keeps them finite where the classes are separate.
_RIDGE = 0.1
_LEAST_SLOPE = 1e-3  # So that the order of the rows stays, however little it tells.
_MOST_STEPS, _MOST_HALVINGS = 100, 40


def _slope_and_shifts(logits: np.ndarray, targets: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Those with the least cross-entropy, by Newton's method. Both matrices are [rows, classes]."""
    start = np.r_[1.0, np.zeros(logits.shape[1])]

    def at(point: np.ndarray) -> tuple[float, np.ndarray]:
        scaled = logits * point[0] + point[1:]
        logs = scaled - np.logaddexp.reduce(scaled, axis=1, keepdims=True)
        penalty = _RIDGE * np.square(point - start).sum() / 2
        return penalty - weights @ (targets * logs).sum(axis=1), np.exp(logs)

    point = np.r_[_LEAST_SLOPE, start[1:]]  # From here no probability is near 0 or 1.
    loss, shares = at(point)
    for _ in range(_MOST_STEPS):
        errors, masses = (shares - targets) * weights[:, None], shares * weights[:, None]
        centred = logits - (shares * logits).sum(axis=1, keepdims=True)
        gradient = np.r_[(errors * centred).sum(), errors.sum(axis=0)] + _RIDGE * (point - start)
        hessian = np.diag(np.r_[(masses * centred**2).sum(), masses.sum(axis=0)] + _RIDGE)
        hessian[0, 1:] = hessian[1:, 0] = (masses * centred).sum(axis=0)
        hessian[1:, 1:] -= masses.T @ shares
        step = np.linalg.solve(hessian, -gradient)
        if point[0] + step[0] < _LEAST_SLOPE:
            step[0] = _LEAST_SLOPE - point[0]
            step[1:] = np.linalg.solve(hessian[1:, 1:], -gradient[1:] - hessian[1:, 0] * step[0])
        if -gradient @ step < 1e-12 * len(logits):
            break
        for _ in range(_MOST_HALVINGS):
            if (found := at(point + step))[0] <= loss:
                break
            step /= 2
        point, (loss, shares) = point + step, found
    return point


def _check_both_answers(answers: np.ndarray) -> None:
    if (answers == answers[0]).all():
        raise ValueError("calibrate needs rows of at least two classes, but y has only one.")


def of_classes(logits: np.ndarray, classes: np.ndarray, weights: np.ndarray) -> Rescaling:
    """For a softmax. `classes` is [rows, 1], and the weights have a mean of 1."""
    _check_both_answers(classes)
    count = logits.shape[1]
    found = _slope_and_shifts(logits, classes == np.arange(count), weights)
    return Rescaling(len(logits), frozen(np.full(count, found[0])), frozen(found[1:]))


def of_answers(logits: np.ndarray, answers: np.ndarray, weights: np.ndarray) -> Rescaling:
    """For a sigmoid of each output."""
    _check_both_answers(answers)
    slopes, of_no, of_yes = np.transpose(
        [
            _slope_and_shifts(np.c_[0 * own, own], np.c_[1 - y, y], weights)
            for own, y in zip(logits.T, answers.T, strict=True)
        ]
    )
    return Rescaling(len(logits), frozen(slopes), frozen(of_yes - of_no))
