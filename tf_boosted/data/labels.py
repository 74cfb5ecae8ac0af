"""From the labels that users bring to the numbers that losses take, and back."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from tf_boosted._util.checks import preview
from tf_boosted.data import columns
from tf_boosted.data.columns import Categories, Column, Numbers
from tf_boosted.data.table import real_values

MAX_OUTPUTS = 1 << 14


@dataclasses.dataclass(frozen=True)
class LabelSpec:
    num_outputs: int  # The width of the logits.
    classes: tuple[Any, ...] = ()  # A classifier's labels, in the order of its probabilities.
    one_hot: bool = False  # Whether they came one-hot, as a custom loss then expects them.
    link: str = ""  # "exp" or "sigmoid", if a regressor's first loss needed predictions in a range.
    names: tuple[str, ...] = ()  # Of the columns of y, if it was a table of several.
    spread: float = 0.0  # Of the first labels, if the head needs their scale.

    def __post_init__(self) -> None:
        if not 1 <= self.num_outputs <= MAX_OUTPUTS:
            raise ValueError(
                f"y needs {self.num_outputs} outputs or classes; the limit is {MAX_OUTPUTS}. "
                "If it holds amounts, use a regressor."
            )

    def to_json(self) -> dict[str, Any]:
        return {k: v for k, v in dataclasses.asdict(self).items() if v or k != "spread"}

    @classmethod
    def from_json(cls, saved: Mapping[str, Any]) -> "LabelSpec":
        lists = {name: tuple(saved.get(name, ())) for name in ("classes", "names")}
        return cls(**{**saved, **lists})

    def with_names_of(self, y: Column) -> "LabelSpec":
        """One-hot columns that are named after the classes take the classes' order."""
        names = y.names if isinstance(y, columns.Group) else ()
        classes = tuple(map(str, self.classes))
        return dataclasses.replace(self, names=classes if set(classes) == set(names) else names)

    def in_order(self, y: Column) -> Column:
        return columns.ordered_by(self.names, "y", y)


def class_array(classes: tuple[Any, ...]) -> np.ndarray:
    mixed = len({isinstance(label, str) for label in classes}) > 1
    labels = np.array(classes, object if mixed else None)
    # NumPy rounds large integers to floats, and strips some characters from the end of text.
    return labels if tuple(labels.tolist()) == classes else np.array(classes, object)


def real_labels(y: Column) -> np.ndarray:
    """float64 [rows, width], all finite."""
    values = real_values("y", y)
    values = values[:, None] if values.ndim == 1 else values
    if not np.isfinite(values).all():
        row = np.flatnonzero(~np.isfinite(values).all(axis=1))[0]
        raise ValueError(
            f"y must be finite, but row {row} is {values[row].squeeze()}. Drop or fill such rows."
        )
    return values


def times_and_events(y: Column) -> np.ndarray:
    """float64 [rows, 2], checked."""
    values = real_labels(y)
    if values.shape[1] != 2:
        raise ValueError(
            "y needs two columns: the time, and then 1 for an event or 0 if the row is censored. "
            f"It has {values.shape[1]}."
        )
    times, events = values.T
    if len(bad := np.flatnonzero((events != 0) & (events != 1))):
        advice = " Are its columns swapped?" if ((times == 0) | (times == 1)).all() else ""
        raise ValueError(
            "The second column of y must be 1 for an event or 0 if the row is censored, but row "
            f"{bad[0]} has {events[bad[0]]:g}.{advice}"
        )
    if len(bad := np.flatnonzero(times < 0)):
        raise ValueError(
            f"A time must not be negative, but row {bad[0]} of y has {times[bad[0]]:g}. Mark a "
            "censored row with 0 in the second column."
        )
    return values


def plain_label(label: Any) -> Any:
    """The label as a type that JSON keeps."""
    label = label.item() if isinstance(label, np.generic) else label
    return label if isinstance(label, (bool, int, float)) else columns.category_text(label)


def _class_column(y: Column) -> Categories:
    """Class labels without missing ones; one-hot rows become their positions."""
    if columns.width_of(y) > 1:
        values = real_labels(y)
        bad = np.flatnonzero(
            ((values != 0) & (values != 1)).any(axis=1) | (values.sum(axis=1) != 1)
        )
        if len(bad):
            raise ValueError(
                f"y has {values.shape[1]} columns, so it must be one-hot, but row {bad[0]} is "
                f"{values[bad[0]]}. For several labels a row, use heads.MultiLabelHead."
            )
        return Categories(values.argmax(axis=1), range(values.shape[1]))
    if isinstance(y, columns.Arrays):
        raise y.refusal("y")
    if not isinstance(y, (Numbers, Categories)):
        raise TypeError("y must hold one class in each row; received sparse or ragged values.")
    if isinstance(y, Numbers) and y.missing is None and ((y.values == 0) | (y.values == 1)).all():
        return Categories(y.values.astype(np.int8), np.array([0, 1], y.values.dtype).tolist())
    found = columns.as_categories(y)
    bad_values = [columns.is_missing(v) or v in (np.inf, -np.inf) for v in found.values]
    bad = np.flatnonzero(np.array([*bad_values, True])[found.codes])
    if len(bad):
        raise ValueError(
            f"y must have a class in every row, but row {bad[0]} is missing, NaN or infinite. "
            "Drop or fill such rows."
        )
    return found


def _present(found: Categories) -> list[Any]:
    is_present = np.zeros(len(found.values), bool)
    is_present[found.codes] = True
    return [plain_label(found.values[code]) for code in np.flatnonzero(is_present).tolist()]


def infer_classes(y: Column, n_classes: int | None) -> tuple[Any, ...]:
    """Sorted. Labels that are class indices may leave out some of `n_classes`."""
    found = _class_column(y)
    if columns.width_of(y) > 1:
        present = list(range(columns.width_of(y)))
    else:
        present = list({columns.category_text(label): label for label in _present(found)}.values())
    if fractions := [x for x in present if isinstance(x, float) and x % 1]:
        raise ValueError(
            f"y must hold classes, but has continuous values such as {fractions[0]}. Use a "
            "regressor, or list the classes in label_keys."
        )
    present.sort(key=lambda label: (isinstance(label, str), label))
    expected = n_classes or max(len(present), 2)
    if len(present) < expected and all(label in range(expected) for label in present):
        kind = type(present[0]) if expected == 2 and present else int
        return tuple(kind(index) for index in range(expected))
    if n_classes is not None and (len(present) > n_classes or len(present) < n_classes > 2):
        raise ValueError(
            f"n_classes is {n_classes}, but y has {len(present)} classes: {preview(present)}. "
            "Change n_classes, or list the classes in label_keys."
        )
    return tuple(present)


def class_indices(y: Column, classes: Sequence[Any], dtype: DTypeLike = np.int64) -> np.ndarray:
    """Of the shape [rows]."""
    found = _class_column(y)
    if columns.width_of(y) > 1:
        if columns.width_of(y) != len(classes):
            raise ValueError(
                f"y is one-hot over {columns.width_of(y)} classes; the model has {len(classes)}."
            )
        return found.codes.astype(dtype)
    # Equal numbers hash alike, so 1, 1.0 and True are one class.
    index_of = {label: index for index, label in enumerate(classes)}
    by_code = [index_of.get(plain_label(value), -1) for value in found.values]
    if by_code == list(range(len(by_code))):
        return found.codes.astype(dtype)
    indices = np.array(by_code, dtype)[found.codes]
    if (indices < 0).any():
        unknown = _present(found.take(np.flatnonzero(indices < 0)))
        raise ValueError(
            f"y has the label {preview(unknown)}, which is not among the model's classes "
            f"({preview(classes)}). To name every class beforehand, pass label_keys or n_classes."
        )
    return indices


def class_factors(class_weight: Any, classes: Sequence[Any]) -> np.ndarray:
    """A weight for each class. Keys are the labels or, failing that, class indices."""
    if not classes:
        raise ValueError("class_weight is only for classifiers. Pass sample_weight instead.")
    if not isinstance(class_weight, Mapping):
        raise TypeError(
            "class_weight must be a dict from class to weight, or in fit 'balanced'; got "
            f"{class_weight!r}."
        )
    given = {plain_label(label): weight for label, weight in class_weight.items()}
    for keys in (classes, range(len(classes))):
        if all(label in keys for label in given):
            return np.array([given.get(key, 1.0) for key in keys], np.float64)
    unknown = [label for label in given if label not in classes]
    raise ValueError(f"class_weight names {preview(unknown)}; the classes are {preview(classes)}.")
