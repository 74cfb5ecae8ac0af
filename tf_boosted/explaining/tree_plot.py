"""A drawing of one tree, from its root on the left to its leaves on the right."""

import dataclasses
import heapq
import textwrap
from collections.abc import Sequence
from typing import Any

import numpy as np

from tf_boosted._util.checks import check_integer
from tf_boosted.ensemble.trained import TrainedModel
from tf_boosted.explaining.charts import OFF_SCREEN, PLAIN, axes_for, shortened
from tf_boosted.explaining.summary import output_names, value_text
from tf_boosted.features.attribution import feature_label
from tf_boosted.features.schema import SET_KINDS

_FONT_POINTS = 9
# In inches, at that size.
_CHARACTER, _ROW, _GAP, _MARGIN = 0.078, 0.3, 0.5, 0.15
_LINE_CHARACTERS, _MOST_CATEGORIES, _MOST_VALUES = 28, 5, 5
_CAPTION = (
    "Yes goes up, and missing values follow the ?. Beside each leaf is its share of the cover."
)


@dataclasses.dataclass
class _Box:
    text: str
    depth: int
    note: str = ""
    tint: float | None = None  # A leaf's value.
    children: "Sequence[_Box]" = ()
    missing_side: int | None = None
    y: float = 0.0

    @property
    def width(self) -> float:
        return _CHARACTER * max(map(len, self.text.split("\n")))


class _Describer:
    def __init__(self, model: TrainedModel, index: int) -> None:
        self._schema, self._trees = model.schema, model.ensemble
        self._root, self._weight = int(self._trees.roots[index]), float(model.tree_weights()[index])
        self._outputs = output_names(model.labels)[self._trees.outputs[index] :]

    def _children(self, node: int) -> tuple[int, ...]:
        left = int(self._trees.lefts[node])
        return () if self._trees.features[node] < 0 else (left, left + 1)

    def _shares(self, max_leaves: int) -> dict[int, float]:
        """The nodes to draw, parents first, and their share of the cover. The heaviest open."""
        shares, closed = {self._root: 1.0}, [(-1.0, self._root)]
        while closed and len(shares) < 2 * max_leaves - 1:
            node = heapq.heappop(closed)[1]
            covers = {child: self._trees.covers[child] for child in self._children(node)}
            total = sum(covers.values())
            for child, cover in covers.items():
                shares[child] = shares[node] * (cover / total if total > 0 else 0.5)
                heapq.heappush(closed, (-shares[child], child))
        return shares

    def _num_leaves(self, node: int) -> int:
        below = [node]
        for each in below:
            below += self._children(each)
        return (len(below) + 1) // 2

    def _leaf_text(self, values: np.ndarray) -> str:
        if len(values) <= _MOST_VALUES:
            return "  ".join(f"{value:+.3g}" for value in values)
        largest = np.argsort(-np.abs(values), kind="stable")[:3]
        parts = [f"{shortened(self._outputs[k], 14)}: {values[k]:+.2g}" for k in largest]
        return ",  ".join([*parts, "…"])

    def _split(self, node: int, box: _Box) -> None:
        feature, missing_left = int(self._trees.features[node]), int(self._trees.missing_left[node])
        threshold, children = float(self._trees.thresholds[node]), list(box.children)
        label, spec = feature_label(self._schema, feature)
        name, box.missing_side = shortened(label, 2 * _LINE_CHARACTERS), 1 - missing_left
        if spec.kind in SET_KINDS:
            item = shortened(spec.keys[spec.features.index(feature)], _LINE_CHARACTERS)
            test, box.children, box.missing_side = f"has {item}", children[::-1], None
        elif spec.kind == "category":
            ids = self._trees.categories_of(node)
            items = [shortened(value_text(spec, i), 20) for i in ids[:_MOST_CATEGORIES]]
            items += [f"{len(ids) - len(items):,} more"] * (len(ids) > len(items))
            test = f"= {items[0]}" if len(ids) == 1 else f"in {{{', '.join(items)}}}"
        elif threshold == np.inf and not missing_left:
            test, box.missing_side = "is not missing", None
        else:
            test = f"≤ {value_text(spec, threshold)}"
        if len(name) + len(test) < _LINE_CHARACTERS:
            box.text = f"{name} {test}"
        else:
            lines = (
                textwrap.fill(part, _LINE_CHARACTERS, break_on_hyphens=False)
                for part in (name, test)
            )
            box.text = "\n".join(lines)

    def boxes(self, max_leaves: int) -> list[_Box]:
        """Parents first."""
        shares = self._shares(max_leaves)
        boxes = {node: _Box("", 0) for node in shares}
        for node, box in boxes.items():
            children = self._children(node)
            if children and children[0] in boxes:
                box.children = [boxes[child] for child in children]
                for child in box.children:
                    child.depth = box.depth + 1
                self._split(node, box)
                continue
            box.note = f"{100 * shares[node]:.2g}%" if shares[node] < 0.1 else f"{shares[node]:.0%}"
            if children:
                box.text = f"{self._num_leaves(node):,} leaves"
            else:
                values = self._weight * self._trees.values[node].astype(np.float64)
                box.text, box.tint = self._leaf_text(values), values[0] * (len(values) == 1)
        return list(boxes.values())


def _stack(boxes: Sequence[_Box]) -> float:
    """Sets each box's distance from the top, and returns the height of all."""
    bottom, pending = 0.0, [(boxes[0], 0.0)]
    while pending:
        box, above = pending.pop()
        # A split is centred on its children, so they need the room for its lines between them.
        needed = max(above / 2, _ROW * (1 + box.text.count("\n") / 2))
        pending += [(child, needed) for child in reversed(box.children)]
        if not box.children:
            box.y, bottom = bottom + needed / 2, bottom + needed
    for box in reversed(boxes):
        if box.children:
            box.y = (box.children[0].y + box.children[1].y) / 2
    return bottom


def _colour(tint: float | None, largest: float) -> str | tuple[float, ...]:
    if tint is None:
        return "white"
    full = np.array([0.96, 0.6, 0.52] if tint > 0 else [0.52, 0.72, 0.93])
    return tuple(0.96 + (full - 0.96) * abs(tint) / largest)


def _title(model: TrainedModel, index: int) -> str:
    first = model.ensemble.outputs[index]
    width = model.ensemble.width
    outputs = output_names(model.labels)
    if width > _MOST_VALUES or (len(outputs) == 1 and not model.labels.classes):
        return f"Tree {index}"
    names = ", ".join(shortened(name, 24) for name in outputs[first : first + width])
    noun = ("class", "classes") if model.labels.classes else ("output", "outputs")
    return f"Tree {index}, for {noun[int(width > 1)]} {names}"


def plot_tree(model: TrainedModel, index: int, max_leaves: int, ax: Any) -> Any:
    if not (count := len(model.ensemble)):
        raise ValueError("This model has no trees to draw.")
    index = check_integer("index", index, -count, count - 1) % count
    boxes = _Describer(model, index).boxes(check_integer("max_leaves", max_leaves, 2))
    widths = np.zeros(max(box.depth for box in boxes) + 1)
    for box in boxes:  # Nothing follows a leaf, so it may reach into the next level.
        widths[box.depth] = max(widths[box.depth], box.width if box.children else 0)
    starts = np.concatenate([[0], np.cumsum(widths + _GAP)])
    width = max(starts[box.depth] + box.width + 0.6 for box in boxes)
    title, height = _title(model, index), _stack(boxes)
    width = max(width, _CHARACTER * len(title), 0.75 * _CHARACTER * len(_CAPTION))
    size = np.array([width + 2 * _MARGIN, height + 2 * _ROW + 2 * _MARGIN])
    if ax is None or ax is OFF_SCREEN:
        ax = axes_for(ax, size[0], size[1], layout=None)
        ax.set_position([0, 0, 1, 1])
    scale = min(1, *(ax.bbox.size / ax.figure.dpi / size))
    ax.set(xlim=(-_MARGIN, width + _MARGIN), ylim=(height + _MARGIN, -2 * _ROW - _MARGIN))
    ax.set_axis_off()

    style = {"fontsize": _FONT_POINTS * scale, "va": "center", **PLAIN}
    faint = {**style, "fontsize": 0.85 * _FONT_POINTS * scale, "color": "0.4"}
    ax.text(0, -1.7 * _ROW, title, fontweight="bold", **style)
    ax.text(0, -1.0 * _ROW, _CAPTION, **faint)
    largest = max(abs(box.tint or 0) for box in boxes) or 1.0
    for box in boxes:
        x, fork = starts[box.depth], starts[box.depth + 1] - 0.65 * _GAP
        frame = {"boxstyle": "round,pad=0.3", "fc": _colour(box.tint, largest), "lw": 0.7 * scale}
        frame |= {"ec": "0.55", "ls": "-" if box.children or box.tint is not None else "--"}
        text = ax.text(x, box.y, box.text, bbox=frame, **style)
        if box.note:
            ax.annotate(box.note, (1, 0.5), (7 * scale, 0), text, "offset points", **faint)
        for side, child in enumerate(box.children):
            xs, ys = [x, fork, fork, starts[child.depth]], [box.y, box.y, child.y, child.y]
            ax.plot(xs, ys, color="0.6", linewidth=0.8 * scale)
            if side == box.missing_side:
                backing = {"boxstyle": "square,pad=0.1", "fc": "white", "lw": 0}
                ax.text(fork + 0.27 * _GAP, child.y, "?", ha="center", bbox=backing, **faint)
    return ax
