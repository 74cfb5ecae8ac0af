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
    """Features that come from the same columns are one player, whose credit those share.

    The first players are the columns themselves, and the rest are combinations of them. Shares are
    equal, except in a sum, where they follow how much each column moves it.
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
        self._shares = [dict.fromkeys(sources, 1 / len(sources)) for sources in combinations]
        for index, feature in enumerate(range(schema.first_sum, schema.num_dense)):
            assert schema.sums is not None
            self.players[feature] = len(self.columns) + len(self._shares)
            shares = schema.sums.shares(index).items()
            self._shares.append({int(self.players[source]): share for source, share in shares})

    def players_of(self, other: Schema) -> np.ndarray:
        """For each feature of another schema of some of the same columns, that column."""
        place = {
            (column.spec.source, column.spec.index): at for at, column in enumerate(self.columns)
        }
        players = np.zeros(other.num_features, np.int64)
        dense = np.array([place[spec.source, spec.index] for spec in other.dense], np.int64)
        players[: other.num_primary] = dense[other.origins]
        for spec in other.sparse:
            own = self.specs[column := place[spec.source, spec.index]]
            by_key = dict(zip(own.keys, self.players[list(own.features)], strict=True))
            players[list(spec.features)] = [by_key.get(key, column) for key in spec.keys]
        return players

    def share(self, players: np.ndarray, amounts: np.ndarray, out: np.ndarray) -> None:
        """Adds amounts [rows, players, ...] to out [rows, columns, ...]. Players ascend."""
        alone = int(np.searchsorted(players, len(self.columns)))
        out[:, players[:alone]] += amounts[:, :alone]
        for index in range(alone, len(players)):
            for column, share in self._shares[players[index] - len(self.columns)].items():
                out[:, column] += amounts[:, index] * share


def feature_label(schema: Schema, feature: int) -> tuple[str, ColumnSpec]:
    """What to call a feature, and the spec that says how to read its values."""
    if feature < len(schema.dense):
        return schema.names[feature], schema.dense[feature]
    if feature < schema.num_dense:
        return schema.names[feature], ColumnSpec("", None, "number")
    return schema.names[feature], next(s for s in schema.sparse if feature in s.features)
