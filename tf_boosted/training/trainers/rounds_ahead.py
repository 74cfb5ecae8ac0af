"""Grows several rounds in one native call, and hands them out one by one."""

import collections
import time
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tf_boosted._native.booster import BinnedDataset, Booster, Watched
from tf_boosted._native.metrics import NativeMetric
from tf_boosted.ensemble.state import State
from tf_boosted.training.losses.compiled_metrics import CompiledMetrics, Measured

# These bound what a stop wastes, and never change the model. A call may take a twentieth of the
# time so far, within a range of seconds.
MOST_ROUNDS, _SECONDS, _SHARE = 64, (0.03, 0.3), 0.05


class Logged(NamedTuple):
    """Rows that have logs of their own."""

    for_loss: BinnedDataset
    for_metrics: BinnedDataset
    metrics_unit: float  # What a weight of 1 stands for in each.
    loss_unit: float
    size: int  # What the total loss is divided by.


class Round(NamedTuple):
    state: State
    measured: list[Measured]  # For each of the `Logged`. The results start with the loss.


class RoundsAhead:
    """`booster` is replaced if it has run ahead to rounds that turn out not to be wanted."""

    def __init__(
        self,
        booster: Booster,
        logged: Sequence[Logged],
        metrics: CompiledMetrics,
        native: Sequence[NativeMetric],
    ) -> None:
        self.booster, self._logged, self._metrics = booster, logged, metrics
        for_metrics = [rows.for_metrics for rows in logged if native]
        self._watched = Watched([rows.for_loss for rows in logged], for_metrics, native)
        self._waiting: collections.deque[Round] = collections.deque()
        self._rate, self._count, self._most = 0.0, 1, MOST_ROUNDS
        self._began = time.perf_counter()

    def take(self, state: State, rate: float, final_round: int | None) -> Round:
        """The round after `state`, which is where the last one ended."""
        if self._waiting and rate != self._rate:
            self._go_back(state)
        elif rate != self._rate:
            self._count = 1
        if not self._waiting:
            if final_round is not None:
                self._count = max(1, min(self._count, final_round - state.ensemble.num_rounds))
            try:
                self._grow(state, rate)
            except ValueError:
                if self._count == 1:
                    raise
                # The rounds before the failure are due first, and training may stop among them.
                self._go_back(state)
                self._grow(state, rate)
        return self._waiting.popleft()

    def _go_back(self, state: State) -> None:
        """The new booster runs all trees again, so from now on none is grown ahead."""
        self._waiting.clear()
        self._count = self._most = 1
        self.booster.close()
        maps, options = self.booster.maps, self.booster.options
        self.booster = Booster(maps, options, state.bias, state.num_attempts, state.ensemble.arrays)

    def _grow(self, state: State, rate: float) -> None:
        count, self._rate, start = self._count, rate, time.perf_counter()
        rounds = self.booster.rounds(self._logged[0].for_loss, rate, count, self._watched)
        end = time.perf_counter()
        allowed = min(max(_SHARE * (end - self._began), _SECONDS[0]), _SECONDS[1])
        affordable = int(count * allowed / (end - start + 1e-9))
        self._count = max(1, min(4 * count, affordable, self._most))
        units, sizes = zip(*((rows.loss_unit, rows.size) for rows in self._logged), strict=True)
        losses = (rounds.losses * units / sizes).tolist()
        measured: list[list[Measured]] = [
            self._metrics.of_rounds(rounds.sums[:, i], rows.metrics_unit)
            if self._metrics
            else [({}, np.empty(0))] * count
            for i, rows in enumerate(self._logged)
        ]
        ensemble = state.ensemble.with_round(rounds.trees, np.empty(0))
        each = ensemble.first_of_each(len(state.ensemble) + rounds.tree_counts)
        attempts, fields = state.num_attempts, dict(vars(state))
        for trees, its_losses, *its_metrics in zip(each, losses, *measured, strict=True):
            fields["ensemble"], fields["num_attempts"] = trees, (attempts := attempts + 1)
            logs = [
                ({"loss": loss, **results}, sums)
                for loss, (results, sums) in zip(its_losses, its_metrics, strict=True)
            ]
            self._waiting.append(Round(State(**fields), logs))
