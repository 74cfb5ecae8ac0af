"""A network for each fold, each of several members that share most of their weights."""

from collections.abc import Mapping, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tf_boosted._compat.tracing import Traced
from tf_boosted._native.batch import blocks
from tf_boosted.data.table import Table
from tf_boosted.distribute.team import Team
from tf_boosted.features.schema import Schema
from tf_boosted.network.blended.layers import (
    FoldEmbedding,
    MemberDense,
    MemberScale,
    NumberEmbedding,
)
from tf_boosted.network.blended.sample import Sample
from tf_boosted.network.columns import ColumnNetwork, Layers, Shape, centres_and_scales, is_number
from tf_boosted.network.interface import Inputs

_BINS, _NUMBER_WIDTH, _CATEGORY_WIDTH, _SPARSE_WIDTH = 16, 8, 8, 32
_MOST_DEVIATIONS = 5.0
# A rarer category is embedded as a missing one is, and a rarer sparse feature not at all.
_FEWEST_ROWS, _MOST_EMBEDDED = 5, 4096
_RUN_ROWS = 512


def _commonest(counts: np.ndarray) -> np.ndarray:
    kept = np.sort(np.argsort(-counts, kind="stable")[:_MOST_EMBEDDED])
    return kept[counts[kept] >= _FEWEST_ROWS]


def _knots(scores: np.ndarray) -> list[float]:
    """Quantiles. Where some coincide, the last is repeated."""
    present = scores[np.abs(scores) < 1e30]
    if not len(present):
        return [0.0] * (_BINS + 1)
    own = np.quantile(present, np.linspace(0, 1, _BINS + 1), method="nearest")
    own = np.unique(own.astype(np.float32))
    return np.pad(own, (0, _BINS + 1 - len(own)), "edge").tolist()


def _channels(scores: tf.Tensor, missing: tf.Tensor, knots: np.ndarray) -> tf.Tensor:
    """For each number: itself, whether it is missing, and how far it has come through each bin."""
    scores, widths = tf.cast(tf.clip_by_value(scores, -1e30, 1e30), tf.float32), np.diff(knots)
    slopes = ((widths > 0) / np.maximum(widths, 1e-6)).astype(np.float32)
    ramps = tf.clip_by_value((scores[..., None] - knots[:, :-1]) * slopes, 0, 1) - 0.5 * (
        widths > 0
    )
    own = (
        tf.clip_by_value(scores, -_MOST_DEVIATIONS, _MOST_DEVIATIONS),
        tf.cast(missing, tf.float32),
    )
    return tf.concat([tf.stack(own, axis=-1), ramps], axis=-1)


def describe_columns(schema: Schema, sample: Sample) -> dict[str, Any]:
    numbers, ids = sample.dense[:, is_number(schema)], sample.dense[:, ~is_number(schema)]
    moments = centres_and_scales(numbers, Team())
    centres, scales = np.reshape(moments, (-1, 2)).T
    scores = (numbers - centres) / scales
    knots = np.array([*map(_knots, scores.T)], np.float32).reshape(-1, _BINS + 1)
    some = scores[:2048]
    channels = _channels(tf.constant(np.where(some == some, some, 0)), some != some, knots)
    codes = np.nan_to_num(ids + 1).astype(np.int64)
    counts = [np.bincount(own) for own in codes.T]
    kept = [_commonest(own[1:]) + 1 for own in counts]
    return {
        "schema": schema.to_json(),
        "numbers": moments,
        "knots": knots.tolist(),
        "mean_channels": channels.numpy().mean(axis=0).tolist(),
        "categories": [own.tolist() for own in kept],
        "category_shares": [(a[b] / len(ids)).tolist() for a, b in zip(counts, kept, strict=True)],
        "sparse": _commonest(np.bincount(sample.sparse_features)).tolist(),
        "folds": sample.roles.shape[1],
        "members": 8 if sample.roles.shape[1] < 3 else 4,  # Many folds are an ensemble already.
    }


class BlendedNetwork(ColumnNetwork):
    """Its logits are the mean of all members' in all folds."""

    def __init__(
        self, layer: Layers, shape: Shape, feature_columns: Sequence[str] | None, team: Team
    ) -> None:
        super().__init__(layer, feature_columns, team)
        self._shape = shape
        self._by_fold = Traced(self.logits_by_fold, reduce_retracing=True)
        self._attributions = Traced(self._attribute, reduce_retracing=True)

    def configure(self, description: Mapping[str, Any]) -> None:
        super().configure(description)
        self.folds = folds = description["folds"]
        self.members = description["members"]
        self._knots = np.array(description["knots"], np.float32).reshape(-1, _BINS + 1)
        self._mean_channels = np.array(description["mean_channels"], np.float32)
        self._lay_out_tables(description)
        add, seed, self._width = self.layer.add, self._shape.seed % 2**24 * 64, 0
        if len(self._knots):
            made = NumberEmbedding(folds, _BINS + 2, _NUMBER_WIDTH, seed)
            self._numbers = add("numbers", made, len(self._knots))
            self._width += len(self._knots) * _NUMBER_WIDTH
        if len(self._category_shares):
            made = FoldEmbedding(folds, self._category_shares.shape[1], _CATEGORY_WIDTH, seed + 2)
            self._categories = add("categories", made, None)
            self._width += len(self._category_shares) * _CATEGORY_WIDTH
        if self.schema.sparse:
            made = FoldEmbedding(folds, len(description["sparse"]) + 1, _SPARSE_WIDTH, seed + 3)
            self._sparse = add("sparse", made, None)
            self._width += _SPARSE_WIDTH
        self._scale = add("scale", MemberScale(folds, self.members, seed + 4), self._width)
        self._hidden, width = [], self._width
        for index, units in enumerate(self._shape.hidden_units):
            dense = MemberDense(folds, self.members, units, False, seed + 5 + index)
            dropout = keras.layers.Dropout(self._shape.dropout, seed=seed + index, dtype="float32")
            self._hidden += [
                (add(f"dense_{index}", dense, width), add(f"dropout_{index}", dropout, units))
            ]
            width = units
        last = MemberDense(folds, self.members, len(self.start), True, seed)
        self._last, self.layer.built = add("logits", last, width), True

    def _lay_out_tables(self, description: Mapping[str, Any]) -> None:
        """Finds each category's and each sparse feature's row in its embedding."""
        schema, kept = self.schema, description["categories"]
        sizes = schema.num_categories[: schema.num_primary][~is_number(schema)] + 1
        firsts = np.cumsum([0, *(len(own) + 1 for own in kept)])
        self._category_rows = np.repeat(firsts[:-1], sizes).astype(np.int32)
        self._category_shares = np.zeros((len(kept), firsts[-1]), np.float32)
        for at, (own, shares) in enumerate(zip(kept, description["category_shares"], strict=True)):
            self._category_rows[sizes[:at].sum() + np.array(own, int)] += np.arange(len(own)) + 1
            self._category_shares[at, firsts[at] : firsts[at + 1]] = [1 - sum(shares), *shares]
        self._sparse_rows = np.zeros(schema.num_features, np.int32)
        self._sparse_rows[description["sparse"]] = np.arange(len(description["sparse"])) + 1

    def _entries(self, features: tf.Tensor, values: tf.Tensor, folds: tf.Tensor) -> tf.Tensor:
        ids = tf.gather(self._sparse_rows, features)
        amounts = tf.cast(self._amounts(values), tf.float32) * tf.cast(ids > 0, tf.float32)
        return self._sparse(ids, folds) * amounts[..., None]

    def _embedded(self, inputs: Inputs) -> tf.Tensor:
        """[folds, rows, width], from the first fold's rows, then the second's, and so on."""
        (dense, rows, features, values), folds, parts = inputs, self.folds, []
        count = tf.shape(dense)[0] // folds
        if len(self._knots):
            channels = _channels(*self._scores(dense), self._knots)
            parts += [self._numbers(tf.reshape(channels, [folds, count, *channels.shape[1:]]))]
        if len(self._category_shares):
            ids = tf.gather(self._category_rows, self._category_ids(dense))
            ids = tf.reshape(ids, [folds, count, len(self._category_shares)])
            parts += [self._categories(ids, tf.range(folds)[:, None, None])]
        if self.schema.sparse:
            entries = self._entries(features, values, tf.cast(rows, tf.int32) // count)
            sums = tf.math.unsorted_segment_sum(entries, rows, folds * count)
            parts += [tf.reshape(sums, [folds, count, 1, _SPARSE_WIDTH])]
        flat = [tf.reshape(part, [folds, count, part.shape[2:].num_elements()]) for part in parts]
        return tf.concat(flat, axis=2)

    def _for_every_fold(self, inputs: Inputs) -> Inputs:
        (dense, rows, features, values), folds = inputs, self.folds
        if self.schema.sparse:
            firsts = tf.range(folds, dtype=tf.int64) * tf.shape(dense, tf.int64)[0]
            rows = tf.reshape(firsts[:, None] + rows, [-1])
            features, values = tf.tile(features, [folds]), tf.tile(values, [folds])
        return tf.tile(dense, [folds, 1]), rows, features, values

    def _logits(self, embedded: tf.Tensor, training: bool) -> tf.Tensor:
        outputs = self._scale(embedded)
        for dense, dropout in self._hidden:
            outputs = dropout(self._shape.activation(dense(outputs)), training=training)
        return tf.cast(self._last(outputs), tf.float64) * self.spread + self.start

    def training_logits(self, inputs: Inputs) -> tf.Tensor:
        """The rows are dealt out in runs, one for each member of each fold."""
        embedded = tf.reshape(self._embedded(inputs), [self.folds, self.members, -1, self._width])
        return tf.reshape(self._logits(embedded, training=True), [-1, len(self.start)])

    def own_logits(self, inputs: Inputs) -> tf.Tensor:
        """[folds, rows, outputs], from a run of rows for each fold."""
        return tf.reduce_mean(self._logits(self._embedded(inputs)[:, None], False), axis=1)

    def logits_by_fold(self, inputs: Inputs) -> tf.Tensor:
        return self.own_logits(self._for_every_fold(inputs))

    def forward(self, inputs: Inputs, training: bool) -> tuple[tf.Tensor, tf.Tensor]:
        logits = tf.reduce_mean(self.logits_by_fold(inputs), axis=0)
        return logits, logits[:, :0]

    def _blocks(self, table: Table) -> list[Inputs]:
        return [self.inputs_of(table.take(rows)) for rows in blocks(table.num_rows, _RUN_ROWS)]

    def run_fold(self, fold: int, table: Table) -> np.ndarray:
        return np.concatenate(
            [self._by_fold(some)[fold % self.folds] for some in self._blocks(table)]
        )

    def _reference(self) -> tf.Tensor:
        """[folds, 1, width]: the mean embedding of the training rows, without sparse features."""
        folds, parts = self.folds, []
        if len(self._knots):
            parts += [self._numbers(tf.tile(self._mean_channels[None, None], [folds, 1, 1, 1]))]
        if len(self._category_shares):
            parts += [tf.constant(self._category_shares) @ self._categories.table]
        parts += [tf.zeros([folds, _SPARSE_WIDTH])] * bool(self.schema.sparse)
        return tf.concat([tf.reshape(part, [folds, 1, -1]) for part in parts], axis=2)

    def _attribute(self, inputs: Inputs) -> tuple[tf.Tensor, ...]:
        """DeepLIFT's rescale rule: each activation becomes the line from its value at the reference
        to that at the row, which makes the logits a sum over the inputs."""
        embedded, reference = self._embedded(self._for_every_fold(inputs)), self._reference()
        with tf.GradientTape(persistent=True) as tape:
            tape.watch(embedded)
            own, usual = self._scale(embedded[:, None]), self._scale(reference[:, None])
            for dense, _ in self._hidden:
                own, usual = dense(own), dense(usual)
                step, activation = own - usual, self._shape.activation
                slope = tf.math.divide_no_nan(activation(own) - activation(usual), step)
                usual = activation(usual)
                own = usual + tf.stop_gradient(slope) * step
            outputs = tf.unstack(tf.reduce_mean(self._last(own), axis=[0, 1]), axis=1)
        slopes = tf.stack([tape.gradient(output, embedded) for output in outputs], axis=-1)
        by_input = tf.reduce_sum(slopes * (embedded - reference)[..., None], axis=0)
        by_entry = by_input[:0, 0]
        if self.schema.sparse:
            _, rows, features, values = inputs
            entries = self._entries(features, values, tf.range(self.folds)[:, None])
            own_slopes = tf.gather(slopes[:, :, -_SPARSE_WIDTH:], rows, axis=1)
            by_entry = tf.einsum("few,fewo->eo", entries, own_slopes)
        return by_input, by_entry, tf.reduce_mean(self._last(usual), axis=[0, 1, 2])

    def attribute(self, table: Table, players: np.ndarray, out: np.ndarray) -> np.ndarray:
        """Adds each feature's part of the logits to its player in `out`, and returns the rest."""
        numbers = is_number(self.schema)
        owners = np.r_[
            np.repeat(np.flatnonzero(numbers), _NUMBER_WIDTH),
            np.repeat(np.flatnonzero(~numbers), _CATEGORY_WIDTH),
        ]
        for rows, inputs in zip(
            blocks(table.num_rows, _RUN_ROWS), self._blocks(table), strict=True
        ):
            by_input, by_entry, base = (
                part.numpy() * self.spread for part in self._attributions(inputs)
            )
            np.add.at(
                out[rows].swapaxes(0, 1), players[owners], by_input.swapaxes(0, 1)[: len(owners)]
            )
            np.add.at(out[rows], (inputs[1].numpy(), players[inputs[2].numpy()]), by_entry)
        return base + self.start
