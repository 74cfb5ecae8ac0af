"""Charts of importances, effects and the learning curve, and what all plots share."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tf_boosted._util.checks import import_extra, preview, suggest
from tf_boosted.ensemble.record import TrainingRecord
from tf_boosted.ensemble.trained import TrainedModel
from tf_boosted.explaining.shapes import Shape
from tf_boosted.explaining.summary import output_names

_MOST_LINES = 10  # As many as matplotlib has colours.
_MOST_NAMES = 40
IMPORTANCE_LABELS = {"gain": "Gain", "count": "Splits", "permutation": "Rise in loss when shuffled"}


# For the user's names and categories, in which matplotlib would take "$" to begin a formula.
PLAIN = {"parse_math": False, "usetex": False}
OFF_SCREEN = object()  # In place of axes: those of a new figure that pyplot knows nothing of.


def axes_for(ax: Any, width: float, height: float, layout: str | None = "constrained") -> Any:
    """The given axes, or those of a new figure of this size in inches."""
    if ax is OFF_SCREEN:
        figure = import_extra("matplotlib.figure", "plots", "Plotting").Figure
        return figure((width, height), layout=layout).subplots()
    if ax is not None:
        return ax
    pyplot = import_extra("matplotlib.pyplot", "plots", "Plotting")
    return pyplot.subplots(figsize=(width, height), layout=layout)[1]


def shortened(text: str, limit: int = 40) -> str:
    """On one line, and without the middle if it is long: names often differ only at their ends."""
    text = "".join(c if c.isprintable() else " " for c in text)
    return text if len(text) <= limit else f"{text[: limit // 2]}…{text[1 - limit // 2 :]}"


def chart(ax: Any, height: float = 4.0) -> Any:
    ax = axes_for(ax, 6.4, height)
    ax.spines[["top", "right"]].set_visible(False)
    ax.set_axisbelow(True)
    ax.locator_params(axis="x", nbins=6)  # More would run into each other when numbers are long.
    return ax


def _name_rows(ax: Any, names: Sequence[str]) -> None:
    ax.set_yticks(range(len(names)), [shortened(name) for name in names], **PLAIN)
    ax.set_ylim(len(names) - 0.4, -0.6)
    ax.tick_params(axis="y", length=0)


def legend_of(ax: Any, lines: Sequence[Any], names: Sequence[str], **placing: Any) -> None:
    # Named afterwards, because a legend drops labels that begin with an underscore.
    legend = ax.legend(lines, ["?"] * len(lines), frameon=False, **placing)
    for text, name in zip(legend.get_texts(), names, strict=True):
        text.set(text=shortened(name), **PLAIN)


def plot_importances(amounts: Mapping[str, float], label: str, count: int, ax: Any) -> Any:
    shown = sorted(amounts.items(), key=lambda item: -item[1])[:count]
    ax = chart(ax, 1.0 + 0.26 * len(shown))
    ax.barh(range(len(shown)), [amount for _, amount in shown], height=0.7)
    _name_rows(ax, [name for name, _ in shown])
    rest = f" (the first {len(shown)} of {len(amounts):,} columns)" if len(amounts) > count else ""
    ax.set_xlabel(label + rest)
    ax.grid(axis="x", color="0.9")
    return ax


def _plot_effect(
    name: str,
    grid: np.ndarray,
    means: np.ndarray,
    outputs: Sequence[str],
    label: str,
    ax: Any,
    **style: Any,
) -> Any:
    """`means` is [grid, outputs]. Of many outputs, those that vary most are drawn."""
    drawn = np.sort(np.argsort(-np.ptp(means, axis=0), kind="stable")[:_MOST_LINES])
    if grid.dtype == object:
        order = np.argsort(-means[:, drawn[0]], kind="stable")
        ax = chart(ax, max(1.0 + 0.26 * len(grid), 2.4))
        lines = ax.plot(means[order][:, drawn], range(len(grid)), "o")
        _name_rows(ax, grid[order].tolist())
        ax.set_ylabel(shortened(name), **PLAIN)
        ax.set_xlabel(label, **PLAIN)
    else:
        ax = chart(ax)
        lines = ax.plot(grid, means[:, drawn], **style)
        ax.set_xlabel(shortened(name), **PLAIN)
        ax.set_ylabel(label, **PLAIN)
        if grid.dtype.kind == "M":
            from matplotlib.dates import ConciseDateFormatter

            ax.xaxis.set_major_formatter(ConciseDateFormatter(ax.xaxis.get_major_locator()))
        elif grid.dtype.kind != "f":
            ax.locator_params(axis="x", integer=True)
    ax.grid(color="0.9")
    if len(outputs) > 1:
        title = f"{len(drawn)} of {len(outputs):,}" if len(drawn) < len(outputs) else None
        names = [outputs[index] for index in drawn]
        legend_of(ax, lines, names, title=title, loc="upper left", bbox_to_anchor=(1, 1))
    return ax


def _point_text(value: Any) -> str:
    if isinstance(value, np.datetime64):
        return str(value.astype("datetime64[m]")).removesuffix("T00:00").replace("T", " ")
    return f"{value:.4g}" if isinstance(value, np.floating) else shortened(str(value), 24)


def _plot_map(
    names: Sequence[str], grids: Sequence[np.ndarray], means: np.ndarray, label: str, ax: Any
) -> Any:
    """Each point has a cell of the same size, and so about the same share of the rows."""
    ax = axes_for(ax, 6.4, 5.2)
    ax.figure.colorbar(ax.pcolormesh(means.T), ax=ax).set_label(label, **PLAIN)
    for axis, name, grid in zip((ax.xaxis, ax.yaxis), names, grids, strict=True):
        shown = np.arange(len(grid))[:: -(-len(grid) // (25 if grid.dtype == object else 8))]
        turned = {"rotation": 45, "ha": "right"} if axis is ax.xaxis else {}
        axis.set_ticks(shown + 0.5, [_point_text(grid[at]) for at in shown], **turned, **PLAIN)
        axis.set_label_text(shortened(name), **PLAIN)
    return ax


def plot_dependence(
    model: TrainedModel,
    names: Sequence[str],
    grids: Sequence[np.ndarray],
    means: np.ndarray,
    ax: Any,
) -> Any:
    """A map shows the one output that varies most."""
    outputs, label = (
        output_names(model.labels),
        "Mean probability" if model.classes else "Mean prediction",
    )
    if model.link.name == "normal":
        outputs = ["Mean", "Standard deviation"]
    drawn = int(np.ptp(means.reshape(-1, len(outputs)), axis=0).argmax())
    is_named = len(names) == 2 if outputs[1:] else bool(model.classes)
    label += f" of {shortened(outputs[drawn])}" if is_named else ""
    if len(names) == 2:
        return _plot_map(names, grids, means[:, :, drawn], label, ax)
    return _plot_effect(names[0], grids[0], means, outputs, label, ax, marker="o", markersize=3)


def plot_shape(shape: Shape, ax: Any) -> Any:
    grid, effects, label = shape.values(), shape.effects, "Effect on the logit"
    if grid.dtype == object:
        grid[-1] = "(missing or unseen)"
        shown = np.argsort(-np.abs(effects).max(axis=1), kind="stable")[:_MOST_NAMES]
        label += f" (the largest {len(shown)} of {len(grid):,})" * (len(shown) < len(grid))
        return _plot_effect(shape.name, grid[shown], effects[shown], shape.outputs, label, ax)
    points, rows = shape.points[:-1], np.arange(len(grid) - 1)
    if shape.are_ends:  # The outer ranges have no end, so they get a short one.
        cuts = points[np.isfinite(points)]
        rows = np.array(np.searchsorted(points, np.r_[cuts, np.inf]))
        cuts = cuts if len(cuts) else np.zeros(1)
        margin = np.ptp(cuts) / 20 or abs(cuts[0]) / 2 or 1.0
        points = np.r_[cuts[0] - margin, cuts, cuts[-1] + margin]
        rows = np.pad(rows, (len(points) - len(rows), 0), "edge")
    grid = dataclasses.replace(shape, points=points).values()
    style = {"drawstyle": "steps-pre" if shape.are_ends else "default"}
    ax = _plot_effect(shape.name, grid, effects[rows], shape.outputs, label, ax, **style)
    if len(shape.outputs) == 1:
        legend_of(ax, [ax.axhline(effects[-1, 0], color="0.5", ls=":")], ["If missing"])
    return ax


def plot_learning_curve(record: TrainingRecord, metric: str, ax: Any) -> Any:
    logs = record.curves
    metric = metric if f"val_{metric}" in logs else metric.removeprefix("val_")
    given = {"Training": logs.get(metric), "Validation": logs.get(f"val_{metric}")}
    given["Held out, to choose the rounds"] = record.trial if metric == "loss" else None
    curves = {name: curve for name, curve in given.items() if curve and curve.places}
    if not curves:
        raise ValueError(
            f"metric must be one of those logged ({preview(logs)}); received {metric!r}."
            f"{suggest(metric, logs)}"
        )
    ax, lines, names = chart(ax), [], []
    for colour, (name, (places, values)) in enumerate(curves.items()):
        lines += ax.plot(places, values, color=f"C{colour}", marker="o" if len(values) == 1 else "")
        names.append(name)
        if name == "Validation" and metric == "loss" and np.isfinite(values).any():
            best = int(np.nanargmin(values))
            lines += ax.plot(places[best], values[best], "o", color=f"C{colour}")
            names.append(f"Lowest: {values[best]:.4g} at {places[best]:,}")
    if record.kept is not None:
        lines.append(ax.vlines(record.kept, 0, 1, "0.4", ":", transform=ax.get_xaxis_transform()))
        names.append(f"Kept: {record.unit.lower()} {record.kept:,}")
    drawn = np.concatenate([curve.values for curve in curves.values()])
    if 0 < 10 * drawn.min() < drawn.max():  # Or the first rounds would flatten all the others.
        ax.set_yscale("log")
    legend_of(ax, lines, names)
    ax.set_xlabel(record.unit)
    ax.set_ylabel(shortened(metric), **PLAIN)
    ax.locator_params(axis="x", integer=True)
    ax.grid(color="0.9")
    return ax
