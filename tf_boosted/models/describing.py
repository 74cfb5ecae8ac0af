"""A model's methods that describe it: `summary`, `report`, and its form in a notebook."""

import os
from collections.abc import Iterator
from typing import Any

from tf_boosted._compat.shutdown import delays_exit
from tf_boosted._util import files
from tf_boosted._util.checks import import_extra, preview
from tf_boosted.config import LearnerConfig
from tf_boosted.data.batches.streams import finite_batches, is_stream
from tf_boosted.distribute.team import Team
from tf_boosted.ensemble.format import to_arrays
from tf_boosted.ensemble.record import TrainingRecord
from tf_boosted.ensemble.trained import TrainedModel
from tf_boosted.explaining.perturbation import Subject
from tf_boosted.explaining.report.page import Description, Findings, Setting, page, short_form
from tf_boosted.explaining.summary import Fact, column_lines, printable, size_facts
from tf_boosted.models.interface import Model
from tf_boosted.training.assessment import assess, task_of
from tf_boosted.training.dataset.sources import ExampleSource
from tf_boosted.training.run import Run
from tf_boosted.training.start.defaults import choice_facts, resolved

# Those that are worth showing even at their defaults.
_MAIN_SETTINGS = ("learning_rate", "max_leaves", "max_tree_depth", "l2", "subsample")
_MODEL_DEFAULTS = {
    "dtype": "float32",
    "output_leaf_index": False,
    "seed": 0,
    "sparse_absent": "zero",
}


def _text(value: Any) -> str:
    """A function or a layer goes by its name, as its repr would hold an address."""
    if callable(value):
        return getattr(value, "__name__", None) or getattr(value, "name", type(value).__name__)
    return (
        f"{value:.3g}"
        if isinstance(value, float)
        else repr(list(value) if type(value) is tuple else value)
    )


def _settings(self: Model) -> Iterator[Setting]:
    run = self._fitter.run
    own, chosen, plain = run.settings, run.store.state.known.defaults, LearnerConfig()
    used = vars(resolved(own.config, chosen, own.examples_per_layer is not None))
    others = {
        "examples_per_layer": own.examples_per_layer,
        "feature_columns": own.feature_columns,
        "offset_column_name": own.prelude.without_network().offset_column,
        "logits_modifier_function": own.prelude.logits_modifier_function,
        **self._shared_arguments(),
    }
    given, defaults = vars(own.config) | others, vars(plain) | _MODEL_DEFAULTS
    for name, value in (used | {"learning_rate": run.learning_rate()} | others).items():
        origin = (
            "chosen from the data" if value is not None and chosen.get(name) == value else "default"
        )
        origin = origin if given[name] == defaults.get(name) else "given"
        is_main = name in _MAIN_SETTINGS and value is not None
        yield Setting(name, _text(value), origin, is_main or origin != "default")


def _task_facts(run: Run, model: TrainedModel, record: TrainingRecord) -> Iterator[Fact]:
    yield "Task:", task_of(run, model).name
    yield "Loss:", run.head.loss_name if run.settings.loss is None else _text(run.settings.loss)
    if model.classes:
        yield "Classes:", preview(model.classes, 20)
    if record.imported_from:
        yield "Imported from:", record.imported_from
    counts = {"training": record.num_rows, "validation": record.num_validation_rows}
    if rows := [f"{count:,} for {use}" for use, count in counts.items() if count is not None]:
        yield "Rows:", ", ".join(rows)


def _described(self: Model) -> Description:
    run, record = self._fitter.run, self._fitter.recorder.current()
    if (state := self._fitter.finished_state()).metadata is None:
        return Description(self.name, type(self).__name__)
    model, settings = run.trained(state), list(_settings(self))
    facts = list(_task_facts(run, model, record or TrainingRecord()))
    facts += size_facts(model, sum(array.nbytes for array in to_arrays(state).values()))
    shown = [
        f"{s.name}={s.value}" for s in settings if s.is_notable and s.origin in ("given", "default")
    ]
    if record is None or record.curves or not record.imported_from:
        facts += [("Settings:", ", ".join(shown)), *choice_facts(state.known, run.settings)]
    else:
        settings = []  # They have had no part in the trees.
    if state.calibration is not None and state.calibration.num_rows:
        facts.append(("Calibrated:", state.calibration.describe()))
    return Description(self.name, type(self).__name__, model, facts, settings, record)


def summary(
    self: Model, line_length: Any = None, positions: Any = None, print_fn: Any = None, **kwargs: Any
) -> None:
    """Prints how each column is read, the task, the size, and the settings as `fit` used them.

    Args:
        line_length: Has no effect.
        positions: Has no effect.
        print_fn: Is given the text, in place of `print`.
        **kwargs: Keras's other options, which have no effect.

    Example:
        ```python
        model.summary()
        ```
    """
    described, lines = _described(self), ["Not trained yet."]
    if described.model is not None:
        lines = column_lines(described.model.schema)
        lines += [printable(" ".join(fact)) for fact in described.facts]
    (print_fn or print)("\n".join([f'Model: "{printable(self.name)}"', *lines]))


def _findings(run: Run, model: TrainedModel, x: Any, y: Any, weights: Any) -> Findings:
    if x is None:
        if not (y is None and weights is None):
            raise ValueError("y and sample_weight need x.")
        return Findings()
    if y is None:
        batches = list(finite_batches(x, None, "a finite dataset")) if is_stream(x) else [(x, None)]
        if batches and batches[0][1] is None:
            return Findings(Subject.read(model, [batch[0] for batch in batches]))
        x = (batch for batch in batches)
    given = run.settings.without_network(), Team(), x, y, weights, None, "a finite dataset"
    return assess(run, model, ExampleSource(*given).whole())


@delays_exit
def report(
    self: Model,
    path: str | os.PathLike[str],
    x: Any = None,
    y: Any = None,
    *,
    sample_weight: Any = None,
) -> None:
    """Writes one HTML page about the model, which needs no network and no other file.

    It holds the task, the settings, how each column was read, any warnings from training, the
    learning curve, the importances and a first tree.

    Args:
        path: The file to write.
        x: Rows that the model has not seen, which add the columns' effects.
        y: Their labels, which add the metrics, and calibration or residuals.
        sample_weight: Their weights.

    Example:
        ```python
        model.report("model.html")
        ```
    """
    import_extra("matplotlib", "plots", "report")
    run = self._fitter.run
    found = _findings(run, run.trained(self._fitter.finished_state()), x, y, sample_weight)
    content = page(_described(self), found).encode()
    with files.replacing(os.fspath(path)) as draft:
        files.write(draft, content)


def _repr_html_(self: Model) -> str:
    return str(short_form(_described(self)))
