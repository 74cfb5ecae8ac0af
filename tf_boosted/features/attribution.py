"""From the features that trees test to the columns that the user passed."""

from collections.abc import Container
from typing import NamedTuple

import numpy as np

from tf_boosted.features.schema import SET_KINDS, ColumnSpec, Schema


class UserColumn(NamedTuple):
    name: str
    spec: ColumnSpec
    index_in_source: int | None  # Of a matrix, dense or sparse.
    features: tuple[int, ...]  # Its own, without derived ones. Only a set has other than one.


def user_columns(schema: Schema, named_tokens: Container[int] | None = None) -> list[UserColumn]:
    """In the order of the training table. A sparse matrix has one for each dimension seen.

    A text has one for each of `named_tokens`, which are features, and one for the rest.
    """
    found, dense = [], iter(range(len(schema.dense)))
    for spec in schema.columns:
        if spec.kind == "sparse":
            for key, feature in sorted(zip(spec.keys, spec.features, strict=True)):
                found.append(UserColumn(schema.names[feature], spec, key, (feature,)))
        elif spec.kind == "text" and named_tokens is not None:
            for key, feature in zip(spec.keys, spec.features, strict=True):
                if feature in named_tokens:
                    found.append(UserColumn(f"{spec.name}: {key}", spec, None, (feature,)))
            rest = tuple(feature for feature in spec.features if feature not in named_tokens)
            found.append(UserColumn(f"{spec.name} (other tokens)", spec, None, rest))
        else:
            features = spec.features if spec.kind in SET_KINDS else (next(dense),)
            found.append(UserColumn(spec.name, spec, spec.index, features))
    return found


class Attribution:
    """Features that come from the same columns are one player, whose credit those share equally.

    The first players are the columns themselves, and the rest are combinations of them.
    """

    def __init__(self, schema: Schema, named_tokens: Container[int] | None = None) -> None:
        self.columns = user_columns(schema, named_tokens)
        self.names = [column.name for column in self.columns]
        self.specs = tuple(column.spec for column in self.columns)
        self.is_sparse = np.array([spec.kind == "sparse" for spec in self.specs], bool)
        self.players = np.zeros(schema.num_features, np.int64)  # By feature.
        self.players[[feature for column in self.columns for feature in column.features]] = (
            np.repeat(np.arange(len(self.columns)), [len(c.features) for c in self.columns])
        )
        self.players[: schema.num_primary] = self.players[schema.origins]
        combinations: dict[tuple[int, ...], int] = {}
        first = schema.num_primary
        for table in schema.derived:
            sources = tuple(sorted({int(self.players[member.feature]) for member in table.members}))
            player = sources[0]
            if len(sources) > 1:
                player = combinations.setdefault(sources, len(self.columns) + len(combinations))
            self.players[first : first + table.width] = player
            first += table.width
        self._combinations = list(combinations)

    def share(self, players: np.ndarray, amounts: np.ndarray, out: np.ndarray) -> None:
        """Adds amounts [rows, players, ...] to out [rows, columns, ...]. Players ascend."""
        alone = int(np.searchsorted(players, len(self.columns)))
        out[:, players[:alone]] += amounts[:, :alone]
        for index in range(alone, len(players)):
            members = list(self._combinations[players[index] - len(self.columns)])
            out[:, members] += amounts[:, index, None] / len(members)


def feature_label(schema: Schema, feature: int) -> tuple[str, ColumnSpec]:
    """What to call a feature, and the spec that says how to read its values."""
    if feature < len(schema.dense):
        return schema.names[feature], schema.dense[feature]
    if feature < schema.num_dense:
        return schema.names[feature], ColumnSpec("", None, "number")
    return schema.names[feature], next(s for s in schema.sparse if feature in s.features)
