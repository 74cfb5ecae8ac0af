"""Callbacks for the tree models."""

import os
from typing import Any

import keras
import tensorflow as tf

from tf_boosted._util.checks import check_integer, check_optional_integer

__all__ = ["FeatureImportanceSummarySaver", "StopAfterNTrees"]


def _check_model(callback: keras.callbacks.Callback, model: keras.Model) -> None:
    if not hasattr(model, "num_finalized_trees"):
        raise TypeError(
            f"{type(callback).__name__} needs a tf_boosted model; received {type(model).__name__}."
        )


class StopAfterNTrees(keras.callbacks.Callback):
    """Stops training once the model has `n` trees. A model's `num_trees` installs this callback.

    A round that finds no split worth making adds no tree, so training also stops after more than
    `2 * n` attempts. A centred bias counts as one more tree in both limits. A tree that is
    unfinished at the stop is pruned and kept, if anything is left of it.

    Args:
        n: The number of trees, or with `tree_per_class` of rounds.
        override_global_step_value: If given, `model.global_step` takes this value at the stop,
            before the last `on_epoch_end`, so that whatever watches the step sees training as over.

    Example:
        ```python
        model = tfbt.GradientBoostedDecisionTreeClassifier()
        model.fit(x, y, callbacks=[tfbt.callbacks.StopAfterNTrees(10)])
        ```
    """

    def __init__(self, n: int, override_global_step_value: int | None = None) -> None:
        super().__init__()
        self.n = check_integer("n", n, 1)
        self.override_global_step_value = check_optional_integer(
            "override_global_step_value", override_global_step_value, 0
        )

    def set_model(self, model: keras.Model) -> None:
        _check_model(self, model)
        super().set_model(model)

    def is_reached(self) -> bool:
        """Tests the stopping rule.

        Returns:
            Whether the model has met it.
        """
        model = self.model
        wanted = self.n + model.center_bias
        return model.num_finalized_trees >= wanted or model.num_attempted_trees > 2 * wanted

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        if self.is_reached():
            self.model.stop_growing(self.override_global_step_value)


class FeatureImportanceSummarySaver(keras.callbacks.Callback):
    """Writes each feature's split count and gain, raw and as fractions, for TensorBoard.

    Args:
        model_dir: The log directory. Features that no tree uses are left out.
        every_n_steps: The fewest global steps between two summaries. The last step gets one too.

    Example:
        ```python
        model = tfbt.GradientBoostedDecisionTreeClassifier(num_trees=10)
        model.fit(x, y, callbacks=[tfbt.callbacks.FeatureImportanceSummarySaver("logs", 5)])
        ```
    """

    def __init__(self, model_dir: str | os.PathLike[str], every_n_steps: int = 1) -> None:
        super().__init__()
        self.model_dir = os.fspath(model_dir)
        self.every_n_steps = check_integer("every_n_steps", every_n_steps, 1)
        self._last_step = 0

    def set_model(self, model: keras.Model) -> None:
        _check_model(self, model)
        super().set_model(model)

    def on_train_begin(self, logs: Any = None) -> None:
        self._last_step = int(self.model.global_step.numpy())
        self._writer = tf.summary.create_file_writer(self.model_dir)

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        self._write(self.every_n_steps)

    def on_train_end(self, logs: Any = None) -> None:
        self._write(1)
        self._writer.close()

    def _write(self, fewest_steps: int) -> None:
        step = int(self.model.global_step.numpy())
        if step < self._last_step + fewest_steps:
            return
        self._last_step = step
        counts, gains = (self.model.feature_importances(kind) for kind in ("count", "gain"))
        with self._writer.as_default(step):
            for kind, amounts in (("usage", counts), ("gain", gains)):
                total = sum(amounts.values()) or 1.0
                for name in (name for name, count in counts.items() if count):
                    tf.summary.scalar(f"feature_importance_{kind}/{name}", amounts[name])
                    tf.summary.scalar(
                        f"feature_importance_{kind}_fraction/{name}", amounts[name] / total
                    )
