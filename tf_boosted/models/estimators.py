"""The tree models, one for each kind of task."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import keras

from tf_boosted import heads
from tf_boosted._util.callables import check_callable
from tf_boosted._util.signatures import arguments_of, passing_on
from tf_boosted.config import LearnerConfig
from tf_boosted.data.grouping import Grouping, Pairs, Queries
from tf_boosted.features.prelude import Prelude
from tf_boosted.heads.base import Head, serializable
from tf_boosted.heads.classes import ClassHead
from tf_boosted.heads.ranking import RelevanceHead
from tf_boosted.models.arguments import LayerSize, checked_head, own_settings, serialized
from tf_boosted.models.base import SHARED_ARGUMENTS, BoostedTreesModel
from tf_boosted.models.keywords import RankerKeywords, TreeKeywords

if TYPE_CHECKING:
    from typing_extensions import Unpack


class TreeModel(BoostedTreesModel):
    """Trees with no network before them.

    Args:
        learner_config: A `LearnerConfig`. Each of its fields is also a keyword, which overrides it.
        examples_per_layer: Trains on a stream, and grows a layer of a tree after so many rows. It
            may be a function of the layer, from 0. By default all rows are binned and kept, which
            is much faster.
        center_bias: Whether the trees start from the best constant, and not from zero.
        feature_columns: The names of the columns to use. By default all are.
        offset_column_name: The name of a column that is added to the logits, in prediction too,
            such as the logarithm of an exposure.
        logits_modifier_function: A function from `(logits, features, mode)` to logits. The mode
            is "train", "eval" or "infer".
    """

    def __init__(
        self,
        head: Head,
        learner_config: LearnerConfig | None = None,
        examples_per_layer: LayerSize = None,
        grouping: Grouping | None = None,
        /,
        *,
        center_bias: bool = True,
        feature_columns: Sequence[Any] | None = None,
        offset_column_name: str | None = None,
        logits_modifier_function: Callable[..., Any] | None = None,
        **kwargs: Any,
    ) -> None:
        grouping = grouping or Grouping()
        prelude = Prelude(
            offset_column=None if offset_column_name is None else str(offset_column_name),
            grouping=grouping,
            logits_modifier_function=check_callable(
                "logits_modifier_function", logits_modifier_function
            ),
        )
        settings = own_settings(
            head, learner_config, examples_per_layer, center_bias, feature_columns, prelude
        )
        super().__init__(settings, **kwargs)

    def get_config(self) -> dict[str, Any]:
        settings = self._chosen
        own = serialized(
            examples_per_layer=settings.examples_per_layer,
            center_bias=settings.center_bias,
            feature_columns=settings.feature_columns,
            offset_column_name=settings.prelude.offset_column,
            logits_modifier_function=settings.prelude.logits_modifier_function,
        )
        own["learner_config"] = dataclasses.asdict(settings.config)
        return {**super().get_config(), **own, **self._head_config()}


TREE_ARGUMENTS = SHARED_ARGUMENTS | arguments_of(TreeModel)


def _label_keys(model: BoostedTreesModel) -> list[Any] | None:
    """The classes, in the order of the probabilities; None until they are known."""
    spec = model._label_spec()
    return None if spec is None else list(spec.classes)


def _n_classes(model: BoostedTreesModel) -> int | None:
    """The number of classes; None until they are known."""
    return None if model.label_keys is None else max(len(model.label_keys), 2)


CLASS_PROPERTIES = property(_label_keys), property(_n_classes)


@serializable
@passing_on(TREE_ARGUMENTS)
class GradientBoostedDecisionTreeClassifier(TreeModel):
    """Boosted trees for two or more classes.

    Args:
        n_classes: The number of classes. By default, as many as the labels hold.
        label_keys: The classes, in the order of the probabilities. By default, the labels, sorted.

    Example:
        ```python
        from sklearn.datasets import load_breast_cancer

        data = load_breast_cancer(as_frame=True)
        x, y = data.data, data.target_names[data.target]
        model = tfbt.GradientBoostedDecisionTreeClassifier(num_trees=20)
        model.fit(x, y)
        print(model.predict_classes(x[:3]))
        ```
    """

    label_keys, n_classes = CLASS_PROPERTIES

    def __init__(
        self,
        learner_config: LearnerConfig | None = None,
        examples_per_layer: LayerSize = None,
        *,
        n_classes: int | None = None,
        label_keys: Sequence[Any] | None = None,
        **kwargs: "Unpack[TreeKeywords]",
    ) -> None:
        head = ClassHead(n_classes, label_keys)
        super().__init__(head, learner_config, examples_per_layer, **kwargs)


@serializable
@passing_on(TREE_ARGUMENTS)
class GradientBoostedDecisionTreeRegressor(TreeModel):
    """Boosted trees for one or more numbers, by squared error unless compiled with another loss.

    Args:
        label_dimension: The number of outputs. By default, the width of the labels.

    Example:
        ```python
        from sklearn.datasets import load_diabetes

        x, y = load_diabetes(return_X_y=True, as_frame=True)
        model = tfbt.GradientBoostedDecisionTreeRegressor()
        model.fit(x, y)
        print(model.predict(x[:3]))
        ```
    """

    def __init__(
        self,
        learner_config: LearnerConfig | None = None,
        examples_per_layer: LayerSize = None,
        *,
        label_dimension: int | None = None,
        **kwargs: "Unpack[TreeKeywords]",
    ) -> None:
        head = heads.RegressionHead(label_dimension)
        super().__init__(head, learner_config, examples_per_layer, **kwargs)

    @property
    def label_dimension(self) -> int | None:
        """The number of outputs; None until it is known."""
        spec = self._label_spec()
        return None if spec is None else spec.num_outputs


@serializable
@passing_on(TREE_ARGUMENTS)
class GradientBoostedDecisionTreeQuantileRegressor(TreeModel):
    """Boosted trees for quantiles, by the pinball loss. Predicted quantiles never cross.

    Args:
        quantiles: One level in (0, 1), or several. Predictions have a column for each.
        label_dimension: With one quantile, the number of labels. By default, as the labels have.

    Example:
        ```python
        from sklearn.datasets import load_diabetes

        x, y = load_diabetes(return_X_y=True, as_frame=True)
        model = tfbt.GradientBoostedDecisionTreeQuantileRegressor(quantiles=[0.1, 0.9])
        model.fit(x, y)
        low, high = model.predict(x).T
        ```
    """

    def __init__(
        self,
        learner_config: LearnerConfig | None = None,
        examples_per_layer: LayerSize = None,
        *,
        quantiles: float | Sequence[float],
        label_dimension: int | None = None,
        **kwargs: "Unpack[TreeKeywords]",
    ) -> None:
        head = heads.QuantileHead(quantiles, label_dimension)
        super().__init__(head, learner_config, examples_per_layer, **kwargs)


@serializable
@passing_on(TREE_ARGUMENTS)
class GradientBoostedDecisionTreeEstimator(TreeModel):
    """Boosted trees for any head, which is a kind of label with its loss.

    Args:
        head: One of `tf_boosted.heads`.
        label_keys: The classes, for a head that has them.

    Example:
        ```python
        from sklearn.datasets import load_diabetes

        x, y = load_diabetes(return_X_y=True, as_frame=True)
        model = tfbt.GradientBoostedDecisionTreeEstimator(head=tfbt.heads.NormalHead())
        model.fit(x, y)
        means, deviations = model.predict(x).T
        ```
    """

    def __init__(
        self,
        learner_config: LearnerConfig | None = None,
        examples_per_layer: LayerSize = None,
        *,
        head: Head,
        label_keys: Sequence[Any] | None = None,
        **kwargs: "Unpack[TreeKeywords]",
    ) -> None:
        head = checked_head(head, label_keys)
        super().__init__(head, learner_config, examples_per_layer, **kwargs)

    def _head_config(self) -> dict[str, Any]:
        return {"head": keras.saving.serialize_keras_object(self._chosen.head)}


@serializable
@passing_on(TREE_ARGUMENTS)
class GradientBoostedDecisionTreeRanker(TreeModel):
    """Boosted trees that score items so that better ones come first. `predict` gives the scores.

    Args:
        ranking_model_pair_keys: To train on pairs, two keys `(a, b)`. Training columns are then
            named `a.<name>` and `b.<name>`, and the head sees score(a) - score(b). Prediction takes
            columns named `<name>`.
        query_column: To train on lists instead, by LambdaMART, the column that says which rows
            answer the same query. Labels are then grades of relevance from 0. In batches of
            `[queries, items]` each list is a query, and that column need not be there.
        head: For pairs. By default `BinaryHead`, with label 1 where `a` ranks higher.
        label_keys: For pairs, the labels that stand for 0 and 1.
        center_bias: Must be False, as a constant changes no order.

    Example:
        ```python
        items = {"match": np.random.default_rng(0).random(600), "query": np.arange(600) // 10}
        model = tfbt.GradientBoostedDecisionTreeRanker(query_column="query", num_trees=20)
        model.fit(items, (3 * items["match"]).astype(int))
        scores = model.predict({"match": [0.2, 0.9]})
        ```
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
        **kwargs: "Unpack[RankerKeywords]",
    ) -> None:
        if (ranking_model_pair_keys is None) == (query_column is None):
            raise ValueError(
                "A ranker takes exactly one of ranking_model_pair_keys and query_column."
            )
        if center_bias:
            raise ValueError("center_bias and ranking cannot be combined: a bias changes no order.")
        grouping: Grouping
        if ranking_model_pair_keys is not None:
            keys = tuple(str(key) for key in ranking_model_pair_keys)
            if isinstance(ranking_model_pair_keys, str) or len(keys) != 2 or keys[0] == keys[1]:
                raise ValueError(f"ranking_model_pair_keys must be two distinct keys; got {keys}.")
            head = checked_head(heads.BinaryHead() if head is None else head, label_keys)
            grouping = Pairs(keys)
        else:
            modifier = kwargs.get("logits_modifier_function")
            given = {"head": head, "label_keys": label_keys, "logits_modifier_function": modifier}
            for name, value in given.items():
                if value is not None:
                    raise ValueError(f"query_column and {name} cannot be combined.")
            head, grouping = RelevanceHead(), Queries(str(query_column))
        super().__init__(
            head, learner_config, examples_per_layer, grouping, center_bias=False, **kwargs
        )

    def _head_config(self) -> dict[str, Any]:
        grouping = self._chosen.grouping
        if not isinstance(grouping, Pairs):
            return {"query_column": grouping.column_names[0]}
        head = keras.saving.serialize_keras_object(self._chosen.head)
        return {"ranking_model_pair_keys": list(grouping.keys), "head": head}
