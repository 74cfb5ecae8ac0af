"""Takes a DataFrame's plain numbers in one piece, at no cost in Python for each column."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

from tf_boosted.data.readers import library_of
from tf_boosted.data.table import Table, read_table

_FEWEST_COLUMNS = 16
_MOST_VALUES = 1 << 23  # Taking them makes a copy, and with more the columns' cost is lost anyway.


def read_wide_frame(x: Any, plain: Sequence[str], others: Sequence[str]) -> Table | None:
    """A table of the `others`, with `plain` as its matrix. None if `read_table` should do it."""
    if len(plain) < _FEWEST_COLUMNS or library_of(x) != "pandas" or x.ndim != 2:
        return None
    places = dict(zip(map(str, x.columns.tolist()), range(x.shape[1]), strict=True))
    own, rest = (list(map(places.get, names)) for names in (plain, dict.fromkeys(others)))
    if len(places) < x.shape[1] or None in own or None in rest or len(x) * len(own) > _MOST_VALUES:
        return None
    numbers = x.take(own, axis=1)
    dtypes = set(numbers.dtypes.tolist())
    if not all(isinstance(dtype, np.dtype) and dtype.kind in "biuf" for dtype in dtypes):
        return None
    table = read_table(x.take(rest, axis=1)) if rest else Table({}, len(x))
    return dataclasses.replace(table, plain=numbers.to_numpy(np.result_type(*dtypes, np.float32)))
