"""Everything that the user has chosen about training, in one place."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from typing import Any

from tf_boosted._checks import check_integer
from tf_boosted._keras_internals import outside_strategy
from tf_boosted.config import LearnerConfig
from tf_boosted.data.labels import LabelSpec
from tf_boosted.training.objective_choice import choose_objective
from tf_boosted.training.objectives import Objective
from tf_boosted.training.scorecard import Scorecard
from tf_boosted.training.task import Task
from tf_boosted.training.team import Team


@dataclasses.dataclass(frozen=True)
class Plan:
    config: LearnerConfig
    task: Task
    examples_per_layer: int | Callable[[int], int] | None
    center_bias: bool
    seed: int
    dtype: str
    loss: Any = None
    metrics: tuple[Any, ...] = ()
    weighted_metrics: tuple[Any, ...] = ()
    run_eagerly: bool = False
    team: Team = dataclasses.field(default_factory=Team, compare=False)
    # Objectives and scorecards hold traced functions, so they are made once.
    _made: dict[Any, Any] = dataclasses.field(default_factory=dict, init=False, compare=False)

    def layer_size(self, layer: int) -> int:
        size = self.examples_per_layer
        if callable(size):
            size = int(size(layer))
        return check_integer("examples_per_layer", size, 1)

    def objective(self, spec: LabelSpec) -> Objective:
        if (key := ("objective", spec)) not in self._made:
            self._made[key] = choose_objective(
                self.task, spec, self.loss, self.dtype, self.run_eagerly, self.team
            )
        return self._made[key]

    def scorecard(self, spec: LabelSpec) -> Scorecard:
        if (key := ("scorecard", spec)) not in self._made:
            with outside_strategy():
                self._made[key] = Scorecard(
                    self.task,
                    spec,
                    self.metrics,
                    self.weighted_metrics,
                    self.dtype,
                    self.run_eagerly,
                    self.team,
                )
        return self._made[key]
