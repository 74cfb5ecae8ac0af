"""Works out which of a LightGBM model's columns were pandas categories.

LightGBM saves each such column's values, in order, but not its position. Ordered categories are
among them though it treats them as numbers, and columns of codes are not.
"""

import contextlib
import math
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Any


def _greatest_code(info: str) -> float | None:
    """From `feature_infos`: None for an unused column, infinity if it cannot have held codes."""
    if info == "none":
        return None
    with contextlib.suppress(ValueError):
        values = [int(word) for word in info.strip("[]").split(":")]
        if not info.startswith("[") or min(values) >= 0:
            return max(values)
    return math.inf


def _earliest(
    sizes: Iterable[int], columns: Iterable[int], fits: Callable[[int, int], bool]
) -> list[int | None]:
    remaining = iter(columns)
    return [next((column for column in remaining if fits(column, size)), None) for size in sizes]


def locate(
    vocabularies: Sequence[Sequence[Any]], infos: Sequence[str], categorical: Collection[int]
) -> list[int]:
    """The column of each vocabulary."""
    sizes, greatest = [len(v) for v in vocabularies], [_greatest_code(info) for info in infos]

    def could_fit(column: int, size: int) -> bool:
        return (greatest[column] or -1) < size

    def fills(column: int, size: int) -> bool:
        return could_fit(column, size) if column in categorical else greatest[column] == size - 1

    ranges = {code for column, code in enumerate(greatest) if column not in categorical}

    def has_no_rival(column: int, size: int) -> bool:
        return greatest[column] == size - 1 or (could_fit(column, size) and size - 1 not in ranges)

    attempts: list[tuple[Sequence[int], Callable[[int, int], bool]]] = []
    is_text = all(isinstance(value, str) for values in vocabularies for value in values)
    if len(sizes) == len(categorical):
        attempts.append((sorted(categorical), could_fit if is_text else has_no_rival))
    attempts.append((range(len(infos)), could_fit))
    # With text a guess is safe: if it is wrong, text arrives where numbers must, and is refused.
    if is_text:
        attempts.append((range(len(infos)), fills))
        attempts.append((sorted(categorical), could_fit))
        attempts.append((range(len(infos)), lambda column, size: greatest[column] == size - 1))
    for columns, fits in attempts:
        first = _earliest(sizes, columns, fits)
        if None not in first and first == _earliest(sizes[::-1], columns[::-1], fits)[::-1]:
            return [column for column in first if column is not None]
    raise ValueError(
        f"pandas_categorical lists the values of {len(sizes)} columns, and the file does not tell "
        "which columns those are. Train with unordered categories and categorical_feature='auto', "
        "or delete that line from the file and pass codes."
    )
