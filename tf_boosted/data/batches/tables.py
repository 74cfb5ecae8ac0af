"""Streams whose batches are whole tables, labels and all: Arrow's, or an iterator of frames."""

import dataclasses
from collections.abc import Iterator
from typing import Any

from tf_boosted.data.readers import library_of
from tf_boosted.data.table import check_present, inputs_of

_BATCH_ROWS = 1 << 16


def is_arrow_stream(x: Any) -> bool:
    """A dataset, a scanner or a reader of record batches."""
    return hasattr(x, "read_next_batch") or is_arrow_dataset(x)


def is_arrow_dataset(x: Any) -> bool:
    """Or a scanner: one that has an end, and can be read again."""
    return hasattr(x, "count_rows") and library_of(x) == "pyarrow"


def record_batches(x: Any) -> Iterator[Any]:
    if hasattr(x, "scanner"):
        from pyarrow.dataset import ParquetFileFormat, ParquetFragmentScanOptions

        # By default Arrow reads several whole files ahead.
        options: dict[str, Any] = {"batch_readahead": 1, "fragment_readahead": 1}
        if isinstance(getattr(x, "format", None), ParquetFileFormat):
            options["fragment_scan_options"] = ParquetFragmentScanOptions(
                use_buffered_stream=True, buffer_size=1 << 18, pre_buffer=False
            )
        x = x.scanner(batch_size=_BATCH_ROWS, **options)
    return iter(x.to_reader() if is_arrow_dataset(x) else x)


def are_names(y: Any) -> bool:
    names = y if isinstance(y, (list, tuple)) else [y]
    return bool(names) and all(isinstance(name, str) for name in names)


@dataclasses.dataclass(frozen=True)
class LabelledTables:
    """A stream of tables, and the names of their columns of labels and of weights."""

    tables: Any
    labels: Any
    weights: str | None
    is_inherited: bool = False  # The names are the training data's, and batches may do without.

    def split(self, table: Any) -> tuple[Any, ...]:
        if isinstance(table, tuple):
            if self.is_inherited:
                return table
            raise ValueError("The batches hold their own labels, so y must be None.")
        found = inputs_of(table)
        names = [self.labels] if isinstance(self.labels, str) else self.labels
        check_present(names, found, "for y")
        y = {name: found.pop(name) for name in names}
        weights = None
        if self.weights is not None:
            check_present([self.weights], found, "for sample_weight")
            weights = found.pop(self.weights)
        # An Arrow batch knows which of its columns were a pandas index.
        return table.select(list(found)) if library_of(table) == "pyarrow" else found, y, weights
