"""Checked access to a parsed model file, in which any field may hold anything."""

import reprlib
from typing import Any

import numpy as np

MAX_INDEX = 2**31 - 1


class Fields:
    """Each refusal names the field. Both libraries also write numbers as text."""

    def __init__(self, values: Any, path: str) -> None:
        if not isinstance(values, dict):
            raise ValueError(f"{path} must hold named fields; found {reprlib.repr(values)}.")
        self._values = values
        self.path = path

    def __contains__(self, name: str) -> bool:
        return name in self._values

    def _get(self, name: str, default: Any = None) -> Any:
        if name not in self and default is None:
            raise ValueError(f"{self.path} lacks {name}.")
        return self._values.get(name, default)

    def refusal(self, name: str, rule: str) -> ValueError:
        found = self._values.get(name)
        shown = reprlib.repr(found[:7].tolist() if isinstance(found, np.ndarray) else found)
        return ValueError(f"{name} in {self.path} must {rule}; found {shown}.")

    def child(self, name: str, optional: bool = False) -> "Fields":
        return Fields(self._get(name, {} if optional else None), name)

    def children(self, name: str, label: str) -> "list[Fields]":
        values = self._get(name)
        if not isinstance(values, list):
            raise self.refusal(name, "be a list")
        return [Fields(value, f"{label} {index}") for index, value in enumerate(values)]

    def text(self, name: str, default: str | None = None) -> str:
        value = self._get(name, default)
        if not isinstance(value, str):
            raise self.refusal(name, "be text")
        return value

    def texts(self, name: str, count: int) -> list[str]:
        """`count` of them, or none."""
        values = self._get(name, [])
        values = values.split(" ") if isinstance(values, str) else values
        is_list = isinstance(values, list) and all(isinstance(value, str) for value in values)
        if not is_list or len(values) not in (0, count):
            raise self.refusal(name, f"list {count} names")
        return values

    def _array(self, name: str, dtype: type, count: int | None, default: Any) -> np.ndarray:
        values, kinds = self._get(name, default), "biuf" if dtype is float else "biu"
        rule = "hold numbers" if dtype is float else "hold integers"
        try:
            if isinstance(values, str):
                values = [dtype(word) for word in values.strip("[]()").replace(",", " ").split()]
            # Checked first, because an array of text is as wide as its longest item.
            if isinstance(values, list) and not set(map(type, values)) <= {bool, int, float}:
                raise ValueError
            array = np.atleast_1d(values)
        except ValueError:
            raise self.refusal(name, rule) from None
        if array.size and array.dtype.kind not in kinds:
            raise self.refusal(name, rule)
        if count not in (None, len(array)):
            raise self.refusal(name, f"have length {count}, not {len(array)}")
        return array

    def numbers(
        self, name: str, count: int | None = None, default: Any = None, finite: bool = True
    ) -> np.ndarray:
        """float64"""
        values = self._array(name, float, count, default).astype(np.float64)
        if finite and not np.isfinite(values).all():
            raise self.refusal(name, "be finite")
        return values

    def integers(
        self,
        name: str,
        count: int | None = None,
        low: int = 0,
        high: int = MAX_INDEX,
        default: Any = None,
    ) -> np.ndarray:
        """int64, from `low` to `high`."""
        values = self._array(name, int, count, default)
        if len(values) and not low <= int(values.min()) <= int(values.max()) <= high:
            raise self.refusal(name, f"be from {low} to {high}")
        return values.astype(np.int64)

    def number(self, name: str, default: float | None = None) -> float:
        return self.numbers(name, 1, default).item()

    def integer(
        self, name: str, low: int = 0, high: int = MAX_INDEX, default: int | None = None
    ) -> int:
        return self.integers(name, 1, low, high, default).item()
