"""What all plots share."""

from __future__ import annotations

from typing import Any

from tf_boosted._util.extras import import_extra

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
