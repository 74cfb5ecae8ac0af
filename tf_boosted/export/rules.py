"""An imported model's ways of reading its input, as data that every format can hold."""

from __future__ import annotations

from typing import NamedTuple

from tf_boosted.data.input_rules import InputRules
from tf_boosted.data.schema import Schema
from tf_boosted.data.table import BARE
from tf_boosted.training.task import Task


class Rule(NamedTuple):
    missing_range: tuple[float, ...] | None = None  # Closed.
    last_code: int | None = None  # Fractions are dropped, and codes out of range are all one.


def engineers(task: Task) -> bool:
    """Whether the features are made by a function of the user's, of which nothing is known."""
    function = task.feature_engineering_fn
    return function is not None and not isinstance(function, InputRules)


def dense_rules(task: Task, schema: Schema) -> list[Rule]:
    """One for each of the schema's dense columns."""
    rules = task.feature_engineering_fn
    if not isinstance(rules, InputRules):
        return [Rule()] * len(schema.dense)
    column_of = {name: column for column, name in enumerate(rules.names)}
    columns = [s.index if s.source == BARE else column_of[s.source] for s in schema.dense]
    marked = set(columns if rules.missing_columns is None else rules.missing_columns)
    missing_range = tuple(rules.missing_range) if rules.missing_range else None
    last_codes: dict[int | None, int] = {pair[0]: pair[1] for pair in rules.last_codes}
    return [Rule(missing_range if c in marked else None, last_codes.get(c)) for c in columns]
