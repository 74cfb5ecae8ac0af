"""Charts of importances, partial dependence and the learning curve, and what all plots share."""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import keras
import numpy as np

from tf_boosted._util.checks import import_extra, preview, suggest

_MOST_LINES = 10  # As many as matplotlib has colours.
IMPORTANCE_LABELS = {"gain": "Gain", "count": "Splits", "permutation": "Rise in loss when shuffled"}


# For the user's names and categories, in which matplotlib would take "$" to begin a formula.
PLAIN = {"parse_math": False, "usetex": False}


def axes_for(ax: Any, width: float, height: float, layout: str | None = "constrained") -> Any:
    """The given axes, or those of a new figure of this size in inches."""
    if ax is not None:
        return ax
    pyplot = import_extra("matplotlib.pyplot", "plots", "Plotting")
    return pyplot.subplots(figsize=(width, height), layout=layout)[1]


def shortened(text: str, limit: int = 40) -> str:
    """On one line, and without the middle if it is long: names often differ only at their ends."""
    text = "".join(c if c.isprintable() else " " for c in text)
    return text if len(text) <= limit else f"{text[: limit // 2]}…{text[1 - limit // 2 :]}"


def _chart(ax: Any, height: float = 4.0) -> Any:
    ax = axes_for(ax, 6.4, height)
    ax.spines[["top", "right"]].set_visible(False)
    ax.set_axisbelow(True)
    ax.locator_params(axis="x", nbins=6)  # More would run into each other when numbers are long.
    return ax


def _name_rows(ax: Any, names: Sequence[str]) -> None:
    ax.set_yticks(range(len(names)), [shortened(name) for name in names], **PLAIN)
    ax.set_ylim(len(names) - 0.4, -0.6)
    ax.tick_params(axis="y", length=0)


def _legend(ax: Any, lines: Sequence[Any], names: Sequence[str], **placing: Any) -> None:
    # Named afterwards, because a legend drops labels that begin with an underscore.
    legend = ax.legend(lines, ["?"] * len(lines), frameon=False, **placing)
    for text, name in zip(legend.get_texts(), names, strict=True):
        text.set(text=shortened(name), **PLAIN)


def plot_importances(amounts: Mapping[str, float], label: str, count: int, ax: Any) -> Any:
    shown = sorted(amounts.items(), key=lambda item: -item[1])[:count]
    ax = _chart(ax, 1.0 + 0.26 * len(shown))
    ax.barh(range(len(shown)), [amount for _, amount in shown], height=0.7)
    _name_rows(ax, [name for name, _ in shown])
    rest = f" (the first {len(shown)} of {len(amounts):,} columns)" if len(amounts) > count else ""
    ax.set_xlabel(label + rest)
    ax.grid(axis="x", color="0.9")
    return ax


def plot_partial_dependence(
    name: str, grid: np.ndarray, means: np.ndarray, outputs: Sequence[str], label: str, ax: Any
) -> Any:
    """`means` is [grid, outputs]. Of many outputs, those that vary most are drawn."""
    drawn = np.sort(np.argsort(-np.ptp(means, axis=0), kind="stable")[:_MOST_LINES])
    if grid.dtype == object:
        order = np.argsort(-means[:, drawn[0]], kind="stable")
        ax = _chart(ax, max(1.0 + 0.26 * len(grid), 2.4))
        lines = ax.plot(means[order][:, drawn], range(len(grid)), "o")
        _name_rows(ax, grid[order].tolist())
        ax.set_ylabel(shortened(name), **PLAIN)
        ax.set_xlabel(label, **PLAIN)
    else:
        ax = _chart(ax)
        lines = ax.plot(grid, means[:, drawn], marker="o", markersize=3)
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
        _legend(ax, lines, names, title=title, loc="upper left", bbox_to_anchor=(1, 1))
    return ax


def plot_learning_curve(history: keras.callbacks.History, metric: str, unit: str, ax: Any) -> Any:
    logs = history.history
    metric = metric if f"val_{metric}" in logs else metric.removeprefix("val_")
    curves = {"Training": logs.get(metric), "Validation": logs.get(f"val_{metric}")}
    curves = {name: values for name, values in curves.items() if values}
    if not curves:
        raise ValueError(
            f"metric must be one of those logged ({preview(logs)}); received {metric!r}."
            f"{suggest(metric, logs)}"
        )
    ax, lines, names = _chart(ax), [], []
    for (name, values), colour in zip(curves.items(), itertools.count()):
        # History does not say which epochs were validated; a whole validation_freq is assumed.
        every = len(history.epoch) // len(values)
        epochs = np.array(history.epoch)[every - 1 :: every][: len(values)] + 1
        marker = "o" if len(values) == 1 else ""
        lines.append(ax.plot(epochs, values, color=f"C{colour}", marker=marker)[0])
        names.append(name)
        if name == "Validation" and metric == "loss" and np.isfinite(values).any():
            best = int(np.nanargmin(values))
            lines += ax.plot(epochs[best], values[best], "o", color=f"C{colour}")
            names.append(f"Lowest: {values[best]:.4g} at {epochs[best]:,}")
    drawn = np.concatenate(list(curves.values()))
    if 0 < 10 * drawn.min() < drawn.max():  # Or the first rounds would flatten all the others.
        ax.set_yscale("log")
    _legend(ax, lines, names)
    ax.set_xlabel(unit)
    ax.set_ylabel(shortened(metric), **PLAIN)
    ax.locator_params(axis="x", integer=True)
    ax.grid(color="0.9")
    return ax
