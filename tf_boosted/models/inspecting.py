"""The part of a tree model that describes itself."""

from __future__ import annotations

from typing import Any

from tf_boosted.ensemble import inspection
from tf_boosted.models.inference import TreeInferenceModel


class TreeInspectionModel(TreeInferenceModel):
    def feature_importances(self, kind: str = "gain") -> dict[str, float]:
        """By column, largest first: the sum of gain times tree weight, or the "count" of splits."""
        return inspection.feature_importances(self._store.state, kind)

    def summary(
        self, line_length: Any = None, positions: Any = None, print_fn: Any = None, **kwargs: Any
    ) -> None:
        """Prints how each column is read, and the size of the ensemble."""
        lines = [f'Model: "{self.name}"', *inspection.summary_lines(self._store.state)]
        (print_fn or print)("\n".join(lines))
