"""An imported model's ways of reading its input, as data that every format can hold."""

from __future__ import annotations

from typing import NamedTuple

from tf_boosted.data.input_rules import InputRules
from tf_boosted.data.schema import ColumnSpec
from tf_boosted.data.table import BARE
from tf_boosted.training.task import Task


class Rule(NamedTuple):
    missing_range: tuple[float, ...] | None = None  # Closed.
    last_code: int | None = None  # Fractions are dropped, and codes out of range are all one.


def engineers(task: Task) -> bool:
    """Whether the features are made by a function of the user's, of which nothing is known."""
    function = task.feature_engineering_fn
    return function is not None and not isinstance(function, InputRules)


def rule_of(task: Task, spec: ColumnSpec) -> Rule:
    rules = task.feature_engineering_fn
    if not isinstance(rules, InputRules):
        return Rule()
    column = spec.index if spec.source == BARE else rules.names.index(spec.source)
    marked = rules.missing_columns is None or column in rules.missing_columns
    return Rule(
        tuple(rules.missing_range) if marked and rules.missing_range else None,
        next((last for coded, last in rules.last_codes if coded == column), None),
    )
