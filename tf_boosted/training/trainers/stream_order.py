"""Notices a stream that is sorted by its labels."""

import numpy as np

from tf_boosted._util.checks import warn

_FEWEST_ROWS = 50  # With so many, chance never moves a layer's mean by a standard deviation.


class OrderWatch:
    """Warns, once, when a layer's mean label is far from that of the stream so far."""

    def __init__(self) -> None:
        self._origin: float | None = None
        self._layer, self._stream = np.zeros(3), np.zeros(3)  # Count, sum, sum of squares.
        self._warned = False

    def add(self, labels: np.ndarray) -> None:
        if not len(labels):
            return
        self._origin = float(labels[0, 0]) if self._origin is None else self._origin
        values = labels[:: len(labels) // 4096 + 1, 0] - self._origin
        self._layer += len(values), values.sum(), np.square(values).sum()

    def end_layer(self) -> None:
        layer, self._layer = self._layer, np.zeros(3)
        self._stream += layer
        if self._warned or layer[0] < _FEWEST_ROWS:
            return
        _, mean, mean_square = self._stream / self._stream[0]
        if (layer[1] / layer[0] - mean) ** 2 > mean_square - mean**2 > 0:
            self._warned = True
            warn(
                "The labels of one layer's examples differ widely from those before, as in a "
                "sorted stream, so each layer learns from a biased sample. Shuffle the data, or "
                "raise examples_per_layer."
            )
