"""The sections of the report, and its short form."""

import dataclasses
import functools
import itertools
import numbers
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from tf_boosted.ensemble.record import TrainingRecord
from tf_boosted.ensemble.trained import TrainedModel
from tf_boosted.explaining import charts, perturbation, shapes, summary, tree_plot
from tf_boosted.explaining.perturbation import Subject
from tf_boosted.explaining.report.checks import Chart
from tf_boosted.explaining.report.markup import Markup, document, figure, joined, table, tag
from tf_boosted.explaining.summary import Fact
from tf_boosted.features.schema import SET_KINDS

_OPEN_ROWS, _MOST_ROWS = 25, 2000
_MOST_EFFECTS, _MOST_SHAPES, _MOST_CURVES, _POINTS, _LEAVES = 6, 20, 4, 20, 16


class Setting(NamedTuple):
    name: str
    value: str
    origin: str  # "given", "chosen from the data" or "default".
    is_notable: bool


@dataclasses.dataclass(frozen=True)
class Description:
    name: str
    kind: str  # The name of the model's class.
    model: TrainedModel | None = None
    facts: Sequence[Fact] = ()
    settings: Sequence[Setting] = ()
    record: TrainingRecord | None = None


@dataclasses.dataclass(frozen=True)
class Findings:
    """On the rows that `report` was given."""

    subject: Subject | None = None
    logs: Mapping[str, Any] = dataclasses.field(default_factory=dict)  # Empty without labels.
    num_rows: int = 0
    checks_title: str = "Calibration or residuals"
    checks: Sequence[Chart] = ()


def _note(text: str) -> Markup:
    return tag("p", text, class_="note")


def _charts(drawn: Sequence[Chart]) -> Markup:
    return tag("div", *(figure(*each) for each in drawn), class_="charts")


def _long_table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> Markup:
    parts, rest = [table(header, rows[:_OPEN_ROWS])], rows[_OPEN_ROWS:_MOST_ROWS]
    if rest:
        parts.append(tag("details", tag("summary", f"{len(rest):,} more"), table(header, rest)))
    return joined(
        [
            *parts,
            *[_note(f"{len(rows) - _MOST_ROWS:,} more are not listed.")] * (len(rows) > _MOST_ROWS),
        ]
    )


def _facts(described: Description) -> Markup:
    return table(None, [(label.removesuffix(":"), text) for label, text in described.facts])


def _settings(settings: Sequence[Setting]) -> Iterator[str]:
    header = "Setting", "Value", "Origin"
    if not settings:
        yield _note("The trees were grown by another library.")
        return
    yield table(header, [s[:3] for s in settings if s.is_notable])
    others = [s[:3] for s in settings if not s.is_notable]
    yield tag(
        "details", tag("summary", f"{len(others)} more at their defaults"), table(header, others)
    )


def _columns(model: TrainedModel) -> Iterator[str]:
    schema = model.schema
    if model.prelude.preprocessing is not None or model.prelude.engineers:
        yield _note("These are the columns that the model's own preprocessing makes.")
    yield _long_table(summary.READINGS, summary.column_readings(schema))
    if schema.derived:
        yield _long_table(summary.COMBINATIONS, summary.combinations(schema))
    if schema.sums:
        yield tag("p", f"Made from the numbers: {', '.join(summary.sum_names(schema))}")


def _warnings(record: TrainingRecord | None) -> Iterator[str]:
    if record is None or not (record.curves or record.warnings):
        yield _note("This model holds no record of its training.")
    elif record.warnings:
        yield tag("ul", *(tag("li", text) for text in record.warnings), class_="warnings")
    else:
        yield tag("p", "Training gave no warnings.")


def _learning(record: TrainingRecord | None) -> Iterator[str]:
    if record is None or not record.curves:
        yield _note("This model holds no learning curve.")
        return
    validated = [name for name in record.curves if f"val_{name}" in record.curves]
    names = list(dict.fromkeys(["loss", *validated]))[:_MOST_CURVES]
    if record.kept is not None:
        yield tag("p", f"The model is that of {record.unit.lower()} {record.kept:,}.")
    yield _charts([(functools.partial(charts.plot_learning_curve, record, n), "") for n in names])


def _number_text(value: Any) -> str:
    return f"{value:.5g}" if isinstance(value, numbers.Real) else str(np.round(value, 5))


def _metrics(record: TrainingRecord | None, found: Findings) -> Iterator[str]:
    columns = {f"These {found.num_rows:,} rows": dict(found.logs)}
    curves = {} if record is None else record.curves
    kept = {
        n: v
        for n, c in curves.items()
        for p, v in zip(*c, strict=True)
        if record and p == record.kept
    }
    columns["Training"] = {n: v for n, v in kept.items() if not n.startswith("val_")}
    columns["Validation"] = {n[4:]: v for n, v in kept.items() if n.startswith("val_")}
    columns = {title: logs for title, logs in columns.items() if logs}
    names = dict.fromkeys(name for logs in columns.values() for name in logs)
    cells = ([_number_text(c[n]) if n in c else "" for c in columns.values()] for n in names)
    if columns:
        yield table(["Metric", *columns], [[n, *own] for n, own in zip(names, cells, strict=True)])
    if not found.logs:
        yield _note("For metrics on other rows, give report x and y.")


def _checks(found: Findings) -> Iterator[str]:
    if found.checks:
        yield _charts(found.checks)
    elif found.logs:
        yield _note("This model's outputs cannot be compared with its labels in a chart.")
    else:
        yield _note("For this section, give report x and y.")


def _importances(model: TrainedModel, gains: Mapping[str, float]) -> Iterator[str]:
    if not any(gains.values()):
        yield _note("The trees have no splits.")
        return
    caption = "How far the splits on each column lowered the training loss."
    caption += " The network is not counted." * (model.prelude.network is not None)
    yield figure(functools.partial(charts.plot_importances, gains, "Gain", 20), caption)


def _shapes(model: TrainedModel, names: Sequence[str], subject: Subject | None) -> Iterator[Chart]:
    columns = {column.name: column for column in model.attribution.columns}
    for name in names:
        is_dated = shapes.needs_rows(model, columns[name])
        if columns[name].spec.kind not in SET_KINDS and not (is_dated and subject is None):
            shape = shapes.shape_of(model, name, [subject.table] if is_dated and subject else None)
            yield functools.partial(charts.plot_shape, shape), ""


def _dependences(model: TrainedModel, names: Sequence[str], subject: Subject) -> Iterator[Chart]:
    for name in filter(subject.places.__contains__, names):
        try:
            grids, means = perturbation.partial_dependence(model, subject, [name], _POINTS)
        except perturbation.NoGrid:
            continue
        yield functools.partial(charts.plot_dependence, model, [name], grids, means), ""


def _effects(
    model: TrainedModel, gains: Mapping[str, float], subject: Subject | None
) -> Iterator[str]:
    names = [name for name, gain in gains.items() if gain > 0]
    if names and shapes.is_additive(model):
        yield tag("p", "The model is additive: a row's logit is a constant plus these effects.")
        yield _charts(list(itertools.islice(_shapes(model, names, subject), _MOST_SHAPES)))
    elif subject is not None:
        yield tag("p", "Partial dependence: the mean prediction, if all rows had that value.")
        yield _charts(list(itertools.islice(_dependences(model, names, subject), _MOST_EFFECTS)))
    else:
        yield _note("For this section, give report x.")


def _first_tree(model: TrainedModel) -> Iterator[str]:
    if len(model.ensemble):
        yield figure(functools.partial(tree_plot.plot_tree, model, 0, _LEAVES))
    else:
        yield _note("The model has no trees.")


def page(described: Description, found: Findings) -> str:
    model, record = described.model, described.record
    assert model is not None
    gains = summary.split_importances(model, by_gain=True)
    sections = {
        "Task": [_facts(described)],
        "Warnings": _warnings(record),
        "Metrics": _metrics(record, found),
        "Learning curve": _learning(record),
        found.checks_title: _checks(found),
        "Importances": _importances(model, gains),
        "Effects": _effects(model, gains, found.subject),
        "Columns": _columns(model),
        "Settings": _settings(described.settings),
        "First tree": _first_tree(model),
    }
    ids = {title: title.lower().replace(" ", "-") for title in sections}
    return document(
        described.name,
        tag("h1", described.name),
        _note(described.kind),
        tag("nav", *(tag("a", title, href=f"#{ids[title]}") for title in sections)),
        *(tag("section", tag("h2", t), *parts, id=ids[t]) for t, parts in sections.items()),
    )


def short_form(described: Description) -> str:
    """It needs no plots."""
    title = tag("p", tag("strong", described.kind), " ", tag("code", described.name))
    if described.model is None:
        return tag("div", title, tag("p", "Not trained yet."))
    gains = summary.split_importances(described.model, by_gain=True)
    total = sum(max(gain, 0) for gain in gains.values())
    top = [f"{name} ({gain / total:.0%})" for name, gain in list(gains.items())[:5] if gain > 0]
    facts = [*described.facts, *[("Most gain", ", ".join(top))] * bool(top)]
    facts += [("Warning", text) for text in (described.record or TrainingRecord()).warnings]
    return tag("div", title, _facts(dataclasses.replace(described, facts=facts)))
