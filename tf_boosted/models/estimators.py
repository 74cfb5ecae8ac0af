"""The tree models, one for each kind of task.

All take `learner_config` and `examples_per_layer` by position, and by keyword `num_trees`, the
other shared arguments in `docs/settings.md`, and any field of `LearnerConfig`.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import keras

from tf_boosted import heads
from tf_boosted._head import ClassHead, Head
from tf_boosted.config import LearnerConfig
from tf_boosted.models.base import BoostedTreesModel
from tf_boosted.training.ranking import PairTask, QueryTask, RelevanceHead
from tf_boosted.training.task import Task

LayerSize = int | Callable[[int], int] | None
_serializable = keras.saving.register_keras_serializable("tf_boosted")


class _OwnHeadModel(BoostedTreesModel):
    """A model whose own arguments are its head's."""

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), **self._plan.task.head.get_config()}


class ClassProperties:
    """What a classifier knows about its classes."""

    _label_spec: Callable[..., Any]

    @property
    def label_keys(self) -> list[Any] | None:
        """The classes, in the order of the probabilities; None until they are known."""
        spec = self._label_spec()
        return None if spec is None else list(spec.classes)

    @property
    def n_classes(self) -> int | None:
        """None until the classes are known."""
        return None if self.label_keys is None else max(len(self.label_keys), 2)


@_serializable
class GradientBoostedDecisionTreeClassifier(ClassProperties, _OwnHeadModel):
    """Boosted trees for two or more classes.

    Args:
        n_classes: The number of classes. By default, as many as the labels hold.
        label_keys: The classes, in the order of the probabilities. By default, the labels, sorted.
    """

    def __init__(
        self,
        learner_config: LearnerConfig | None = None,
        examples_per_layer: LayerSize = None,
        *,
        n_classes: int | None = None,
        label_keys: Sequence[Any] | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(
            ClassHead(n_classes, label_keys), learner_config, examples_per_layer, **kwargs
        )


@_serializable
class GradientBoostedDecisionTreeRegressor(_OwnHeadModel):
    """Boosted trees for one or more numbers, by squared error unless compiled with another loss.

    Args:
        label_dimension: The number of outputs. By default, the width of the labels.
    """

    def __init__(
        self,
        learner_config: LearnerConfig | None = None,
        examples_per_layer: LayerSize = None,
        *,
        label_dimension: int | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(
            heads.RegressionHead(label_dimension), learner_config, examples_per_layer, **kwargs
        )

    @property
    def label_dimension(self) -> int | None:
        """The number of outputs; None until it is known."""
        spec = self._label_spec()
        return None if spec is None else spec.num_outputs


@_serializable
class GradientBoostedDecisionTreeQuantileRegressor(_OwnHeadModel):
    """Boosted trees for quantiles, by the pinball loss. Predicted quantiles never cross.

    Args:
        quantiles: One level in (0, 1), or several. Predictions have a column for each.
        label_dimension: With one quantile, the number of labels. By default, as the labels have.
    """

    def __init__(
        self,
        learner_config: LearnerConfig | None = None,
        examples_per_layer: LayerSize = None,
        *,
        quantiles: float | Sequence[float],
        label_dimension: int | None = None,
        **kwargs: Any,
    ) -> None:
        head = heads.QuantileHead(quantiles, label_dimension)
        super().__init__(head, learner_config, examples_per_layer, **kwargs)


def checked_head(head: Any, label_keys: Sequence[Any] | None) -> Head:
    if not isinstance(head, Head):
        raise TypeError(f"head must be an instance of a class in tf_boosted.heads; got {head!r}.")
    if label_keys is None:
        return head
    if not isinstance(head, ClassHead) or head.label_keys is not None:
        raise ValueError(f"label_keys and {head!r} cannot be combined.")
    return head.from_config({**head.get_config(), "label_keys": label_keys})


@_serializable
class GradientBoostedDecisionTreeEstimator(BoostedTreesModel):
    """Boosted trees for any head.

    Args:
        head: One of `tf_boosted.heads`.
        label_keys: The classes, for a head that has them.
    """

    def __init__(
        self,
        learner_config: LearnerConfig | None = None,
        examples_per_layer: LayerSize = None,
        *,
        head: Head,
        label_keys: Sequence[Any] | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(
            checked_head(head, label_keys), learner_config, examples_per_layer, **kwargs
        )

    def get_config(self) -> dict[str, Any]:
        return {
            **super().get_config(),
            "head": keras.saving.serialize_keras_object(self._plan.task.head),
        }


@_serializable
class GradientBoostedDecisionTreeRanker(BoostedTreesModel):
    """Boosted trees that score items so that better ones come first. `predict` gives the scores.

    Args:
        ranking_model_pair_keys: To train on pairs, two keys `(a, b)`. Training columns are then
            named `a.<name>` and `b.<name>`, and the head sees score(a) - score(b). Prediction takes
            columns named `<name>`.
        query_column: To train on lists instead, by LambdaMART, the column that says which rows
            answer the same query. Labels are then grades of relevance from 0.
        head: For pairs. By default `BinaryHead`, with label 1 where `a` ranks higher.
        label_keys: For pairs, the labels that stand for 0 and 1.
    """

    def __init__(
        self,
        learner_config: LearnerConfig | None = None,
        examples_per_layer: LayerSize = None,
        *,
        ranking_model_pair_keys: Sequence[str] | None = None,
        query_column: str | None = None,
        head: Head | None = None,
        label_keys: Sequence[Any] | None = None,
        center_bias: bool = False,
        **kwargs: Any,
    ) -> None:
        if (ranking_model_pair_keys is None) == (query_column is None):
            raise ValueError(
                "A ranker takes exactly one of ranking_model_pair_keys and query_column."
            )
        if center_bias:
            raise ValueError("center_bias and ranking cannot be combined: a bias changes no order.")
        make_task: Callable[..., Task]
        if ranking_model_pair_keys is not None:
            keys = tuple(str(key) for key in ranking_model_pair_keys)
            if isinstance(ranking_model_pair_keys, str) or len(keys) != 2 or keys[0] == keys[1]:
                raise ValueError(f"ranking_model_pair_keys must be two distinct keys; got {keys}.")
            head = checked_head(heads.BinaryHead() if head is None else head, label_keys)
            make_task = functools.partial(PairTask, keys=keys)
        else:
            modifier = kwargs.get("logits_modifier_function")
            for name, value in (
                ("head", head),
                ("label_keys", label_keys),
                ("logits_modifier_function", modifier),
            ):
                if value is not None:
                    raise ValueError(f"query_column and {name} cannot be combined.")
            head, make_task = (
                RelevanceHead(),
                functools.partial(QueryTask, query_column=str(query_column)),
            )
        super().__init__(
            head, learner_config, examples_per_layer, make_task, center_bias=False, **kwargs
        )

    def get_config(self) -> dict[str, Any]:
        task: Any = self._plan.task
        if isinstance(task, QueryTask):
            return {**super().get_config(), "query_column": task.query_column}
        head = keras.saving.serialize_keras_object(task.head)
        return {**super().get_config(), "ranking_model_pair_keys": list(task.keys), "head": head}
