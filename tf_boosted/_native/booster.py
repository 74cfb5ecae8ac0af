"""The native booster, and the binned data that it learns from. Each is freed by its `close`."""

import contextlib
import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from tf_boosted._native.batch import BLOCK_ROWS, Batch, blocks
from tf_boosted._native.library import (
    Handle,
    as_input,
    as_tensor,
    constant,
    num_threads,
    run,
    run_parallel,
)
from tf_boosted._native.losses import Derivatives
from tf_boosted._native.metrics import NativeMetric, metrics_input
from tf_boosted._util.overlap import overlapped

TreeArrays = Mapping[str, np.ndarray]
# Combines an array over all who hold some rows: its first so many by maxima, and the rest by sums.
Reduce = Callable[[np.ndarray, int], np.ndarray]
BLANK_BIN_FILE = b"tfbtbins"
WINDOW_BYTES = 1 << 23  # So much of a file of bins is resident, for each thread.


class Binning(NamedTuple):
    kinds: np.ndarray
    cuts: np.ndarray  # Feature f's are `cuts[cut_splits[f]:cut_splits[f + 1]]`.
    cut_splits: np.ndarray
    num_categories: np.ndarray  # A feature without cuts or categories is not split on.


@dataclasses.dataclass(frozen=True, kw_only=True)
class BoosterOptions:
    """Most are those of `LearnerConfig`, with every default chosen. A limit of 0 is no limit."""

    loss: str  # "external" if the caller supplies derivatives.
    loss_parameters: np.ndarray
    multi_class_strategy: str
    counted: bool  # Whether histograms count rows. Those added up over batches must.
    allow_narrow: bool  # Whether derivatives may be rounded to 16 bits.
    weight_unit: float  # What a weight of 1 in a data set stands for.
    output_scales: np.ndarray  # [outputs or 0, (of gradients, of Hessians, max_step)]
    l1: float
    l2: float
    tree_complexity: float
    min_node_weight: float
    dead_node_threshold: float
    min_examples_per_leaf: float
    max_step: float
    set_splits: bool
    category_smoothing: float
    max_categories_per_split: int
    max_tree_depth: int
    max_leaves: int
    weak_learner_type: str
    growing_mode: str
    pruning_mode: str
    split_noise: float
    directions: np.ndarray  # By feature, 1, -1 or 0; empty if all are 0.
    group_columns: np.ndarray  # The sets of columns that may interact, end to end.
    group_splits: np.ndarray
    columns: np.ndarray  # By feature, the column that it comes from.
    feature_fraction_per_tree: float
    feature_fraction_per_level: float
    max_unique_columns: int
    subsample: float
    sampling_method: str
    dropout_probability: float
    probability_of_skipping_dropout: float
    seed: int


class RoundUpdate(NamedTuple):
    trees: TreeArrays  # The newest round, in place of any unfinished trees.
    finished: bool
    earlier_weights: np.ndarray  # Empty, unless dropout has changed them.


class Rounds(NamedTuple):
    trees: TreeArrays
    tree_counts: np.ndarray  # Of `trees`, after each round. One may add none.
    losses: np.ndarray  # [rounds, data sets]
    sums: np.ndarray  # [rounds, data sets, the metrics' values]


def _as_update(outputs: dict[str, np.ndarray]) -> RoundUpdate:
    finished, earlier_weights = bool(outputs.pop("finished")), outputs.pop("earlier_weights")
    return RoundUpdate(outputs, finished, earlier_weights)


def _given(array: np.ndarray | None, dtype: str, rows: slice = slice(None), empty: Any = ()) -> Any:
    return constant(empty, dtype) if array is None else np.asarray(array[rows], dtype)


class BinMaps(Handle):
    """A binning that also covers the tests of `trees`, and of the `template` for new ones."""

    def __init__(self, binning: Binning, trees: TreeArrays, template: TreeArrays) -> None:
        self.binning = binning
        self.trees = {**trees, **{f"start_{name}": array for name, array in template.items()}}
        created = run("bin_maps_create", **binning._asdict(), **self.trees)
        super().__init__(created["handle"])
        # Where each feature's bins begin in a histogram, and where the last one's end.
        self.offsets: np.ndarray = created["offsets"]


class BinnedDataset(Handle):
    """Rows as bins, with their labels. It never changes, so boosters on its maps may share it."""

    @classmethod
    def of(
        cls,
        maps: BinMaps,
        features: Callable[[slice], Batch],
        labels: np.ndarray,
        weights: np.ndarray | None,
        offsets: np.ndarray | None,
        trainable: bool = True,  # If not, the rows are only evaluated, and take half the memory.
        file: int = -1,  # A descriptor. The bins go there if it is blank, or else come from there.
        block_rows: int = BLOCK_ROWS,
    ) -> "BinnedDataset":
        def read(rows: slice) -> tuple[slice, Batch]:
            return rows, features(rows)

        def add(op: str, rows: slice, batch: Batch, **inputs: object) -> np.ndarray:
            inputs.update(
                labels=np.asarray(labels[rows]), example_weights=_given(weights, "float32", rows)
            )
            inputs["logit_offsets"] = _given(offsets, "float64", rows, empty=((),))
            return run_parallel(f"dataset_{op}", batch, **inputs)

        first, *others = blocks(num_rows := len(labels), block_rows)
        own = {"num_rows": num_rows, "trainable": trainable, "file": constant(file, "int64")}
        own["window_bytes"] = constant(WINDOW_BYTES, "int64")
        data = cls(add("create", *read(first), bin_maps=maps.id, **own))
        with contextlib.ExitStack() as on_failure:
            on_failure.callback(data.close)
            # Writing a file leaves all cores but one idle.
            for block in overlapped(read, others) if file >= 0 else map(read, others):
                add("add", *block, dataset=data.id)
            on_failure.pop_all()
        return data

    def row_hashes(self) -> np.ndarray:
        """uint64, equal for rows with the same bins, labels, weight and offsets."""
        return run_parallel("dataset_hash_rows", dataset=self.id).view(np.uint64)

    def with_row_keys(self, keys: np.ndarray) -> "BinnedDataset":
        """The same rows, not a copy, which sampling draws by `keys` and not by their positions."""
        return BinnedDataset(run("dataset_with_keys", dataset=self.id, keys=keys.view(np.int64)))


class Watched:
    """What is measured after each round: the loss on some data sets, and the metrics on some."""

    def __init__(
        self,
        for_loss: Sequence[BinnedDataset],
        for_metrics: Sequence[BinnedDataset],
        metrics: Sequence[NativeMetric],
    ) -> None:
        self.inputs = {
            "for_loss": as_tensor(np.array([data.id for data in for_loss], np.int64)),
            "for_metrics": as_tensor(np.array([data.id for data in for_metrics], np.int64)),
            "metrics": as_tensor(metrics_input(metrics)),
        }


class Booster(Handle):
    """Goes on from the trees of `maps`, or from `trees` that have since been grown on those.

    `attempt` keys the random draws of the next round.
    """

    def __init__(
        self,
        maps: BinMaps,
        options: BoosterOptions,
        bias: np.ndarray,
        attempt: int,
        trees: TreeArrays | None = None,
    ) -> None:
        self.maps, self.options = maps, options
        self.inputs = dict(maps.trees, **vars(options), bias=bias, attempt=np.array(attempt, int))
        self.inputs.update(trees or {})
        super().__init__(run("booster_create", bin_maps=maps.id, **self.inputs))
        self._own = {"booster": constant(self.id, "int64"), "num_threads": num_threads()}

    def _run(self, op: str, /, **inputs: object) -> Any:
        return run(f"booster_{op}", **self._own, **inputs)

    def logits(
        self, data: BinnedDataset, weights: np.ndarray | None = None, for_training: bool = False
    ) -> np.ndarray:
        given = _given(weights, "float32")
        return self._run("logits", dataset=data.id, tree_weights=given, for_training=for_training)

    def total_loss(self, data: BinnedDataset, weights: np.ndarray | None = None) -> float:
        return float(self._run("loss", dataset=data.id, tree_weights=_given(weights, "float32")))

    def set_derivatives(self, data: BinnedDataset, derivatives: Derivatives) -> None:
        _, gradients, hessians, cross = derivatives
        cross = np.empty((len(gradients), 0), np.float32) if cross is None else cross
        given = {"gradients": as_tensor(gradients), "hessians": as_tensor(hessians), "cross": cross}
        self._run("set_derivatives", dataset=data.id, **given)

    def boost(self, data: BinnedDataset, rate: float, reduce: Reduce | None = None) -> RoundUpdate:
        """Grows from all holders' rows, for as long as the present derivatives hold."""
        combined, step = _given(None, "float64"), {"learning_rate": rate, "shared": bool(reduce)}
        while True:
            outputs = self._run("boost", dataset=data.id, combined=combined, **step)
            pending, num_maxima = outputs.pop("pending"), outputs.pop("pending_maxima")
            if reduce is None or not len(pending):
                return _as_update(outputs)
            combined = reduce(pending, int(num_maxima))

    def rounds(self, data: BinnedDataset, rate: float, count: int, watched: Watched) -> Rounds:
        """For the sole holder of the rows, with a native loss and no dropout."""
        step = {"learning_rate": constant(rate, "float32"), "num_rounds": constant(count, "int64")}
        found = self._run("rounds", dataset=constant(data.id, "int64"), **step, **watched.inputs)
        return Rounds(found, found.pop("tree_counts"), found.pop("losses"), found.pop("sums"))

    def accumulate(
        self, data: BinnedDataset, earlier: np.ndarray | None = None, close: bool = False
    ) -> tuple[np.ndarray, float]:
        """The rows' histograms, [leaves, bins, lanes], added to any `earlier` ones, and the rows'
        native loss. It can `close` `data`."""
        given = constant((((),),), "float64") if earlier is None else as_input(earlier)
        inputs = {"dataset": data.id, "earlier": given, "release": constant(close, "bool")}
        found = self._run("accumulate", **inputs)
        if close:
            data.close.detach()
        return found["histograms"], float(found["total_loss"])

    def grow(self, histograms: np.ndarray, learning_rate: float) -> RoundUpdate:
        sums = as_input(histograms)
        return _as_update(self._run("grow", histograms=sums, learning_rate=learning_rate))

    def finish(self, learning_rate: float) -> RoundUpdate:
        return _as_update(self._run("finish", learning_rate=learning_rate))
