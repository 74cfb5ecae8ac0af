"""The models that boost trees on top of a network. They take keywords only."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import keras

from tf_boosted import heads
from tf_boosted._head import ClassHead, Head
from tf_boosted.models.combined_base import CombinedModel
from tf_boosted.models.estimators import ClassProperties, checked_head

_serializable = keras.saving.register_keras_serializable("tf_boosted")


@_serializable
class DNNBoostedTreeCombinedClassifier(ClassProperties, CombinedModel):
    """A network and trees for two or more classes. `n_classes` and `label_keys` are inferred."""

    def __init__(
        self,
        *,
        n_classes: int | None = None,
        label_keys: Sequence[Any] | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(ClassHead(n_classes, label_keys), **kwargs)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), **self._plan.task.head.get_config()}


@_serializable
class DNNBoostedTreeCombinedRegressor(CombinedModel):
    """A network and trees for one or more numbers. `label_dimension` is inferred."""

    def __init__(self, *, label_dimension: int | None = None, **kwargs: Any) -> None:
        super().__init__(heads.RegressionHead(label_dimension), **kwargs)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), **self._plan.task.head.get_config()}


@_serializable
class DNNBoostedTreeCombinedEstimator(CombinedModel):
    """A network and trees for any of `tf_boosted.heads`."""

    def __init__(
        self, *, head: Head, label_keys: Sequence[Any] | None = None, **kwargs: Any
    ) -> None:
        super().__init__(checked_head(head, label_keys), **kwargs)

    def get_config(self) -> dict[str, Any]:
        return {
            **super().get_config(),
            "head": keras.saving.serialize_keras_object(self._plan.task.head),
        }
