"""What every part of training works with, from one `compile` to the next."""

import contextlib
import dataclasses
import weakref
from collections.abc import Callable, Iterator
from typing import Any

import keras

from tf_boosted._compat.strategies import outside_strategy
from tf_boosted._native.counter import Counter
from tf_boosted._native.library import read_scalar
from tf_boosted.data.labels import LabelSpec
from tf_boosted.distribute.team import Team
from tf_boosted.ensemble.state import State
from tf_boosted.ensemble.store import StateHolder, StateStore
from tf_boosted.ensemble.trained import TrainedModel
from tf_boosted.heads.objective import Objective
from tf_boosted.training.losses.choice import choose_objective
from tf_boosted.training.losses.compiled_metrics import CompiledMetrics
from tf_boosted.training.settings import Settings

Logs = dict[str, Any]


class BoostingRate(keras.optimizers.Optimizer):
    """What `model.optimizer` is: it applies no gradients, but the stock callbacks can steer it."""

    def __init__(self, learning_rate: float, get_step: Callable[[], keras.Variable]) -> None:
        super().__init__(learning_rate=learning_rate, name="boosting_rate")
        self._get_step = get_step
        self.build([])

    @property
    def iterations(self) -> keras.Variable:
        return self._get_step()

    def update_step(self, gradient: object, variable: object, learning_rate: object) -> None:
        raise TypeError("A tree model's optimizer only holds its learning rate. Train with fit.")


class Run:
    """A model's settings, state and counters, the workers, and what is traced only once."""

    def __init__(
        self, settings: Settings, store: StateStore, rate: BoostingRate, steps: Counter, team: Team
    ) -> None:
        self.settings, self.store, self.rate, self.team = settings, store, rate, team
        self.config, self.head, self.steps = settings.config, settings.head, steps
        self.final_round: int | None = None  # No round after it is worth growing ahead.
        self._fixed_rate: float | None = None
        self._objectives: dict[LabelSpec, Objective] = {}
        self._metrics: dict[LabelSpec, CompiledMetrics] = {}
        self._trained = weakref.WeakKeyDictionary[State, TrainedModel]()

    def with_settings(self, **changes: object) -> "Run":
        settings = dataclasses.replace(self.settings, **changes)  # type: ignore[arg-type]
        return Run(settings, self.store, self.rate, self.steps, self.team)

    def alone(self) -> "Run":
        """For what one worker does without the others."""
        is_alone = self.team.size == 1
        return self if is_alone else Run(self.settings, self.store, self.rate, self.steps, Team())

    def apart(self, state: State, rate: float, final_round: int) -> "Run":
        """For another model of the same kind, which logs only its loss and has no callbacks."""
        other = self.with_settings(metrics=(), weighted_metrics=())
        other.store = StateHolder(state)  # type: ignore[assignment]
        other.final_round, other._fixed_rate, other._objectives = (
            final_round,
            rate,
            self._objectives,
        )
        return other

    def objective(self, spec: LabelSpec) -> Objective:
        if spec not in self._objectives:
            self._objectives[spec] = choose_objective(self.settings, spec, self.team)
        return self._objectives[spec]

    def metrics(self, spec: LabelSpec) -> CompiledMetrics:
        if spec not in self._metrics:
            with outside_strategy():
                self._metrics[spec] = CompiledMetrics(self.settings, spec, self.team)
        return self._metrics[spec]

    def publish_metrics(self) -> None:
        for metrics in self._metrics.values():
            metrics.publish()

    def trained(self, state: State | None = None) -> TrainedModel:
        """Of the present state, or another. It is kept, as it holds a prepared predictor."""
        state = self.store.state if state is None else state
        if state not in self._trained:
            self._trained[state] = self.settings.trained(state)
        return self._trained[state]

    def learning_rate(self) -> float:
        fixed = self._fixed_rate
        return float(read_scalar(self.rate.learning_rate)) if fixed is None else fixed

    @contextlib.contextmanager
    def pacing(self, final_round: int | None, is_quiet: bool) -> Iterator[None]:
        """`is_quiet` if meanwhile nothing else will set the rate or look at the step's weight."""
        self.final_round, self._fixed_rate = final_round, self.learning_rate() if is_quiet else None
        try:
            with self.steps.held() if is_quiet else contextlib.nullcontext():
                yield
        finally:
            self.final_round = self._fixed_rate = None
