"""The flat arrays that hold the trees. `docs/format.md` describes them."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

# Columns of `trees`, `nodes` and `node_stats`.
ROOT, OUTPUT, ROUND, LAYERS, FINALIZED = range(5)
FEATURE, LEFT, MISSING_LEFT = range(3)
GAIN, COVER = range(2)

EMPTY_ARRAYS: Mapping[str, np.ndarray] = {
    "trees": np.empty((0, 5), np.int32),
    "weights": np.empty(0, np.float32),
    "nodes": np.empty((0, 3), np.int32),
    "thresholds": np.empty(0, np.float64),
    "node_stats": np.empty((0, 2), np.float64),
    "values": np.empty((0, 1), np.float32),
    "categories": np.empty(0, np.int64),
}


class _Storage:
    """Room to append to. What is below `used` never changes, so views of it are snapshots."""

    def __init__(self, head: np.ndarray, like: np.ndarray) -> None:
        self.array = np.empty((2 * (len(head) + len(like)), *like.shape[1:]), like.dtype)
        self.used = len(head)
        if len(head):
            self.array[: self.used] = head

    def fits(self, head: np.ndarray, tail: np.ndarray) -> bool:
        return self.used == len(head) and self.used + len(tail) <= len(self.array)

    def append(self, tail: np.ndarray) -> np.ndarray:
        start, self.used = self.used, self.used + len(tail)
        self.array[start : self.used] = tail
        view = self.array[: self.used]
        view.flags.writeable = False
        return view


class Trees:
    """An immutable ensemble. Extending it takes time in proportion to what is added."""

    def __init__(
        self,
        arrays: Mapping[str, np.ndarray] = EMPTY_ARRAYS,
        storage: Mapping[str, _Storage] | None = None,
    ) -> None:
        self.arrays = arrays
        self._storage = storage or {}

    def __len__(self) -> int:
        return len(self.arrays["trees"])

    @property
    def has_unfinished(self) -> bool:
        return len(self) > 0 and not self.arrays["trees"][-1, FINALIZED]

    @property
    def num_rounds(self) -> int:
        """Finished ones."""
        return int(self.arrays["trees"][-1, ROUND]) + 1 - self.has_unfinished if len(self) else 0

    @property
    def unfinished_layers(self) -> int:
        return int(self.arrays["trees"][-1, LAYERS]) if self.has_unfinished else 0

    def count_in(self, num_rounds: int) -> int:
        """How many trees the first rounds have."""
        return int(np.searchsorted(self.arrays["trees"][:, ROUND], min(num_rounds, len(self))))

    def tree_of_nodes(self) -> np.ndarray:
        sizes = np.diff(self.arrays["trees"][:, ROOT], append=len(self.arrays["nodes"]))
        return np.repeat(np.arange(len(self)), sizes)

    def _finished_arrays(self) -> Mapping[str, np.ndarray]:
        if not self.has_unfinished:
            return self.arrays
        count = self.count_in(self.num_rounds)
        num_nodes = int(self.arrays["trees"][count, ROOT])
        num_keys = int(np.searchsorted(self.arrays["categories"], num_nodes << 32))
        sizes = {"trees": count, "weights": count, "categories": num_keys}
        return {name: array[: sizes.get(name, num_nodes)] for name, array in self.arrays.items()}

    def with_round(self, added: Mapping[str, np.ndarray], earlier_weights: np.ndarray) -> Trees:
        """With `added` in place of any unfinished trees, and the others' weights if given."""
        arrays, storage = dict(self._finished_arrays()), dict(self._storage)
        if len(earlier_weights):
            arrays["weights"] = earlier_weights
            storage.pop("weights", None)
        for name, tail in added.items():
            if name not in storage or not storage[name].fits(arrays[name], tail):
                storage[name] = _Storage(arrays[name], tail)
            arrays[name] = storage[name].append(tail)
        return Trees(arrays, storage)
