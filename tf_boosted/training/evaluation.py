"""The loss and metrics of a model as it stands."""

import dataclasses
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from tf_boosted.data.examples import EncodedRows, Examples
from tf_boosted.data.table import Table
from tf_boosted.distribute.team import Team
from tf_boosted.ensemble.state import State
from tf_boosted.features.prelude import NETWORK_LOGITS
from tf_boosted.training.dataset.sources import ExampleSource
from tf_boosted.training.run import Logs, Run

_LOGGED_ROWS = 2048


class Scores(NamedTuple):
    """Rows with their logits."""

    logits: np.ndarray
    rows: EncodedRows

    @classmethod
    def of(cls, run: Run, state: State, examples: Examples) -> "Scores":
        encoded = run.settings.encode(examples, state.known.labels)
        return cls(run.trained(state).summed_logits(encoded.table), encoded)

    def bare(self) -> "Scores":
        """Without the features, and with weights."""
        logits, rows = self
        weights = np.ones(len(logits), np.float32) if rows.weights is None else rows.weights
        labels, table = np.array(rows.labels), Table({}, len(logits))
        return Scores(logits, EncodedRows(table, labels, weights, rows.weight_unit, None))

    @classmethod
    def joined(cls, parts: Sequence["Scores"]) -> "Scores":
        """Of bare ones."""
        unit = max(rows.weight_unit for _, rows in parts)
        each = ((own, rows.labels, rows.weights * (rows.weight_unit / unit)) for own, rows in parts)  # type: ignore[operator]
        logits, labels, weights = map(np.concatenate, zip(*each, strict=True))
        return cls(logits, EncodedRows(Table({}, len(logits)), labels, weights, unit, None))

    @classmethod
    def of_events(cls, parts: Sequence["Scores"]) -> "Scores":
        """Joins bare batches of times and events, of which there may be none."""
        none = EncodedRows(Table({}, 0), np.empty((0, 2)), None, 1.0, None)
        return cls.joined(parts or [cls(np.empty((0, 1)), none).bare()])


def with_network(run: Run, examples: Examples) -> Examples:
    """With the columns that any network adds."""
    prelude = run.settings.prelude
    is_bare = prelude.network and NETWORK_LOGITS not in examples.table.columns
    return prelude.extend(examples) if is_bare else examples


def evaluate(state: State, run: Run, batches: Iterable[Examples]) -> Logs:
    """The loss is as Keras reports it: the weighted sum over the number of examples."""
    spec = state.known.labels
    objective, metrics = run.objective(spec), run.metrics(spec)
    metrics.reset()
    total_loss, count, waiting = 0.0, 0, []
    for examples in filter(len, batches):
        count += len(examples)
        if not len(examples := examples.labelled()):
            continue
        scores = Scores.of(run, state, examples)
        if objective.spans_rows:
            waiting.append(scores.bare())
        else:
            total_loss += objective.total_loss(*scores) * scores.rows.weight_unit
        metrics.update(*scores)
    if objective.spans_rows:
        scores = Scores.of_events(waiting)
        total_loss = objective.total_loss(*scores) * scores.rows.weight_unit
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
    encoded, objective = (
        settings.encode(examples, model.labels),
        run.alone().objective(model.labels),
    )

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
        return evaluate(state or run.store.state, run, [with_network(run, examples)])

    def training(self) -> Logs:
        return self._of(self._sample)

    def validation(self, state: State | None = None) -> Logs | None:
        return None if self._validation is None else self._of(self._validation, state)
