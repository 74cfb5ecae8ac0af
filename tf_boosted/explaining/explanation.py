"""What `explain` returns, and the tables that it makes."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

from tf_boosted._util.checks import check_choice, check_integer, import_extra, preview
from tf_boosted.explaining.summary import value_text
from tf_boosted.features.schema import SET_KINDS, ColumnSpec

# How to sort a row's values, so that its main reasons come first and are above 0.
_DIRECTIONS = {"both": np.abs, "up": np.positive, "down": np.negative}


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Explanation:
    """What `explain` returns. `values.sum(axis=1) + base_values` is `predict_logits`.

    Attributes:
        values: float64 `[rows, columns, outputs]`: each column's part of each logit.
        base_values: float64 `[rows, outputs]`: the expected logits, and each row's offsets.
        feature_names: The names of the columns.
        interaction_values: If asked for, float64 `[rows, columns, columns, outputs]`. A pair's
            interaction is halved between its two places, and the diagonal holds the rest, so
            `interaction_values.sum(axis=2)` is `values`.
    """

    values: np.ndarray
    base_values: np.ndarray
    feature_names: list[str]
    _data: np.ndarray  # [rows, columns], as the trees see them. A set is its size.
    _specs: Sequence[ColumnSpec]
    _output_names: list[str]
    interaction_values: np.ndarray | None = None
    _index: Any = None  # That of a pandas frame.
    _are_classes: bool = False

    def __repr__(self) -> str:
        return "Explanation(rows={}, columns={}, outputs={})".format(*self.values.shape)

    def to_shap(self) -> Any:
        """Converts the explanation for `shap.plots`.

        Returns:
            A `shap.Explanation`. A single output loses its axis, as the plots expect.
        """
        shap = import_extra("shap", "shap", "to_shap")
        data = self._data + [float(spec.origin) for spec in self._specs]
        shown = None
        if worded := [i for i, s in enumerate(self._specs) if s.kind in ("category", "date")]:
            shown = data.astype(object)
            for index in worded:
                distinct, codes = np.unique(self._data[:, index], return_inverse=True)
                texts = [value_text(self._specs[index], value) for value in distinct.tolist()]
                shown[:, index] = np.array(texts, object)[codes]
        single = self.values.shape[2] == 1
        return shap.Explanation(
            self.values[:, :, 0] if single else self.values,
            base_values=self.base_values[:, 0] if single else self.base_values,
            data=data,
            display_data=shown,
            feature_names=list(self.feature_names),
            output_names=None if single else self._output_names,
        )

    def _output(self, output: Any) -> int:
        if str(output) not in self._output_names:
            known = preview(self._output_names)
            raise ValueError(f"output must be one of {known}; received {output!r}.")
        return self._output_names.index(str(output))

    def to_frame(self, output: Any = None) -> Any:
        """Tabulates the values.

        Args:
            output: Of several outputs, a class or a position. Without it, the frame's columns have
                two levels: the output, and the column.

        Returns:
            A pandas DataFrame, with the index of the frame that was explained.
        """
        pandas = import_extra("pandas", "pandas", "to_frame")
        if output is not None or len(self._output_names) == 1:
            own = self.values[:, :, 0 if output is None else self._output(output)]
            return pandas.DataFrame(own, self._index, self.feature_names, copy=True)
        frames = {name: self.to_frame(name) for name in self._output_names}
        return pandas.concat(frames, axis=1, names=["output", "column"])

    def reasons(self, count: int = 3, *, direction: str = "both", output: Any = None) -> Any:
        """Lists each row's main reasons, strongest first.

        Args:
            count: The most reasons for one row.
            direction: "up" for what raises the logit, "down" for what lowers it, or "both". A
                column that contributes nothing in that direction is no reason.
            output: A class or a position. By default, each row's likeliest class or first output.

        Returns:
            A pandas DataFrame with a line for each reason. Its columns are "row", "rank",
            "column", "value" and "contribution", and for several outputs "output".
        """
        pandas, count = (
            import_extra("pandas", "pandas", "reasons"),
            check_integer("count", count, 1),
        )
        outputs = np.full(len(self.values), 0 if output is None else self._output(output))
        if output is None and self._are_classes:
            outputs = (self.values.sum(axis=1) + self.base_values).argmax(axis=1)
        values = self.values[np.arange(len(outputs)), :, outputs]
        strengths = _DIRECTIONS[check_choice("direction", direction, _DIRECTIONS)](values)
        order = np.argsort(-strengths, axis=1, kind="stable")[:, :count]
        rows, ranks = np.nonzero(np.take_along_axis(strengths, order, 1) > 0)
        columns = order[rows, ranks]
        pairs = zip(columns.tolist(), self._data[rows, columns].tolist(), strict=True)
        found = {
            "row": rows if self._index is None else self._index.to_flat_index()[rows],
            "rank": ranks + 1,
            "output": np.array(self._output_names, object)[outputs[rows]],
            "column": np.array(self.feature_names, object)[columns],
            "value": [self._text(column, value) for column, value in pairs],
            "contribution": values[rows, columns],
        }
        return pandas.DataFrame(found).drop(columns=["output"] * (len(self._output_names) == 1))

    def _text(self, column: int, value: float) -> str:
        spec = self._specs[column]
        if spec.kind == "text" and self.feature_names[column].startswith(f"{spec.name}: "):
            return "present" if value else "absent"
        if spec.kind in SET_KINDS:
            return f"{value:.0f} known {'tokens' if spec.kind == 'text' else 'items'}"
        is_unknown = spec.kind == "category" and value != value
        return "missing or unseen" if is_unknown else value_text(spec, value)
