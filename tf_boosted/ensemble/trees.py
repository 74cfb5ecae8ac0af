"""The trees, as flat arrays. `docs/format.md` describes them."""

import dataclasses
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, DTypeLike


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


class Tree(NamedTuple):
    """One to build an ensemble from. Nodes are breadth first: split k has 2k + 1 on its left."""

    features: np.ndarray  # -1 in a leaf.
    thresholds: np.ndarray
    missing_left: np.ndarray
    categories: Mapping[int, ArrayLike]  # By node, the ids that go left, ascending.
    values: np.ndarray  # [nodes, width]
    gains: np.ndarray | float = 0.0
    covers: np.ndarray | float = 0.0
    weight: float = 1.0
    output: int = 0
    round: int = 0
    num_layers: int = 0
    is_finished: bool = True


def _empty(dtype: DTypeLike, *widths: int) -> Callable[[], np.ndarray]:
    return lambda: np.empty((0, *widths), dtype)


def _column(array: str, index: int) -> Any:
    return property(lambda ensemble: getattr(ensemble, array)[:, index])


@dataclasses.dataclass(frozen=True, eq=False)
class Ensemble:
    """Immutable. Extending it takes time in proportion to what is added."""

    trees: np.ndarray = dataclasses.field(default_factory=_empty(np.int32, 5))
    weights: np.ndarray = dataclasses.field(default_factory=_empty(np.float32))
    nodes: np.ndarray = dataclasses.field(default_factory=_empty(np.int32, 3))
    thresholds: np.ndarray = dataclasses.field(default_factory=_empty(np.float64))
    node_stats: np.ndarray = dataclasses.field(default_factory=_empty(np.float64, 2))
    values: np.ndarray = dataclasses.field(default_factory=_empty(np.float32, 1))
    categories: np.ndarray = dataclasses.field(default_factory=_empty(np.int64))  # node << 32 | id
    _storage: Mapping[str, _Storage] = dataclasses.field(default_factory=dict, repr=False)

    # By tree, and by node. The right child follows the left.
    roots, outputs, rounds = (_column("trees", index) for index in range(3))
    features, lefts, missing_left = (_column("nodes", index) for index in range(3))
    gains, covers = (_column("node_stats", index) for index in range(2))

    @classmethod
    def of(cls, trees: Iterable[Tree]) -> "Ensemble":
        parts: dict[str, list[ArrayLike]] = {name: [] for name in ARRAY_NAMES}
        root = 0
        for tree in trees:
            is_split = tree.features >= 0
            lefts = (root + 2 * np.cumsum(is_split) - 1) * is_split
            parts["trees"] += [[[root, tree.output, tree.round, tree.num_layers, tree.is_finished]]]
            parts["weights"] += [[tree.weight]]
            parts["nodes"] += [np.c_[tree.features, lefts, is_split * tree.missing_left]]
            parts["thresholds"] += [np.where(is_split, tree.thresholds, 0)]
            parts["node_stats"] += [np.c_[is_split * tree.gains, np.ones(len(lefts)) * tree.covers]]
            parts["values"] += [tree.values]
            for node, ids in sorted(tree.categories.items()):
                parts["categories"] += [(root + node) << 32 | np.asarray(ids, np.int64)]
            root += len(lefts)
        found = ((name, empty.dtype) for name, empty in cls().arrays.items() if parts[name])
        arrays: dict[str, Any] = {n: np.concatenate(parts[n]).astype(dtype) for n, dtype in found}
        return cls(**arrays)

    @property
    def arrays(self) -> dict[str, Any]:
        """Under the names that the ops and the saved format give them."""
        return {name: getattr(self, name) for name in ARRAY_NAMES}

    def __len__(self) -> int:
        return len(self.trees)

    @property
    def width(self) -> int:
        """Of a leaf."""
        return self.values.shape[1]

    @property
    def has_unfinished(self) -> bool:
        return len(self.trees) > 0 and not self.trees.item(-1, 4)

    @property
    def num_rounds(self) -> int:
        """Finished ones."""
        trees = self.trees
        return trees.item(-1, 2) + bool(trees.item(-1, 4)) if len(trees) else 0

    @property
    def unfinished_layers(self) -> int:
        return int(self.trees[-1, 3]) if self.has_unfinished else 0

    def count_in(self, num_rounds: int | None) -> int:
        """How many trees the first rounds have, or all."""
        if num_rounds is None:
            return len(self)
        return int(np.searchsorted(self.rounds, min(num_rounds, len(self))))

    def tree_of_nodes(self) -> np.ndarray:
        return np.repeat(np.arange(len(self)), np.diff(self.roots, append=len(self.nodes)))

    def listed_categories(self) -> tuple[np.ndarray, np.ndarray]:
        """A node and an id, for each category that goes left."""
        return self.categories // 2**32, self.categories % 2**32

    def categories_of(self, node: int) -> list[int]:
        first, end = np.searchsorted(self.categories, [node << 32, node + 1 << 32])
        return (self.categories[first:end] % 2**32).tolist()

    def first_trees(self, count: int) -> "Ensemble":
        """Views, not copies."""
        return self if count == len(self) else next(self.first_of_each([count]))

    def first_of_each(self, counts: ArrayLike) -> Iterator["Ensemble"]:
        """`first_trees` for many counts."""
        counts, inside = np.asarray(counts), np.less(counts, len(self))
        sizes = np.full(len(counts), len(self.nodes), np.int64)
        sizes[inside] = self.trees[counts[inside], 0]
        listed = self.categories.searchsorted(sizes << 32)
        for count, size, num_keys in np.column_stack([counts, sizes, listed]).tolist():
            by_tree, keys = (self.trees[:count], self.weights[:count]), self.categories[:num_keys]
            by_node = self.nodes[:size], self.thresholds[:size], self.node_stats[:size]
            yield Ensemble(*by_tree, *by_node, self.values[:size], keys, self._storage)

    @classmethod
    def side_by_side(cls, parts: Sequence["Ensemble"]) -> "Ensemble":
        """Each round holds the trees of that round in all the parts. All must be finished."""
        parts = [part for part in parts if len(part)]
        if not parts:
            return cls()
        arrays = {n: np.concatenate([part.arrays[n] for part in parts]) for n in ARRAY_NAMES}
        counts = [len(part.nodes) for part in parts]
        firsts = np.cumsum([0, *counts[:-1]])
        by_tree = np.argsort(arrays["trees"][:, 2], kind="stable")
        rounds = np.concatenate([part.rounds[part.tree_of_nodes()] for part in parts])
        by_node = np.argsort(rounds, kind="stable")
        places = np.empty_like(by_node)
        places[by_node] = np.arange(len(by_node))
        trees, nodes = arrays["trees"], arrays["nodes"]
        trees[:, 0] = places[trees[:, 0] + np.repeat(firsts, [len(part) for part in parts])]
        nodes[:, 1] = places[nodes[:, 1] + np.repeat(firsts, counts)] * (nodes[:, 0] >= 0)
        listed = arrays.pop("categories")
        owners = (listed >> 32) + np.repeat(firsts, [len(part.categories) for part in parts])
        ordered: dict[str, Any] = {
            name: array[by_tree if name in ("trees", "weights") else by_node]
            for name, array in arrays.items()
        }
        return cls(**ordered, categories=np.sort(places[owners] << 32 | listed % 2**32))

    def with_round(
        self, added: Mapping[str, np.ndarray], earlier_weights: np.ndarray
    ) -> "Ensemble":
        """With the op's `added` in place of any unfinished trees, and others' weights if given."""
        count = self.count_in(self.num_rounds) if self.has_unfinished else len(self)
        arrays, storage = self.first_trees(count).arrays, dict(self._storage)
        if len(earlier_weights):
            arrays["weights"] = earlier_weights
            storage.pop("weights", None)
        for name, tail in added.items():
            if name not in storage or not storage[name].fits(arrays[name], tail):
                storage[name] = _Storage(arrays[name], tail)
            arrays[name] = storage[name].append(tail)
        return Ensemble(**arrays, _storage=storage)


ARRAY_NAMES = tuple(field.name for field in dataclasses.fields(Ensemble)[:-1])
