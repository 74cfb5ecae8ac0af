"""A slow booster that tries every split on the raw rows, written from the formulas alone."""

import dataclasses
import itertools

import numpy as np


@dataclasses.dataclass
class Reference:
    loss: str  # "squared", "logistic" or "softmax"
    num_trees: int = 4
    max_tree_depth: int = 3
    learning_rate: float = 0.25
    l1: float = 0.0
    l2: float = 1.0
    tree_complexity: float = 0.0
    min_node_weight: float = 0.0
    min_examples_per_leaf: int = 1
    pruning_mode: str = "pre_prune"
    multi_class_strategy: str = "diagonal_hessian"
    categorical_split: str = "equality"
    categorical: tuple = ()

    def derivatives(self, logits, y):
        width = logits.shape[1]
        if self.loss == "squared":
            return 2 * (logits - y) / width, np.tile(2 * np.eye(width) / width, (len(y), 1, 1))
        if self.loss == "logistic":
            p = 1 / (1 + np.exp(-logits))
            return p - y, (p * (1 - p))[:, :, None]
        p = np.exp(logits) / np.exp(logits).sum(axis=1, keepdims=True)
        return p - y, p[:, :, None] * (np.eye(width) - p[:, None, :])

    def solve(self, g, h):
        """A node's value, score and Hessian norm."""
        g, h = g.sum(axis=0), h.sum(axis=0)
        if self.multi_class_strategy != "full_hessian":
            h = np.diag(np.diag(h))
        g = np.sign(g) * np.maximum(np.abs(g) - self.l1, 0)
        value = -np.linalg.solve(h + self.l2 * np.eye(len(g)), g)
        return value, -g @ value, np.linalg.norm(h)

    def divisions(self, x):
        for feature, column in enumerate(x.T):
            missing = np.isnan(column)
            values = np.unique(column[~missing])
            if feature not in self.categorical:
                for value in values:
                    yield from ((column <= value) | missing, column <= value)
            elif self.categorical_split == "equality":
                yield from (column == value for value in values)
            else:
                for size in range(1, len(values) + 1):
                    yield from (np.isin(column, s) for s in itertools.combinations(values, size))

    def grow(self, x, g, h, depth):
        """Each row's leaf value, and whether the node was split."""
        value, score, _ = self.solve(g, h)
        best, best_left = -np.inf, None
        for left in self.divisions(x) if depth else ():
            if min(left.sum(), (~left).sum()) < self.min_examples_per_leaf:
                continue
            children = [self.solve(g[side], h[side]) for side in (left, ~left)]
            gain = children[0][1] + children[1][1] - score - self.tree_complexity
            if gain > best and min(child[2] for child in children) > self.min_node_weight:
                best, best_left = gain, left
        values = np.tile(value, (len(x), 1))
        if best_left is None or (best < 0 and self.pruning_mode == "pre_prune"):
            return values, False
        grown = [(s, *self.grow(x[s], g[s], h[s], depth - 1)) for s in (best_left, ~best_left)]
        if best < 0 and not any(was_split for _, _, was_split in grown):
            return values, False
        for side, child_values, _ in grown:
            values[side] = child_values
        return values, True

    def training_logits(self, x, y, weights):
        """`y` is [rows, outputs], one-hot for softmax. There is no bias."""
        logits, width = np.zeros(y.shape), y.shape[1]
        per_class = self.multi_class_strategy == "tree_per_class"
        for _ in range(self.num_trees):
            g, h = self.derivatives(logits, y)
            g, h = g * weights[:, None], h * weights[:, None, None]
            for part in [slice(k, k + 1) for k in range(width)] if per_class else [slice(None)]:
                values, was_split = self.grow(x, g[:, part], h[:, part, part], self.max_tree_depth)
                logits[:, part] += was_split * self.learning_rate * values
        return logits
