"""Facts about a trained ensemble, in terms of the user's columns."""

import math
from collections.abc import Collection, Iterable, Sequence

import numpy as np

from tf_boosted._util.checks import preview, suggest
from tf_boosted.data.labels import LabelSpec
from tf_boosted.ensemble.trained import TrainedModel
from tf_boosted.features.schema import ColumnSpec, Schema

_MOST_ROWS_SHOWN = 40
READINGS, COMBINATIONS = ("Column", "Read as"), ("Mean residual and count by", "Groups")
Fact = tuple[str, str]  # The two halves of a line.


def check_column(name: str, known: Collection[str]) -> str:
    if name not in known:
        raise ValueError(
            f"column must be one of the model's columns ({preview(known)}); received "
            f"{name!r}.{suggest(name, known)}"
        )
    return name


def ranked(names: Iterable[str], amounts: np.ndarray) -> dict[str, float]:
    by_name: dict[str, float] = {}
    for name, amount in zip(names, amounts.tolist(), strict=True):
        by_name[name] = by_name.get(name, 0.0) + amount
    return dict(sorted(by_name.items(), key=lambda item: -item[1]))


def split_importances(model: TrainedModel, by_gain: bool) -> dict[str, float]:
    """By column: the sum of gain times tree weight, or else the number of splits."""
    trees, attribution = model.ensemble, model.attribution
    is_split = trees.features >= 0
    amounts = None
    if by_gain:
        weights = trees.weights[trees.tree_of_nodes()]
        amounts = (trees.gains * weights)[is_split]
    by_player = np.bincount(attribution.players[trees.features[is_split]], amounts)
    totals = np.zeros((1, len(attribution.names)))
    attribution.share(np.arange(len(by_player)), by_player[None], totals)
    return ranked(attribution.names, totals[0])


def value_text(spec: ColumnSpec, value: float) -> str:
    """A feature's value, or a threshold, as the user would write it."""
    if math.isnan(value):
        return "missing"
    if spec.kind == "category":
        return str(spec.keys[int(value)]) if value < len(spec.keys) else f"#{value:.0f}"
    if math.isinf(value):
        return str(value)
    whole = spec.origin + math.floor(value)
    if spec.kind == "date" and abs(whole) < 2**63:
        # To the nearest second: the float is only good to some nanoseconds.
        moment = np.datetime64((whole + 500_000_000) // 10**9, "s")
        return str(moment).removesuffix("T00:00:00").replace("T", " ")
    return str(whole) if spec.origin or 1e5 <= abs(value) < 1e16 else f"{value:.6g}"


def output_names(labels: LabelSpec) -> list[str]:
    """For each logit, its class or else its number. Of two classes, the logit is the second's."""
    classes = labels.classes[-labels.num_outputs :]
    return [str(name) for name in classes or range(labels.num_outputs)]


def _reading(spec: ColumnSpec) -> str:
    return {
        "category": f"category ({len(spec.keys):,} known)",
        "set": f"set of categories ({len(spec.keys):,} known)",
        "text": f"text ({len(spec.keys):,} tokens known)",
        "sparse": f"sparse numbers ({len(spec.keys):,} dimensions seen)",
        "empty": "nothing: it has held only missing values",
    }.get(spec.kind, spec.kind)


def printable(text: str) -> str:
    """With line breaks and other control characters written as Python escapes them."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def _listing(header: tuple[str, str], rows: Sequence[tuple[str, str]], noun: str) -> list[str]:
    shown = [header, *((printable(name), text) for name, text in rows[:_MOST_ROWS_SHOWN])]
    width, hidden = max(len(name) for name, _ in shown), len(rows) - _MOST_ROWS_SHOWN
    more = [f"... and {hidden:,} more {noun}"] if hidden > 0 else []
    return [*(f"{name:<{width}}  {text}" for name, text in shown), *more, ""]


def column_readings(schema: Schema) -> list[tuple[str, str]]:
    parts = {
        schema.dense[c.feature].name: f", with its {', '.join(c.parts)}" for c in schema.calendars
    }
    return [(spec.name, _reading(spec) + parts.get(spec.name, "")) for spec in schema.columns]


def combinations(schema: Schema) -> list[tuple[str, str]]:
    return [
        (" & ".join(schema.names[m.feature] for m in table.members), f"{len(table.keys):,}")
        for table in schema.derived
    ]


def sum_names(schema: Schema) -> list[str]:
    return schema.names[schema.first_sum : schema.num_dense]


def column_lines(schema: Schema) -> list[str]:
    lines = _listing(READINGS, column_readings(schema), "columns")
    if schema.derived:
        lines += _listing(COMBINATIONS, combinations(schema), "combinations")
    if schema.sums:
        lines += [f"Made from the numbers: {', '.join(map(printable, sum_names(schema)))}", ""]
    return lines


def size_facts(model: TrainedModel, size: int) -> list[Fact]:
    """`size` is that of the saved arrays, in bytes."""
    labels, trees = model.labels, model.ensemble
    outputs = f"{len(labels.classes):,} classes" if labels.classes else f"{labels.num_outputs:,}"
    return [
        ("Outputs:", outputs),
        ("Trees:", f"{len(trees):,} in {trees.num_rounds:,} rounds"),
        ("Leaves:", f"{int((trees.features < 0).sum()):,}"),
        ("Size:", f"{size / 1024:,.1f} KiB"),
    ]
