"""The loss and metrics of a model as it stands."""

import dataclasses
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from tf_boosted.data.examples import Examples
from tf_boosted.data.table import Table
from tf_boosted.distribute.team import Team
from tf_boosted.ensemble.state import State
from tf_boosted.features.prelude import NETWORK_LOGITS
from tf_boosted.training.dataset.sources import ExampleSource
from tf_boosted.training.run import Logs, Run

_LOGGED_ROWS = 2048


def evaluate(state: State, run: Run, batches: Iterable[Examples]) -> Logs:
    """The loss is as Keras reports it: the weighted sum over the number of examples."""
    spec = state.known.labels
    objective, metrics = run.objective(spec), run.metrics(spec)
    metrics.reset()
    total_loss, count = 0.0, 0
    for examples in filter(len, batches):
        count += len(examples)
        if not len(examples := examples.labelled()):
            continue
        encoded = run.settings.encode(examples, spec)
        logits = run.trained(state).summed_logits(encoded.table)
        total_loss += objective.total_loss(logits, encoded) * encoded.weight_unit
        metrics.update(logits, encoded)
    total_loss, count = run.team.sum([total_loss, count]).tolist()
    if not count:
        raise ValueError("There is nothing to evaluate: the data has no rows, or has been used up.")
    return {"loss": total_loss / count, **metrics.results()}


def loss_by_table(run: Run, x: Any, y: Any, weights: Any) -> tuple[Table, Callable[[Table], float]]:
    """The user's own columns, and a function from changed ones to the loss on these labels."""
    model, settings = run.trained(), run.settings.without_network()
    examples = ExampleSource(settings, Team(), x, y, weights, None, "a finite dataset").whole()
    if not len(examples):
        raise ValueError("x has no rows, so there is nothing to shuffle.")
    encoded, objective = settings.encode(examples, model.labels), run.objective(model.labels)

    def loss_of(table: Table) -> float:
        changed = dataclasses.replace(encoded, table=model.prelude.extend_table(table))
        total = objective.total_loss(model.summed_logits(changed.table), changed)
        return total * encoded.weight_unit / len(examples)

    return encoded.table, loss_of


class SampledLogs:
    """For a trainer whose steps give no logs: those of the model on some of the training rows."""

    def __init__(self, run: Run, examples: Examples, validation: ExampleSource | None) -> None:
        self._run, self._validation = run, None if validation is None else validation.whole()
        count = -(-_LOGGED_ROWS * len(examples) // run.team.count(len(examples)))
        batches = run.settings.grouping.batches(examples, max(count, 1), np.random.default_rng(0))
        self._sample = examples.take(next(batches)) if len(examples) else examples

    def _of(self, examples: Examples, state: State | None = None) -> Logs:
        run = self._run
        if run.settings.prelude.network and NETWORK_LOGITS not in examples.table.columns:
            examples = run.settings.prelude.extend(examples)
        return evaluate(state or run.store.state, run, [examples])

    def training(self) -> Logs:
        return self._of(self._sample)

    def validation(self, state: State | None = None) -> Logs | None:
        return None if self._validation is None else self._of(self._validation, state)
