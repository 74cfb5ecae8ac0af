"""The part of a tree model that describes itself. `docs/explaining.md` is its manual."""

from __future__ import annotations

import dataclasses
from typing import Any

import numpy as np

from tf_boosted._checks import check_choice, check_integer, check_optional_integer
from tf_boosted._shutdown import delays_exit
from tf_boosted.data.columns import Numbers
from tf_boosted.data.examples import Examples, finite_batches, is_stream
from tf_boosted.data.table import Table, read_table
from tf_boosted.ensemble import inspection
from tf_boosted.ensemble.attribution import Attribution
from tf_boosted.ensemble.averaging import prediction_weights
from tf_boosted.ensemble.state import State
from tf_boosted.explaining import charts, perturbation, tree_plot
from tf_boosted.explaining.perturbation import Subject
from tf_boosted.explaining.shapley import Explanation, explain_trees
from tf_boosted.models import prediction
from tf_boosted.models.inference import TreeInferenceModel
from tf_boosted.training.evaluation import ensemble_logits
from tf_boosted.training.sources import Source
from tf_boosted.training.task import Task

_IMPORTANCE_LABELS = {
    "gain": "Gain",
    "count": "Splits",
    "permutation": "Rise in loss when shuffled",
}


class TreeInspectionModel(TreeInferenceModel):
    def explain(
        self, x: Any, *, num_trees: int | None = None, steps: int | None = None
    ) -> Explanation:
        """Each column's exact Shapley value (path-dependent TreeSHAP) in each row's logits.

        `num_trees` uses only the first rounds, and `steps` only the first batches of a dataset.
        """
        rounds, plan = check_optional_integer("num_trees", num_trees, 0), self._plan
        known = self._store.state.known
        attribution = Attribution(known.schema)

        def compute(state: State, table: Table) -> tuple[np.ndarray, ...]:
            weights = prediction_weights(state, plan.config, rounds)
            values, base_values, data = explain_trees(state, attribution, weights, table)
            if plan.task.logits_modifier_function is not None:
                base_values = prediction.logits_of(state, plan, table, rounds) - values.sum(axis=1)
            elif (offsets := plan.task.offsets(table, len(state.bias))) is not None:
                base_values += offsets
            return values, base_values, data

        values, base_values, data = self._each_batch(x, steps, compute)
        specs = [column.spec for column in attribution.columns]
        outputs = inspection.output_names(known.labels)
        return Explanation(values, base_values, attribution.names, data, specs, outputs)

    @delays_exit
    def feature_importances(
        self,
        kind: str = "gain",
        x: Any = None,
        y: Any = None,
        *,
        sample_weight: Any = None,
        repeats: int = 3,
        seed: int = 0,
    ) -> dict[str, float]:
        """By column, largest first.

        Args:
            kind: "gain" is the sum of gain times tree weight, and "count" the number of splits.
                "permutation" is the rise in the loss on `x`, `y` and `sample_weight` when the
                column is shuffled: the mean of `repeats` shuffles, drawn from `seed`.
        """
        state, plan = self._store.state, self._plan
        if check_choice("kind", kind, _IMPORTANCE_LABELS) != "permutation":
            if not (x is None and y is None and sample_weight is None):
                raise ValueError(f"kind={kind!r} uses no data. Leave it out, or use 'permutation'.")
            return inspection.split_importances(state, by_gain=kind == "gain")
        repeats, seed = check_integer("repeats", repeats, 1), check_integer("seed", seed, 0)
        if x is None:
            raise ValueError("kind='permutation' needs x and y, best those of unseen rows.")
        spec, reader = state.known.labels, self._reading_task()
        examples = Source(reader, x, y, sample_weight, None, "a finite dataset").whole()
        if not len(examples):
            raise ValueError("x has no rows, so there is nothing to shuffle.")
        items, objective = reader.items(examples, spec), plan.objective(spec)

        def loss_of(table: Table) -> float:
            changed = dataclasses.replace(items, table=self._extended(table))
            logits = ensemble_logits(state, plan, changed.table)
            return objective.total_loss(logits, changed) * items.weight_unit / len(examples)

        subject = self._subject(items.table)
        return perturbation.permutation_importances(subject, loss_of, repeats, seed)

    @delays_exit
    def partial_dependence(
        self, x: Any, column: Any, *, num_points: int = 40
    ) -> tuple[np.ndarray, np.ndarray]:
        """Values of a column `[points]`, and the mean prediction for each `[points, outputs]`.

        The values are quantiles of the column in `x`, or its commonest categories. Each is put in
        every row of `x`, or of a fixed sample of 5,000 rows.
        """
        state, plan, reader = self._store.state, self._plan, self._reading_task()
        schema, count = state.known.schema, check_integer("num_points", num_points, 1)
        parts = (
            [batch[0] for batch in finite_batches(x, None, "a finite dataset")]
            if is_stream(x)
            else [x]
        )
        if not parts:
            raise ValueError("The dataset has no batches, so there is nothing to predict.")
        by_name = reader is plan.task or reader.feature_engineering_fn is not None
        tables = [reader.read_features(p, schema) if by_name else read_table(p) for p in parts]

        def predict(table: Table) -> np.ndarray:
            return prediction.predictions_of(state, plan, self._extended(table), None)

        subject = self._subject(tables[0] if len(tables) == 1 else Table.concatenate(tables))
        return perturbation.partial_dependence(subject, str(column), predict, count, schema.absent)

    def _reading_task(self) -> Task:
        """Reads the user's own columns, and adds none."""
        return self._plan.task

    def _extended(self, table: Table) -> Table:
        """With the columns that a network adds."""
        return self._plan.task.extend(Examples(table, Numbers(np.zeros(table.num_rows)))).table

    def _subject(self, table: Table) -> Subject:
        reader = self._reading_task()
        if reader is self._plan.task:
            return Subject.of_trees(self._store.state, table)
        return Subject.of_all_inputs(table, reader.reserved_columns)

    def plot_tree(self, index: int = 0, *, max_leaves: int = 64, ax: Any = None) -> Any:
        """Draws a tree, and returns the matplotlib axes. A negative `index` counts from the end.

        Leaves show what they add to the logits. Beyond `max_leaves`, light branches are folded.
        """
        state = self._store.state
        outputs, count = inspection.output_names(state.known.labels), len(state.trees)
        if not count:
            raise ValueError("This model has no trees to draw.")
        index = check_integer("index", index, -count, count - 1) % count
        weight = float(prediction_weights(state, self._plan.config, None)[index])
        max_leaves = check_integer("max_leaves", max_leaves, 2)
        return tree_plot.plot_tree(state, index, weight, outputs, max_leaves, ax)

    def plot_importances(
        self,
        kind: str = "gain",
        x: Any = None,
        y: Any = None,
        *,
        max_columns: int = 20,
        ax: Any = None,
        **arguments: Any,
    ) -> Any:
        """Draws the largest `feature_importances`, and returns the matplotlib axes."""
        count = check_integer("max_columns", max_columns, 1)
        amounts = self.feature_importances(kind, x, y, **arguments)
        return charts.plot_importances(amounts, _IMPORTANCE_LABELS[kind], count, ax)

    def plot_partial_dependence(
        self, x: Any, column: Any, *, num_points: int = 40, ax: Any = None
    ) -> Any:
        """Draws the `partial_dependence`, and returns the matplotlib axes."""
        grid, means = self.partial_dependence(x, column, num_points=num_points)
        labels = self._store.state.known.labels
        outputs, label = inspection.output_names(labels), "Mean prediction"
        if labels.classes and self._plan.task.items_per_example == 1:
            label = "Mean probability" + (f" of {outputs[0]}" if len(outputs) == 1 else "")
        return charts.plot_partial_dependence(str(column), grid, means, outputs, label, ax)

    def plot_learning_curve(self, metric: str = "loss", *, ax: Any = None) -> Any:
        """Draws a metric over the last `fit`, and returns the matplotlib axes."""
        history = getattr(self, "history", None)
        if history is None or not history.history:
            raise ValueError("There is no history to draw: it comes from fit, and is not saved.")
        by_round = self._plan.examples_per_layer is None and self._reading_task() is self._plan.task
        return charts.plot_learning_curve(history, metric, "Round" if by_round else "Epoch", ax)

    def summary(
        self, line_length: Any = None, positions: Any = None, print_fn: Any = None, **kwargs: Any
    ) -> None:
        """Prints how each column is read, and the size of the ensemble."""
        lines = [
            f'Model: "{inspection.printable(self.name)}"',
            *inspection.summary_lines(self._store.state),
        ]
        (print_fn or print)("\n".join(lines))
