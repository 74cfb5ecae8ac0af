"""Fits a survival model's curve to the rows that it was trained on."""

from tf_boosted.data.examples import Examples
from tf_boosted.ensemble.state import State
from tf_boosted.heads.survival import SurvivalHead, check_events
from tf_boosted.training.evaluation import Scores, with_network
from tf_boosted.training.run import Run

_MOST_ROWS = 200_000


class SeenRows:
    """Training rows: all of them or, of a long stream, evenly spaced batches."""

    def __init__(self, *parts: Examples) -> None:
        self._parts, self._num_rows = list(parts), 0
        self._num_batches, self._stride = 0, 1

    def add(self, batch: Examples) -> None:
        if self._num_batches % self._stride == 0:
            self._parts.append(batch.copy())  # A generator may fill the same arrays again.
            self._num_rows += len(batch)
        self._num_batches += 1
        if self._num_rows > _MOST_ROWS and len(self._parts) > 1:
            self._parts, self._stride = self._parts[::2], 2 * self._stride
            self._num_rows = sum(map(len, self._parts))

    def with_curve(self, run: Run, state: State, needs_events: bool = False) -> State:
        """The state as it is, if it has a curve, or is of another kind, or these have no events."""
        head, team = run.head, run.team
        if not isinstance(head, SurvivalHead) or state.metadata is None or state.calibration:
            return state
        model, parts = run.trained(state), []
        for examples in filter(len, map(Examples.without_zero_weights, self._parts)):
            rows = run.settings.encode(with_network(run, examples), model.labels)
            parts.append(Scores(model.logits(rows.table), rows).bare())
        scores = Scores.of_events(parts)
        if needs_events and team.any(parts) and not team.any(self._stride > 1):
            check_events(scores.rows, team)
        if not team.any(scores.rows.labels[:, 1].any()):
            return state
        return state.with_calibration(head.curve(*scores, team, 0))
